// Every family against what transformers and PEFT computed in family_fixtures.py, dropout included.
#include "tests/support/families.hpp"

#include "io/weights/model_folder.hpp"
#include "tests/reference/same_routes.hpp"
#include "tests/reference/same_sides.hpp"

namespace lockstep::test {
namespace {

class FamilyReference : public testing::TestWithParam<std::string> {
 protected:
  /// Of the loss, and of each gradient's norm and projections, relative to that norm.
  double largest_error(const Json& reference, const Words& options,
                       const Kernels& kernels = tuned_kernels()) const {
    // With a vast epsilon, AdamW's first step moves each weight by lr / eps times its gradient.
    const Inputs inputs =
        family.inputs(options + Words{"--global-batch=99", "--micro-batch=4", "--shuffle=false",
                                      "--steps=1", "--clip-norm=0", "--eps=1e12", "--lr=1e18"});
    Session session(alone(), inputs, {.kernels = &kernels, .weights = patterned_weights});
    const Tensors before = session.weights();
    const Step step = session.train().at(0);
    const Tensors after = session.weights();

    const Json& gradients = reference["gradients"];
    EXPECT_EQ(before.size(), gradients.size());
    double worst = std::abs(step.loss / reference["loss"].get<double>() - 1);
    for (const auto& [name, weights] : before) {
      const auto wanted = gradients.at(name).get<std::vector<double>>();
      std::vector<double> found(wanted.size());
      const std::vector<float>& moved = after.at(name);
      for (std::size_t which = 0; which < found.size(); ++which) {
        const RandomStream direction = pattern(name, which);
        for (std::size_t i = 0; i < weights.size(); ++i) {
          const double gradient = (weights[i] - moved[i]) * 1e-6;
          found[which] += gradient * (which == 0 ? gradient : 2 * direction.uniform(i) - 1);
        }
      }
      found[0] = std::sqrt(found[0]);
      // The gradient of a key's bias is zero but for rounding.
      const double scale = std::max(wanted[0], 1e-2 * step.gradient_norm);
      for (std::size_t which = 0; which < found.size(); ++which) {
        EXPECT_TRUE(std::isfinite(found[which])) << name;
        worst = std::max(worst, std::abs(found[which] - wanted[which]) / scale);
      }
    }
    return worst;
  }

  const Family family{GetParam()};
};

TEST_P(FamilyReference, LossAndEachGradient) { EXPECT_LT(largest_error(family.wanted, {}), 1e-4); }

TEST_P(FamilyReference, LossAndEachGradientInChunks) {
  EXPECT_LT(largest_error(family.wanted, {"--chunk-tokens=11"}), 1e-4);
}

TEST_P(FamilyReference, LossAndEachGradientWithPortableKernels) {
  EXPECT_LT(largest_error(family.wanted, {}, portable_kernels()), 1e-4);
}

TEST_P(FamilyReference, LossAndEachGradientInFp16) {
  const Words fp16{"--precision=fp16", "--loss-scale=1024"};
  if (family.inputs({}).model.routing) {
    largest_error(family.wanted, {}, SameRoutes::recording());
    EXPECT_LT(largest_error(family.wanted, fp16, SameRoutes::replaying()), 5e-2);
    EXPECT_LT(SameRoutes::moved_share(), 1e-2);
    return;
  }
  if (!GetParam().starts_with("phi3small")) {
    EXPECT_LT(largest_error(family.wanted, fp16), 5e-2);
    return;
  }
  // Its clamps cut many inputs. The two in 10,000 that change sides make errors of 0.03 to 0.05.
  largest_error(family.wanted, {}, SameSides::recording());
  EXPECT_LT(largest_error(family.wanted, fp16, SameSides::replaying()), 1e-2);
  EXPECT_LT(SameSides::moved_share(), 1e-3);
}

/// Against a reference that rounds at the same places, as in bf16_rounding.py.
class FamilyReferenceInBf16 : public FamilyReference {
 protected:
  /// Sums in another order still round a few values the other way. The largest error from that is
  /// 0.0076, over all cases, with portable kernels and AVX2.
  static constexpr double tolerance = 0.015;

