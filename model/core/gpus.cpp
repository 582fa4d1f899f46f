#include "model/core/gpus.hpp"

#include <map>

namespace lockstep {

bool runs_on(const Gpu& gpu) {
  const int built = built_architecture().value_or(0);
  return gpu.architecture / 10 == built / 10 && gpu.architecture >= built;
}

std::string explain_architecture(const Gpu& gpu) {
  const std::map<int, std::string> kokkos_names{
      {70, "VOLTA70"},       {80, "AMPERE80"},      {86, "AMPERE86"},
      {89, "ADA89"},         {90, "HOPPER90"},      {100, "BLACKWELL100"},
      {103, "BLACKWELL100"}, {120, "BLACKWELL120"}, {121, "BLACKWELL120"}};
  const auto known = kokkos_names.find(gpu.architecture);
  std::string advice = "build with a Kokkos for sm_" + std::to_string(gpu.architecture);
  if (known != kokkos_names.end()) {
    advice += ", as 'KOKKOS_ARCH=" + known->second + " modules/build.sh cuda' does";
  }
  if (gpu.architecture < 75) advice += ", and with CUDA 12";
  return "this build is for sm_" + std::to_string(built_architecture().value_or(0)) +
         ", but the GPU is " + gpu.kind() + "; " + advice;
}

}  // namespace lockstep
