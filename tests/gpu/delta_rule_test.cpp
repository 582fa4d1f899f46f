// The gated delta rule on tensor cores, on a real GPU and on the simulated one.
#include <gmock/gmock.h>

#include <map>
#include <numeric>

#include "model/kernels/gpu/delta_choice.hpp"
#include "model/kernels/gpu/gpu.hpp"
#include "tests/support/operands.hpp"

namespace lockstep::test {
namespace {

/// Every number follows from its row's length, its place in the row and its head's number in the
/// whole layer. So a row or a head is the same in any company.
struct DeltaCase {
  std::vector<std::int32_t> lengths;
  Index first_key_head = 0, key_heads = 1, heads_per_key = 1;
  float log_rate = -3;    ///< A state then loses about 4% a token.
  float time_spread = 1;  ///< The deviation of the time steps.
  float strength_bias = 0;
  float key_noise = 1;  ///< The share of a key's length that is not common to all keys.
  Index gap = 8;        ///< Between the rows of a matrix.
  std::int32_t poisoned_length = 0;  ///< Such a row is all NaN.
};

/// By token, and with the heads side by side.
struct DeltaResult {
  Index columns = 0;
  std::vector<float> values;

  float at(Index token, Index column) const { return values[token * columns + column]; }
};
using DeltaResults = std::map<std::string, DeltaResult>;

class DeltaCall {
 public:
  /// `of_results` may be wider than the inputs' bf16, for a twin.
  DeltaCall(const DeltaCase& c, DType of_results)
      : c_(c),
        of_results_(of_results),
        shape_{c.key_heads, c.key_heads * c.heads_per_key, gpu::delta::head_size,
               gpu::delta::head_size} {
    std::partial_sum(c.lengths.begin(), c.lengths.end(), std::back_inserter(starts_));
    const Index heads = shape_.value_heads;
    rule_ = {shape_,
             input(1, shape_.key_width(), 1),
             keys(),
             input(3, shape_.value_width(), 1),
             input(4, heads, c.time_spread),
             input(5, heads, 1, c.strength_bias),
             make_.row(std::vector(heads, c.log_rate)),
             make_.row(std::vector(heads, 0.25F)),
             {std::ssize(c.lengths), make_.array(starts_)},
             result("output", shape_.value_width(), of_results)};
    rule_.scratch = make_.scratch(tokens(), shape_.scratch_columns());
  }

  DeltaResults train(const Kernels& kernels) {
    const Index heads = shape_.value_heads;
    if (tokens() >= DeltaRule::chunk)
      rule_.chunk_states = make_.scratch(tokens() / DeltaRule::chunk, heads * shape_.state_size());
    kernels.delta_rule(space(), rule_);
    kernels.delta_rule_backward(
        space(), rule_,
        {input(6, shape_.value_width(), 1), result("queries", shape_.key_width(), of_results_),
         result("keys", shape_.key_width(), of_results_),
         result("values", shape_.value_width(), of_results_), result("times", heads, of_results_),
         result("strengths", heads, of_results_), result("log_rates", heads, DType::fp32),
         result("time_biases", heads, DType::fp32),
         make_.scratch(tokens(), shape_.scratch_columns())});
    return results();
  }

  /// The rows are prompts, whose sequences are in the reverse order.
  DeltaResults prompt(const Kernels& kernels) {
    std::vector<std::int32_t> sequences(c_.lengths.size());
    std::iota(sequences.rbegin(), sequences.rend(), 0);
    results_["states"] = make_.scratch(rule_.rows.count, shape_.value_heads * shape_.state_size());
    rule_.carried = {results_["states"], make_.array(sequences)};
    kernels.delta_rule(space(), rule_);
    return results();
  }

 private:
  Index tokens() const { return starts_.back(); }

  template <class Value>
  Matrix matrix_of(Index columns, const Value& value) {
    const Index stride = columns + c_.gap;
    const Index first = columns / c_.key_heads * c_.first_key_head;
    std::vector<std::uint16_t> all(tokens() * stride, to_bf16(NAN));
    Index token = 0;
    for (const std::int32_t length : c_.lengths) {
      for (Index position = 0; position < length; ++position, ++token) {
        for (Index i = 0; i < columns && length != c_.poisoned_length; ++i)
          all[token * stride + i] =
              to_bf16(value((Index{length} * 4096 + position) * 4096, first + i));
      }
    }
    return {make_.array(all), DType::bf16, tokens(), columns, stride};
  }

  Matrix input(int seed, Index columns, float deviation, float mean = 0) {
    const RandomStream stream(seed);
    return matrix_of(columns, [&](Index place, Index column) {
      return mean + deviation * stream.normal(place + column);
    });
  }

