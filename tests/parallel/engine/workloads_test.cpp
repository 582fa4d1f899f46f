// Accumulation under offload, which is what two of the recipes in jobs/recipes lost elsewhere.
#include "tests/support/workloads.hpp"

#include "app/commands/command_line.hpp"
#include "tests/support/baseline.hpp"

namespace lockstep::test {
namespace {

class AccumulationOf16 : public SmallWorkloads {
 protected:
  static void expect_every_offload_mode_to_match(const Words& recipe) {
    const Inputs inputs =
        Inputs::read(Recipe::read(parse_options(Command::train, recipe), Command::train));
    ASSERT_EQ(inputs.recipe.global_batch, 16 * inputs.recipe.micro_batch);
    const std::uint64_t plain = Session(alone(), inputs).train().back().digest;
    for (const Tier optimizer : all_tiers) {
      for (const Tier weights : all_tiers) {
        const Placement placement{.homes = {optimizer, weights}};
        EXPECT_EQ(Session(alone(), inputs, {placement}).train().back().digest, plain)
            << describe(placement);
      }
    }
  }
};

TEST_F(AccumulationOf16, LlamaOnSamsum) { expect_every_offload_mode_to_match(llama2_samsum(1)); }
TEST_F(AccumulationOf16, OlmoOnDolma) { expect_every_offload_mode_to_match(olmo_dolma(1)); }

}  // namespace
}  // namespace lockstep::test