  void SetUp() override {
    if (native_back_end() != BackEnd::cpu) GTEST_SKIP() << "a GPU rounds at other places";
  }
  double error_with(const Kernels& kernels) const {
    return largest_error(family.wanted["bf16"], {"--precision=bf16"}, kernels);
  }
};

TEST_P(FamilyReferenceInBf16, LossAndEachGradient) {
  EXPECT_LT(error_with(tuned_kernels()), tolerance);
}

TEST_P(FamilyReferenceInBf16, LossAndEachGradientWithPortableKernels) {
  EXPECT_LT(error_with(portable_kernels()), tolerance);
}

// A comparison with fp32 could not see this: there, rounding alone makes errors of up to 0.15.
TEST_P(FamilyReferenceInBf16, FailsIfOneGradientIsFivePerCentTooLarge) {
  Kernels faulty = tuned_kernels();
  faulty.attention_backward = [](const ExecSpace& space, const Attention& attention,
                                 const AttentionGradients& gradients) {
    tuned_kernels().attention_backward(space, attention, gradients);
    tuned_kernels().blend(space, {.source = gradients.values, .factor = 1.05F}, gradients.values);
  };
  EXPECT_GT(error_with(faulty), tolerance);
}

TEST_P(FamilyReference, SixSteps) {
  const Inputs inputs = family.inputs(Family::recorded()["recipe"].get<Words>());
  const std::vector<Step> steps = Session(alone(), inputs, {.weights = patterned_weights}).train();
  ASSERT_EQ(steps.size(), 6U);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const auto wanted = family.wanted["steps"][i].get<std::vector<double>>();
    EXPECT_NEAR(steps[i].loss / wanted[0], 1, 1e-4) << "step " << i + 1;
    EXPECT_NEAR(steps[i].gradient_norm / wanted[1], 1, 1e-4) << "step " << i + 1;
  }
}

TEST_P(FamilyReference, GreedyTokensOrLabelLogits) {
  Inputs inputs = family.inputs({"--micro-batch=99"});
  if (family.wanted.contains("greedy")) {
    const auto prompts = Family::recorded()["prompts"].get<std::vector<std::vector<Token>>>();
    Json tokens;
    for (const Continuation& answer : generated(alone(), inputs, {{}, 12, 2, 42}, prompts))
      tokens.push_back(answer.tokens);
    EXPECT_EQ(tokens, family.wanted["greedy"]);
    return;
  }
  Session session(alone(), inputs, {.weights = patterned_weights});
  const std::vector<MicroBatch> batches = session.all_batches();
  const std::span<const float> logits = session.engine().infer(&batches.front());
  EXPECT_THAT(std::vector(logits.begin(), logits.end()),
              testing::Pointwise(testing::FloatNear(1e-5F),
                                 family.wanted["logits"].get<std::vector<float>>()));
}

INSTANTIATE_TEST_SUITE_P(All, FamilyReference, testing::ValuesIn(Family::names()),
                         [](const auto& given) { return given.param; });
INSTANTIATE_TEST_SUITE_P(All, FamilyReferenceInBf16, testing::ValuesIn(Family::names()),
                         [](const auto& given) { return given.param; });

TEST(ReferenceSampling, KeepsTheTokensThatTransformersKeeps) {
  ASSERT_EQ(Family::recorded()["samplings"].size(), 5U);
  for (const Json& given : Family::recorded()["samplings"]) {
    const Sampling sampling{given["temperature"], given["top_k"], given["top_p"]};
    const auto logits = given["logits"].get<std::vector<float>>();
    std::vector<double> shares(logits.size());
    Softmax next;
    next.take(logits, sampling.temperature);
    constexpr int draws = 10'000;
    for (int draw = 0; draw < draws; ++draw)
      shares[sampling.choose(next, (draw + 0.5) / draws)] += 1.0 / draws;
    EXPECT_THAT(shares, testing::Pointwise(testing::DoubleNear(1.1 / draws),
                                           given["probabilities"].get<std::vector<double>>()))
        << given;
  }
}

TEST(ReferenceBert, StartsANewHeadNearChanceAndRefusesOtherMissingTensors) {
  const Scratch scratch;
  const Inputs random = Family("bert").inputs({});
  const auto without = [&](const std::string& prefix, const std::string& name) {
    std::vector<TensorSpec> tensors = random.model.tensors;
    std::erase_if(tensors, [&](const TensorSpec& tensor) {
      return tensor.name.starts_with("classifier") || tensor.name.starts_with(prefix);
    });
    // Under the names of the published checkpoints.
    for (TensorSpec& tensor : tensors) tensor.name = tensor.other_names.back();
    ModelExport model(scratch / name, tensors, DType::fp32,
                      {{"config.json", read_bytes(Family("bert").folder / "config.json")}});
    for (const TensorSpec& tensor : tensors) {
      std::vector<float> values(tensor.elements());
      patterned_weights(tensor, 0, values);
      model.append(tensor, values);
    }
    model.publish();
    return read_inputs(scratch / name,
                       {"--task=classify", "--data", fixture("labelled-rows.jsonl")});
  };
  const Inputs headless = without("classifier", "headless");
  const Placement poisoned{3,        1, 1, Recompute::none, {Tier::host, Tier::host, Tier::device},
                           Stress{1}};
  EXPECT_NEAR(Session(alone(), headless, {poisoned}).mean_loss(), std::log(3), 0.02);
  EXPECT_THAT(refusal([&] { without("bert.pooler.dense.bias", "damaged"); }),
              HasSubstr("tensor bert.pooler.dense.bias of shape [32] is missing"));
}

Path write_rows(const Scratch& scratch, const std::string& name,
                const std::vector<std::vector<int>>& rows) {
  std::string lines;
  for (const std::vector<int>& ids : rows) lines += Json{{"input_ids", ids}}.dump() + "\n";
  return scratch.write(name, lines);
}

TEST(ReferencePhi3Small, RowsOf72And40TokensDoNotDisturbEachOther) {
  const Scratch scratch;
  const auto row = [](int length) {
    std::vector<int> ids(length);
    for (int i = 0; i < length; ++i) ids[i] = (length + i * i) % 397;
    return ids;
  };
  const Family family("phi3small_lora");
  const Path rows = write_rows(scratch, "rows.jsonl", {row(72), row(40)});
  const auto trained = [&](const char* micro_batch, Recompute recompute) {
    const Inputs inputs = read_inputs(
        family.folder, family.options + Words{"--data", rows, micro_batch, "--steps=1",
                                              "--clip-norm=0", "--eps=1e12", "--lr=1e18"});
    Session session(alone(), inputs,
                    {.placement = {.recompute = recompute}, .weights = patterned_weights});
    const double loss = session.train().at(0).loss;
    return std::pair(loss, session.weights());
  };
  const auto apart = trained("--micro-batch=1", Recompute::none);
  const auto together = trained("--micro-batch=2", Recompute::none);
  EXPECT_EQ(together, trained("--micro-batch=2", Recompute::full));
  EXPECT_NEAR(together.first, apart.first, 1e-6);
  for (const auto& [name, moved] : apart.second) {
    const float largest =
        std::abs(std::ranges::max(moved, {}, [](float x) { return std::abs(x); }));
    EXPECT_THAT(together.second.at(name),
                testing::Pointwise(testing::FloatNear(1e-5F * largest), moved));
  }
}

TEST(ReferencePhi3Small, DummyTokensGetNoProbability) {
  const Scratch scratch;
  Json config = read_json_object(fixture("families/phi3small/config.json"));
  config["vocab_size"] = 100352;
  const Path model = scratch.write("config.json", config.dump()).parent_path();
  const Inputs inputs = read_inputs(
      model, {"--init=random", "--data", write_rows(scratch, "live.jsonl", {{5, 100257, 100266}})});
  const auto zeros = [](const TensorSpec& /*tensor*/, Index /*first*/, std::span<float> values) {
    std::ranges::fill(values, 0.0F);
  };
  EXPECT_NEAR(Session(alone(), inputs, {.weights = zeros}).train().at(0).loss, 11.515532, 2e-6);
  EXPECT_THAT(refusal([&] {
                read_inputs(model, {"--init=random", "--data",
                                    write_rows(scratch, "dummy.jsonl", {{5, 100258}})});
              }),
              HasSubstr("100258"));
}

}  // namespace
}  // namespace lockstep::test
