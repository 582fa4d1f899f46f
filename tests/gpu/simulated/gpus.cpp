// The CUDA runtime's view of the GPUs in SIMULATED_GPUS.
#include <cuda.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <string_view>
#include <vector>

#include "tests/gpu/simulated/simulation.hpp"

namespace {

struct Listed {
  int slot, architecture, multiprocessors;
  int slice = 0;
};

constexpr std::string_view fence = "only ";

std::string setting() {
  const char* given = std::getenv("SIMULATED_GPUS");
  return given != nullptr ? given : "2:90:132,0:90:132,3:90:132,1:90:132";
}

const std::vector<Listed>& listed() {
  static const std::vector<Listed> all = [] {
    std::vector<Listed> gpus;
    std::istringstream text(setting().substr(setting().starts_with(fence) ? fence.size() : 0));
    char separator = 0;
    for (Listed gpu{};
         text >> gpu.slot >> separator >> gpu.architecture >> separator >> gpu.multiprocessors;
         text >> separator) {
      gpu.slice = 0;
      if (text.peek() == '/') text >> separator >> gpu.slice;
      gpus.push_back(gpu);
    }
    return gpus;
  }();
  return all;
}

thread_local int chosen = 0;

CUresult get_uuid(CUuuid* uuid, CUdevice device) {
  const Listed& gpu = listed().at(device);
  *uuid = {};
  uuid->bytes[14] = static_cast<char>(gpu.slice);
  uuid->bytes[15] = static_cast<char>(0xa0 + gpu.slot);
  return CUDA_SUCCESS;
}

}  // namespace

int lockstep::simulated::current_slot() { return listed().at(chosen).slot; }

// The driver's device files, of which a host has eight.
int access(const char* name, int type) noexcept {
  constexpr std::string_view prefix = "/dev/nvidia";
  if (!std::string_view(name).starts_with(prefix)) return faccessat(AT_FDCWD, name, type, 0);
  const int slot = std::atoi(name + prefix.size());
  const bool is_listed = std::ranges::count(listed(), slot, &Listed::slot) > 0;
  return is_listed || (slot < 8 && !setting().starts_with(fence)) ? 0 : -1;
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** funcPtr,
                                             unsigned int /*cudaVersion*/,
#else
cudaError_t cudaGetDriverEntryPoint(const char* symbol, void** funcPtr,
#endif
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*driverStatus*/) {
  *funcPtr =
      std::string_view(symbol) == "cuDeviceGetUuid" ? reinterpret_cast<void*>(get_uuid) : nullptr;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* driverVersion) {
  *driverVersion = CUDART_VERSION;
  if (setting() == "no-driver") *driverVersion = 0;
  if (setting() == "old-driver") *driverVersion = 11040;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (setting().ends_with("driver")) return cudaErrorInsufficientDriver;
  *count = static_cast<int>(listed().size());
  return *count == 0 ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  const Listed& gpu = listed().at(device);
  *prop = {};
  fmt::format_to(&prop->name[0], "Simulated GPU{}", gpu.slice > 0 ? " MIG 1g.10gb" : "");
  // Nothing promises that this one differs between slices.
  prop->uuid.bytes[15] = static_cast<char>(0xa0 + gpu.slot);
  prop->pciDomainID = 0xfade;
  prop->pciBusID = gpu.slot;
  prop->major = gpu.architecture / 10;
  prop->minor = gpu.architecture % 10;
  prop->multiProcessorCount = gpu.multiprocessors;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device >= std::ssize(listed())) return cudaErrorInvalidDevice;
  chosen = device;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = chosen;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = std::size_t{listed().at(chosen).slice > 0 ? 10U : 80U} << 30;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  *devPtr = lockstep::simulated::allocate_device_memory(static_cast<lockstep::Index>(size));
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorInvalidValue ? "invalid argument" : "simulated error";
}