  Matrix keys() {
    const RandomStream stream(2);
    const float common = std::sqrt(1 - c_.key_noise * c_.key_noise);
    return matrix_of(shape_.key_width(), [&](Index place, Index column) {
      return std::copysign(common, stream.normal(column)) +
             c_.key_noise * stream.normal(place + column);
    });
  }

  Matrix result(const char* name, Index columns, DType dtype) {
    const Index stride = columns + c_.gap;
    const std::vector<std::int32_t> poison(tokens() * stride, -1);
    return results_[name] = {make_.array(poison), dtype, tokens(), columns, stride};
  }

  DeltaResults results() const {
    DeltaResults all;
    for (const auto& [name, matrix] : results_) {
      const std::vector<float> memory = downloaded(matrix.floats(), matrix.rows * matrix.stride);
      DeltaResult& own = all[name] = {matrix.columns, {}};
      for (Index i = 0; i < std::ssize(memory); ++i) {
        const float value = load_number(memory.data(), matrix.dtype, i);
        if (i % matrix.stride < matrix.columns) {
          own.values.push_back(value);
        } else {
          EXPECT_TRUE(std::isnan(value)) << name << " is written between its rows";
        }
      }
    }
    return all;
  }

  DeltaCase c_;
  DType of_results_;
  DeltaShape shape_;
  Operands make_;
  std::vector<std::int32_t> starts_{0};
  std::map<std::string, Matrix> results_;
  DeltaRule rule_;
};

DeltaResults trained(const DeltaCase& c) {
  return DeltaCall(c, DType::bf16).train(tuned_kernels());
}

/// A write is rounded to bf16 four times on its way into a later chunk's state, and so is a
/// gradient on its way back. A decay's gradient multiplies the two, and is rounded itself. The nine
/// errors are independent, and each has a relative deviation of under 2^-9.
constexpr double chain_error = 3 * 0x1p-9;

/// Over all elements the error may be `error` of the result. No element may stand out either.
void expect_close(const DeltaResults& found, const DeltaResults& wanted, double error) {
  for (const auto& [name, twin] : wanted) {
    const std::vector<float>& values = found.at(name).values;
    double squares = 0;
    double squared_errors = 0;
    double largest = 0;
    double largest_error = 0;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const double value = twin.values[i];
      squares += value * value;
      squared_errors += (values[i] - value) * (values[i] - value);
      largest = std::max(largest, std::abs(value));
      largest_error = std::max(largest_error, std::abs(values[i] - value));
    }
    EXPECT_LE(std::sqrt(squared_errors), error * std::sqrt(squares)) << name;
    EXPECT_LE(largest_error, 2 * error * largest) << name;
  }
}

void expect_like_twin(const DeltaCase& c, double error = chain_error) {
  expect_close(trained(c), DeltaCall(c, DType::fp32).train(portable_kernels()), error);
}

/// `part` must have the bits of `whole` from a token on, in the last columns.
void expect_part_of(const DeltaResults& whole, const DeltaResults& part, Index first_token) {
  for (const auto& [name, own] : part) {
    const DeltaResult& all = whole.at(name);
    for (Index i = 0; i < std::ssize(own.values); ++i) {
      const float there =
          all.at(first_token + i / own.columns, all.columns - own.columns + i % own.columns);
      ASSERT_FALSE(std::isnan(there)) << name << " " << i;
      ASSERT_EQ(bits_as<std::uint32_t>(own.values[i]), bits_as<std::uint32_t>(there))
          << name << " " << i;
    }
  }
}

class GpuDeltaRule : public testing::Test {
 protected:
  void SetUp() override {
    if (!gpu::attends_on_tensor_cores(DType::bf16)) GTEST_SKIP() << "it needs sm_80";
  }
};

TEST_F(GpuDeltaRule, AgreesWithItsTwinOnRowsThatEndAnywhereInAChunk) {
  expect_like_twin({.lengths = {1, 2, 64, 65, 17, 158, 128, 63}});
  expect_like_twin({.lengths = {40}});
}

TEST_F(GpuDeltaRule, AddsUpTheValueHeadsOfAKeyHead) {
  expect_like_twin({.lengths = {130, 9}, .key_heads = 2, .heads_per_key = 3});
}

TEST_F(GpuDeltaRule, KeepsItsAccuracyAlongARowThatForgetsNothing) {
  expect_like_twin({.lengths = {900}, .log_rate = -12});
}

TEST_F(GpuDeltaRule, KeepsTheSmallGradientsOfStrongDecays) {
  expect_like_twin({.lengths = {200}, .log_rate = 2});
  // Some tokens erase the state with a decay far below fp32's range, and others keep it.
  expect_like_twin({.lengths = {200}, .log_rate = 3, .time_spread = 12});
}

TEST_F(GpuDeltaRule, TakesWritesOfNoStrength) {
  const DeltaResults found = trained({.lengths = {70}, .strength_bias = -200});
  for (const auto& [name, result] : found) EXPECT_THAT(result.values, testing::Each(0)) << name;
}

// Each write then undoes the last, so a result is what remains of a chunk's 64 terms of its own
// size. Their errors add up to 8 times that of one.
TEST_F(GpuDeltaRule, StaysStableWhereKeysAreNearlyEqual) {
  for (const float noise : {0.3F, 0.05F, 0.0F}) {
    for (const float strength_bias : {-2.0F, 0.0F, 8.0F}) {
      SCOPED_TRACE(testing::Message() << "noise " << noise << ", strength " << strength_bias);
      const DeltaCase c{
          .lengths = {200}, .log_rate = -6, .strength_bias = strength_bias, .key_noise = noise};
      const DeltaResults found = trained(c);
      DeltaResults wanted = DeltaCall(c, DType::fp32).train(portable_kernels());
      if (noise == 0) {
        // Nothing old is left to decay, so these terms cancel to almost nothing. Their errors do
        // not.
        for (const char* name : {"times", "log_rates", "time_biases"}) {
          // A term is a score times its gradient, times the decay's slope. 64 by 64 meet in a
          // chunk.
          const double term = std::exp(c.log_rate) / std::sqrt(gpu::delta::head_size);
          const auto slack = static_cast<float>(2 * 64 * chain_error * term);
          EXPECT_THAT(found.at(name).values,
                      testing::Pointwise(testing::FloatNear(slack), wanted.at(name).values));
          wanted.erase(name);
        }
      }
      expect_close(found, wanted, 8 * chain_error);
    }
  }
}

TEST_F(GpuDeltaRule, LeavesAPromptsStateForGeneration) {
  const DeltaCase c{.lengths = {70, 3, 128}, .heads_per_key = 2};
  expect_close(DeltaCall(c, DType::bf16).prompt(tuned_kernels()),
               DeltaCall(c, DType::fp32).prompt(portable_kernels()), chain_error);
}

TEST_F(GpuDeltaRule, RepeatsItsBitsAtAnyAlignment) {
  DeltaCase c{.lengths = {150, 70}, .heads_per_key = 2};
  const DeltaResults first = trained(c);
  expect_part_of(first, trained(c), 0);
  c.gap = 3;
  expect_part_of(first, trained(c), 0);
}

TEST_F(GpuDeltaRule, GivesARowTheSameBitsBesideAnyOthers) {
  const DeltaResults alone = trained({.lengths = {140}});
  expect_part_of(trained({.lengths = {5, 70, 140, 33}}), alone, 75);
  expect_part_of(trained({.lengths = {100, 140, 100}, .poisoned_length = 100}), alone, 100);
}

TEST_F(GpuDeltaRule, GivesAHeadTheSameBitsInAnyCall) {
  expect_part_of(trained({.lengths = {100}, .key_heads = 3, .heads_per_key = 2}),
                 trained({.lengths = {100}, .first_key_head = 2, .heads_per_key = 2}), 0);
}

// Row ranks give the kernel some of the columns, which may then lie in no packs.
TEST(GpuConvolution, GivesAColumnTheSameBitsInAnyCall) {
  const Index tokens = 150;
  const Index width = 64;
  std::vector<std::int32_t> positions(tokens);
  for (Index i = 0; i < tokens; ++i) positions[i] = static_cast<std::int32_t>(i % 65);
  const auto run = [&](DType dtype, const std::vector<Index>& cuts) {
    Operands make(8);
    const Matrix weight = make.matrix(dtype, width, 4);
    const Matrix strips = make.matrix(DType::fp32, ceil_div(tokens, Convolution::strip), 4 * width);
    std::array<Matrix, 4> all;
    for (Matrix& matrix : all) matrix = make.matrix(dtype, tokens, width);
    for (std::size_t i = 1; i < cuts.size(); ++i) {
      const Index first = cuts[i - 1];
      const Index count = cuts[i] - first;
      const auto own = [&](int which) { return all.at(which).column_range(first, count); };
      const Convolution of{own(0), weight.row_range(first, count), make.array(positions)};
      tuned_kernels().convolve(space(), of, own(1));
      tuned_kernels().convolve_backward(
          space(), of, {own(2), own(3), strips.column_range(4 * first, 4 * count)});
    }
    return make.contents();
  };
  for (const DType dtype : {DType::fp32, DType::bf16, DType::fp16})
    EXPECT_EQ(run(dtype, {0, width}), run(dtype, {0, 31, width}));
}

}  // namespace
}  // namespace lockstep::test
