// Each tuned kernel against its portable twin, in shapes with several tiles and ragged tails.
#include <gtest/gtest.h>

#include <algorithm>
#include <deque>

#include <numeric>

#include "model/core/random.hpp"
#include "model/core/tensor_spec.hpp"
#include "model/kernels/host/optimizer.hpp"
#include "model/kernels/kernels.hpp"
#include "tests/support/runtime.hpp"

namespace lockstep::test {
namespace {

/// Makes the arguments of a kernel; two of them make the same ones.
class Operands {
 public:
  /// Rows have a gap between them, so that a kernel which ignores the stride shows.
  Matrix matrix(DType dtype, Index rows, Index columns, float deviation = 1, Index gap = 3) {
    std::vector<float>& memory = floats_.emplace_back(rows * (columns + gap));
    const Matrix whole = Matrix::dense(memory.data(), dtype, rows, columns + gap);
    const RandomStream stream(floats_.size());
    for (Index i = 0; i < std::ssize(memory); ++i) {
      store_number(whole.data, dtype, i, deviation * stream.normal(i));
    }
    matrices_.push_back(whole);
    return whole.column_range(0, columns);
  }

  float* floats(Index count) { return matrix(DType::fp32, 1, count).floats(); }

  Accumulator accumulator(Index count) {
    return {sums_.emplace_back(count, to_fixed(0.5F)).data(), term_limit(1), &rejected};
  }

  /// Memory whose contents are not compared.
  Matrix scratch(Index rows, Index columns) {
    return Matrix::dense(floats_.emplace_back(rows * columns, NAN).data(), DType::fp32, rows,
                         columns);
  }

  std::vector<std::vector<float>> contents() const {
    std::vector<std::vector<float>> all;
    for (const Matrix& whole : matrices_) {
      std::vector<float>& values = all.emplace_back(whole.rows * whole.columns);
      for (Index i = 0; i < std::ssize(values); ++i)
        values[i] = load_number(whole.data, whole.dtype, i);
    }
    for (const auto& sums : sums_)
      std::ranges::transform(sums, std::back_inserter(all.emplace_back()), from_fixed);
    return all;
  }

  std::int32_t rejected = 0;

 private:
  std::deque<std::vector<float>> floats_;
  std::deque<std::vector<Fixed>> sums_;
  std::vector<Matrix> matrices_;
};

class Twins : public testing::TestWithParam<DType> {
 protected:
  static void compare(const std::function<void(const Kernels&, Operands&)>& call) {
    Operands plain;
    Operands tuned;
    call(portable_kernels(), plain);
    call(tuned_kernels(), tuned);
    EXPECT_EQ(plain.rejected + tuned.rejected, 0);
    const auto wanted = plain.contents();
    const auto found = tuned.contents();
    // Results that differ in their last fp32 bits may round to neighbouring bf16 values.
    const float rounding = GetParam() == DType::fp32 ? 0 : 0x1p-7F;
    for (std::size_t which = 0; which < wanted.size(); ++which) {
      const float scale = std::ranges::max(wanted[which], {}, [](float x) { return std::abs(x); });
      for (std::size_t i = 0; i < wanted[which].size(); ++i) {
        const float value = wanted[which][i];
        ASSERT_NEAR(found[which][i], value, 1e-5F * std::abs(scale) + rounding * std::abs(value))
            << "operand " << which << ", element " << i;
      }
    }
  }

