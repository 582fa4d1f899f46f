#pragma once

#include <string>
#include <vector>

namespace lockstep::profile {

/// One call of an entry of `Kernels`. The bytes and operations are modelled from its arguments.
struct Call {
  const char* kernel;
  std::string shape = {};
  double bytes = 0;
  double operations = 0;
  double seconds = 0;
};

/// Prints the calls by kernel, as figures of the GPU check, and then by kernel and shape.
void print_tables(const std::vector<Call>& calls, double step_seconds);

}  // namespace lockstep::profile
