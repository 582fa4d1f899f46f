#pragma once

#include <optional>
#include <string_view>

#include "model/core/numbers.hpp"

namespace lockstep {

/// In operations per second of dense matrix products, from the data sheet of a GPU that the
/// `description` names.
std::optional<double> gpu_peak_flops(std::string_view description, DType precision);

/// Measured now, on so many threads at once. A CPU's products are in fp32 at every precision.
double cpu_peak_flops(int threads);

}  // namespace lockstep
