// The number formats of narrow moments and of quantised weights.
#include <gmock/gmock.h>

#include <algorithm>

#include "model/core/nf4.hpp"
#include "model/kernels/moment.hpp"

namespace lockstep::test {
namespace {

template <class Code>
void expect_nearest_codes(bool is_signed) {
  for (int code = 1; code <= Code::last; ++code) {
    EXPECT_LT(Code::decode(code - 1), Code::decode(code));
    EXPECT_EQ(Code::encode(Code::decode(code)), code);
  }
  for (int draw = 0; draw < 20'000; ++draw) {
    const float sign = is_signed && draw % 2 == 0 ? -1 : 1;
    const auto share =
        static_cast<float>(sign * std::pow(10.0, -8 * RandomStream(1).uniform(draw)));
    float least = INFINITY;
    for (int code = is_signed ? 0 : 1; code <= Code::last; ++code)
      least = std::min(least, std::abs(Code::decode(code) - share));
    ASSERT_NEAR(std::abs(Code::decode(Code::encode(share)) - share), least, 1e-6 * std::abs(share))
        << share;
  }
}

TEST(EightBitMoments, TakeTheNearestCodeButNeverZeroForAPositiveSecondMoment) {
  expect_nearest_codes<DynamicCode<true>>(true);
  expect_nearest_codes<DynamicCode<false>>(false);
  EXPECT_EQ(DynamicCode<false>::encode(1e-30F), 1);
  EXPECT_EQ(DynamicCode<false>::decode(DynamicCode<false>::encode(0, 0)), 0);
  EXPECT_EQ(DynamicCode<true>::decode(DynamicCode<true>::encode(0, 0)), 0);
}

// Rounding to nearest would leave each of them at 1.
TEST(Bf16Moments, DecayByLessThanHalfASpacingOnAverage) {
  std::vector<std::uint16_t> stored(block_size, to_bf16(1));
  for (int update = 1; update <= 300; ++update) {
    const Moment moment{
        .values = stored.data(), .type = MomentType::bf16, .draws = RandomStream(update)};
    for (Index i = 0; i < block_size; ++i) moment.store(i, moment.load(i) * 0.999F, 0);
  }
  double mean = 0;
  for (const std::uint16_t bits : stored) mean += from_bf16(bits) / double{block_size};
  EXPECT_NEAR(mean, std::pow(0.999, 300), 0.003);
}

TEST(Nf4, KeepsEachRunsLargestWeightAndZerosExactly) {
  std::vector<float> weights(block_size + 70);
  for (Index i = Nf4Block::run; i < std::ssize(weights); ++i)
    weights[i] = RandomStream(1).normal(i) / 8;
  weights[100] = -3;
  weights.back() = 5;
  std::vector<Nf4Block> blocks(2);
  encode_nf4(weights.data(), std::ssize(weights), blocks.data());
  for (Index i = 0; i < std::ssize(weights); ++i) {
    const float decoded = nf4_weight(blocks.data(), i, DType::fp32);
    const float scale = blocks[i / block_size].scales[i % block_size / Nf4Block::run];
    for (unsigned code = 0; code < 16; ++code)
      ASSERT_LE(std::abs(decoded - weights[i]),
                std::abs(Nf4Block::value_of(code) * scale - weights[i]) + 1e-6 * scale);
    if (i < Nf4Block::run || std::abs(weights[i]) >= 3) {
      EXPECT_EQ(decoded, weights[i]);
    }
  }
}

}  // namespace

}  // namespace lockstep::test
