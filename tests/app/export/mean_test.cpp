// The mean of checkpoints, and the card of an export, do not depend on layouts or on an order.
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

class Means : public ResumableRun {
 protected:
  static SmallFiles files_in(const Path& folder) {
    SmallFiles files;
    for (const std::string& name : names_in(folder)) files[name] = read_bytes(folder / name);
    return files;
  }
  SmallFiles exported(const Words& arguments) {
    const Path folder = unused_name(scratch / "export");
    succeed(1, Words{"export", "--out", folder} + arguments);
    return files_in(folder);
  }
  /// A run of two steps.
  std::string run_with(const Words& changes) {
    const Path folder = unused_name(scratch / "other");
    succeed(1, Words{"train", "--config", config, "--steps=2", "--out", folder} + changes);
    return folder;
  }
  std::string refusal_of(const Words& paths) const {
    std::string message =
        error_of(run(program() + Words{"export", "--out", scratch / "refused"} + paths), 2);
    EXPECT_THAT(names_in(scratch / ""), testing::Not(testing::Contains(HasSubstr("refused"))));
    return message;
  }

  void expect_one_result(const Words& method, const Words& options) {
    succeed(1, train(method + Words{"--save-every=2"}));
    const Path wide = scratch / "wide";
    const Words sharded = Words{"train", "--config", config, "--out", wide, "--zero=3"} + method;
    succeed(3, sharded + Words{"--stop-after=4"});
    succeed(2, sharded);
    EXPECT_TRUE(files_in(wide / "model") == files_in(out / "model"));
    const SmallFiles mean = exported(Words{checkpoint(2), checkpoint(4), checkpoint(6)} + options);
    EXPECT_THAT(mean.at("README.md"), HasSubstr("the mean of step 2"));
    EXPECT_TRUE(mean ==
                exported(Words{wide, checkpoint(2), wide / "checkpoints/step-00000004"} + options));
  }
};

TEST_F(Means, HaveTheSameBytesInAnyOrderAndFromAnyLayout) { expect_one_result({}, {}); }

TEST_F(Means, OfAdaptersDoToo) { expect_one_result({"--lora-rank=3"}, {"--merge"}); }

TEST_F(Means, NeedCheckpointsThatBelongTogether) {
  const std::string plain = run_with({});
  const auto refusal_beside = [&](const std::string& first, const Words& changes) {
    const std::string other = run_with(changes);
    std::string message = refusal_of({first, other});
    EXPECT_THAT(message,
                AllOf(HasSubstr(first + "/checkpoints"), HasSubstr(other + "/checkpoints")));
    return message;
  };
  EXPECT_THAT(refusal_of({plain, plain + "/checkpoints/step-00000002"}),
              HasSubstr("the same checkpoint"));
  EXPECT_THAT(refusal_of({plain, plain + "/model"}), HasSubstr("found only an export"));
  EXPECT_THAT(refusal_beside(plain, {"--model", fixture("untied")}), HasSubstr("config.json's"));
  EXPECT_THAT(refusal_beside(plain, {"--add-tokens=<new>"}), HasSubstr("--add-tokens"));
  const Path bit_further = run_with({"--warmup-steps=0"}) + "/model";
  const std::string further = run_with({"--model", bit_further});
  EXPECT_THAT(refusal_beside(further, {"--model", plain + "/model"}),
              HasSubstr("began with other weights"));
  EXPECT_THAT(refusal_beside(run_with({"--init=random"}), {"--init=random", "--seed=5"}),
              HasSubstr("--seed"));
  EXPECT_THAT(refusal_beside(plain, {"--template=alpaca", "--lr=0.02"}),
              HasSubstr("chat_template"));
  const Path labelled = fixture("labelled-rows.jsonl");
  EXPECT_THAT(
      refusal_beside(plain, {"--task=classify", "--data", labelled, "--eval-data", labelled}),
      HasSubstr("--task"));

  const std::string adapter = run_with({"--model", bit_further, "--lora-rank=2"});
  EXPECT_THAT(refusal_of({plain, adapter}), HasSubstr("--lora-rank"));
  EXPECT_THAT(refusal_beside(adapter, {"--model", plain + "/model", "--lora-rank=2"}),
              HasSubstr("frozen base"));
  EXPECT_THAT(
      refusal_beside(adapter, {"--model", bit_further, "--lora-rank=2", "--lora-targets=q_proj"}),
      HasSubstr("other tensors"));
}

TEST_F(Means, ACardNamesItsStepWithoutLogsToo) {
  succeed(1, train());
  const Path copied = scratch / "copied";
  make_folder(copied);
  copy(out / "checkpoints", copied / "checkpoints", std::filesystem::copy_options::recursive);
  succeed(2, {"train", "--config", config, "--out", copied});
  const std::string digest = logged_steps(out).back()["digest"];
  EXPECT_THAT(read_bytes(copied / "model/README.md"),
              AllOf(HasSubstr(digest), HasSubstr("presume")));
}

TEST_F(Means, AreNotWrittenFromDamage) {
  succeed(1, train({"--save-every=3"}));
  const Path shard = checkpoint(3) / "shard-00000.h5";
  const Json manifest = read_json_object(checkpoint(3) / "manifest.json");
  flip_byte(shard, manifest["shards"][0]["header_bytes"].get<Index>() + 8);
  const Path mean = scratch / "mean";
  EXPECT_THAT(error_of(run(program() + Words{"export", checkpoint(3), out, "--out", mean}), 1),
              HasSubstr(shard.string()));
  EXPECT_FALSE(exists(mean));
}

}  // namespace
}  // namespace lockstep::test
