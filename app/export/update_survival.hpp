#pragma once

#include <span>
#include <string>

#include "model/core/numbers.hpp"

namespace lockstep {

/// How much of what training changed is left once the weights are rounded to a 16-bit type.
class UpdateSurvival {
 public:
  explicit UpdateSurvival(DType dtype) : dtype_(dtype) {}

  void add(std::span<const float> before, std::span<const float> after);
  /// One less the squared rounding error over the squared update: 0 if rounding undoes it all.
  double share() const;
  std::string describe() const;

 private:
  DType dtype_;
  double update_ = 0;
  double error_ = 0;
};

}  // namespace lockstep
