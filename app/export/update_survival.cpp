#include "app/export/update_survival.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace lockstep {

void UpdateSurvival::add(std::span<const float> before, std::span<const float> after) {
  for (std::size_t i = 0; i < after.size(); ++i) {
    const double update = static_cast<double>(after[i]) - before[i];
    const double error =
        static_cast<double>(after[i]) -
        (dtype_ == DType::fp16 ? from_fp16(to_fp16(after[i])) : from_bf16(to_bf16(after[i])));
    update_ += update * update;
    // What rounding does to a weight that stayed as it was is no loss of training.
    if (update != 0) error_ += error * error;
  }
}

double UpdateSurvival::share() const {
  return update_ == 0 ? 1 : std::max(0.0, 1 - error_ / update_);
}

std::string UpdateSurvival::describe() const {
  return fmt::format(
      "{:.1f}% of the update survives in {}; leave --export-dtype out to keep all of it",
      std::floor(1000 * share()) / 10, name_of(dtype_));
}

}  // namespace lockstep
