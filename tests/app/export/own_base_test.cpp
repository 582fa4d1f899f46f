// The base that is exported with an adapter whose source is not quantised, or lacks its labels.
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

class OwnBaseRun : public ResumableRun {
 protected:
  /// With random weights, and rows that bitsandbytes can hold.
  Path make_source(const std::string& family, const std::string& name, const Json& changes = {},
                   const Words& options = {}) const {
    Json settings = read_json_object(fixture("families") / family / "config.json");
    settings.update(Json{{"hidden_size", 64}, {"intermediate_size", 128}});
    if (!changes.is_null()) settings.update(changes);
    make_folder(scratch / (name + "-shape"));
    const Path shape = scratch.write(name + "-shape/config.json", settings.dump()).parent_path();
    succeed(1,
            Words{"train", "--model", shape, "--init=random", "--data", fixture("rows.jsonl"),
                  "--steps=1", "--global-batch=1", "--save-every=never", "--out", scratch / name} +
                options);
    return scratch / name / "model";
  }

  Words qlora(const Path& model, const Path& folder) const {
    return {"train",          "--config",      config,  "--model", model,
            "--quantize=nf4", "--lora-rank=2", "--out", folder};
  }

  static Path named_base(const Path& adapter) {
    return read_json_object(adapter / "adapter_config.json")["base_model_name_or_path"]
        .get<std::string>();
  }

  static std::map<std::string, std::string> files_of_base(const Path& adapter) {
    const Path base = named_base(adapter);
    EXPECT_EQ(base.parent_path(), canonical(adapter));
    std::map<std::string, std::string> files;
    for (const std::string& name : names_in(base)) files[name] = read_bytes(base / name);
    return files;
  }

  static Json evaluation_of(const Path& adapter) {
    return succeed(1, {"eval", "--model", adapter, "--data", fixture("rows.jsonl")})
        .results()
        .back()["loss"];
  }
};

using Kind = std::tuple<std::string, std::string, std::string>;
class OwnBaseKinds : public OwnBaseRun, public testing::WithParamInterface<Kind> {};

TEST_P(OwnBaseKinds, HasTheSameBytesFromEveryLayoutAndTrainsToTheSameBits) {
  const auto& [family, stored, precision] = GetParam();
  const Path source = make_source(family, "source", {}, {"--export-dtype", stored});
  const Words recipe{"--precision", precision, "--lora-tokens=7,9", "--steps=3"};
  succeed(3, qlora(source, out) + recipe + Words{"--zero=3", "--offload-params=host"});
  const auto base = files_of_base(out / "model");

  succeed(1, qlora(named_base(out / "model"), scratch / "again") + recipe);
  EXPECT_EQ(logged_steps(scratch / "again"), logged_steps(out));
  succeed(1, {"export", out, "--model", source, "--out", scratch / "from-source"});
  succeed(1,
          {"export", out, "--merge", "--model", source, "--out", scratch / "merged-with-source"});
  remove_all(source);
  succeed(1, {"export", out, "--out", scratch / "from-checkpoint"});
  succeed(1, {"export", out / "model", "--out", scratch / "from-folder"});
  for (const char* name : {"from-source", "from-checkpoint", "from-folder"})
    EXPECT_TRUE(files_of_base(scratch / name) == base) << name;
  succeed(1, {"export", out, "--merge", "--out", scratch / "merged"});
  EXPECT_TRUE(read_bytes(scratch / "merged/model.safetensors") ==
              read_bytes(scratch / "merged-with-source/model.safetensors"));
}

INSTANTIATE_TEST_SUITE_P(Sources, OwnBaseKinds,
                         testing::Values(Kind{"llama", "bf16", "fp32"},
                                         Kind{"gpt_neox", "fp16", "bf16"},
                                         Kind{"mixtral", "bf16", "bf16"},
                                         Kind{"mixtral", "fp32", "bf16"}));

TEST_F(OwnBaseRun, MovesWithItsAdapterAndIsNotTakenForAnother) {
  const Path source = make_source("llama", "source");
  succeed(1, qlora(source, out));
  const Json logged = read_lines(out / "eval.jsonl").back()["loss"];
  const Path moved = scratch / "moved";
  rename(out, moved);
  remove_all(source);
  succeed(1, qlora(make_source("llama", "other", {}, {"--seed=5"}), out));
  EXPECT_FALSE(exists(named_base(moved / "model")));
  EXPECT_EQ(evaluation_of(moved / "model"), logged);
}

