#pragma once

#include <string>

#include "model/kernels/gpu/dense_attention.hpp"

namespace lockstep::cuda {

/// Why cuDNN has no kernel for the problem within its workspace, or nothing. The GPU need not be
/// there: `device` describes it in cuDNN's JSON. A driver's library must load, but its stub will
/// do.
std::string cudnn_objection(const gpu::DenseProblem& problem, int architecture,
                            const std::string& device);

}  // namespace lockstep::cuda
