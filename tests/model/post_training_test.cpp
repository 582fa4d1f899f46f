// The faults that other trainers' users have met with these objectives, each with its right value.
#include "model/objectives/advantages.hpp"
#include "model/objectives/judged_objective.hpp"
#include "tests/support/baseline.hpp"
#include "tests/support/feedback_data.hpp"

namespace lockstep::test {
namespace {

using testing::DoubleNear;
using testing::FloatNear;

template <std::size_t count>
Matrix row_over(std::array<float, count>& values) {
  return Matrix::dense(values.data(), DType::fp32, 1, count);
}

TEST(Distillation, TakesItsDivergencesInTheRightDirection) {
  for (const Kernels* kernels : {&portable_kernels(), &tuned_kernels()}) {
    for (const auto& [mix, wanted] : {std::pair{0.0F, 0.5108}, {1.0F, 0.3681}, {0.25F, 0.0833}}) {
      std::array student{std::log(0.9F), -INFINITY, std::log(0.1F)};
      std::array teacher{3.0F, -INFINITY, 3.0F};
      const Token target = 2;
      float divergence = 0;
      float loss = 0;
      kernels->divergence(space(), {row_over(student), row_over(teacher), mix, &target, &divergence,
                                    &loss, row_over(student), 1});
      EXPECT_NEAR(divergence, wanted, 5e-5);
      EXPECT_NEAR(loss, -std::log(0.1), 1e-6);
      EXPECT_EQ(student[1], 0);
      if (mix == 0) {
        EXPECT_THAT(student, ElementsAre(FloatNear(0.4, 1e-6), 0, FloatNear(-0.4, 1e-6)));
      }
    }
  }
}

TEST(Temperature, DividesTheLogitsOfEveryLogProbability) {
  for (const auto& [target, wanted] : {std::pair<Token, double>{0, 0.2}, {1, 0.8}}) {
    std::array logits{0.0F, std::log(2.0F)};
    float loss = 0;
    cross_entropy_at({{DType::fp32, BackEnd::cpu}, space(), tuned_kernels()}, 0.5, row_over(logits),
                     &target, 0, &loss, {});
    EXPECT_NEAR(std::exp(-loss), wanted, 1e-6);
  }
}

TEST(Temperature, IsTheSameInSamplerPolicyAndReference) {
  const Scratch scratch;
  const Inputs inputs = read_inputs(
      fixture("tied"),
      rewarding_some_ids() + Words{"--data", feedback_data(scratch, "prompts"), "--temperature=0.5",
                                   "--beta=1", "--steps=2", "--lr=1e-2"});
  const std::vector<Step> steps = Session(alone(), inputs).train();
  EXPECT_EQ(steps.front().metrics.value("kl"), 0);
  EXPECT_GT(steps.back().metrics.value("kl"), 0);
  for (const Step& step : steps) EXPECT_EQ(step.metrics.value("sampler_gap"), 0);
}

TEST(Advantages, FollowTheGroupsMeanAndDeviation) {
  const auto near = [](double value) { return DoubleNear(value, 5e-5); };
  EXPECT_THAT(group_advantages(std::vector{1.0, 0.0, 0.0, 0.0}),
              ElementsAre(near(1.4997), near(-0.4999), near(-0.4999), near(-0.4999)));
  // Three times 0.1 over three is not 0.1.
  EXPECT_THAT(group_advantages(std::vector(3, 0.1)), ElementsAre(0, 0, 0));
}

TEST(Orpo, StaysFiniteForACertainAnswer) {
  const Scratch scratch;
  const Path data =
      scratch.write("pair.jsonl", R"({"prompt_ids":[7],"chosen_ids":[7,7],"rejected_ids":[7,8]})");
  const Inputs inputs = read_inputs(
      fixture("tied"), {"--task=dpo", "--preference-loss=orpo", "--data", data, "--steps=1"});
  // With blocks that add nothing, a tied model's token predicts itself, here beyond doubt.
  const auto certain = [&](const TensorSpec& tensor, Index first, std::span<float> values) {
    inputs.initial_weights(tensor, first, values);
    if (tensor.role == Role::layer) std::ranges::fill(values, 0.0F);
    if (tensor.name == "model.norm.weight") std::ranges::fill(values, 100.0F);
  };
  const Step step = Session(alone(), inputs, {.weights = certain}).train().front();
  ASSERT_EQ(step.metrics.value("chosen_reward"), 0);
  EXPECT_EQ(step.overflow, std::nullopt);
  EXPECT_TRUE(std::isfinite(step.loss) && std::isfinite(step.gradient_norm));
}

class StepMeans : public testing::TestWithParam<PostTrainingCase> {};

// After a first step of AdamW with a large epsilon, the weights have moved by the gradient.
TEST_P(StepMeans, DoNotFollowTheMicroBatches) {
  const Scratch scratch;
  const Words options =
      GetParam().options + Words{"--data",    feedback_data(scratch, GetParam().data, 11, 70),
                                 "--steps=1", "--global-batch=11",
                                 "--lr=1000", "--eps=1000"};
  const Inputs whole = read_inputs(fixture("tied"), options + Words{"--micro-batch=33"});
  const Inputs cut = read_inputs(fixture("tied"), options + Words{"--micro-batch=3"});
  Session of_whole(alone(), whole);
  Session of_cut(alone(), cut);
  const Step one = of_whole.train().front();
  const Step several = of_cut.train().front();
  ASSERT_EQ(one.batches.size(), 1U);
  ASSERT_GE(several.batches.size(), 4U);
  EXPECT_NEAR(one.loss, several.loss, 1e-6 * std::max(1.0, std::abs(one.loss)));
  EXPECT_NEAR(one.gradient_norm, several.gradient_norm, 1e-5 * one.gradient_norm);
  const Tensors others = of_cut.weights();
  for (const auto& [name, values] : of_whole.weights())
    EXPECT_THAT(values, testing::Pointwise(FloatNear(1e-6), others.at(name))) << name;
}

Words against_another(const std::string& loss) {
  return {"--task=dpo", "--reference", fixture("untied"), "--preference-loss=" + loss,
          "--beta=0.01"};
}

INSTANTIATE_TEST_SUITE_P(
    Each, StepMeans,
    testing::Values(PostTrainingCase{"dpo", "pairs", against_another("sigmoid")},
                    PostTrainingCase{"kto", "labels", against_another("kto")},
                    PostTrainingCase{"orpo", "pairs", {"--task=dpo", "--preference-loss=orpo"}},
                    PostTrainingCase{"reward", "pairs", {"--task=reward"}},
                    PostTrainingCase{
                        "minillm", "mixed",
                        distilling() + Words{"--divergence=minillm", "--max-new-tokens=5"}},
                    PostTrainingCase{"grpo", "prompts", rewarding_some_ids()}),
    [](const auto& given) { return std::string(given.param.name); });

}  // namespace
}  // namespace lockstep::test
