// The CUDA runtime's view of the GPUs in SIMULATED_GPUS.
#include <fmt/core.h>

#include <cstdlib>
#include <sstream>
#include <vector>

#include "tests/gpu/simulated/simulation.hpp"

namespace {

struct Listed {
  int slot, architecture, multiprocessors;
};

std::string setting() {
  const char* given = std::getenv("SIMULATED_GPUS");
  return given != nullptr ? given : "2:90:132,0:90:132,3:90:132,1:90:132";
}

const std::vector<Listed>& listed() {
  static const std::vector<Listed> all = [] {
    std::vector<Listed> gpus;
    std::istringstream text(setting());
    char separator = 0;
    for (Listed gpu{};
         text >> gpu.slot >> separator >> gpu.architecture >> separator >> gpu.multiprocessors;
         text >> separator) {
      gpus.push_back(gpu);
    }
    return gpus;
  }();
  return all;
}

thread_local int chosen = 0;

}  // namespace

int lockstep::simulated::current_slot() { return listed().at(chosen).slot; }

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
  fmt::format_to(&prop->name[0], "Simulated GPU");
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
  *free = *total = std::size_t{80} << 30;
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
