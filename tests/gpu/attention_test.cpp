// The GPU's kernels for attention, and the rule that chooses among them.
#include <gmock/gmock.h>

#include <set>

#include "model/core/gpus.hpp"
#include "tests/gpu/attention_shapes.hpp"
#include "tests/gpu/real_gpu.hpp"
#include "tests/support/operands.hpp"

namespace lockstep::test {
namespace {

using gpu::DenseShape;
using testing::ElementsAre;

constexpr AttentionShape llama_8b{32, 8, 128};

TEST(GpuWorkspace, HoldsEveryCallOfEverySmallerMicroBatch) {
  const RandomStream random(7);
  for (std::uint64_t trial = 0; trial < 300; ++trial) {
    const auto draw = [&, drawn = random.branch(trial)](std::uint64_t name, Index most) {
      return 1 + static_cast<Index>(drawn.bits(name) % most);
    };
    const bool is_full = trial % 2 == 0;
    std::vector<Index> lengths(draw(0, 20), 128 * draw(1, 100));
    for (std::size_t i = 0; !is_full && i < lengths.size(); ++i) lengths[i] = draw(10 + i, 20'000);
    const BatchSize bound{std::ssize(lengths) + draw(2, 3) - 1,
                          starts_of(lengths).back() + draw(3, 3) - 1,
                          std::ranges::max(lengths) + draw(4, 300) - 1};
    const Index reserved = gpu::attention_workspace_bytes(DType::bf16, bound, 32, 8, 128, true);
    for (const gpu::AttentionCall& call : calls_of(llama_8b, lengths, is_full, 90)) {
      if (!call.problem) continue;
      Carver counter;
      [[maybe_unused]] const gpu::LibraryWorkspace counted(counter, call.whole,
                                                           call.problem.value().is_padded);
      ASSERT_LE(counter.used(), reserved) << "trial " << trial;
    }
  }
}

TEST(GpuAttentionRule, CutsCallsToKeepTheirScoresUnderTheLimit) {
  const auto backward = [](Index rows, Index length, int architecture = 90) {
    const auto problem =
        calls_of(llama_8b, std::vector(rows, length), true, architecture).back().problem;
    const DenseShape part = problem ? problem.value().shape : DenseShape{};
    return std::array{part.rows, part.heads, part.key_heads};
  };
  EXPECT_THAT(backward(16, 1024), ElementsAre(16, 32, 8));
  EXPECT_THAT(backward(15, 2048), ElementsAre(5, 32, 8));
  EXPECT_THAT(backward(2, 8192), ElementsAre(1, 16, 4));
  EXPECT_THAT(backward(2, 65'536), ElementsAre(0, 0, 0)) << "that is flash attention's";
  EXPECT_THAT(backward(2, 65'536, 100), ElementsAre(2, 32, 8));
}

TEST(GpuAttentionRule, GivesTheLibraryOnlyLongRowsWithAPlainMask) {
  const auto forward = [](std::optional<int> architecture, AttentionMask mask = {}) {
    const auto calls = calls_of(llama_8b, {5, 2048, 2049, 9000, 7, 8}, false, architecture,
                                Lying::side_by_side, DType::bf16, mask);
    std::vector<std::array<Index, 3>> found;
    for (const gpu::AttentionCall& call : calls) {
      if (call.range.first_row == 0 && !found.empty()) break;
      found.push_back({call.range.rows, call.range.tokens, call.whole.length});
    }
    return found;
  };
  using Calls = std::vector<std::array<Index, 3>>;
  EXPECT_EQ(forward(90), (Calls{{2, 2053, 0}, {1, 2049, 4096}, {1, 9000, 16'384}, {2, 15, 0}}));
  EXPECT_EQ(forward(90, {.window = 4096}), (Calls{{2, 2053, 0}, {1, 2049, 4096}, {3, 9015, 0}}));
  EXPECT_EQ(forward(90, {.is_causal = false}), (Calls{{6, 13'117, 0}}));
  EXPECT_EQ(forward(std::nullopt), (Calls{{6, 13'117, 0}}));
}

TEST(GpuAttentionRule, AsksForFewGraphsAndOnlyThoseThatTheSelfTestMeets) {
  using Keys = std::set<decltype(gpu::DenseProblem{}.key())>;
  const auto add = [](Keys& keys, const std::vector<Index>& lengths, int architecture) {
    for (const gpu::AttentionCall& call : calls_of({14, 2, 64}, lengths, false, architecture)) {
      if (call.problem) keys.insert(call.problem.value().key());
    }
  };
  const RandomStream random(3);
  // GSM8K's longest rows have about 500 tokens.
  for (const auto& [longest, most] : {std::pair<Index, std::size_t>{500, 0}, {32'768, 8}}) {
    for (const int architecture : {80, 90, 100}) {
      Keys asked;
      Keys tested;
      for (std::uint64_t batch = 0; batch < 500; ++batch) {
        std::vector<Index> lengths(1 + batch % 16);
        for (std::size_t row = 0; row < lengths.size(); ++row) {
          lengths[row] = 1 + static_cast<Index>(random.branch(batch).bits(row) % longest);
        }
        add(asked, lengths, architecture);
      }
      for (const Index length : gpu::compiled_row_lengths(longest))
        add(tested, {length}, architecture);
      EXPECT_LE(asked.size(), most);
      EXPECT_EQ(asked, tested);
    }
  }
}

using Values = std::vector<float>;

/// Both passes over seeded operands.
struct Case {
  AttentionShape shape;
  std::vector<Index> lengths;
  AttentionMask mask = {};
  bool drops = false;
  bool is_full = false;
  DType dtype = DType::bf16;
  /// Makes each token's heads a single 1, at a place that moves from token to token. An element of
  /// a result is then the work of very few pairs, so one pair too many or too few shows.
  bool is_sparse = false;

  /// The output, and the gradients of the queries, keys and values.
  std::array<Values, 4> run(const Kernels& kernels) const {
    Operands make(0);
    const std::vector<std::int32_t> starts = starts_of(lengths);
    const BatchSize size{std::ssize(lengths), starts.back(), std::ranges::max(lengths)};
    const auto input = [&](Index columns) {
      const Matrix matrix = make.matrix(dtype, size.tokens, columns);
      if (!is_sparse) return matrix;
      std::vector<std::uint16_t> ones(size.tokens * columns);
      for (Index i = 0; i < std::ssize(ones); ++i) {
        const bool is_set = i / columns % shape.head_size == i % shape.head_size;
        store_number(ones.data(), dtype, i, is_set ? 1 : 0);
      }
      return Matrix::dense(make.array(ones), dtype, size.tokens, columns);
    };
    const auto split = [&](const Matrix& all) {
      return std::array{
          all.column_range(0, shape.query_width()),
          all.column_range(shape.query_width(), shape.key_width()),
          all.column_range(shape.query_width() + shape.key_width(), shape.key_width())};
    };
    std::vector<std::uint64_t> keys(size.tokens);
    std::iota(keys.begin(), keys.end(), 0);
    const auto given = split(input(shape.whole_width()));
    const auto d = split(make.matrix(dtype, size.tokens, shape.whole_width()));
    const Attention attention{
        given[0],
        given[1],
        given[2],
        make.matrix(dtype, size.tokens, shape.query_width()),
        make.scratch(shape.heads, size.tokens),
        shape.head_size,
        size.rows,
        make.array(starts),
        size.longest_row,
        make.workspace(needs_of(BackEnd::gpu).attention_workspace_bytes(dtype, size, shape, mask)),
        mask,
        drops ? Dropout{make.array(keys), 3, 0.3F} : Dropout{},
        starts.data(),
        is_full};
    const auto values_of = [&](const Matrix& matrix) {
      const Matrix wide = make.scratch(matrix.rows, matrix.columns);
      portable_kernels().convert(space(), matrix, wide);
      return downloaded(wide.floats(), wide.rows * wide.columns);
    };
    kernels.attention(space(), attention);
    const Values output = values_of(attention.output);
    // With few keys, one rounding of the output moves a query's gradient by many of its own. So the
    // twin's backward pass starts from the tuned kernel's output, but keeps its own log sums.
    if (&kernels != &tuned_kernels()) {
      Attention tuned = attention;
      tuned.log_sums = make.scratch(shape.heads, size.tokens);
      tuned_kernels().attention(space(), tuned);
    }
    kernels.attention_backward(
        space(), attention,
        {input(shape.query_width()), d[0], d[1], d[2], make.scratch(size.tokens, shape.heads)});
    return {output, values_of(d[0]), values_of(d[1]), values_of(d[2])};
  }

  /// Each element may be off by four roundings of the largest in its token's head, or of the
  /// typical one where terms cancel, as in the gradient of a row's first query.
  void expect_agreement() const {
    const auto wanted = run(portable_kernels());
    const auto found = run(tuned_kernels());
    const float rounding = dtype == DType::bf16 ? 0x1p-8F : 0x1p-11F;
    for (std::size_t which = 0; which < wanted.size(); ++which) {
      const auto heads = std::ssize(wanted[which]) / shape.head_size;
      Values largest(heads);
      for (Index i = 0; i < std::ssize(wanted[which]); ++i) {
        float& of_head = largest[i / shape.head_size];
        of_head = std::max(of_head, std::abs(wanted[which][i]));
      }
      const float typical =
          std::accumulate(largest.begin(), largest.end(), 0.0F) / static_cast<float>(heads);
      for (Index i = 0; i < std::ssize(wanted[which]); ++i) {
        ASSERT_NEAR(found[which][i], wanted[which][i],
                    4 * rounding * std::max(largest[i / shape.head_size], typical))
            << "result " << which << ", head " << i / shape.head_size << " of all tokens";
      }
    }
  }
};

class GpuFlash : public testing::Test {
 protected:
  void SetUp() override {
    if (!gpu::attends_on_tensor_cores(DType::bf16)) GTEST_SKIP() << "it needs sm_80";
  }
};

TEST_F(GpuFlash, MeetsExactlyThePairsOfEachMask) {
  const AttentionMask fine_blocks{.block = 24, .local_blocks = 2, .stride = 3, .head_step = 1};
  const AttentionMask tile_blocks{.block = 64, .local_blocks = 1, .stride = 2, .head_step = 1};
  for (const AttentionMask& mask : {AttentionMask{},
                                    {.is_causal = false},
                                    {.window = 17},
                                    {.window = 66},
                                    fine_blocks,
                                    tile_blocks}) {
    for (const bool drops : {false, true}) {
      SCOPED_TRACE(testing::Message()
                   << mask.is_causal << " " << mask.window << " " << mask.block << " " << drops);
      Case{.shape = {2, 1, 64},
           .lengths = {3, 209},
           .mask = mask,
           .drops = drops,
           .dtype = DType::fp16,
           .is_sparse = true}
          .expect_agreement();
    }
  }
}

TEST_F(GpuFlash, TakesRowsThatEndAtEveryKindOfEdgeWithEachWidth) {
  for (const Index size : {8, 96, 256}) {
    SCOPED_TRACE(size);
    Case{.shape = {1, 1, size},
         .lengths = {1, 15, 16, 17, 64, 65, 128, 129},
         .mask = {.window = 100},
         .is_sparse = true}
        .expect_agreement();
  }
}

TEST_F(GpuFlash, TakesMasksAndDropoutWithWideHeads) {
  const AttentionMask blocks{.block = 24, .local_blocks = 2, .stride = 3, .head_step = 1};
  for (const Index size : {128, 256}) {
    SCOPED_TRACE(size);
    Case{{2, 1, size}, {3, 140}, blocks, true}.expect_agreement();
    Case{{1, 1, size}, {131, 2}, {.is_causal = false}, true}.expect_agreement();
  }
}

TEST_F(GpuFlash, GivesARowTheSameBitsWhateverLiesBeforeIt) {
  // Sparse operands repeat every 8 tokens.
  const auto last_row = [](const std::vector<Index>& lengths) {
    auto results =
        Case{.shape = {2, 2, 8}, .lengths = lengths, .is_sparse = true}.run(tuned_kernels());
    for (Values& values : results) values.erase(values.begin(), values.end() - lengths.back() * 16);
    return results;
  };
  EXPECT_EQ(last_row({140}), last_row({3, 21, 140}));
}

TEST_F(GpuFlash, RepeatsItsBitsAndAgreesWithItsTwinOnTheShapesOfRealModels) {
  if (is_simulated()) GTEST_SKIP() << "it would take minutes";
  for (const Case& each :
       {Case{.shape = {14, 2, 64}, .lengths = {1000, 77, 2048, 300}, .dtype = DType::fp16},
        Case{.shape = {28, 4, 128}, .lengths = {700, 1500}, .dtype = DType::fp16},
        Case{{12, 12, 64}, {512, 50, 511}, {.is_causal = false}, true},
        Case{{8, 4, 256}, {3000}, {.window = 1024}}}) {
    EXPECT_TRUE(each.run(tuned_kernels()) == each.run(tuned_kernels()));
    each.expect_agreement();
  }
}

class GpuHopper : public testing::Test {
 protected:
  void SetUp() override {
    if (is_simulated() || built_architecture() != 90) GTEST_SKIP() << "it needs a real sm_90";
  }
};

TEST_F(GpuHopper, MeetsExactlyThePairsOfEachMaskAtEveryKindOfEdge) {
  using Lengths = std::vector<Index>;
  for (const Index size : {64, 128}) {
    for (const AttentionMask& mask :
         {AttentionMask{}, {.is_causal = false}, {.window = 17}, {.window = 200}}) {
      for (const Lengths& lengths :
           {Lengths{1, 15, 16, 17, 64, 65, 128, 129, 700}, {5}, {300, 300, 300}}) {
        SCOPED_TRACE(testing::Message() << size << " " << mask.is_causal << " " << mask.window
                                        << " " << lengths.size());
        Case{.shape = {6, 2, size}, .lengths = lengths, .mask = mask, .is_sparse = true}
            .expect_agreement();
      }
    }
  }
}

TEST_F(GpuHopper, GivesARowTheSameBitsWhateverLiesBesideIt) {
  // Sparse operands repeat every 64 tokens.
  const auto row_at = [](Index start, const std::vector<Index>& lengths) {
    auto results =
        Case{.shape = {2, 1, 64}, .lengths = lengths, .is_sparse = true}.run(tuned_kernels());
    for (Values& values : results) {
      const Index width = std::ssize(values) / starts_of(lengths).back();
      values = Values(values.begin() + start * width, values.begin() + (start + 140) * width);
    }
    return results;
  };
  EXPECT_EQ(row_at(0, {140}), row_at(64, {3, 61, 140, 90}));
}

// With more tasks than blocks, the rings of buffers go round many times.
TEST_F(GpuHopper, RepeatsItsBitsAndAgreesWithItsTwinOnTheShapesOfRealModels) {
  for (const Case& each :
       {Case{{14, 2, 64}, {1000, 77, 2048, 300}}, Case{{28, 4, 128}, {700, 1500}},
        Case{{32, 32, 128}, std::vector<Index>(12, 150)},
        Case{{32, 32, 64}, {900, 40, 600}, {.window = 300}}}) {
    const auto first = each.run(tuned_kernels());
    for (int repeat = 0; repeat < 3; ++repeat) EXPECT_TRUE(each.run(tuned_kernels()) == first);
    each.expect_agreement();
  }
}

class Cudnn : public testing::Test {
 protected:
  void SetUp() override {
    if (!gpu::library_architecture()) GTEST_SKIP() << "cuDNN is not used here";
  }
};

// Sums over many tiles of keys are where a backward pass would lose its order.
TEST_F(Cudnn, RepeatsItsBitsAndAgreesWithItsTwinOnFullMicroBatches) {
  const Case full{.shape = is_simulated() ? AttentionShape{4, 2, 16} : AttentionShape{14, 2, 64},
                  .lengths = std::vector<Index>(3, is_simulated() ? 128 : 1024),
                  .is_full = true,
                  .dtype = DType::fp16};  // In bf16, Hopper's kernels would take it.
  const auto found = full.run(tuned_kernels());
  EXPECT_TRUE(full.run(tuned_kernels()) == found);
  full.expect_agreement();
  Case flash = full;
  flash.is_full = false;
  EXPECT_FALSE(flash.run(tuned_kernels()) == found) << "cuDNN did not run";
}

TEST_F(Cudnn, TakesALongRowFromAmongShortOnes) {
  const Case mixed{is_simulated() ? AttentionShape{2, 1, 8} : AttentionShape{12, 2, 96},
                   {5, 30, 2055, 7}};
  mixed.expect_agreement();
  if (!is_simulated()) {
    EXPECT_TRUE(mixed.run(tuned_kernels()) == mixed.run(tuned_kernels()));
  }
}

TEST_F(Cudnn, PartsOfRowsAndHeadsMakeTheWhole) {
  const DenseShape whole{DType::bf16, 2, 128, 4, 2, 16};
  const auto run = [&](Index most_bytes) {
    Operands make(0);
    const auto heads = [&](Index count) { return make.matrix(whole.dtype, 256, count * 16); };
    const gpu::DenseOperands operands{{heads(4), heads(2), heads(2), heads(4)},
                                      {heads(4), heads(2), heads(2), heads(4)},
                                      make.floats(whole.tokens() * whole.heads),
                                      nullptr,
                                      make.workspace(whole.library_bytes()).array<std::byte>(0)};
    for (const bool backward : {false, true}) {
      const gpu::DenseProblem problem{
          backward, gpu::part_of(whole, most_bytes), false, 64, 32, 64, whole.library_bytes()};
      EXPECT_EQ(problem.shape.score_bytes(), most_bytes);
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

}  // namespace
}  // namespace lockstep::test
