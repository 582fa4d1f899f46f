// Steps that --micro-batch-tokens cuts, and so into a varying number of micro-batches.
#include "tests/support/baseline.hpp"

namespace lockstep::test {
namespace {

Words steps_cut_by_tokens() {
  return {"--global-batch=10", "--micro-batch-tokens=100", "--steps=3"};
}

TEST(TokenBatchInvariance, EveryStageAndShardSize) {
  const Baseline baseline(fixture("tied"), steps_cut_by_tokens() + Words{"--precision=bf16"});
  std::uint64_t seed = 0;
  for (Placement placement : shardings()) {
    placement.stress = Stress{++seed};
    placement.wave = 1 + static_cast<Index>(seed % 3);
    baseline.expect_match(placement);
  }
}

TEST(TokenBatchInvariance, PackedRows) {
  Baseline(fixture("tied"), steps_cut_by_tokens() + Words{"--pack=true", "--seq-len=48"})
      .expect_match({3, world().size(), 2, Recompute::full});
}

}  // namespace
}  // namespace lockstep::test
