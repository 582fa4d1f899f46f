#include "app/planning/batch_counts.hpp"

#include "app/commands/command_line.hpp"
#include "app/inputs/identity.hpp"
#include "app/planning/scale_limits.hpp"
#include "tests/support/session.hpp"

namespace lockstep::test {
namespace {

Recipe recipe_with(const Words& arguments) {
  const Words words = Words{"--model=m", "--data=d"} + arguments;
  return Recipe::read(parse_options(Command::train, words), Command::train);
}

Inputs unequal_rows(const Words& options) {
  return read_inputs(fixture("tied"), Words{"--data", fixture("rows.jsonl")} + options);
}

Demand demand_of(const Inputs& inputs, const Layout& layout = {}) {
  return Demand::of(inputs.recipe, inputs.model, true, layout, &inputs.data, nullptr);
}

TEST(MicroBatchTokens, TakeThePlaceOfRows) {
  const Scratch scratch;
  const Path rows = scratch.write("rows.yaml", "micro_batch: 4\n");
  const Path tokens = scratch.write("tokens.yaml", "micro_batch_tokens: 64\n");
  const Path both = scratch.write("both.yaml", "micro_batch: 4\nmicro_batch_tokens: 64\n");
  const std::string conflict = "give either --micro-batch or --micro-batch-tokens, not both";
  EXPECT_EQ(refusal([] { recipe_with({"--micro-batch=4", "--micro-batch-tokens=64"}); }), conflict);
  EXPECT_THAT(refusal([&] {
                recipe_with({"--config", both});
              }),
              AllOf(HasSubstr("both.yaml line 2"), HasSubstr(conflict)));
  const Json by_tokens = recipe_with({"--config", rows, "--micro-batch-tokens=64"}).to_json();
  const Json by_rows = recipe_with({"--config", tokens, "--micro-batch=4"}).to_json();
  EXPECT_THAT(differences({{"recipe", by_rows}}, {{"recipe", by_tokens}}),
              ElementsAre("--micro-batch was 4 and is not set",
                          "--micro-batch-tokens was not set and is 64"));
}

TEST(MicroBatchTokens, ThePlanCountsTheMicroBatchesOfRealSteps) {
  const Inputs inputs = unequal_rows({"--global-batch=7", "--micro-batch-tokens=100"});
  DataOrder order = inputs.data.order(7, true, 0);
  std::vector<Index> counts(40);
  for (Index step = 1; step <= std::ssize(counts); ++step) {
    counts[step - 1] =
        std::ssize(inputs.data.micro_batches(order.rows_of(step), inputs.recipe.training_limit()));
  }
  const Demand of_order = demand_of(inputs);
  Index most_tokens = 0;
  for (Index step = 1; step <= inputs.recipe.steps; ++step) {
    for (const MicroBatch& batch :
         inputs.data.micro_batches(order.rows_of(step), inputs.recipe.training_limit()))
      most_tokens = std::max(most_tokens, batch.size().tokens);
  }
  EXPECT_EQ(of_order.work.largest.tokens, most_tokens);
  EXPECT_EQ(of_order.work.most_micro_batches,
            std::ranges::max(std::span(counts).first(inputs.recipe.steps)));

  const Demand demand =
      Demand::of(inputs.recipe, inputs.model, true, {}, &inputs.data, nullptr, false);
  EXPECT_EQ(demand.micro_batches, std::max({counts[0], counts[1], counts[2]}));
  EXPECT_LT(demand.micro_batches, demand.work.most_micro_batches);
  EXPECT_GE(demand.work.most_micro_batches, std::ranges::max(counts));
  EXPECT_EQ(demand.work.largest.tokens, 100);
  EXPECT_EQ(demand.work.largest.rows, 7);

  Site site;
  site.resources.budgets[Tier::device] = 1;
  const RunPlan plan(demand, {}, site);
  EXPECT_THAT(refusal([&] { plan.require_fit(); }), HasSubstr("A smaller --micro-batch-tokens or"));
  // Every token of a step may be a term of one row of the embedding.
  EXPECT_GE(ScaleLimits::of(plan).most_terms, 7 * inputs.data.counts().longest_row);
}

TEST(MicroBatchTokens, APlanWithoutDataBoundsAnyRows) {
  const auto counts = [](const char* tokens) {
    return BatchCounts::of_full_rows(recipe_with({"--seq-len=100", "--global-batch=9", tokens}));
  };
  EXPECT_EQ(counts("--micro-batch-tokens=250").planned, 5);
  EXPECT_EQ(counts("--micro-batch-tokens=250").largest.tokens, 250);
  EXPECT_EQ(counts("--micro-batch-tokens=250").largest.rows, 9);
  EXPECT_EQ(counts("--micro-batch-tokens=10").largest.tokens, 100);
  EXPECT_EQ(counts("--micro-batch-tokens=5000").largest.tokens, 900);
}

TEST(MicroBatchTokens, NotesSayWhatUsersMayNotExpect) {
  using testing::Contains;
  EXPECT_THAT(demand_of(unequal_rows({"--micro-batch-tokens=20"})).notes,
              Contains(HasSubstr("exceeds --micro-batch-tokens 20 stays whole")));
  EXPECT_THAT(demand_of(unequal_rows({"--micro-batch-tokens=4096"})).notes,
              ElementsAre(HasSubstr("only a larger --global-batch than 8 rows")));

  Layout on_gpu;
  on_gpu.has_gpu = true;
  const Inputs single_rows = unequal_rows({"--global-batch=20"});
  EXPECT_THAT(demand_of(single_rows).notes, ElementsAre());
  EXPECT_THAT(demand_of(single_rows, on_gpu).notes,
              ElementsAre(HasSubstr("try --micro-batch-tokens 1024")));
  on_gpu.ranks = 20;
  EXPECT_THAT(demand_of(single_rows, on_gpu).notes, ElementsAre());
  on_gpu.ranks = 21;
  EXPECT_THAT(demand_of(single_rows, on_gpu).notes,
              ElementsAre(HasSubstr("micro-batches for only 20 of the 21 ranks")));

  const Inputs cut = unequal_rows({"--global-batch=1", "--chunk-tokens=8"});
  Layout on_four;
  on_four.ranks = 4;
  EXPECT_THAT(demand_of(cut, on_four).notes, ElementsAre());
  on_four.request.row_ranks = 2;
  EXPECT_THAT(demand_of(cut, on_four).notes,
              ElementsAre(HasSubstr("with --row-ranks 2 only 2 of the 4 ranks")));
}

TEST(FullBatches, ReachTheEngineInStepsThatOverflow) {
  const Scratch scratch;
  const std::string row = Json{{"input_ids", std::vector<Token>(32, 5)}}.dump() + "\n";
  const Path rows = scratch.write("rows.jsonl", row + row + row);
  const Inputs inputs = read_inputs(
      fixture("tied"), {"--data", rows, "--seq-len=32", "--global-batch=2", "--micro-batch=16",
                        "--steps=2", "--precision=fp16", "--loss-scale=1e15"});
  EXPECT_EQ(inputs.largest_batches().at(0).tokens, 64);
  const std::vector<Step> steps = Session(alone(), inputs).train();
  EXPECT_TRUE(steps.at(0).overflow);
  EXPECT_TRUE(steps.at(0).batches.at(0).is_full);
  EXPECT_FALSE(steps.at(1).batches.at(0).is_full);
}

}  // namespace
}  // namespace lockstep::test
