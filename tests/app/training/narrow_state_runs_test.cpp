// Narrow moments, Muon and NF4 as the commands offer them.
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

class NarrowResume : public ResumableRun, public testing::WithParamInterface<Words> {};

TEST_P(NarrowResume, GoesOnOnOtherRanksAndTiersWithEqualBits) {
  const Words on_disk{"--zero=3", "--offload-optimizer=disk", "--offload-params=disk",
                      "--offload-dir", scratch / "disk"};
  succeed(3, train(GetParam() + on_disk + Words{"--stop-after=2"}));
  succeed(2, train(GetParam() + Words{"--zero=0", "--stop-after=4", "--save-buffer=16K"}));
  succeed(1, train(GetParam() + on_disk + Words{"--save-every=2"}));
  expect_unbroken_result(GetParam());
  EXPECT_EQ(Json::parse(succeed(1, {"inspect", checkpoint(6)}).output)["format_version"], 2);
  succeed(1, {"diff", checkpoint(6), scratch / "unbroken/checkpoints/step-00000006"});
}

INSTANTIATE_TEST_SUITE_P(Optimizers, NarrowResume,
                         testing::Values(Words{"--moments=bf16", "--quantize=nf4", "--lora-rank=2"},
                                         Words{"--moments=int8", "--optimizer=muon",
                                               "--precision=bf16"}));

using NarrowState = ResumableRun;

TEST_F(NarrowState, OptionsThatCannotHoldAreRefusedByName) {
  const std::vector<std::pair<Words, std::string>> cases{
      {{"--quantize=nf4"}, "--quantize nf4 needs --lora-rank"},
      {{"--model", fixture("nf4")}, "is quantised, so give --lora-rank"},
      {{"--muon-lr=0.1"}, "--muon-lr needs --optimizer muon"},
      {{"--compact-gradients=true", "--wave=2"}, "expected a --wave of at least 5, found 2"},
      {{"--compact-weights=true", "--precision=bf16", "--offload-params=host",
        "--offload-optimizer=none"},
       "the same tier for"}};
  for (const auto& [options, words] : cases)
    EXPECT_THAT(error_of(run(program() + train(options)), 2), HasSubstr(words));
}

TEST_F(NarrowState, AQuantisedFolderComputesWhatBitsandbytesDecodesOfIt) {
  const auto trained = [&](const std::string& name, const Path& model, const Words& options) {
    succeed(name == "nf4" ? 2 : 1, Words{"train", "--config", config, "--model", model, "--steps=2",
                                         "--out", scratch / name} +
                                       options);
    return logged_steps(scratch / name);
  };
  const Path decoded = fixture("nf4/decoded");
  EXPECT_EQ(trained("nf4", fixture("nf4"), {"--lora-rank=2", "--zero=3"}),
            trained("plain", decoded, {"--lora-rank=2"}));
  EXPECT_EQ(trained("full", fixture("nf4"), {"--quantize=none"}),
            trained("plain-full", decoded, {}));
  for (const char* name : {"nf4", "plain"})
    succeed(1, {"export", scratch / name, "--merge", "--out", scratch / name / "merged"});
  EXPECT_TRUE(read_bytes(scratch / "nf4/merged/model.safetensors") ==
              read_bytes(scratch / "plain/merged/model.safetensors"));

  const Words on_another_base{"export", scratch / "nf4", "--merge",        "--model",
                              decoded,  "--out",         scratch / "other"};
  EXPECT_THAT(error_of(run(program() + on_another_base), 2),
              HasSubstr("quantised with bnb_4bit_use_double_quant, but"));
  succeed(1, on_another_base + Words{"--quantize=none"});
}

TEST_F(NarrowState, AResumeWithOtherMomentsIsToldToStartANewRun) {
  succeed(1, train({"--moments=int8", "--stop-after=1"}));
  EXPECT_THAT(error_of(run(program() + train({"--moments=bf16"})), 2),
              HasSubstr("a new one can start from its export"));
  EXPECT_THAT(error_of(run(program() + train({"--moments=bf16", "--allow-recipe-change"})), 2),
              HasSubstr("cannot change its --optimizer or --moments"));
}

TEST(StateBytes, ThatLackOnlyDiskSpaceAreToldSo) {
  const Words plan{"plan",
                   "--model",
                   fixture("../../jobs/recipes/shapes/llama-2-7b"),
                   "--host-memory=8G",
                   "--seq-len=256",
                   "--disk-space=50G"};
  EXPECT_THAT(error_of(run(program() + plan), 2), HasSubstr("It would fit with --disk-space "));
}

TEST_F(NarrowState, AnAdapterIsUsedAndMergedOnTheBaseThatItWasTrainedOn) {
  succeed(1, train({"--quantize=nf4", "--lora-rank=2"}));
  const double logged = read_lines(out / "eval.jsonl").back()["loss"];
  const auto loss_of = [&](const Words& options) {
    return succeed(1, Words{"eval", "--config", out / "recipe.yaml"} + options)
        .results()
        .back()["loss"]
        .get<double>();
  };
  succeed(1, {"export", out, "--merge", "--out", scratch / "merged"});
  EXPECT_EQ(loss_of({"--model", out / "model"}), logged);
  EXPECT_NEAR(loss_of({"--model", scratch / "merged"}), logged, 1e-5);
  const Words on_source{"--model", fixture("tied"), "--adapter", out / "model"};
  EXPECT_EQ(loss_of(on_source), logged);
  const double unquantized = loss_of(on_source + Words{"--quantize=none"});
  EXPECT_GT(std::abs(unquantized - logged), 1e-3);
  EXPECT_EQ(loss_of({"--model", out / "model", "--quantize=none"}), unquantized);
}

TEST(StateBytes, OfAPlanAreThoseOfItsRecipe) {
  const auto planned = [](const Words& options) {
    const Words usual{"plan",
                      "--json",
                      "--model",
                      fixture("../../jobs/recipes/shapes/llama-2-7b"),
                      "--device=cuda",
                      "--seq-len=2048",
                      "--global-batch=1",
                      "--host-memory=1T"};
    return Json::parse(succeed(1, usual + options).output)["state_bytes_per_parameter"]
        .get<double>();
  };
  const Words compact{"--compact-weights=true"};
  EXPECT_NEAR(planned({"--compact-gradients=false", "--compact-weights=false"}), 22, 0.01);
  EXPECT_NEAR(planned({"--precision=fp32"}), 16, 0.01);
  EXPECT_NEAR(planned({"--device-memory=111G"}), 16, 0.01);
  EXPECT_NEAR(planned(compact + Words{"--offload-optimizer=disk", "--disk-space=1T", "--ranks=4",
                                      "--zero=3"}),
              16, 0.01);
  EXPECT_NEAR(planned(compact + Words{"--moments=bf16"}), 12, 0.01);
  EXPECT_NEAR(planned(compact + Words{"--moments=int8"}), 10.03, 0.01);
  // The embedding and the head are 3.9% of the parameters.
  EXPECT_NEAR(planned(compact + Words{"--optimizer=muon"}), 12 + 0.039 * 4, 0.01);
  EXPECT_NEAR(planned({"--quantize=nf4", "--lora-rank=1", "--lora-targets=q_proj"}),
              0.961 * 0.5625 + 0.039 * 2, 0.01);
}

}  // namespace

}  // namespace lockstep::test
