#pragma once

#include <optional>
#include <string_view>

#include "model/core/numbers.hpp"

namespace lockstep {

/// In operations per second of dense matrix products, from the data sheet of a GPU that the
/// `description` names.
std::optional<double> gpu_peak_flops(std::string_view description, DType precision);

/// In fp32, which bf16 instructions can exceed. Measured now, on so many threads at once.
double cpu_peak_flops(int threads);

}  // namespace lockstep
