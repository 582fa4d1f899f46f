// Products that do the work after them too. The simulated GPU has their portable twins.
#include <gmock/gmock.h>

#include <set>

#include "parallel/self_test/interception.hpp"
#include "tests/gpu/real_gpu.hpp"
#include "tests/support/baseline.hpp"
#include "tests/support/families.hpp"
#include "tests/support/operands.hpp"

namespace lockstep::test {
namespace {

std::set<std::string> called_products;

template <auto entry, class... Arguments>
void note_calls_of(void (*&kernel)(const ExecSpace&, Arguments...), const char* name) {
  static const char* const its_name = name;
  kernel = [](const ExecSpace& on, Arguments... arguments) {
    called_products.insert(its_name);
    (tuned_kernels().*entry)(on, arguments...);
  };
}

/// The tuned products, which note that they were called. Simulating the other kernels would take
/// minutes for so many tokens.
const Kernels& noting_kernels() {
  static const Kernels table = [] {
    Kernels kernels = is_simulated() ? portable_kernels() : tuned_kernels();
    note_calls_of<&Kernels::matmul_sum>(kernels.matmul_sum, "sum");
    note_calls_of<&Kernels::matmul_gated>(kernels.matmul_gated, "gated");
    note_calls_of<&Kernels::matmul_gated_backward>(kernels.matmul_gated_backward, "gate gradients");
    note_calls_of<&Kernels::matmul_cross_entropy>(kernels.matmul_cross_entropy, "loss");
    note_calls_of<&Kernels::add_weight_gradient>(kernels.add_weight_gradient, "term");
    note_calls_of<&Kernels::matmul_each>(kernels.matmul_each, "each");
    note_calls_of<&Kernels::add_weight_gradients>(kernels.add_weight_gradients, "each term");
    return kernels;
  }();
  return table;
}

/// With the 23 rows that a recipe has already, a micro-batch of 4,220 tokens and 3,520 targets.
Words four_more_copies() {
  Words options{"--micro-batch=115"};
  for (int copy = 0; copy < 4; ++copy) options = options + Words{"--data", fixture("rows.jsonl")};
  return options;
}

class GpuFusedModels : public testing::Test {
 protected:
  void SetUp() override {
    if (native_back_end() != BackEnd::hopper) GTEST_SKIP() << "it needs sm_90";
    called_products.clear();
  }

  /// With a vast epsilon, AdamW's first step moves each weight in proportion to its gradient.
  static Tensors gradients_of(const std::string& family, const Words& options) {
    // At this width the gate's weights fill whole blocks, so the other half's follow them.
    Scratch scratch;
    create_directory(scratch / "families");
    Family wider(family);
    Json fields{{"intermediate_size", 64}};
    const Json config = read_json_object(wider.folder / "config.json");
    if (config.contains("num_local_experts"))
      fields["num_experts_per_tok"] = config["num_local_experts"];
    wider.folder = scratch.copy_model("families/" + family, fields);
    const Inputs inputs = wider.inputs(
        options + four_more_copies() +
        Words{"--global-batch=115", "--steps=1", "--clip-norm=0", "--eps=1e12", "--lr=1e18"});
    Session session(alone(), inputs, {.kernels = &noting_kernels(), .weights = patterned_weights});
    Tensors changes = session.weights();
    session.train();
    for (const auto& [name, after] : session.weights())
      std::ranges::transform(changes[name], after, changes[name].begin(), std::minus());
    return changes;
  }

