// The commands on a mixture of experts.
#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

Words mixture(const Path& out) {
  return {"train",
          "--model",
          fixture("families/qwen3_5_moe"),
          "--init=random",
          "--data",
          fixture("rows.jsonl"),
          "--global-batch=6",
          "--steps=4",
          "--lr=0.01",
          "--threads=1",
          "--out",
          out};
}

TEST(Experts, ResumeAmongOtherRanksWithTheSameLoadsAndExport) {
  const Scratch scratch;
  const Words balanced{"--router-loss=0.1"};
  succeed(1, mixture(scratch / "whole") + balanced);
  succeed(4, mixture(scratch / "run") + balanced +
                 Words{"--expert-ranks=2", "--zero=3", "--stop-after=1"});
  EXPECT_THAT(error_of(run(program() + mixture(scratch / "run")), 2),
              HasSubstr("--router-loss was 0.1"));
  const Words recorded{
      "train", "--out", scratch / "run", "--config", scratch / "run/recipe.yaml", "--threads=1"};
  succeed(2, recorded + Words{"--zero=3", "--offload-optimizer=disk", "--stop-after=2"});
  succeed(3, recorded + Words{"--expert-ranks=3"});

  const std::vector<Json> steps = logged_steps(scratch / "run");
  EXPECT_EQ(steps, logged_steps(scratch / "whole"));
  EXPECT_EQ(steps.back().at("expert_load").size(), 2U);
  EXPECT_EQ(read_bytes(scratch / "run/model/model.safetensors"),
            read_bytes(scratch / "whole/model/model.safetensors"));
  succeed(1, {"diff", scratch / "run/checkpoints/step-00000004",
              scratch / "whole/checkpoints/step-00000004"});
  succeed(1, {"export", scratch / "run/checkpoints/step-00000004", "--out", scratch / "again"});
  EXPECT_EQ(read_bytes(scratch / "again/model.safetensors"),
            read_bytes(scratch / "whole/model/model.safetensors"));
}

TEST(Experts, OptionsThatCannotApplyAreRefused) {
  const Scratch scratch;
  const Words dense{"train", "--model",      fixture("tied"), "--data", fixture("rows.jsonl"),
                    "--out", scratch / "run"};
  EXPECT_THAT(error_of(run(program(2) + dense + Words{"--expert-ranks=2"}), 2),
              HasSubstr("has no experts"));
  EXPECT_THAT(error_of(run(program() + dense + Words{"--router-loss=0.1"}), 2),
              HasSubstr("--router-loss"));
  EXPECT_THAT(error_of(run(program(3) + mixture(scratch / "run") + Words{"--expert-ranks=2"}), 2),
              HasSubstr("a divisor of the number of ranks, 3"));
}

// The shapes of Qwen3-30B-A3B and gpt-oss-120b.
TEST(Experts, LargeMixturesFitEightCardsOf80Gigabytes) {
  const Scratch scratch;
  const auto plan = [&](const std::string& config, const Words& options) {
    const Path folder = scratch.write("model/config.json", config).parent_path();
    return succeed(1, Words{"plan", "--model", folder, "--device=cuda", "--ranks=8",
                            "--device-memory=77G", "--host-memory=240G", "--seq-len=4096",
                            "--global-batch=64"} +
                          options)
        .output;
  };
  EXPECT_THAT(plan(R"({"model_type": "qwen3_moe", "hidden_size": 2048, "num_hidden_layers": 48,
      "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128, "num_experts": 128,
      "moe_intermediate_size": 768, "vocab_size": 151936})",
                   {}),
              HasSubstr("30532122624 parameters"));
  EXPECT_THAT(plan(R"({"model_type": "gpt_oss", "hidden_size": 2880, "intermediate_size": 2880,
      "num_hidden_layers": 36, "num_attention_heads": 64, "vocab_size": 201088})",
                   {"--lora-rank=16"}),
              HasSubstr("--offload-params none"));
}

}  // namespace
}  // namespace lockstep::test
