// Which units of the simulated GPU attention runs on, in whole steps.
#include "tests/gpu/simulated/simulation.hpp"
#include "tests/support/baseline.hpp"
#include "tests/support/runtime.hpp"

namespace lockstep::test {
namespace {

using simulated::counts;

/// Rows of 128 tokens, and one shorter.
Inputs mostly_full_rows(const Scratch& scratch) {
  std::string lines;
  for (int row = 0; row < 6; ++row) {
    std::vector<int> ids(row == 5 ? 20 : 128);
    for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = 3 + static_cast<int>(i * i + row) % 300;
    lines += Json{{"input_ids", ids}}.dump() + "\n";
  }
  return read_inputs(fixture("aligned"),
                     {"--data", scratch.write("rows.jsonl", lines), "--global-batch=6",
                      "--micro-batch=2", "--steps=2", "--lr=3e-3", "--precision=bf16"});
}

TEST(SimulatedAttention, FullMicroBatchesShareTwoGraphsAndGiveOneResultOnEveryLayout) {
  const Scratch scratch;
  const Inputs inputs = mostly_full_rows(scratch);
  const Index graphs = counts.library_graphs;
  const Index calls = counts.library_attentions;
  const std::vector<Step> wanted = Session(alone(), inputs).train();
  EXPECT_LE(counts.library_graphs - graphs, 2);
  // Steps, full micro-batches, blocks and passes.
  EXPECT_EQ(counts.library_attentions - calls, 2 * 2 * 2 * 2);

  const Placement other{
      3, world().size(), 2, Recompute::full, {Tier::host, Tier::host, Tier::host}};
  EXPECT_EQ(Session(world(), inputs, {other}).train().back().digest, wanted.back().digest);

  const Step twin = Session(alone(), inputs, {.kernels = &portable_kernels()}).train().front();
  EXPECT_NEAR(wanted.front().loss, twin.loss, 0x1p-8 * twin.loss);
  EXPECT_NEAR(wanted.front().gradient_norm, twin.gradient_norm, 0x1p-7 * twin.gradient_norm);
}

TEST(SimulatedAttention, PaddedRowsGiveOneResultOnEveryLayout) {
  const Scratch scratch;
  std::string lines;
  // The shorter row is padded in memory that the longer one has used.
  for (const int length : {2100, 9, 2060}) {
    std::vector<int> ids(length);
    for (int i = 0; i < length; ++i) ids[i] = 3 + (i * i + length) % 300;
    lines += Json{{"input_ids", ids}}.dump() + "\n";
  }
  const Json small{{"max_position_embeddings", 4096},
                   {"num_hidden_layers", 1},
                   {"num_attention_heads", 1},
                   {"num_key_value_heads", 1}};
  const Inputs inputs =
      read_inputs(scratch.copy_model("aligned", small),
                  {"--init=random", "--data", scratch.write("rows.jsonl", lines), "--seq-len=4096",
                   "--global-batch=3", "--micro-batch=2", "--steps=1", "--precision=bf16"});
  const Index calls = counts.library_attentions;
  const Step wanted = Session(alone(), inputs).train().back();
  // Long rows and passes.
  EXPECT_EQ(counts.library_attentions - calls, 2 * 2);

  const Placement other{
      3, world().size(), 2, Recompute::full, {Tier::host, Tier::host, Tier::host}};
  EXPECT_EQ(Session(world(), inputs, {other}).train().back().digest, wanted.digest);
}

TEST(SimulatedAttention, UnequalRowsUseTensorCoresWithNoGraphAndNoBankConflict) {
  for (const Index head_size : {16, 128, 256}) {
    const Scratch scratch;
    const Inputs inputs = read_inputs(
        scratch.copy_model("aligned", {{"head_dim", head_size}, {"attention_dropout", 0.1}}),
        {"--init=random", "--data", fixture("rows.jsonl"), "--global-batch=2", "--micro-batch=2",
         "--steps=1", "--precision=bf16"});
    const Index calls = counts.library_attentions;
    const Index products = counts.tensor_core_products;
    Session(alone(), inputs).train();
    EXPECT_EQ(counts.library_attentions, calls);
    EXPECT_GT(counts.tensor_core_products, products);
    EXPECT_EQ(counts.bank_conflicts, 0);
  }
}

}  // namespace
}  // namespace lockstep::test
