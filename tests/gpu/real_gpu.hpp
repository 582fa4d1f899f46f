#pragma once

#include "model/core/device.hpp"

namespace lockstep::test {

inline bool is_simulated() { return !Device::runtime_version().ends_with("Cuda"); }

}  // namespace lockstep::test
