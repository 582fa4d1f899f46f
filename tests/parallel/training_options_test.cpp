#include "tests/support/session.hpp"

namespace lockstep::test {
namespace {

TEST(TrainingOptions, ThatContradictEachOtherAreRefused) {
  for (const auto& entry : std::vector<std::pair<Words, std::string>>{
           {{"--loss-scale=0.5"}, "under the --loss-scale-floor of 1"},
           {{"--loss-scale-hysteresis=0"}, "--loss-scale-hysteresis: expected"},
           {{"--warmup-steps=1", "--warmup-ratio=0.1"}, "not both"},
           {{"--warmup-ratio=3"}, "from 0 to 1"},
           {{"--lr-floor=1e-6"}, "needs an --lr-schedule"},
           {{"--lr-floor=1", "--lr-schedule=cosine"}, "at most --lr"},
           {{"--clip-warmup-steps=5"}, "need each other"},
           {{"--lora-alpha=4"}, "needs --lora-rank"},
           {{"--lora-rank=4", "--lora-targets=all-linear,q_proj"}, "all-linear alone"},
           {{"--adapter", fixture("tied")}, "adapter_config.json"}}) {
    const Words options = entry.first + Words{"--data", fixture("rows.jsonl")};
    EXPECT_THAT(refusal([&] { read_inputs(fixture("tied"), options); }), HasSubstr(entry.second));
  }
}

}  // namespace
}  // namespace lockstep::test
