#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "model/core/carver.hpp"
#include "model/core/fixed_point.hpp"
#include "model/core/tensor_spec.hpp"

namespace lockstep {
namespace {

/// Every finite value converts back to itself, and the floats around each midpoint go to the
/// nearest value, or to the even one on a tie.
void check_rounding(float (*widen)(std::uint16_t), std::uint16_t (*narrow)(float),
                    std::uint16_t infinity) {
  for (std::uint16_t bits = 0; bits < infinity; ++bits) {
    const float value = widen(bits);
    const float step = bits + 1 < infinity ? widen(bits + 1) - value : value - widen(bits - 1);
    const float middle = value + step / 2;
    ASSERT_EQ(narrow(value), bits);
    ASSERT_EQ(narrow(-value), bits | 0x8000);
    ASSERT_EQ(narrow(std::nextafter(middle, 0.0F)), bits);
    ASSERT_EQ(narrow(middle), bits + bits % 2);
    ASSERT_EQ(narrow(std::nextafter(middle, INFINITY)), bits + 1);
  }
  EXPECT_EQ(widen(infinity), INFINITY);
  EXPECT_TRUE(std::isnan(widen(narrow(bits_as<float>(0x7f800001U)))));
  EXPECT_TRUE(std::isnan(widen(narrow(bits_as<float>(0xffffffffU)))));
}

TEST(Numbers, Bf16RoundsToNearestEven) {
  EXPECT_EQ(from_bf16(0x3f81), 1.0078125F);
  check_rounding(from_bf16, to_bf16, 0x7f80);
}

TEST(Numbers, Fp16RoundsToNearestEven) {
  EXPECT_EQ(from_fp16(0x7bff), 65504.0F);
  EXPECT_EQ(from_fp16(0x0001), 0x1p-24F);
  check_rounding(from_fp16, to_fp16, 0x7c00);
}

TEST(FixedPoint, RoundsToUnitsOfTwoToTheMinus44) {
  EXPECT_EQ(to_fixed(1.0F), Fixed{1} << 44);
  EXPECT_EQ(to_fixed(0x1.8p-44F), 2);
  EXPECT_EQ(to_fixed(-0x1.4p-43F), -2);
  EXPECT_EQ(from_fixed(to_fixed(-0.3F)), -0.3F);
}

TEST(FixedPoint, TermsWithinTheLimitCannotOverflow) {
  for (const Index terms : {1, 2, 3, 1000, 4'194'305}) {
    const float limit = term_limit(terms);
    Fixed total = 0;
    EXPECT_FALSE(__builtin_mul_overflow(to_fixed(std::nextafter(limit, 0.0F)), terms, &total));
    EXPECT_GT(limit * static_cast<float>(terms), 0.999F * 0x1p19F);
    for (const float outside : {limit, -limit, INFINITY, NAN}) EXPECT_FALSE(within(outside, limit));
  }
}

TEST(InitialValues, AreNormalAndKeyedByNameSeedAndElement) {
  TensorSpec tensor{"a", {1000, 100}, true, {.deviation = 0.02F, .zero_row = 1}, ""};
  const auto draw = [&](std::uint64_t seed, Index first, Index count) {
    std::vector<float> values(count);
    draw_initial_values(tensor, seed, first, count, values.data());
    return values;
  };
  const std::vector<float> all = draw(0, 0, 100'000);
  EXPECT_NEAR(std::accumulate(all.begin(), all.end(), 0.0) / 1e5, 0, 3e-4);
  EXPECT_NEAR(std::sqrt(std::inner_product(all.begin(), all.end(), all.begin(), 0.0) / 1e5), 0.02,
              2e-4);
  EXPECT_NEAR(std::ranges::count_if(all, [](float x) { return std::abs(x) > 0.04F; }), 4550, 250);
  EXPECT_EQ(draw(0, 100, 100), std::vector<float>(100));
  EXPECT_EQ(draw(0, 77, 300), std::vector(all.begin() + 77, all.begin() + 377));
  EXPECT_NE(draw(1, 0, 1)[0], all[0]);
  tensor.name = "b";
  EXPECT_NE(draw(0, 0, 1)[0], all[0]);
}

TEST(Carver, RefusesToHandOutMoreThanItCounted) {
  Carver counter;
  counter.array<float>(100);
  std::vector<std::byte> memory(counter.used());
  Carver carver(memory.data(), counter.used());
  EXPECT_EQ(static_cast<void*>(carver.array<float>(100)), memory.data());
  EXPECT_THROW(carver.array<float>(1), std::logic_error);
}

}  // namespace
}  // namespace lockstep
