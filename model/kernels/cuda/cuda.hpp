#pragma once

#include "model/kernels/kernels.hpp"

// Calls into NVIDIA's libraries.
namespace lockstep::cuda {

/// The first with a deterministic backward pass on every architecture.
inline constexpr std::size_t oldest_cudnn = 91800;

/// Each creates its library's handle, once, on the current GPU.
void start_cublas();
void start_cudnn(const ExecSpace& space);

/// Of the libraries that are loaded. They need no driver.
std::string cublas_version();
std::size_t cudnn_version();
std::string nvrtc_version();

/// 91900 is 9.19.0.
std::string version_text(std::size_t version);

void matmul(const ExecSpace& space, Operand a, Operand b, Matrix addend, Matrix out);

}  // namespace lockstep::cuda