TEST_F(OwnBaseRun, OfAnAdapterThatTrainsOnOutlivesTheEarlierOne) {
  succeed(1, qlora(make_source("llama", "source"), scratch / "first"));
  succeed(2, train({"--model", scratch / "first/model"}));
  const auto base = files_of_base(scratch / "first/model");
  remove_all(scratch / "first");
  EXPECT_TRUE(files_of_base(out / "model") == base);
  const Json logged = read_lines(out / "eval.jsonl").back()["loss"];
  EXPECT_EQ(evaluation_of(out / "model"), logged);
  remove_all(named_base(out / "model"));
  EXPECT_EQ(evaluation_of(out / "model"), logged);
}

TEST_F(OwnBaseRun, ThatWasLeftOutComesLaterFromTheSameWeightsOnly) {
  const Path source = make_source("llama", "source");
  succeed(1, qlora(source, out) + Words{"--export-base=never"});
  EXPECT_FALSE(exists(named_base(out / "model")));
  EXPECT_EQ(evaluation_of(out / "model"), read_lines(out / "eval.jsonl").back()["loss"]);

  rename(source, scratch / "moved");
  const Words later{"export", out, "--out", scratch / "later"};
  EXPECT_THAT(error_of(run(program() + later), 2), HasSubstr("the adapter lacks its folder base-"));
  rename(make_source("llama", "other", {}, {"--seed=5"}), source);
  const Words merge = later + Words{"--merge", "--model", source};
  for (const Words& command : {later, later + Words{"--merge"}, merge,
                               Words{"eval", "--config", config, "--model", out / "model"}}) {
    EXPECT_THAT(error_of(run(program() + command), 2),
                HasSubstr("has other weights than the adapter was trained on"));
  }
  EXPECT_THAT(names_in(scratch / ""), testing::Not(testing::Contains(HasSubstr("later"))));
  succeed(1, later + Words{"--model", scratch / "moved"});
  EXPECT_TRUE(exists(named_base(scratch / "later") / "model.safetensors"));
  remove_all(scratch / "later");
  succeed(1, merge + Words{"--quantize=nf4"});
}

TEST_F(OwnBaseRun, OfAClassifierIsThereOnlyForLabelsThatTheSourceLacks) {
  const Path source = make_source("llama", "source");
  const auto classify = [&](const std::string& name, const Json& first, const Json& second,
                            const Words& options = {}) {
    const Path data = scratch.write(
        name + ".jsonl", Json{{"input_ids", {5, 6}}, {"label", first}}.dump() + "\n" +
                             Json{{"input_ids", {7, 8}}, {"label", second}}.dump() + "\n");
    succeed(1, Words{"train", "--task=classify", "--model", source, "--data", data, "--steps=1",
                     "--lora-rank=2", "--out", scratch / name} +
                   options);
    return scratch / name / "model";
  };
  EXPECT_EQ(named_base(classify("numbered", 0, 1)), source);
  const Path named = classify("named", "no", "yes");
  EXPECT_EQ(read_json_object(named_base(named) / "config.json")["id2label"]["1"], "yes");

  const Path alone = classify("alone", "no", "yes", {"--export-base=never"});
  EXPECT_EQ(named_base(alone), source);
  succeed(1, {"export", named, "--export-base=never", "--out", scratch / "without"});
  EXPECT_EQ(named_base(scratch / "without"), source);
  succeed(1, {"export", scratch / "alone", "--out", scratch / "later"});
  EXPECT_TRUE(files_of_base(scratch / "later") == files_of_base(named));

  const Path other = make_source("llama", "other", {}, {"--seed=5"});
  const Words from_other{"export", named, "--model", other, "--out", scratch / "wrong"};
  EXPECT_THAT(error_of(run(program() + from_other), 2), HasSubstr("has other weights"));
  EXPECT_FALSE(exists(scratch / "wrong"));
}

TEST_F(OwnBaseRun, ThatCannotBeWrittenDoesNotCostTheAdapter) {
  // MPI's own files must fit under the limit, so the base is larger than they are.
  const Path source = make_source("llama", "source", {{"vocab_size", 100'000}});
  const Words command = qlora(source, out) + Words{"--steps=1", "--save-every=never"};
  const Outcome outcome = run(Words{"prlimit", "--fsize=20000000"} + program(2) + command);
  EXPECT_THAT(error_of(outcome, 1), AllOf(HasSubstr("too large"), HasSubstr("lacks the base")));
  EXPECT_THAT(names_in(out / "model"), testing::Not(testing::Contains(HasSubstr("base-"))));
  EXPECT_EQ(evaluation_of(out / "model"), read_lines(out / "eval.jsonl").back()["loss"]);
}

}  // namespace
}  // namespace lockstep::test
