// Every task after fine-tuning stops on one layout and goes on with another.
#include "tests/support/feedback_data.hpp"
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

class PostTrainingResumes : public ResumableRun,
                            public testing::WithParamInterface<PostTrainingCase> {};

TEST_P(PostTrainingResumes, GiveTheUnbrokenRun) {
  const Path data = feedback_data(scratch, GetParam().data);
  const Words task = GetParam().options + Words{"--data", data, "--eval-data", data};
  succeed(2, train(task + Words{"--stop-after=2", "--zero=3", "--spot-check-every=2"}));
  // Its own record of the recipe is all that a run needs.
  succeed(3, {"train", "--config", out / "recipe.yaml", "--out", out, "--offload-optimizer=host",
              "--offload-params=host", "--threads=1", "--eval-every=3", "--check-every=2"});
  expect_unbroken_result(task);
  if (exists(scratch / "unbroken/samples")) {
    for (const std::string& name : names_in(scratch / "unbroken/samples"))
      EXPECT_EQ(read_bytes(out / "samples" / name),
                read_bytes(scratch / "unbroken/samples" / name));
  }
  const Outcome replayed = succeed(1, {"verify", "--replay", out, "--config", out / "recipe.yaml"});
  EXPECT_EQ(replayed.results().at(0).at("agree"), true);
}

INSTANTIATE_TEST_SUITE_P(
    Each, PostTrainingResumes,
    testing::Values(PostTrainingCase{"dpo", "pairs", {"--task=dpo"}},
                    PostTrainingCase{"kto", "labels", {"--task=dpo", "--lora-rank=2"}},
                    PostTrainingCase{"reward", "pairs", {"--task=reward"}},
                    PostTrainingCase{"distill", "answers",
                                     distilling() + Words{"--on-policy=0.5", "--max-new-tokens=5"}},
                    PostTrainingCase{
                        "grpo", "prompts",
                        rewarding_some_ids() + Words{"--beta=0.05", "--updates-per-sampling=2"}}),
    [](const auto& given) { return std::string(given.param.name); });

}  // namespace
}  // namespace lockstep::test
