#include "model/kernels/cuda/cuda.hpp"

#include <fmt/core.h>

#include <array>
#include <cstdlib>
#include <string_view>

#include "model/core/cuda/stream.hpp"
#include "model/core/gpus.hpp"
#include "model/kernels/gpu/dense_attention.hpp"
#include "model/kernels/gpu/gpu.hpp"
#include "model/kernels/hopper/products.hpp"

namespace lockstep {
namespace {

/// With these, NVIDIA's libraries choose other kernels or other arithmetic.
constexpr std::array deciding_variables{
    "NVIDIA_TF32_OVERRIDE",         "CUBLAS_EMULATE_SINGLE_PRECISION",  "CUBLAS_EMULATION_STRATEGY",
    "CUBLASLT_HEURISTICS_LUT_FILE", "CUDNN_ERRATA_JSON_FILE",           "CUDNN_RESCALE_THRESHOLD",
    "CUDNN_USE_EX2_EMULATION",      "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"};

bool cudnn_is_wanted() {
  const char* given = std::getenv("LOCKSTEP_CUDNN");
  const std::string_view setting = given == nullptr || *given == '\0' ? "on" : given;
  if (setting == "on" || setting == "off") return setting == "on";
  throw InputError(fmt::format("LOCKSTEP_CUDNN: expected on or off, found '{}'", setting));
}

std::string describe_cudnn() {
  if (!cudnn_is_wanted()) return "cuDNN off";
  const std::string cudnn = "cuDNN " + cuda::version_text(cuda::cudnn_version());
  if (cuda::cudnn_version() < cuda::oldest_cudnn) {
    return fmt::format("{} (not used, as it is older than {})", cudnn,
                       cuda::version_text(cuda::oldest_cudnn));
  }
  return cudnn + ", NVRTC " + cuda::nvrtc_version();
}

std::string describe_processor() {
  if (!Device::is_running()) return fmt::format("sm_{}", built_architecture().value());
  // cuDNN's heuristic is told the driver's version.
  int driver = 0;
  cuda::check(cudaDriverGetVersion(&driver), "ask for the driver's version");
  return fmt::format("{}, driver for CUDA {}.{}", visible_gpus().at(cuda::current_gpu()).kind(),
                     driver / 1000, driver % 1000 / 10);
}

}  // namespace

std::string cuda::version_text(std::size_t version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

std::optional<int> gpu::library_architecture() {
  if (!cudnn_is_wanted() || cuda::cudnn_version() < cuda::oldest_cudnn) return std::nullopt;
  static const int architecture = visible_gpus().at(cuda::current_gpu()).architecture;
  // The tests ask cuDNN about these generations.
  const int major = architecture / 10;
  if (major != 8 && major != 9 && major != 10 && major != 12) return std::nullopt;
  return architecture;
}

const Kernels& tuned_kernels() {
  static const Kernels table = [] {
    Kernels kernels = portable_kernels();
    gpu::install_elementwise(kernels);
    gpu::install_activations(kernels);
    gpu::install_norm(kernels);
    gpu::install_loss(kernels);
    gpu::install_cached_attention(kernels);
    gpu::install_gates(kernels);
    gpu::install_routing(kernels);
    gpu::install_recurrence(kernels);
    gpu::install_optimizer(kernels);
    gpu::install_terms(kernels);
    kernels.attention = gpu::attention;
    kernels.attention_backward = gpu::attention_backward;
    kernels.matmul = cuda::matmul;
#ifdef LOCKSTEP_HOPPER_KERNELS
    hopper::install_products(kernels);
#endif
    kernels.prepare = [](const ExecSpace& space) {
      cuda::start_cublas();
      if (gpu::library_architecture()) cuda::start_cudnn(space);
    };
    return kernels;
  }();
  return table;
}

std::string describe_tuned_kernels() {
  std::string description = fmt::format("{}, cuBLASLt {}, {}", describe_processor(),
                                        cuda::cublas_version(), describe_cudnn());
  for (const char* name : deciding_variables) {
    if (const char* value = std::getenv(name)) description += fmt::format(", {}={}", name, value);
  }
  return description;
}

}  // namespace lockstep
