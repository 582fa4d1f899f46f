// What only the GPU kernels have, on a real GPU and on the simulated one.
#include <gmock/gmock.h>

#include "model/core/device_link.hpp"
#include "model/core/gpus.hpp"
#include "model/kernels/gpu/dense_attention.hpp"
#include "model/kernels/gpu/gpu.hpp"
#include "tests/support/operands.hpp"

namespace lockstep::test {
namespace {

using gpu::PaddedShape;

TEST(GpuWorkspace, NeverShrinksAsAMicroBatchGrows) {
  const auto bytes = [](Index rows, Index length) {
    return gpu::attention_workspace_bytes(DType::bf16, {rows, rows * length, length}, 28, 4, 128);
  };
  for (Index length = 1; length < 40'000; length += 61) {
    ASSERT_GE(PaddedShape::length_for(length), length);
    ASSERT_LE(PaddedShape::length_for(length), std::max(length + 127, length + length / 8));
    ASSERT_LE(bytes(3, length), std::min(bytes(4, length), bytes(3, length + 61)));
  }
}

TEST(GpuWorkspace, CallsAreCutToKeepTheirScoresUnderTheLimit) {
  const auto cut = [](Index rows, Index length) {
    const PaddedShape part =
        gpu::part_of({DType::bf16, rows, length, 32, 8, 128}, PaddedShape::most_score_bytes);
    return std::array{part.rows, part.heads, part.key_heads};
  };
  EXPECT_THAT(cut(16, 1024), testing::ElementsAre(16, 32, 8));
  EXPECT_THAT(cut(15, 2048), testing::ElementsAre(5, 32, 8));
  EXPECT_THAT(cut(2, 8192), testing::ElementsAre(1, 16, 4));
  EXPECT_THAT(cut(2, 65'536), testing::ElementsAre(1, 4, 1));
}

class Cudnn : public testing::Test {
 protected:
  void SetUp() override {
    if (built_architecture() < first_bf16_architecture) GTEST_SKIP() << "cuDNN needs sm_80";
  }
};

// A refusal is safe but slow, so it must not pass unseen.
TEST_F(Cudnn, TakesTheShapesOfRealModelsWithinTheirWorkspace) {
  for (const PaddedShape& whole : {PaddedShape{DType::bf16, 16, 1024, 14, 2, 64},
                                   PaddedShape{DType::bf16, 1, 8192, 32, 8, 128}}) {
    const Index stride = (whole.heads + 2 * whole.key_heads) * whole.head_size;
    for (const bool backward : {false, true}) {
      EXPECT_TRUE(gpu::library_accepts(
          {backward, gpu::part_of(whole, PaddedShape::most_score_bytes), stride, stride,
           whole.heads * whole.head_size, whole.library_bytes()}))
          << whole.length << (backward ? " backward" : " forward");
    }
  }
}

TEST_F(Cudnn, PartsOfRowsAndHeadsMakeTheWhole) {
  const PaddedShape whole{DType::bf16, 2, 128, 4, 2, 16};
  const auto run = [&](Index most_bytes) {
    Operands make(0);
    const auto heads = [&](Index count) { return make.matrix(whole.dtype, 256, count * 16); };
    const gpu::DenseOperands operands{{heads(4), heads(2), heads(2), heads(4)},
                                      {heads(4), heads(2), heads(2), heads(4)},
                                      make.floats(whole.tokens() * whole.heads),
                                      make.workspace(whole.library_bytes()).array<std::byte>(0)};
    for (const bool backward : {false, true}) {
      const gpu::DenseProblem problem{
          backward, gpu::part_of(whole, most_bytes), 64, 32, 64, whole.library_bytes()};
      EXPECT_EQ(problem.shape.score_bytes(), most_bytes);
      if (!gpu::library_accepts(problem)) throw std::runtime_error("cuDNN refuses this shape");
      gpu::run_in_parts(space(), whole, problem, operands);
    }
    return make.contents();
  };
  const auto wanted = run(whole.score_bytes());
  for (const Index parts : {2, 4}) {
    const auto found = run(whole.score_bytes() / parts);
    for (std::size_t which = 0; which < wanted.size(); ++which) {
      // Another shape may get another kernel; a misplaced part is off by about 1.
      EXPECT_THAT(found[which], testing::Pointwise(testing::FloatNear(0.05F), wanted[which]));
    }
  }
}

// Sums over many tiles of keys are where an attention's backward pass would lose its order.
TEST_F(Cudnn, RepeatsItsBitsOnLongRowsAndAgreesWithTheTiledKernel) {
  const bool is_simulated = !Device::runtime_version().ends_with("Cuda");
  const BatchSize size = is_simulated ? BatchSize{1, 128, 128} : BatchSize{4, 4096, 1024};
  const auto run = [&](const auto& forward, const auto& backward) {
    Operands make(0);
    const auto heads = [&](Index count) {
      return make.matrix(DType::bf16, size.tokens, count * 64);
    };
    std::vector<std::int32_t> starts;
    for (int token = 0; token <= size.tokens; token += size.longest_row) starts.push_back(token);
    const Matrix all = heads(18);
    const Matrix d_all = heads(18);
    const Attention attention{
        all.column_range(0, 896),
        all.column_range(896, 128),
        all.column_range(1024, 128),
        heads(14),
        make.matrix(DType::fp32, 14, size.tokens),
        64,
        size.rows,
        make.array(starts),
        size.longest_row,
        make.workspace(gpu::attention_workspace_bytes(DType::bf16, size, 14, 2, 64))};
    forward(space(), attention);
    backward(space(), attention,
             {heads(14), d_all.column_range(0, 896), d_all.column_range(896, 128),
              d_all.column_range(1024, 128), make.scratch(size.tokens, 14)});
    return make.contents();
  };
  const auto found = run(gpu::attention, gpu::attention_backward);
  EXPECT_TRUE(run(gpu::attention, gpu::attention_backward) == found);

  const auto wanted = run(gpu::tiled_attention, gpu::tiled_attention_backward);
  EXPECT_FALSE(wanted == found) << "cuDNN did not run";
  for (std::size_t which = 0; which < wanted.size(); ++which) {
    double error = 0;
    double norm = 0;
    for (std::size_t i = 0; i < wanted[which].size(); ++i) {
      error += std::pow(found[which][i] - wanted[which][i], 2);
      norm += std::pow(wanted[which][i], 2);
    }
    EXPECT_LT(std::sqrt(error / norm), 1e-2) << "operand " << which;
  }
}

/// Rows that lie 2^30 elements apart, so that the last is past any 32-bit index.
class FarRows : public testing::Test {
 protected:
  static constexpr Index rows = 3;
  static constexpr Index width = 64;
  static constexpr Index stride = Index{1} << 30;
  static constexpr Index bytes = (2 * stride + width) * Index{sizeof(Fixed)};

  void SetUp() override {
    if (free_device_memory() < bytes + (Index{1} << 30)) GTEST_SKIP() << "it needs 17 GiB";
    memory_ = Buffer::on_device("far rows", bytes);
  }
  std::byte* memory() const { return memory_.value().data(); }

 private:
  std::optional<Buffer> memory_;
};

TEST_F(FarRows, GiveTheBitsOfNearOnes) {
  const Kernels& kernels = tuned_kernels();
  const auto run = [&](Index apart) {
    Operands make(0);
    const auto near = [&] { return make.matrix(DType::fp32, rows, width); };
    const Matrix x{memory(), DType::fp32, rows, width, apart};
    const std::int32_t* reversed = make.array<std::int32_t>({2, 1, 0});
    kernels.scatter_rows(space(), near(), reversed, x);
    kernels.norm(space(), x, {near().row_range(0, 1), 1e-3F}, near());
    kernels.norm_backward(space(), x, {near().row_range(0, 1), 1e-3F},
                          {near(), near(), make.floats(width), make.accumulator(width), x});
    kernels.add_row_sum(space(), x, make.floats(width), make.accumulator(width));
    kernels.swiglu(space(), x, x, near());
    kernels.rotate(space(), make.matrix(DType::fp32, rows, 16), 1, x);
    kernels.attention(space(), {x, x, x, near(), make.matrix(DType::fp32, 1, rows), width, 1,
                                make.array<std::int32_t>({0, rows}), rows});
    kernels.cross_entropy(space(), x, reversed, 1, make.floats(rows), x);
    kernels.gather_rows(space(), x, reversed, near());
    return make.contents();
  };
  EXPECT_EQ(run(stride), run(width));
}

TEST_F(FarRows, OfAnEmbeddingGetTheirGradient) {
  Operands make;
  Accumulator table = make.accumulator(1);
  table.sums = reinterpret_cast<Fixed*>(memory());
  fill_zeros(space(), table.sums + 2 * stride, width);
  tuned_kernels().add_embedding_gradient(space(), make.row(std::vector<float>(width, 3)),
                                         make.array<Token>({2 * stride / width}), -1, table);
  EXPECT_THAT(downloaded(table.sums + 2 * stride, width), testing::Each(to_fixed(3)));
}

}  // namespace
}  // namespace lockstep::test