  /// In fp32 nothing is fused, and the reference suite compares that with PyTorch.
  static void expect_gradients_of_fp32(const std::string& family, const Words& options,
                                       const std::set<std::string>& products) {
    SCOPED_TRACE(family + " " + testing::PrintToString(options));
    called_products.clear();
    const Tensors wanted = gradients_of(family, options);
    EXPECT_THAT(called_products, testing::IsEmpty());
    for (const auto& [name, found] : gradients_of(family, options + Words{"--precision=bf16"})) {
      double errors = 0;
      double squares = 0;
      for (std::size_t i = 0; i < found.size(); ++i) {
        errors += std::pow(found[i] - wanted.at(name)[i], 2);
        squares += std::pow(wanted.at(name)[i], 2);
      }
      EXPECT_LE(std::sqrt(errors), 5e-2 * std::sqrt(squares)) << name;
    }
    EXPECT_EQ(called_products, products);
  }
};

TEST_F(GpuFusedModels, HaveTheGradientsOfFp32) {
  for (const char* family : {"phi3", "gemma3"})
    expect_gradients_of_fp32(family, {}, {"gated", "gate gradients", "loss", "term"});
  // This one has biases, and the next caps its logits.
  expect_gradients_of_fp32("llama", {}, {"gate gradients", "loss", "term"});
  expect_gradients_of_fp32("gemma2", {}, {"gated", "gate gradients", "term"});
}

TEST_F(GpuFusedModels, WithAdaptersHaveTheGradientsOfFp32) {
  const Words lora{"--lora-rank=8", "--lora-alpha=12"};
  const std::set<std::string> all{"sum", "gated", "gate gradients", "loss", "term"};
  expect_gradients_of_fp32("mistral", lora, all);
  expect_gradients_of_fp32("llama", lora, {"sum", "gate gradients", "loss", "term"});
  expect_gradients_of_fp32("phi3", lora, all);
  expect_gradients_of_fp32("qwen3", lora + Words{"--lora-targets=q_proj,v_proj,up_proj"}, all);
  expect_gradients_of_fp32("gpt_neox", lora, {"sum", "loss", "term"});
  expect_gradients_of_fp32("llama", lora + Words{"--lora-dropout=0.1"}, {"loss", "term"});
}

// Every token takes every expert, so that rounding cannot change a route.
TEST_F(GpuFusedModels, WithExpertsHaveTheGradientsOfFp32) {
  for (const char* family : {"mixtral", "gpt_oss"})
    expect_gradients_of_fp32(family, {}, {"each", "each term", "loss", "term"});
}

TEST_F(GpuFusedModels, KeepTheirBitsOnEveryStage) {
  const Words recipe{"--init=random", "--global-batch=230", "--steps=1", "--precision=bf16"};
  for (const Words& options : {Words{}, Words{"--lora-rank=8"}}) {
    const Baseline baseline(fixture("aligned"), recipe + four_more_copies() + options,
                            noting_kernels());
    baseline.expect_match({.wave = 2, .recompute = Recompute::selective});
    baseline.expect_match({3, world().size(), 1, Recompute::full, {Tier::host, Tier::host}});
  }
  EXPECT_EQ(called_products.size(), 5U);
}

/// Some rows' targets are so unlikely that the exponentials need the other shift.
TEST(GpuFusedLoss, IsTheCrossEntropyOfItsLogitsHoweverFarApartTheyAre) {
  if (native_back_end() != BackEnd::hopper) GTEST_SKIP() << "it needs sm_90";
  constexpr Index rows = 40;
  constexpr Index classes = 301;
  for (const float deviation : {0.1F, 3.0F, 100.0F}) {
    Operands make(0);
    std::vector<Token> targets(rows);
    for (Index row = 0; row < rows; ++row) targets[row] = static_cast<Token>(row * 60 % classes);
    ProjectedTargets of{make.matrix(DType::bf16, rows, 24),
                        make.matrix(DType::bf16, classes, 24, deviation),
                        make.array(targets),
                        0.25F,
                        make.floats(rows),
                        make.matrix(DType::bf16, rows, 304),
                        make.matrix(DType::fp32, rows, 1),
                        make.scratch(1, ProjectedTargets::scratch_floats(rows, classes)).floats()};
    tuned_kernels().matmul_cross_entropy(space(), of);
    const Matrix logits = make.matrix(DType::fp32, rows, 304).column_range(0, classes);
    portable_kernels().matmul(space(), plain(of.features), transposed(of.weights), {}, logits);
    portable_kernels().cross_entropy(space(), logits, of.targets, of.scale, make.floats(rows),
                                     logits);
    of.gradient = {};
    of.losses = make.floats(rows);
    tuned_kernels().matmul_cross_entropy(space(), of);

    enum Made { losses = 2, exponentials, factors, wanted_gradient, wanted_losses, losses_alone };
    const auto all = make.contents();
    EXPECT_EQ(all[losses], all[losses_alone]);
    // The rounding of a logit is an error in an exponent.
    const double slack = 1e-5 * (1 + deviation);
    for (Index row = 0; row < rows; ++row) {
      EXPECT_NEAR(all[losses][row], all[wanted_losses][row], slack);
      for (Index i = row * 304; i < row * 304 + classes; ++i) {
        const float wanted = all[wanted_gradient][i];
        ASSERT_NEAR(all[exponentials][i] * all[factors][row], wanted,
                    (0x1p-8 + slack) * std::abs(wanted) + 1e-7);
      }
    }
  }
}

class GpuHopperProducts : public testing::Test {
 protected:
  void SetUp() override {
    if (is_simulated() || built_architecture() != 90) GTEST_SKIP() << "it needs a real sm_90";
  }
};

// The self-test looks for stray writes and for bits that change, besides comparing with the twins.
// The shapes have partial tiles, pairs of both kinds, more tasks than blocks, and cut sums.
TEST_F(GpuHopperProducts, AgreeWithTheirTwinsAtEveryKindOfEdge) {
  constexpr Index bytes = Index{1} << 30;
  const Buffer buffer = Buffer::on_device("test", bytes);
  self_test::Examiner examiner(space(), tuned_kernels(), {needs_of(BackEnd::hopper), {}},
                               {buffer.data(), bytes});
  const self_test::Interception interception(examiner);
  const Kernels& tried = interception.kernels();
  Operands make;
  for (const auto& [rows, columns, depth, rank] : {std::array<Index, 4>{1, 8, 8, 0},
                                                   {65, 328, 200, 8},
                                                   {129, 72, 64, 72},
                                                   {385, 512, 1096, 0},
                                                   {4300, 1416, 136, 48}}) {
    Carver memory(buffer.data(), bytes);
    const auto matrix = [&](Index height, Index width, DType dtype = DType::bf16) {
      if (height * width == 0) return Matrix{};
      return memory.matrix(dtype, height, round_up(width, 8) + 8).column_range(0, width);
    };
    const auto products = [&, m = rows, k = depth, r = rank](Index n, bool is_transposed) {
      if (is_transposed)
        return Products{matrix(m, k), transposed(matrix(n, k)), matrix(m, r), matrix(n, r)};
      return Products{matrix(m, k), plain(matrix(k, n)), matrix(m, r), matrix(r, n)};
    };
    for (const bool choice : {false, true}) {
      for (const DType dtype : {DType::bf16, DType::fp32}) {
        const Matrix out = matrix(rows, columns, dtype);
        for (const Matrix& addend : {Matrix{}, out, matrix(rows, columns, dtype)})
          tried.matmul_sum(space(), products(columns, choice), addend, out);
      }
      const Matrix biases{matrix(1, columns).data, DType::bf16, rows, columns, 0};
      tried.matmul_sum(space(), products(columns, choice), biases, matrix(rows, columns));
      const GatedRows gated{choice, matrix(rows, 2 * columns), matrix(rows, columns)};
      tried.matmul_gated(space(), products(2 * columns, true), gated);
      tried.matmul_gated(space(), products(2 * columns, true), {choice, gated.halves, {}});
      tried.matmul_gated_backward(space(), products(columns, false), gated,
                                  matrix(rows, 2 * columns));
    }
    for (const Index tokens : {rows, Index{3100}}) {
      tried.add_weight_gradient(
          space(), matrix(tokens, columns), matrix(tokens, 8 * depth),
          {memory.array<Fixed>(columns * 8 * depth), term_limit(1), memory.array<std::int32_t>(1)});
    }
    for (const bool is_transposed : {false, true}) {
      std::vector<LoneProduct> experts;
      std::vector<WeightProduct> terms;
      for (Index number = 1; number <= 11; ++number) {
        const Index own = ceil_div(rows, number);
        experts.push_back({matrix(own, depth), products(columns, is_transposed).right,
                           is_transposed ? Matrix{} : matrix(1, columns), matrix(own, columns)});
        terms.push_back(
            {matrix(own, columns),
             matrix(own, depth),
             {memory.array<Fixed>(columns * depth), term_limit(1), memory.array<std::int32_t>(1)}});
      }
      tried.matmul_each(space(), experts);
      tried.add_weight_gradients(space(), terms);
    }
    const Index classes = 3 * columns + 5;
    std::vector<Token> targets(rows);
    for (Index row = 0; row < rows; ++row)
      targets[row] = static_cast<Token>(classes - 1 - row * 37 % classes);
    tried.matmul_cross_entropy(
        space(), {matrix(rows, depth), matrix(classes, depth), make.array(targets), 0.5F,
                  memory.array<float>(rows), matrix(rows, round_up(classes, 8)),
                  memory.matrix(DType::fp32, rows, 1),
                  memory.array<float>(ProjectedTargets::scratch_floats(rows, classes))});
  }
  EXPECT_EQ(examiner.findings().closest.size(), 7U);
  for (const auto& [kernel, share] : examiner.findings().closest) EXPECT_LT(share, 0.4) << kernel;
}

// The sum is cut into parts, each of which would be within the limit.
TEST_F(GpuHopperProducts, RejectATermPastItsLimitAndOneThatIsNoNumber) {
  constexpr Index tokens = 4096;
  const auto rejected_with = [](float value, float limit) {
    Operands make(0);
    const Matrix factor = make.matrix(DType::bf16, tokens, 8);
    tuned_kernels().fill(space(), value, factor);
    Accumulator sums = make.accumulator(64);
    sums.limit = limit;
    tuned_kernels().add_weight_gradient(space(), factor, factor, sums);
    EXPECT_THAT(make.contents().back(), testing::Each(make.rejected() ? 0.5F : tokens + 0.5F));
    return bits_as<float>(make.largest_rejected());
  };
  EXPECT_EQ(rejected_with(1, tokens + 1), 0);
  EXPECT_EQ(rejected_with(1, tokens), tokens);
  EXPECT_TRUE(std::isnan(rejected_with(NAN, tokens)));
}

}  // namespace
}  // namespace lockstep::test
