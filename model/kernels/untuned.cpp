// The back end for devices that have no tuned kernels.
#include "model/kernels/kernels.hpp"

namespace lockstep {

const Kernels& tuned_kernels() { return portable_kernels(); }

std::string describe_tuned_kernels() { return "portable"; }

}  // namespace lockstep
