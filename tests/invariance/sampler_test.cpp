// What the sampler promises of an answer's bits, and the work that it spares.
#include <numeric>

#include "model/objectives/answer_rows.hpp"
#include "tests/support/baseline.hpp"
#include "tests/support/families.hpp"

namespace lockstep::test {
namespace {

/// Five groups of three answers, of which an eighth end at each token.
class SampledGroups {
 public:
  SampledGroups(Family family, std::string precision)
      : family_(std::move(family)), precision_(std::move(precision)) {
    std::iota(settings.end_tokens.begin(), settings.end_tokens.end(), 0);
    for (Token number = 0; number < 5; ++number) {
      std::vector<Token> prompt(2 + 3 * number);
      std::iota(prompt.begin(), prompt.end(), 60 + number);
      requests.push_back({prompt, 3, static_cast<std::uint64_t>(number), ""});
    }
  }

  std::vector<SampledAnswer> sample(
      const Communicator& ranks, Setup setup = {},
      const std::function<void(Engine&, const std::vector<SampledAnswer>&)>& check = {}) const {
    Inputs inputs = family_.inputs({"--precision=" + precision_}, {setup.placement.expert_ranks});
    inputs.sampling = StepSampling{settings, 14, 15, 1};
    setup.weights = patterned_weights;
    Session session(ranks, inputs, setup);
    std::vector<SampledAnswer> answers =
        Sampler(ranks, session.engine(), inputs.model, settings).sample(requests);
    if (check) check(session.engine(), answers);
    return answers;
  }

  GenerationSettings settings{{0.7}, 9, 4, 23, 0, std::vector<Token>(50)};
  std::vector<SampleRequest> requests;

 private:
  Family family_;
  std::string precision_;
};

class SamplingFamilyLayouts : public testing::TestWithParam<std::string> {};

TEST_P(SamplingFamilyLayouts, GiveTheTrainersLogProbabilities) {
  const SampledGroups groups(Family(GetParam()), "fp32");
  const Model model = Family(GetParam()).inputs({}).model;
  // Gated DeltaNet trains in chunks.
  const bool is_exact = native_back_end() == BackEnd::cpu && !GetParam().starts_with("qwen3_5") &&
                        GetParam() != "qwen3_next";
  groups.sample(alone(), {}, [&](Engine& engine, const std::vector<SampledAnswer>& answers) {
    for (std::size_t number = 0; number < answers.size(); ++number) {
      const std::array rows{
          AnswerRow::of(groups.requests[number / 3].prompt, answers[number].tokens, 0)};
      // A row that grows past LongRoPE's switch trains all its tokens at the new angles.
      const Index length = std::ssize(rows[0].ids);
      if (model.rotaries.size() == 1 &&
          model.rotaries[0].frequencies(length) !=
              model.rotaries[0].frequencies(std::ssize(rows[0].prompt())))
        continue;
      const std::vector<float> trained =
          engine
              .score_targets(ModelRole::policy, join_rows(rows, std::vector<Index>{1}),
                             *log_probability_objective(0.7))
              .front();
      EXPECT_THAT(answers[number].log_probabilities,
                  testing::Pointwise(testing::FloatNear(is_exact ? 0 : 1e-4F), trained));
    }
  });
}

TEST_P(SamplingFamilyLayouts, GiveTheSameAnswers) {
  SampledGroups groups(Family(GetParam()), native_back_end() == BackEnd::cpu ? "bf16" : "fp16");
  const std::vector<SampledAnswer> plain = groups.sample(alone());
  Placement far{3, world().size(), 1, Recompute::none, {.weights = Tier::host}, Stress{1}};
  far.gathers_once = true;
  if (Family(GetParam()).inputs({}).model.routing) far.expert_ranks = world().size();
  EXPECT_TRUE(groups.sample(world(), {far}) == plain);
  if (groups.settings.has_fixed_passes) return;
  groups.settings.batch = 1;
  EXPECT_TRUE(groups.sample(alone()) == plain) << "with no neighbours";
  groups.settings.batch = 2;
  groups.settings.has_fixed_passes = true;
  EXPECT_TRUE(groups.sample(world(), {{.stress = Stress{2}}}) == plain) << "as a GPU takes them";
}

INSTANTIATE_TEST_SUITE_P(All, SamplingFamilyLayouts, testing::ValuesIn(Family::generating_names()),
                         [](const auto& given) { return given.param; });

TEST(FamilyLayoutsSampling, ComputeEachPromptOnceAndLeaveNoPlaceEmpty) {
  static std::vector<Index> prompts;
  static std::vector<Index> passes;
  prompts = passes = {};
  Kernels counting = tuned_kernels();
  counting.attention = [](const ExecSpace& on, const Attention& all) {
    prompts.push_back(all.queries.rows);
    tuned_kernels().attention(on, all);
  };
  counting.cached_attention = [](const ExecSpace& on, const CachedAttention& all) {
    passes.push_back(all.queries.rows);
    tuned_kernels().cached_attention(on, all);
  };
  SampledGroups groups(Family("llama"), "fp32");
  groups.settings.has_fixed_passes = false;
  const std::vector<SampledAnswer> answers = groups.sample(alone(), {.kernels = &counting});
  const auto complete = std::ranges::count(answers, true, &SampledAnswer::is_complete);
  ASSERT_TRUE(complete > 0 && complete < 15) << complete;
  EXPECT_NE(answers[0].tokens, answers[1].tokens);
  EXPECT_THAT(prompts, ElementsAre(2, 2, 5, 5, 8, 8, 11, 11, 14, 14)) << "in two layers";
  EXPECT_EQ(passes.front(), 4);
  EXPECT_TRUE(std::ranges::is_sorted(passes, std::greater()));
}

TEST(FamilyLayoutsSampling, FetchWeightsOnceIfThereIsRoom) {
  const SampledGroups groups(Family("llama"), "fp32");
  const auto fetched_bytes = [&](bool gathers_once) {
    Placement offloaded{.homes = {.weights = Tier::host}};
    offloaded.gathers_once = gathers_once;
    Index bytes = 0;
    groups.sample(alone(), {offloaded},
                  [&](Engine& engine, const auto&) { bytes = engine.traffic().to_device; });
    return bytes;
  };
  EXPECT_GT(fetched_bytes(false), 15 * fetched_bytes(true));
}

}  // namespace
}  // namespace lockstep::test