  const DType type = GetParam();
  const DType wide = DType::fp32;
};

TEST_P(Twins, Matmul) {
  for (const auto& shape :
       {std::array<Index, 3>{1, 1, 1}, {1, 50, 9}, {261, 390, 19}, {19, 35, 1601}}) {
    compare([&](const Kernels& kernels, Operands& make) {
      const auto [m, n, k] = shape;
      const Operand x = plain(make.matrix(type, m, k));
      const Matrix sum = make.matrix(wide, m, n);
      kernels.matmul(space(), x, transposed(make.matrix(type, n, k)), {}, make.matrix(type, m, n));
      kernels.matmul(space(), x, plain(make.matrix(type, k, n)), sum, make.matrix(wide, m, n));
      kernels.matmul(space(), x, plain(make.matrix(type, k, n)), sum, sum);
      kernels.add_weight_gradient(space(), make.matrix(type, k, m), make.matrix(type, k, n),
                                  make.accumulator(m * n));
      kernels.convert(space(), make.matrix(wide, m, n), make.matrix(type, m, n));
    });
  }
}

TEST_P(Twins, RmsNorm) {
  compare([&](const Kernels& kernels, Operands& make) {
    const Matrix x = make.matrix(wide, 171, 205, 0.1F);
    const Matrix weight = make.matrix(type, 1, 205);
    kernels.rms_norm(space(), x, weight, 1e-3F, make.matrix(type, 171, 205));
    kernels.rms_norm_backward(space(), x, weight, 1e-3F, make.matrix(wide, 171, 205),
                              make.scratch(1, 171).floats(), make.matrix(wide, 171, 205),
                              make.accumulator(205));
  });
}

TEST_P(Twins, Rotate) {
  compare([&](const Kernels& kernels, Operands& make) {
    for (const float direction : {1.0F, -1.0F}) {
      kernels.rotate(space(), make.matrix(wide, 150, 42), direction, make.matrix(type, 150, 126));
    }
  });
}

TEST_P(Twins, Swiglu) {
  compare([&](const Kernels& kernels, Operands& make) {
    for (const float deviation : {1.0F, 100.0F}) {
      const Matrix gate = make.matrix(type, 90, 211, deviation);
      const Matrix up = make.matrix(type, 90, 211);
      kernels.swiglu(space(), gate, up, make.matrix(type, 90, 211));
      kernels.swiglu_backward(space(), gate, up, make.matrix(type, 90, 211),
                              make.matrix(type, 90, 211), make.matrix(type, 90, 211));
    }
  });
}

TEST_P(Twins, CrossEntropy) {
  compare([&](const Kernels& kernels, Operands& make) {
    const std::vector<Token> targets{0, 2502, 77};
    for (const float deviation : {1.0F, 60.0F}) {
      const Matrix logits = make.scratch(3, 2503);
      kernels.convert(space(), make.matrix(wide, 3, 2503, deviation), logits);
      kernels.cross_entropy(space(), logits, targets.data(), 0.25F, make.floats(3),
                            make.matrix(type, 3, 2503));
    }
  });
}

TEST_P(Twins, Attention) {
  const std::vector<std::int32_t> starts{0, 1, 66, 600};
  const Index tokens = starts.back();
  for (const Index size : {6, 64}) {
    compare([&](const Kernels& kernels, Operands& make) {
      const auto heads = [&](Index count) { return make.matrix(type, tokens, count * size); };
      Attention attention{heads(4), heads(2), heads(2),     heads(4), make.matrix(wide, 4, tokens),
                          size,     3,        starts.data()};
      kernels.attention(space(), attention);
      // Both backward passes start from the same rounded output.
      attention.output = heads(4);
      portable_kernels().attention(space(), attention);
      kernels.attention_backward(
          space(), attention,
          {heads(4), heads(4), heads(2), heads(2), make.scratch(2 * tokens, 4 * size)});
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, Twins, testing::Values(DType::fp32, DType::bf16),
                         [](const auto& given) { return name_of(given.param); });

TEST(OptimizerKernels, TwinsAgreeInEveryBit) {
  const Index count = 37 * block_size + 13;
  const auto run = [&](const Kernels& kernels) {
    Operands make;
    const OptimizerSlice slice{count,
                               make.accumulator(count).sums,
                               make.floats(count),
                               make.floats(count),
                               make.matrix(DType::fp32, 1, count, 0).floats(),
                               make.matrix(DType::bf16, 1, count)};
    for (Index update = 1; update <= 3; ++update) {
      for (Index i = 0; i < count; ++i)
        slice.gradient[i] += to_fixed(RandomStream(update).normal(i));
      kernels.adamw(space(), AdamWStep({.weight_decay = 0.1}, 0.01, update, 3, true), slice);
    }
    // Every length of tail that XXH64 treats differently.
    std::vector<std::uint64_t> hashes(40);
    for (Index tail = 1; tail <= 19; ++tail) {
      kernels.block_hashes(space(), slice.master, block_size + tail, tail, &hashes[2 * tail]);
    }
    return std::pair(make.contents(), hashes);
  };
  EXPECT_EQ(run(tuned_kernels()), run(portable_kernels()));
}

TEST(OptimizerKernels, TheHostHasTheBitsOfTheDevice) {
  const Index count = 5 * block_size + 13;
  Operands on_device;
  Operands on_host;
  const auto slice_in = [&](Operands& make) {
    return OptimizerSlice{count,
                          make.accumulator(6 * block_size).sums,
                          make.floats(count),
                          make.floats(count),
                          make.matrix(DType::fp32, 1, count, 0).floats(),
                          make.matrix(DType::bf16, 1, count)};
  };
  const OptimizerSlice device = slice_in(on_device);
  const OptimizerSlice host = slice_in(on_host);
  // Magnitudes from the smallest unit up, so that moments underflow and sums of squares round.
  for (Index i = 0; i < count; ++i) {
    device.gradient[i] = to_fixed(std::ldexp(RandomStream(1).normal(i), -(i % 45)));
  }
  std::vector<float> gradient(count);
  host::round_totals(device.gradient, count, gradient.data());
  std::vector<double> squares(5);
  portable_kernels().block_squares(space(), device.gradient, 5, squares.data());
  for (Index block = 0; block < 5; ++block) {
    EXPECT_EQ(host::sum_of_squares(&gradient[block * block_size]), squares[block]);
  }

  const AdamWStep step({.weight_decay = 0.1}, 0.01, 2, 1e9, true);
  portable_kernels().adamw(space(), step, device);
  std::vector<std::uint64_t> hashes(6);
  portable_kernels().block_hashes(space(), device.master, count, 7, hashes.data());
  EXPECT_EQ(host::adamw_and_digest(step,
                                   {count, gradient.data(), host.master, host.first_moment,
                                    host.second_moment, host.compute},
                                   7),
            std::reduce(hashes.begin(), hashes.end()));
  std::fill_n(host.gradient, count, 0);
  EXPECT_EQ(on_host.contents(), on_device.contents());
}

class EachBackEnd : public testing::TestWithParam<const Kernels*> {};

TEST_P(EachBackEnd, WeightDecayIsDecoupled) {
  for (const bool decays : {true, false}) {
    Fixed gradient = 0;
    float weight = 1;
    float first = 0;
    float second = 0;
    GetParam()->adamw(space(), AdamWStep({.weight_decay = 0.1}, 0.1, 1, 0, decays),
                      {1, &gradient, &weight, &first, &second, {}});
    EXPECT_EQ(weight, decays ? 0.99F : 1.0F);
  }
}

TEST_P(EachBackEnd, SumsTheSquaresOfEachBlock) {
  std::vector<Fixed> gradient(2 * block_size, to_fixed(-0.5F));
  gradient.back() = to_fixed(3);
  std::vector<double> squares(2);
  GetParam()->block_squares(space(), gradient.data(), 2, squares.data());
  EXPECT_EQ(squares, (std::vector<double>{256, 264.75}));
}

TEST_P(EachBackEnd, RoundsEveryTermToTheNearestEvenUnit) {
  std::vector<float> terms;
  std::vector<Fixed> wanted;
  for (const auto& [units, whole] : {std::pair{0.5F, Fixed{0}},
                                     {1.5F, 2},
                                     {-2.5F, -2},
                                     {-0.75F, -1},
                                     {0x1.8p60F, Fixed{3} << 59}}) {
    terms.insert(terms.end(), 9, units * 0x1p-44F);
    wanted.insert(wanted.end(), 9, whole + 7);
  }
  std::vector<Fixed> sums(terms.size(), 7);
  std::int32_t rejected = 0;
  float one = 1;
  GetParam()->add_weight_gradient(space(), Matrix::dense(&one, DType::fp32, 1, 1),
                                  Matrix::dense(terms.data(), DType::fp32, 1, std::ssize(terms)),
                                  {sums.data(), term_limit(1), &rejected});
  EXPECT_EQ(sums, wanted);
}

TEST_P(EachBackEnd, RejectsTermsThatAreNotFiniteOrTooLarge) {
  for (const float term : {NAN, INFINITY, -0x1p19F}) {
    Operands make;
    const Matrix gradient = make.matrix(DType::fp32, 1, 40);
    const Matrix ones = make.scratch(1, 1);
    gradient.store(0, 37, term);
    ones.store(0, 0, 1);
    GetParam()->add_weight_gradient(space(), ones, gradient, make.accumulator(40));
    EXPECT_EQ(std::exchange(make.rejected, 0), 1);
    const Token token = 0;
    GetParam()->add_embedding_gradient(space(), gradient, &token, -1, make.accumulator(40));
    EXPECT_EQ(make.rejected, 1);
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, EachBackEnd,
                         testing::Values(&portable_kernels(), &tuned_kernels()),
                         [](const auto& given) { return given.index == 0 ? "portable" : "tuned"; });

}  // namespace
}  // namespace lockstep::test
