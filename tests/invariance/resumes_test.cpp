// A run that moves to another layout after every step, against one plain rank.
#include <thread>

#include "app/job/resume.hpp"
#include "model/core/random.hpp"
#include "tests/support/baseline.hpp"

namespace lockstep::test {
namespace {

class Resumes : public testing::Test {
 protected:
  static Inputs inputs_for(const std::string& model, const Words& options, Index steps) {
    return read_inputs(
        fixture(model),
        options + Words{"--data", fixture("rows.jsonl"), "--global-batch=3", "--lr=3e-3",
                        "--weight-decay=0.1", "--steps", std::to_string(steps)});
  }

  Saver::Setup saving(const Inputs& inputs) const {
    Saver::Setup setup{Checkpoints(folder), {}};
    for (const char* part : {"recipe", "config", "fingerprints"}) {
      setup.manifest.identity[part] = Json::object();
    }
    setup.manifest.tensors = inputs.model.tensors;
    setup.keep = 1;
    return setup;
  }

  /// Resumes, and saves `step` while the one after it runs.
  std::vector<Step> take_leg(const Communicator& ranks, const Inputs& inputs,
                             const Placement& placement, Index step) const {
    Session session(ranks, inputs, {placement});
    const auto resumed = restore_newest(ranks, session.engine(), inputs.model.tensors,
                                        Checkpoints(folder), [](const Manifest&) {});
    EXPECT_EQ(resumed ? resumed->manifest.progress.step : 0, step - 1);
    Saver saver(ranks, session.engine(), saving(inputs));
    std::vector<Step> steps = session.train(
        step, step + 1, &saver, resumed ? resumed->manifest.progress.loss_scale : std::nullopt);
    saver.advance(Saver::Until::published);
    return steps;
  }

  void expect_every_tier_to_match(const std::string& model, const Words& options,
                                  Index length = 19) {
    const Inputs inputs = inputs_for(model, options, length);
    const std::vector<Step> plain = Session(alone(), inputs).train();
    const RandomStream draws(inputs.model.parameter_count());
    for (Index step = 1; step < inputs.recipe.steps; ++step) {
      const std::uint64_t drawn = draws.bits(step);
      const int size = 1 + static_cast<int>(drawn % world().size());
      const int zero = static_cast<int>((drawn >> 8) % 4);
      const bool halves = size % 2 == 0 && (drawn >> 16) % 2 == 0;
      Placement placement{
          .zero = zero,
          .shard_size = zero == 0 ? 1 : size / (halves ? 2 : 1),
          .homes = {all_tiers[step % 3], all_tiers[step / 3 % 3]},
          .stress = Stress{drawn},
          .save_buffer_bytes = std::array<Index, 3>{1, 70'000, 1 << 30}[(drawn >> 24) % 3]};
      if (inputs.recipe.chunk_tokens > 0)
        placement.row_ranks = size / (halves && step % 2 == 0 ? 2 : 1);
      SCOPED_TRACE(describe(placement) + " on " + std::to_string(size));
      const Communicator ranks = world().split(world().rank() < size ? 0 : 1, world().rank());
      if (world().rank() >= size) continue;
      const std::vector<Step> steps = take_leg(ranks, inputs, placement, step);
      for (const Index later : {0, 1}) {
        EXPECT_EQ(steps[later].loss, plain[step - 1 + later].loss);
        EXPECT_EQ(steps[later].digest, plain[step - 1 + later].digest);
      }
    }
  }

  void TearDown() override { world().lowest(0); }

  Scratch scratch;
  Path folder = world().broadcast(scratch / "", 0);
};

TEST_F(Resumes, FromAndToEveryTierInFp32) {
  expect_every_tier_to_match("tied", {"--precision=fp32"});
}
TEST_F(Resumes, FromAndToEveryTierInBf16) {
  expect_every_tier_to_match("untied", {"--precision=bf16"});
}

TEST_F(Resumes, FromAndToEveryTierWithLoraAndALossScale) {
  expect_every_tier_to_match("untied",
                             {"--lora-rank=4", "--lora-dropout=0.1", "--precision=fp16",
                              "--loss-scale=1048576", "--loss-scale-window=2"},
                             10);
}

TEST_F(Resumes, FromAndToEveryTierWithAPackedMixture) {
  expect_every_tier_to_match(
      "tied",
      {"--data", fixture("long-rows.jsonl"), "--data-weights=3,2", "--pack=true", "--seq-len=48"},
      5);
}

TEST_F(Resumes, FromAndToOtherRowRanks) {
  expect_every_tier_to_match("tied", {"--chunk-tokens=6"}, 9);
}

TEST_F(Resumes, RepeatTheDropoutOfAnUnbrokenRunWhichDiffersAtEachStep) {
  const Path model = scratch / "gpt2";
  make_folder(model);
  scratch.write("gpt2/config.json", R"({"model_type": "gpt2", "vocab_size": 397, "n_embd": 24,
      "n_layer": 2, "n_head": 2, "attn_pdrop": 0.1, "embd_pdrop": 0.1, "resid_pdrop": 0.1})");
  const auto losses_differ = [&](const char* dropout) {
    const Words standing_still{"--data",    fixture("rows.jsonl"), "--init=random",   "--lr=0",
                               "--steps=2", "--global-batch=23",   "--shuffle=false", dropout};
    const std::vector<Step> steps = Session(alone(), read_inputs(model, standing_still)).train();
    return steps[0].loss != steps[1].loss;
  };
  EXPECT_TRUE(losses_differ("--dropout=true"));
  EXPECT_FALSE(losses_differ("--dropout=false"));
  expect_every_tier_to_match(model, {"--init=random"}, 6);
}

TEST_F(Resumes, ControlAnUpdateThatDoesNotWaitForTheSaveIsCaughtBeforePublishing) {
  // The save has so many chunks that it outlasts a step.
  const Scratch own;
  const Inputs inputs = inputs_for(own.copy_model("tied", {{"vocab_size", 40'001}}),
                                   {"--init=random", "--seq-len=16"}, 4);
  // On a busy machine the save may still win the race, and then nothing is wrong with it.
  const Path parent = folder;
  std::string error;
  for (std::uint64_t trial = 1; trial <= 10 && error.empty(); ++trial) {
    folder = parent / std::to_string(trial);
    world().together([&] {
      if (world().rank() == 0) make_folder(folder);
    });
    const Placement slow{.stress = Stress{trial, std::chrono::milliseconds(20)},
                         .save_buffer_bytes = 1};
    Session session(world(), inputs, {.placement = slow, .skipped_wait = Awaited::checkpoint});
    Saver saver(world(), session.engine(), saving(inputs));
    session.train(1, 4, &saver);
    while (!session.engine().saves().is_saved())
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    try {
      saver.advance(Saver::Until::published);
    } catch (const AgreedError& caught) {
      error = caught.what();
    }
  }
  EXPECT_THAT(error, HasSubstr("expected weights with the digest"));
  EXPECT_THAT(Checkpoints(folder).steps(), ElementsAre());
}

}  // namespace
}  // namespace lockstep::test
