// What the CPU's matrix products promise beyond agreeing with their twins.
#include <gtest/gtest.h>

#include <numeric>

#include "model/kernels/cpu/onednn.hpp"
#include "tests/support/operands.hpp"

namespace lockstep::test {
namespace {

Operand factor(Operands& make, DType dtype, Index rows, Index columns, bool is_transposed) {
  return is_transposed ? transposed(make.matrix(dtype, columns, rows))
                       : plain(make.matrix(dtype, rows, columns));
}

TEST(Products, ALoneRowHasTheSameBitsBesideAnyOthers) {
  Operands make;
  const Matrix rows = make.matrix(DType::bf16, 70, 1290);
  const Operand weights = factor(make, DType::bf16, 1290, 530, true);
  const Matrix whole = make.scratch(70, 530);
  tuned_kernels().matmul(space(), {rows, false, true}, weights, {}, whole);
  for (const Index count : {1, 7, 33}) {
    const Matrix part = make.scratch(count, 530);
    tuned_kernels().matmul(space(), {rows.row_range(5, count), false, true}, weights, {}, part);
    EXPECT_TRUE(std::equal(part.floats(), part.floats(count), whole.floats(5))) << count;
  }
}

TEST(Products, DecodingAttendsWithTheBitsOfTraining) {
  constexpr Index tokens = 420;
  std::vector<std::int32_t> positions(tokens);
  std::iota(positions.begin(), positions.end(), 0);
  const std::array<std::int32_t, 2> row_starts{0, tokens};
  for (const auto& [type, size] : {std::pair<DType, Index>{DType::fp32, 64}, {DType::bf16, 22}}) {
    for (const AttentionMask& mask :
         {AttentionMask{}, AttentionMask{.window = 150},
          AttentionMask{.block = 24, .local_blocks = 2, .stride = 7, .head_step = 1}}) {
      Operands make;
      Attention all{make.matrix(type, tokens, 6 * size),
                    make.matrix(type, tokens, 2 * size),
                    make.matrix(type, tokens, 2 * size),
                    make.matrix(type, tokens, 6 * size),
                    make.scratch(6, tokens),
                    size,
                    1,
                    row_starts.data(),
                    tokens};
      all.mask = mask;
      all.score_cap = mask.window > 0 ? 2 : 0;
      tuned_kernels().attention(space(), all);
      const Matrix decoded = make.matrix(type, tokens, 6 * size);
      tuned_kernels().cached_attention(
          space(), {all.queries, all.keys, all.values, decoded, size, positions.data(),
                    positions.data(), mask, all.score_cap});
      for (Index i = 0; i < tokens * 6 * size; ++i) {
        ASSERT_EQ(decoded.load(i / (6 * size), i % (6 * size)),
                  all.output.load(i / (6 * size), i % (6 * size)));
      }
    }
  }
}

// Threads cut a product wherever they like, and one with few rows is computed transposed.
TEST(Products, AnElementHasTheSameBitsInEveryCut) {
  const Index rows = 790;
  const Index columns = 530;
  for (const Index depth : {7, 1290}) {
    for (const bool is_transposed : {false, true}) {
      Operands make;
      const Matrix a = make.matrix(DType::fp32, rows, depth);
      const Operand b = factor(make, DType::fp32, depth, columns, is_transposed);
      const Matrix addend = make.matrix(DType::fp32, rows, columns);
      const Matrix whole = make.scratch(rows, columns);
      tuned_kernels().matmul(space(), plain(a), b, addend, whole);
      for (const auto& [height, width] : {std::pair<Index, Index>{1, 527}, {64, 96}, {65, 5}}) {
        const Matrix part = make.scratch(height, width);
        const Operand right = is_transposed ? transposed(b.matrix.row_range(3, width))
                                            : plain(b.matrix.column_range(3, width));
        tuned_kernels().matmul(space(), plain(a.row_range(721, height)), right,
                               addend.row_range(721, height).column_range(3, width), part);
        for (Index i = 0; i < height * width; ++i) {
          ASSERT_EQ(part.floats()[i], whole.load(721 + i / width, 3 + i % width));
        }
      }
    }
  }
}

// fp32 takes the same calls as bf16, and runs on every processor.
TEST(Products, OneDnnTakesEveryOrderOfFactors) {
  std::vector<DType> types{DType::fp32};
  if (!cpu::bf16_instructions().empty()) types.push_back(DType::bf16);
  for (const DType dtype : types) {
    for (int number = 0; number < 64; ++number) {
      const auto bit = [&](int place) { return (number >> place & 1) != 0; };
      const Index rows = bit(0) ? 1 : 37;
      const Index columns = bit(1) ? 1 : 21;
      const Index depth = bit(2) ? 1 : 75;
      Operands make(bit(3) ? 0 : 3);
      const Operand a = factor(make, dtype, rows, depth, bit(4));
      const Operand b = factor(make, dtype, depth, columns, bit(5));
      const Matrix wanted = make.scratch(rows, columns);
      const Matrix found = make.scratch(rows, columns);
      portable_kernels().matmul(space(), a, b, {}, wanted);
      cpu::onednn_product(a, b, found);
      for (Index i = 0; i < rows * columns; ++i) {
        ASSERT_NEAR(found.floats()[i], wanted.floats()[i], 1e-4) << "case " << number;
      }
    }
  }
}

}  // namespace
}  // namespace lockstep::test
