#pragma once

#include <optional>
#include <string>
#include <vector>

namespace lockstep {

struct Gpu {
  int number = 0;  ///< Among those that this process sees.
  std::string uuid;
  std::string pci_address;  ///< As Linux writes it: 0000:3b:00.0.
  std::string name;
  int architecture = 0;  ///< 90 for sm_90.
  int multiprocessors = 0;

  /// GPUs of one kind give the same bits. cuBLAS cuts its work by the count of multiprocessors.
  std::string kind() const {
    return name + " (sm_" + std::to_string(architecture) + ", " + std::to_string(multiprocessors) +
           " SMs)";
  }
};

/// Tensor cores have bf16 from this architecture on.
inline constexpr int first_bf16_architecture = 80;

/// What the kernels were compiled for; empty in a CPU build. It needs no driver.
std::optional<int> built_architecture();

/// Empty in a CPU build. A CUDA build that finds none throws an error that says what to do.
std::vector<Gpu> visible_gpus();

bool runs_on(const Gpu& gpu);
/// What to do about a GPU that this build does not run on. Kokkos would abort there.
std::string explain_architecture(const Gpu& gpu);

}  // namespace lockstep
