// Every task after fine-tuning on every stage and tier, against one plain rank.
#include <numbers>

#include "app/job/self_test.hpp"
#include "tests/support/baseline.hpp"
#include "tests/support/feedback_data.hpp"

namespace lockstep::test {
namespace {

struct LaidOutTask : PostTrainingCase {
  std::optional<double> first_loss = {};  ///< Exactly, since policy and reference start alike.
  const char* model = "tied";
};

std::vector<std::uint64_t> bits_of_steps(const std::vector<Step>& steps) {
  std::vector<std::uint64_t> bits;
  for (const Step& step : steps) {
    bits.insert(bits.end(),
                {step.digest, bits_as<std::uint64_t>(step.loss),
                 bits_as<std::uint64_t>(step.gradient_norm), step.reward_hash.value_or(0)});
    for (const Metric& metric : all_metrics) {
      if (step.metrics.has(metric.name))
        bits.push_back(bits_as<std::uint64_t>(step.metrics.value(metric.name)));
    }
  }
  return bits;
}

class PostTrainingLayouts : public testing::TestWithParam<LaidOutTask> {};

TEST_P(PostTrainingLayouts, KeepTheBitsAndThePlannedMemory) {
  const LaidOutTask& task = GetParam();
  const Scratch scratch;
  const Words options = task.options + Words{"--data", feedback_data(scratch, task.data),
                                             "--steps=3", "--global-batch=5", "--lr=3e-3"};
  const Inputs inputs = read_inputs(fixture(task.model), options);
  const std::vector<Step> plain = Session(alone(), inputs).train();
  if (task.first_loss) {
    EXPECT_EQ(plain.front().loss, task.first_loss.value());
    EXPECT_NE(plain.back().loss, task.first_loss.value());
  }
  EXPECT_GT(plain.back().gradient_norm, 0);

  const int ranks = world().size();
  std::vector<Placement> placements{
      {1, ranks, 2},
      {3, ranks, 2, Recompute::selective},
      {2, ranks, 1, Recompute::full, {Tier::host, Tier::host, Tier::host}},
      {3, ranks, 3, Recompute::none, {Tier::disk, Tier::disk, Tier::disk}}};
  placements[1].compact_weights = placements[1].gathers_once = placements[2].gathers_once = true;
  if (inputs.model.routing) placements[1].expert_ranks = ranks;
  for (std::uint64_t number = 0; Placement & placement : placements) {
    placement.stress = Stress{++number};
    SCOPED_TRACE(describe(placement));
    const Inputs sliced = read_inputs(fixture(task.model), options, {placement.expert_ranks});
    Session session(world(), sliced, {placement});
    EXPECT_EQ(bits_of_steps(session.train()), bits_of_steps(plain));
    EXPECT_EQ(session.engine().footprint(),
              Engine(workload_of(sliced), placement, ranks).footprint());
    EXPECT_EQ(session.engine().changed_frozen_tensor(), std::nullopt);
  }
}

TEST_P(PostTrainingLayouts, KeepTheBitsOfChunksOnRowRanks) {
  const LaidOutTask& task = GetParam();
  const Scratch scratch;
  const Words options = task.options + Words{"--data", feedback_data(scratch, task.data),
                                             "--steps=2", "--global-batch=5", "--lr=3e-3"};
  const Inputs inputs = read_inputs(fixture(task.model), options + Words{"--chunk-tokens=5"});
  const std::vector<Step> plain = Session(alone(), inputs).train();
  if (task.first_loss) {
    EXPECT_EQ(plain.front().loss, task.first_loss.value());
  }
  const Inputs uncut = read_inputs(fixture(task.model), options);
  const Step whole = Session(alone(), uncut).train(1, 1, nullptr).front();
  const double tolerance = inputs.recipe.precision == DType::fp32 ? 1e-4 : 2e-2;
  EXPECT_NEAR(plain.front().loss, whole.loss, tolerance * (1 + std::abs(whole.loss)));
  EXPECT_NEAR(plain.front().gradient_norm, whole.gradient_norm, tolerance * whole.gradient_norm);

  const int ranks = world().size();
  for (Placement placement :
       {Placement{1, ranks, 2, Recompute::none, {}, Stress{1}},
        Placement{3, ranks, 1, Recompute::full, {Tier::host, Tier::host, Tier::disk}, Stress{2}}}) {
    placement.row_ranks = ranks;
    Session session(world(), inputs, {placement});
    EXPECT_EQ(bits_of_steps(session.train()), bits_of_steps(plain)) << describe(placement);
    EXPECT_EQ(session.engine().footprint(),
              Engine(workload_of(inputs), placement, ranks).footprint());
  }
  const self_test::Findings findings = self_test::test_kernels(
      space(), tuned_kernels(), workload_of(inputs), {.row_ranks = ranks}, usage_of(inputs));
  EXPECT_TRUE(findings.closest.contains("attention_backward"));
}

TEST_P(PostTrainingLayouts, PassTheSelfTest) {
  const LaidOutTask& task = GetParam();
  const Scratch scratch;
  const Inputs inputs = read_inputs(
      fixture(task.model), task.options + Words{"--data", feedback_data(scratch, task.data)});
  const self_test::Findings findings =
      self_test::test_kernels(space(), tuned_kernels(), workload_of(inputs), {}, usage_of(inputs));
  EXPECT_TRUE(findings.closest.contains("attention_backward"));
  EXPECT_EQ(findings.closest.contains("divergence"), task.options.front() == "--task=distill");
}

std::vector<LaidOutTask> laid_out_tasks() {
  constexpr double ln2 = std::numbers::ln2;
  const auto preferring = [](const std::string& loss) {
    return Words{"--task=dpo", "--preference-loss=" + loss, "--micro-batch=2"};
  };
  const Words lora{"--lora-rank=3", "--precision=bf16"};
  const Words sampling{"--max-new-tokens=6", "--generate-batch=2"};
  return {
      {{"dpo", "pairs", {"--task=dpo", "--micro-batch=3"}}, ln2},
      {{"dpo_bf16", "pairs", {"--task=dpo", "--precision=bf16", "--micro-batch-tokens=50"}}, ln2},
      {{"dpo_qlora", "pairs", preferring("sigmoid") + lora + Words{"--quantize=nf4"}}, ln2},
      {{"dpo_experts", "pairs", {"--task=dpo", "--init=random", "--lora-rank=2"}},
       ln2,
       "families/qwen3_5_moe"},
      {{"dpo_named", "pairs", {"--task=dpo", "--reference", fixture("untied"), "--quantize=nf4"}}},
      {{"ipo", "pairs", preferring("ipo")}, 25},
      {{"simpo", "pairs", preferring("simpo")}},
      {{"orpo", "pairs", preferring("orpo")}},
      {{"kto", "labels", {"--task=dpo", "--precision=fp16", "--loss-scale=64"}}, 0.5},
      {{"ranking", "pairs", {"--task=reward", "--micro-batch=2"}}},
      {{"regression", "scores", Words{"--task=reward"} + lora}},
      {{"forward_kl", "answers",
        distilling() + Words{"--pack=true", "--seq-len=24", "--init=random"}},
       {},
       "families/gpt2"},
      {{"on_policy", "answers", distilling() + sampling + Words{"--beta=0.25", "--on-policy=0.5"}}},
      {{"minillm", "mixed", distilling() + sampling + lora + Words{"--divergence=minillm"}}},
      {{"grpo", "prompts", rewarding_some_ids() + Words{"--micro-batch=4"}}},
      {{"grpo_clipped", "prompts",
        rewarding_some_ids() + lora +
            Words{"--beta=0.1", "--updates-per-sampling=2", "--temperature=0.7",
                  "--micro-batch-tokens=40"}}}};
}

INSTANTIATE_TEST_SUITE_P(Each, PostTrainingLayouts, testing::ValuesIn(laid_out_tasks()),
                         [](const auto& given) { return std::string(given.param.name); });

}  // namespace
}  // namespace lockstep::test
