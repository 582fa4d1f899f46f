#include "model/core/gpus.hpp"

#include <cuda.h>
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
        "srun --gpus-per-node=N (in a container, with --nv or --gpus), or use a CPU build");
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
      fmt::format("no GPU is visible, and CUDA_VISIBLE_DEVICES is {}; ask for one for each rank, "
                  "as with srun --gpus-per-node=N --ntasks-per-node=N",
                  mask == nullptr ? "not set" : fmt::format("'{}'", mask)));
}

/// Only the driver's call promises to tell the MIG slices of one GPU apart. The program must start
/// without a driver, so it looks the call up.
std::string uuid_of(int number) {
  void* entry = nullptr;
#if CUDART_VERSION >= 12050
  const cudaError_t status =
      cudaGetDriverEntryPointByVersion("cuDeviceGetUuid", &entry, 12000, cudaEnableDefault);
#else
  const cudaError_t status = cudaGetDriverEntryPoint("cuDeviceGetUuid", &entry, cudaEnableDefault);
#endif
  cuda::check(status, "ask for a GPU's UUID");
  CUuuid uuid{};
  const auto get_uuid = reinterpret_cast<CUresult (*)(CUuuid*, CUdevice)>(entry);
  if (get_uuid == nullptr || get_uuid(&uuid, number) != CUDA_SUCCESS) {
    throw Error(fmt::format("the NVIDIA driver gives no UUID for GPU {}", number));
  }
  std::string text;
  for (const char byte : uuid.bytes) text += fmt::format("{:02x}", byte & 0xff);
  return text;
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
    gpus.push_back({number, uuid_of(number),
                    fmt::format("{:04x}:{:02x}:{:02x}.0", found.pciDomainID, found.pciBusID,
                                found.pciDeviceID),
                    found.name, found.major * 10 + found.minor, found.multiProcessorCount});
  }
  return gpus;
}

}  // namespace lockstep
