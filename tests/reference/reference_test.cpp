// Lockstep against what PyTorch and transformers computed in make_fixtures.py.
#include "model/kernels/back_end.hpp"
#include "tests/support/session.hpp"

namespace lockstep::test {
namespace {

Words data(const std::string& name) { return {"--data", fixture(name)}; }

/// The largest error of any tensor's gradient, relative to that gradient's largest element.
double gradient_error(const std::string& model, const Kernels& kernels, const char* precision,
                      const Words& batches = {"--global-batch=26", "--micro-batch=4"}) {
  // With a vast epsilon, AdamW's first step moves each weight by lr / eps times its gradient.
  const Inputs inputs = read_inputs(
      fixture(model),
      data("rows.jsonl") + data("long-rows.jsonl") + batches +
          Words{"--steps=1", "--clip-norm=0", "--eps=1e12", "--lr=1e18", "--precision", precision});
  Session session(alone(), inputs, {.kernels = &kernels});
  const Tensors before = session.weights();
  session.train();
  const Tensors after = session.weights();

  const SafetensorsReader reference(fixture(model + "-gradients"));
  reference.check(inputs.model.tensors, {});
  double worst = 0;
  for (const TensorSpec& tensor : inputs.model.tensors) {
    std::vector<float> wanted(tensor.elements());
    reference.read(tensor, 0, wanted);
    const double scale =
        std::abs(std::ranges::max(wanted, {}, [](float x) { return std::abs(x); }));
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      const double found = (before.at(tensor.name)[i] - after.at(tensor.name)[i]) * 1e-6;
      EXPECT_TRUE(std::isfinite(found));
      worst = std::max(worst, std::abs(found - wanted[i]) / scale);
    }
  }
  return worst;
}

class Reference : public testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  std::string model = std::get<0>(GetParam());
  const Kernels& kernels =
      std::get<1>(GetParam()) == "tuned" ? tuned_kernels() : portable_kernels();
  const Json& wanted = expected()[model];

  double loss(const Words& options, const TensorSource& weights = nullptr) const {
    const Inputs inputs = read_inputs(fixture(model), options);
    return Session(alone(), inputs, {.kernels = &kernels, .weights = weights}).mean_loss();
  }
  void expect_twelve_steps(const Placement& placement) const;
};

TEST_P(Reference, EachTensorsGradient) { EXPECT_LT(gradient_error(model, kernels, "fp32"), 1e-4); }

TEST_P(Reference, EachTensorsGradientInBf16) {
  const double error = gradient_error(model, kernels, "bf16");
  EXPECT_LT(error, 5e-2);
  EXPECT_GT(error, 1e-3);
}

void Reference::expect_twelve_steps(const Placement& placement) const {
  const Inputs inputs =
      read_inputs(fixture(model), data("rows.jsonl") + wanted["options"].get<Words>());
  Session session(alone(), inputs, {placement, &kernels});
  const std::vector<Step> steps = session.train();
  ASSERT_EQ(steps.size(), 12U);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const Json& step = wanted["steps"][i];
    EXPECT_NEAR(steps[i].loss / step["loss"].get<double>(), 1, 1e-4) << "step " << i + 1;
    EXPECT_NEAR(steps[i].gradient_norm / step["grad_norm"].get<double>(), 1, 1e-4)
        << "step " << i + 1;
    EXPECT_EQ(steps[i].targets, step["targets"]);
  }
  EXPECT_NEAR(session.mean_loss() / wanted["final_loss"].get<double>(), 1, 1e-4);
}

TEST_P(Reference, TwelveSteps) { expect_twelve_steps({}); }

TEST_P(Reference, TwelveStepsWithOffload) {
  expect_twelve_steps({.homes = {Tier::host, Tier::disk, Tier::host}});
  expect_twelve_steps({.homes = {Tier::disk, Tier::host, Tier::disk}});
}

TEST_P(Reference, Bf16StaysCloseToFp32OnShortAndLongRows) {
  EXPECT_NEAR(loss(data("long-rows.jsonl")), wanted["long_loss"].get<double>(), 1e-5);
  for (const char* rows : {"rows.jsonl", "long-rows.jsonl"}) {
    const double gap = std::abs(loss(data(rows) + Words{"--precision=bf16"}) - loss(data(rows)));
    EXPECT_LT(gap, 1e-3);
    EXPECT_GT(gap, 1e-6);
  }
}

TEST_P(Reference, Bf16CannotSeeChangesBelowItsResolution) {
  const Inputs inputs = read_inputs(fixture(model), data("rows.jsonl"));
  const auto scaled = [&](float factor) -> TensorSource {
    return [&, factor](const TensorSpec& tensor, Index first, std::span<float> values) {
      inputs.initial_weights(tensor, first, values);
      for (float& value : values) value = from_bf16(to_bf16(value)) * factor;
    };
  };
  const Words fp32 = data("rows.jsonl");
  const Words bf16 = fp32 + Words{"--precision=bf16"};
  EXPECT_EQ(loss(bf16, scaled(1)), loss(bf16, scaled(1.001F)));
  EXPECT_NE(loss(fp32, scaled(1)), loss(fp32, scaled(1.001F)));
}

