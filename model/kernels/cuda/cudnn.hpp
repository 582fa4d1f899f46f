#pragma once

#include "model/kernels/gpu/dense_attention.hpp"

namespace lockstep::cuda {

/// Why cuDNN cannot validate the problem's graph for an architecture, or lower it, or nothing. It
/// needs no GPU. On one, cuDNN may still find no kernel.
std::string cudnn_objection(const gpu::DenseProblem& problem, int architecture);

}  // namespace lockstep::cuda
