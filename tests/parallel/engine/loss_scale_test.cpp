// fp16's loss scale.
#include <atomic>

#include "tests/support/baseline.hpp"

namespace lockstep::test {
namespace {

/// The scale after each step, of which an `x` overflows.
std::vector<double> scales_after(const LossScaling& rule, std::string_view steps) {
  std::vector<double> scales;
  LossScale now{rule.initial};
  for (const char step : steps) {
    now = step == 'x' ? rule.after_overflow(now) : rule.after_update(now);
    scales.push_back(now.scale);
  }
  return scales;
}

TEST(LossScaling, FollowsDeepSpeedsRule) {
  EXPECT_THAT(scales_after({8, 2, 1, 1}, "....x..x.x"),
              ElementsAre(8, 16, 16, 32, 16, 16, 32, 16, 16, 8));
  // Clean steps do not renew the hysteresis; only a growth does.
  EXPECT_THAT(scales_after({8, 3, 2, 1}, "x.x.x...xx"), ElementsAre(8, 8, 4, 4, 2, 2, 2, 4, 4, 2));
  EXPECT_THAT(scales_after({8, 0, 1, 3}, "...xx"), ElementsAre(8, 8, 8, 4, 3));
  EXPECT_THAT(scales_after({0x1p63, 1, 1, 1}, ".."), ElementsAre(0x1p64, 0x1p64));
}

Inputs same_rows_each_step(const Words& options) {
  return read_inputs(fixture("untied"),
                     options + Words{"--data", fixture("rows.jsonl"), "--lr=1e-3",
                                     "--global-batch=23", "--shuffle=false"});
}

TEST(LossScaling, RescuesGradientsThatFp16WouldRoundAway) {
  const auto error_at = [](const char* scale) {
    const auto norm_in = [&](const char* precision) {
      const Inputs inputs = same_rows_each_step({"--steps=1", "--precision", precision,
                                                 "--loss-scale", scale, "--loss-scale-floor=1e-9"});
      return Session(alone(), inputs).train().at(0).gradient_norm;
    };
    return std::abs(norm_in("fp16") / norm_in("fp32") - 1);
  };
  EXPECT_LT(error_at("65536"), 1e-3);
  EXPECT_LT(error_at("1000"), 1e-3);
  EXPECT_GT(error_at("1e-5"), 0.1);
}

std::atomic<bool> is_overflowing = false;

/// They put an infinity into the gradient of rank 1 alone, while `is_overflowing`.
Kernels overflowing_kernels() {
  Kernels kernels = tuned_kernels();
  kernels.add_embedding_gradient = [](const ExecSpace& where, Matrix gradient, const Token* tokens,
                                      Token /*frozen*/, Accumulator table) {
    if (is_overflowing && world().rank() == 1) gradient.store(0, 0, INFINITY);
    tuned_kernels().add_embedding_gradient(where, gradient, tokens, -1, table);
  };
  return kernels;
}

TEST(FourRanksOverflow, OneInfinityOnOneRankSkipsTheStepOnAllAndLeavesNoTrace) {
  const Kernels kernels = overflowing_kernels();
  const Inputs inputs = same_rows_each_step({"--precision=fp16", "--steps=2"});
  is_overflowing = false;
  const std::vector<Step> clean = Session(alone(), inputs, {.kernels = &kernels}).train();
  for (const Placement& placement : {Placement{},
                                     {1, 4},
                                     {2, 2},
                                     {3, 4},
                                     {3, 2, 1, Recompute::none, {Tier::disk, Tier::host}}}) {
    SCOPED_TRACE(describe(placement));
    Session session(world(), inputs, {placement, &kernels});
    session.train(1, 1, nullptr);
    is_overflowing = true;
    const Step skipped = session.train(2, 2, nullptr).at(0);
    is_overflowing = false;
    EXPECT_THAT(skipped.overflow.value_or(""), HasSubstr("model.embed_tokens.weight"));
    EXPECT_EQ(skipped.digest, clean[0].digest);
    // Any trace in the moments, their count or the sums would show in the next update.
    EXPECT_EQ(session.train(3, 3, nullptr).at(0).digest, clean[1].digest);
  }
}

TEST(FourRanksOverflow, AtEveryStepHalvesTheScaleToItsFloorAndThenStops) {
  const Kernels kernels = overflowing_kernels();
  const Inputs inputs =
      same_rows_each_step({"--precision=fp16", "--loss-scale=8", "--loss-scale-hysteresis=1"});
  Session session(world(), inputs, {{2, 4}, &kernels});
  const Tensors before = session.weights();
  Stepper stepper(world(), inputs, session.engine(), {});
  is_overflowing = true;
  for (const double scale : {4, 2, 1}) {
    stepper.take_step([] {}, [] {});
    EXPECT_EQ(stepper.progress().loss_scale.value().scale, scale);
  }
  EXPECT_THAT([&] { stepper.take_step([] {}, [] {}); },
              testing::ThrowsMessage<AgreedError>(HasSubstr("at its floor of 1")));
  is_overflowing = false;
  EXPECT_EQ(session.engine().updates(), 0);
  EXPECT_TRUE(session.weights() == before);
}

TEST(FourRanksOverflow, AStaticScaleStaysAndGivesUpAfterAHundredInARow) {
  const Scratch scratch;
  std::string lines;
  for (int row = 0; row < 4; ++row) lines += "{\"input_ids\": [5, 6, 7]}\n";
  const Path rows = scratch.write("rows.jsonl", lines);
  const Kernels kernels = overflowing_kernels();
  const Inputs inputs = read_inputs(
      fixture("untied"), {"--data", rows, "--global-batch=4", "--steps=200", "--precision=fp16",
                          "--loss-scaling=static", "--loss-scale=8"});
  Session session(world(), inputs, {{2, 4}, &kernels});
  // A resume may bring the scale of a dynamic rule.
  Stepper stepper(world(), inputs, session.engine(), {0, 0, {}, LossScale{1024}});
  Index overflows_in_a_row = 0;
  const auto take_step = [&] {
    const TakenStep taken = stepper.take_step([] {}, [] {});
    EXPECT_EQ(taken.settings.loss_scale, 8);
    overflows_in_a_row = taken.overflow ? overflows_in_a_row + 1 : 0;
  };
  for (const bool overflows : {true, true, true, false}) {
    is_overflowing = overflows;
    take_step();
  }
  EXPECT_EQ(session.engine().updates(), 1);
  is_overflowing = true;
  const auto go_on = [&] {
    while (stepper.step() < 200) take_step();
  };
  EXPECT_THAT(go_on, testing::ThrowsMessage<AgreedError>(HasSubstr("100 steps in a row")));
  is_overflowing = false;
  EXPECT_EQ(overflows_in_a_row, 99);
}

}  // namespace
}  // namespace lockstep::test
