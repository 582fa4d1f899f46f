#include "model/kernels/cuda/cuda.hpp"

#include "model/core/cuda/stream.hpp"
#include "model/core/gpus.hpp"
#include "model/kernels/gpu/gpu.hpp"

namespace lockstep {

const Kernels& tuned_kernels() {
  static const Kernels table = [] {
    Kernels kernels = portable_kernels();
    gpu::install_elementwise(kernels);
    gpu::install_activations(kernels);
    gpu::install_norm(kernels);
    gpu::install_loss(kernels);
    gpu::install_cached_attention(kernels);
    gpu::install_optimizer(kernels);
    gpu::install_terms(kernels);
    kernels.attention = gpu::attention;
    kernels.attention_backward = gpu::attention_backward;
    kernels.matmul = cuda::matmul;
    kernels.prepare = [](const ExecSpace& space) {
      cuda::start_cublas();
      cuda::start_cudnn(space);
    };
    return kernels;
  }();
  return table;
}

std::string describe_tuned_kernels() {
  const std::string processor = Device::is_running()
                                    ? visible_gpus().at(cuda::current_gpu()).kind()
                                    : "sm_" + std::to_string(built_architecture().value());
  return processor + ", cuBLASLt " + cuda::cublas_version() + ", cuDNN " + cuda::cudnn_version();
}

}  // namespace lockstep
