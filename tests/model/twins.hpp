#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "model/kernels/back_end.hpp"
#include "tests/support/operands.hpp"

namespace lockstep::test {

class Twins : public testing::TestWithParam<std::tuple<DType, bool>> {
 protected:
  /// An element may be off by `spread` times the largest of its operand, and by its own rounding.
  void compare(const std::function<void(const Kernels&, Operands&)>& call,
               float spread = 1e-5F) const {
    Operands plain(fit(3));
    Operands tuned(fit(3));
    call(portable_kernels(), plain);
    call(tuned_kernels(), tuned);
    EXPECT_FALSE(plain.rejected() || tuned.rejected());
    const auto wanted = plain.contents();
    const auto found = tuned.contents();
    for (std::size_t which = 0; which < wanted.size(); ++which) {
      const float scale = std::ranges::max(wanted[which], {}, [](float x) { return std::abs(x); });
      for (std::size_t i = 0; i < wanted[which].size(); ++i) {
        const float value = wanted[which][i];
        const float allowed = spread * std::abs(scale) + rounding() * std::abs(value);
        if (std::abs(found[which][i] - value) <= allowed) continue;
        FAIL() << "operand " << which << ", element " << i << ": expected " << value << " within "
               << allowed << ", found " << found[which][i];
      }
    }
  }

  /// Results that differ in their last fp32 bits may round to neighbouring narrow values.
  float rounding() const {
    if (type == DType::fp32) return 0;
    return type == DType::bf16 ? 0x1p-7F : 0x1p-10F;
  }
  static Index fit(Index columns) {
    return std::get<1>(GetParam()) ? round_up(columns, 8) : columns;
  }
  void compare_attention(const std::vector<std::int32_t>& starts, Index size,
                         AttentionMask mask = {}, bool drops = false, float cap = 0) const;

  const DType type = std::get<0>(GetParam());
  const DType wide = DType::fp32;
};

}  // namespace lockstep::test
