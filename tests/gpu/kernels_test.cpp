// What only the GPU kernels have, on a real GPU and on the simulated one.
#include <gmock/gmock.h>

#include "model/core/device_link.hpp"
#include "tests/support/operands.hpp"

namespace lockstep::test {
namespace {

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
    kernels.rotate(space(), make.matrix(DType::fp32, rows, 16), 1, 16, x);
    kernels.attention(space(), {x, x, x, near(), make.matrix(DType::fp32, 1, rows), width, 1,
                                make.array<std::int32_t>({0, rows}), rows});
    kernels.cross_entropy(space(), x, reversed, 1, make.floats(rows), x);
    kernels.divergence(space(),
                       {x, near(), 0.5F, reversed, make.floats(rows), make.floats(rows), x, 1});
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
