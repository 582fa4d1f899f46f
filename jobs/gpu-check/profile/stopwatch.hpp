#pragma once

#include <vector>

#include "model/core/device.hpp"

namespace lockstep::profile {

/// Notes the moment at which the device gets to this point among its kernels.
void mark_time(const ExecSpace& space);

/// Waits for all marks, and returns the seconds from the first one to each.
std::vector<double> marked_times();

}  // namespace lockstep::profile
