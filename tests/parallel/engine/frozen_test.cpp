// What frozen tensors cost, and what they are left out of.
#include <atomic>

#include "parallel/engine/trained_tensors.hpp"
#include "parallel/planning/planner.hpp"
#include "tests/support/baseline.hpp"

namespace lockstep::test {
namespace {

Inputs adapted_inputs(const Path& model, const Words& options = {}) {
  return read_inputs(model, options + Words{"--data", fixture("rows.jsonl"), "--lora-rank=4",
                                            "--steps=2", "--lr=0.01"});
}

TEST(Frozen, TensorsTakeTwoBytesEachInBf16AndNothingElse) {
  const Scratch scratch;
  const Path folder = scratch.copy_model(
      "untied", {{"hidden_size", 3072}, {"intermediate_size", 8192}, {"vocab_size", 32000}});
  const Inputs inputs = adapted_inputs(
      folder, {"--init=random", "--precision=bf16", "--lora-targets=up_proj,down_proj"});
  const auto all = static_cast<double>(inputs.model.parameter_count());
  const auto trained = static_cast<double>(count_elements(trained_tensors(inputs.model.tensors)));
  ASSERT_EQ(trained, 2 * 2 * 4 * (3072 + 8192));
  for (const Tier tier : all_tiers) {
    const auto held =
        Engine(workload_of(inputs), {3, 2, 1, Recompute::none, {tier, tier}}, 2).footprint()[tier];
    EXPECT_NEAR(static_cast<double>(held.at("weights")) * 2 / all, 2, 0.001);
    // A few pages of flags and hashes lie beside the state.
    EXPECT_NEAR(static_cast<double>(held.at("gradients") + held.at("optimizer")) * 2 / trained, 20,
                0.2);
  }
}

TEST(Frozen, TensorsAreInNeitherTheDigestNorTheExport) {
  const Inputs inputs = adapted_inputs(fixture("untied"));
  const auto other_base = [&](const TensorSpec& tensor, Index first, std::span<float> values) {
    inputs.initial_weights(tensor, first, values);
    if (tensor.frozen) values.front() += 1;
  };
  Session session(alone(), inputs);
  EXPECT_EQ(session.engine().digest(),
            Session(alone(), inputs, {.weights = other_base}).engine().digest());
  const Tensors saved = session.weights();
  EXPECT_EQ(saved.size(), 2U * 7 * 2);
  for (const auto& tensor : saved) EXPECT_THAT(tensor.first, HasSubstr(".lora_"));
}

std::atomic<int> attention_backward_passes = 0;

TEST(Frozen, LeadingUnitsHaveNoBackwardPass) {
  Kernels counting = tuned_kernels();
  counting.attention_backward = [](const ExecSpace& where, const Attention& attention,
                                   const AttentionGradients& gradients) {
    ++attention_backward_passes;
    tuned_kernels().attention_backward(where, attention, gradients);
  };
  const auto passes_for = [&](const char* targets) {
    attention_backward_passes = 0;
    const Inputs inputs =
        adapted_inputs(fixture("untied"), {"--global-batch=1", "--lora-targets", targets});
    Session(alone(), inputs, {.kernels = &counting}).train();
    return attention_backward_passes.load();
  };
  EXPECT_EQ(passes_for("q_proj"), 2 * passes_for("layers.1.self_attn.q_proj"));
  EXPECT_GT(attention_backward_passes, 0);
}

TEST(FourRanksFrozen, APlanForetellsTheBytesThatALaterStepMoves) {
  const Scratch scratch;
  std::string rows;
  for (int row = 0; row < 8; ++row) rows += "{\"input_ids\": [1, 2, 3, 4, 5, 6, 7, 8]}\n";
  const Inputs inputs = read_inputs(
      scratch.copy_model("untied", {{"num_hidden_layers", 4}}),
      {"--data", scratch.write("rows.jsonl", rows), "--init=random", "--lora-rank=4", "--steps=2"});
  const Planner planner(workload_of(inputs), 8, {.ranks = 4});
  for (const int zero : {1, 2, 3}) {
    for (const Tier tier : {Tier::device, Tier::host}) {
      const Placement placement{zero, 4, 1, Recompute::none, {tier, tier}};
      Session session(world(), inputs, {placement});
      session.train(1, 1, nullptr);
      const Traffic first_step = session.engine().traffic();
      session.train(2, 2, nullptr);
      Traffic moved = session.engine().traffic();
      moved.add(first_step, -1);
      EXPECT_EQ(moved, planner.traffic(placement)) << describe(placement);
    }
  }
}

}  // namespace
}  // namespace lockstep::test
