// Rows that start alike compute their common tokens once, and learn what whole rows would.
#include "tests/support/baseline.hpp"
#include "tests/support/families.hpp"
#include "tests/support/feedback_data.hpp"

namespace lockstep::test {
namespace {

TEST(SharedPrefixes, EndAtARowsFirstTargetOrDifference) {
  MicroBatch batch;
  const auto add = [&](const std::vector<Token>& ids, Index prompt) {
    std::vector<Token> labels = ids;
    std::fill_n(labels.begin(), prompt, no_target);
    batch.add_row(ids.data(), labels.data(), std::ssize(ids));
  };
  add({1, 2, 3, 4, 5}, 1);
  add({1, 2, 3, 4, 6}, 3);
  add({1, 2, 3, 7, 8, 9}, 5);
  add({1, 2}, 2);
  add({5, 2, 3}, 2);
  const SharedPrefixes shared = SharedPrefixes::of(batch, [](Index, Index) { return true; });
  EXPECT_THAT(shared.sources, testing::ElementsAreArray({0, 1, 2, 3, 4,  0, 1,  5,  6,  7, 0,
                                                         1, 5, 8, 9, 10, 0, 11, 12, 13, 14}));
  EXPECT_THAT(shared.row_starts, ElementsAre(0, 5, 8, 11, 12, 15));
  EXPECT_EQ(shared.repeated_tokens(), 6);
}

class PrefixFamilyLayouts : public testing::TestWithParam<std::string> {};

// After a first step of AdamW with a large epsilon, the weights have moved by the gradient.
TEST_P(PrefixFamilyLayouts, LearnWhatWholeRowsDo) {
  const Scratch scratch;
  const Words options{"--data",
                      feedback_data(scratch, "pairs", 4),
                      "--init=random",
                      "--task=dpo",
                      "--preference-loss=simpo",
                      "--global-batch=4",
                      "--micro-batch=2",
                      "--steps=1",
                      "--lr=1000",
                      "--eps=1000"};
  const Family family(GetParam());
  const Inputs sharing = read_inputs(family.folder, options);
  Inputs whole = read_inputs(family.folder, options);
  whole.model.shares_prefixes = false;
  Session of_sharing(alone(), sharing, {.weights = patterned_weights});
  Session of_whole(alone(), whole, {.weights = patterned_weights});
  const Step step = of_sharing.train().front();
  const Step wanted = of_whole.train().front();

  const bool is_recurrent = GetParam().starts_with("qwen3_5") || GetParam() == "qwen3_next";
  ASSERT_EQ(sharing.model.shares_prefixes, !is_recurrent);
  EXPECT_EQ(step.operations < wanted.operations, !is_recurrent);
  EXPECT_NEAR(step.loss, wanted.loss, native_back_end() == BackEnd::cpu ? 0 : 1e-5);
  EXPECT_NEAR(step.gradient_norm, wanted.gradient_norm, 1e-5 * wanted.gradient_norm);
  const Tensors others = of_whole.weights();
  for (const auto& [name, values] : of_sharing.weights())
    EXPECT_THAT(values, testing::Pointwise(testing::FloatNear(1e-6), others.at(name))) << name;

  const Placement far{3,        world().size(), 1, Recompute::full, {.activations = Tier::disk},
                      Stress{1}};
  EXPECT_EQ(Session(world(), sharing, {.placement = far, .weights = patterned_weights})
                .train()
                .front()
                .digest,
            step.digest);
}

INSTANTIATE_TEST_SUITE_P(All, PrefixFamilyLayouts, testing::ValuesIn(Family::generating_names()),
                         [](const auto& given) { return given.param; });

}  // namespace
}  // namespace lockstep::test