INSTANTIATE_TEST_SUITE_P(Llama, Reference,
                         testing::Combine(testing::Values("tied", "untied", "aligned"),
                                          testing::Values("tuned", "portable")),
                         [](const auto& given) {
                           return std::get<0>(given.param) + "_" + std::get<1>(given.param);
                         });

// The same rows three times have the same mean gradient, and more targets than a GPU's tile.
TEST(ReferenceHead, SeveralChunksOfOneMicroBatch) {
  const Words once = data("rows.jsonl") + data("long-rows.jsonl");
  const Words again = once + once + Words{"--global-batch=78", "--micro-batch=78"};
  ASSERT_GT(3 * read_inputs(fixture("untied"), once).data.counts().targets,
            needs_of(BackEnd::gpu).tile_targets);
  EXPECT_LT(gradient_error("untied", tuned_kernels(), "fp32", again), 1e-4);
}

// From rows that each exceed the limit to a step that is one micro-batch.
TEST(ReferenceBatches, TheGradientDoesNotDependOnACutByTokens) {
  for (const char* tokens : {"1", "150", "700", "100000"}) {
    const Words batches{"--global-batch=26", "--micro-batch-tokens", tokens};
    EXPECT_LT(gradient_error("untied", tuned_kernels(), "fp32", batches), 1e-4) << tokens;
  }
}

TEST(ReferenceBatches, TwelveStepsThatAreCutByTokens) {
  const Json& wanted = expected()["tied"];
  Words options = data("rows.jsonl") + wanted["options"].get<Words>();
  std::erase_if(options, [](const auto& word) { return word.starts_with("--micro-batch="); });
  const Inputs inputs = read_inputs(fixture("tied"), options + Words{"--micro-batch-tokens=120"});
  Session session(alone(), inputs);
  const std::vector<Step> steps = session.train();
  ASSERT_EQ(steps.size(), 12U);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    EXPECT_NEAR(steps[i].loss / wanted["steps"][i]["loss"].get<double>(), 1, 1e-4) << i + 1;
  }
  EXPECT_NEAR(session.mean_loss() / wanted["final_loss"].get<double>(), 1, 1e-4);
}

TEST(ReferenceRotary, EveryScalingType) {
  ASSERT_EQ(expected()["rope"].size(), 7U);
  for (const auto& entry : expected()["rope"].items()) {
    const Scratch scratch;
    const Path model = scratch.copy_model("tied", entry.value()["changes"]);
    const Words rows = data("long-rows.jsonl") + Words{"--seq-len=1024"};
    const std::vector<double> losses = Session(alone(), read_inputs(model, rows)).losses();
    EXPECT_THAT(losses, testing::Pointwise(testing::DoubleNear(1e-5),
                                           entry.value()["row_losses"].get<std::vector<double>>()))
        << entry.key();
    // A row's positions must not depend on the rows beside it.
    EXPECT_NEAR(Session(alone(), read_inputs(model, rows + Words{"--micro-batch=3"})).mean_loss(),
                Session(alone(), read_inputs(model, rows)).mean_loss(), 1e-5);
  }
}

TEST(ReferenceRange, ALongPromptDoesNotMakeALargeGradientLookDiverged) {
  const Scratch scratch;
  std::vector<int> ids(8192);
  for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<int>(i % 397);
  std::vector<int> labels(ids.size() - 1, no_target);
  labels.push_back(5);
  const Path row = scratch.write("row.jsonl", Json{{"input_ids", ids}, {"labels", labels}}.dump());
  const Inputs inputs = read_inputs(fixture("tied"), {"--data", row, "--seq-len=8192"});
  const auto weights = [&](const TensorSpec& tensor, Index first, std::span<float> values) {
    inputs.initial_weights(tensor, first, values);
    if (tensor.name == "model.norm.weight") std::ranges::fill(values, 60.0F);
  };
  // Elements of over 100 would exceed a limit of 2^19 divided by the 8,192 tokens.
  EXPECT_GT(Session(alone(), inputs, {.weights = weights}).train().at(0).gradient_norm, 600);
}

TEST(ReferenceSchedule, EveryDecayWithAndWithoutWarmUp) {
  ASSERT_EQ(expected()["schedules"].size(), 8U);
  for (const Json& given : expected()["schedules"]) {
    const Words options{"--lr=1e-3", "--lr-schedule", given["name"], "--warmup-steps",
                        given["warmup"].dump()};
    const Schedule schedule =
        read_inputs(fixture("tied"), data("rows.jsonl") + options).recipe.schedule;
    for (Index step = 1; step <= 9; ++step) {
      EXPECT_NEAR(schedule.rate(step, 9), given["rates"][step - 1].get<double>(), 1e-17) << given;
    }
  }
}

}  // namespace
}  // namespace lockstep::test
