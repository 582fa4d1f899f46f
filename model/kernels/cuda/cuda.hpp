#pragma once

#include "model/kernels/kernels.hpp"

// Calls into NVIDIA's libraries. They have never run on a GPU.
namespace lockstep::cuda {

/// Each creates its library's handle, once, on the current GPU.
void start_cublas();
void start_cudnn(const ExecSpace& space);

/// Of the libraries that are loaded. They need no driver.
std::string cublas_version();
std::string cudnn_version();

void matmul(const ExecSpace& space, Operand a, Operand b, Matrix addend, Matrix out);

}  // namespace lockstep::cuda
