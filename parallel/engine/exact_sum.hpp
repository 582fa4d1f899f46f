#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <span>

namespace lockstep {

/// Adds squared gradients with no rounding, so ranks can add up their own blocks in any order and
/// exchange a few words. Every sum of squares is a multiple of 2^-88, the square of the gradient's
/// unit; it is held as an integer in 24-bit digits, with room in each word for 2^39 carries.
class ExactSum {
 public:
  /// `squares` must be under 2^392, which those of any sums of fp32 terms are.
  void add(double squares) {
    const bool is_usual = squares < 0x1p56;
    double rest = squares * (is_usual ? 0x1p-32 : 1 / top_unit);
    for (std::int64_t& digit : digits().last(is_usual ? usual_digits : digits_.size())) {
      const auto whole = static_cast<std::int64_t>(rest);
      digit += whole;
      rest = (rest - static_cast<double>(whole)) * 0x1p24;
    }
  }

  /// Adding these up over ranks gives the sum of their sums.
  std::span<std::int64_t> digits() { return digits_; }

  double value() const {
    double total = 0;
    double unit = top_unit;
    for (const std::int64_t digit : digits_) {
      total += static_cast<double>(digit) * unit;
      unit *= 0x1p-24;
    }
    return total;
  }

 private:
  static constexpr double top_unit = 0x1p368;
  static constexpr std::size_t usual_digits = 6;

  std::array<std::int64_t, 20> digits_{};
};

}  // namespace lockstep
