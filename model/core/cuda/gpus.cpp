#include "model/core/gpus.hpp"

#include <fmt/format.h>

#include <cstdlib>

#include "model/core/cuda/stream.hpp"

namespace lockstep {
namespace {

std::string release_of(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

[[noreturn]] void explain_absence(cudaError_t status) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0 || status == cudaErrorStubLibrary) {
    throw Error(
        "this is a CUDA build, and the host has no NVIDIA driver; run on a GPU node, as with "
        "srun --gpus-per-task=1 (in a container, with --nv or --gpus), or use a CPU build");
  }
  if (status == cudaErrorInsufficientDriver) {
    throw Error(fmt::format(
        "this build uses CUDA {}, but the NVIDIA driver supports only {}; build with that "
        "toolkit, or ask for a newer driver",
        release_of(CUDART_VERSION), release_of(driver)));
  }
  if (status != cudaErrorNoDevice) cuda::check(status, "start CUDA (see what nvidia-smi says)");
  const char* mask = std::getenv("CUDA_VISIBLE_DEVICES");
  throw Error(
      fmt::format("no GPU is visible, and CUDA_VISIBLE_DEVICES is {}; ask for one, as with srun "
                  "--gpus-per-task=1",
                  mask == nullptr ? "not set" : fmt::format("'{}'", mask)));
}

}  // namespace

std::optional<int> built_architecture() { return LOCKSTEP_CUDA_ARCHITECTURE; }

std::vector<Gpu> visible_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0) explain_absence(status);
  std::vector<Gpu> gpus;
  for (int number = 0; number < count; ++number) {
    cudaDeviceProp found{};
    cuda::check(cudaGetDeviceProperties(&found, number), "ask for a GPU's properties");
    std::string uuid;
    for (const char byte : found.uuid.bytes) uuid += fmt::format("{:02x}", byte & 0xff);
    gpus.push_back({number, uuid,
                    fmt::format("{:04x}:{:02x}:{:02x}.0", found.pciDomainID, found.pciBusID,
                                found.pciDeviceID),
                    found.name, found.major * 10 + found.minor, found.multiProcessorCount});
  }
  return gpus;
}

}  // namespace lockstep
