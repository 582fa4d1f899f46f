#pragma once

// For planting faults in kernels, and for reading what the self-test makes of them.

#include <gtest/gtest.h>

#include <climits>

#include "model/core/gpus.hpp"
#include "parallel/self_test/findings.hpp"
#include "parallel/self_test/trial.hpp"
#include "tests/support/operands.hpp"

namespace lockstep::test {

inline std::string narrow_precision() {
  const bool lacks_bf16 = built_architecture().value_or(INT_MAX) < first_bf16_architecture;
  return lacks_bf16 ? "fp16" : "bf16";
}

inline std::string fault_of(const std::function<void()>& test) {
  try {
    test();
  } catch (const self_test::Fault& fault) {
    return fault.what();
  }
  return "";
}

inline void expect_room_to_spare(const self_test::Findings& findings) {
  for (const auto& [kernel, share] : findings.closest) EXPECT_LT(share, 0.4) << kernel;
}

template <class T>
void change_on_device(void* address, const std::function<T(T)>& change) {
  const std::array changed{change(downloaded(static_cast<const T*>(address), 1).front())};
  upload(space(), changed, static_cast<T*>(address));
}

inline void flip_lowest_bit(void* address) {
  change_on_device<char>(address, [](char byte) { return static_cast<char>(byte ^ 1); });
}

/// By far more than rounding could.
inline void spoil_element(const self_test::Grid& grid, Index row, Index column) {
  using self_test::Element;
  void* address = grid.address(row, column);
  const auto spoiled = [](float value) { return std::abs(value) < 1 ? value + 2 : -value; };
  if (grid.element == Element::int64) {
    change_on_device<Fixed>(address, [](Fixed sum) { return sum + to_fixed(0.25F); });
  } else if (grid.element == Element::int32) {
    flip_lowest_bit(address);
  } else if (grid.element == Element::fp32) {
    change_on_device<float>(address, spoiled);
  } else {
    change_on_device<std::uint16_t>(address, [&](std::uint16_t bits) {
      return grid.element == Element::bf16 ? to_bf16(spoiled(from_bf16(bits)))
                                           : to_fp16(spoiled(from_fp16(bits)));
    });
  }
}

}  // namespace lockstep::test
