#pragma once

#include "model/kernels/kernels.hpp"

namespace lockstep::hopper {

/// The fused products, and the plain ones that are faster here than in cuBLASLt.
void install_products(Kernels& kernels);

}  // namespace lockstep::hopper
