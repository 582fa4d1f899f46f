#include "io/weights/safetensors.hpp"
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

class Diff : public ResumableRun {
 protected:
  Path trained(const std::string& name, const Words& changes, int ranks = 1) const {
    succeed(ranks, Words{"train", "--config", config, "--out", scratch / name} + changes);
    return scratch / name;
  }

  /// The result, with the words in `said`.
  Json diff(const Path& a, const Path& b, int exit_code) {
    const Outcome outcome = run(program() + Words{"diff", a, b});
    EXPECT_EQ(outcome.exit_code, exit_code) << outcome.messages;
    said = outcome.messages;
    EXPECT_THAT(said, testing::Not(HasSubstr("error")));
    return Json::parse(outcome.output);
  }

  static std::string refused(const Words& paths) {
    return error_of(run(program() + Words{"diff"} + paths), 2);
  }

  /// A run of three steps, with `changes` in the last.
  Path written(const std::string& name, const Json& changes, const std::string& jobs) const {
    std::string lines;
    for (int step = 1; step <= 3; ++step) {
      Json line{{"step", step}, {"loss", nullptr}, {"grad_norm", 0.1},
                {"lr", 0.5},    {"digest", "d"},   {"seconds", name.size()}};
      if (step == 3) line.update(changes);
      lines += line.dump() + "\n";
    }
    scratch.write(name + "/metrics.jsonl", lines + R"({"step":4,"lo)");
    scratch.write(name + "/identity.json", R"({"recipe":{"steps":9}})");
    scratch.write(name + "/jobs.jsonl", R"({"after_step":0,"build":"1","processor":"AVX2"})"
                                        "\n" +
                                            jobs);
    return scratch / name;
  }

  std::string said;
};

TEST_F(Diff, FindsOneRecipeTheSameOnTwoLayoutsAndAnotherDifferent) {
  const Path plain = trained("plain", {"--save-every=1"});
  const Path sharded = trained("sharded", {"--save-every=2", "--stop-after=4", "--zero=3"}, 2);
  EXPECT_EQ(diff(plain, sharded, 0)["identical_through"], 4);
  EXPECT_THAT(said, HasSubstr("identical through step 4"));
  const Path second = "checkpoints/step-00000002";
  EXPECT_EQ(diff(plain, sharded / second, 0)["tensors"]["differing"], Json::array());
  EXPECT_EQ(diff(plain / "checkpoints/step-00000001", sharded / second, 1)["tensors"], nullptr);
  EXPECT_THAT(said, HasSubstr("no step in common"));

  // The first step of a warm-up has the rate 0, so the second is the first to differ.
  const Path faster = trained("faster", {"--lr=0.02", "--save-every=4"});
  Json result = diff(plain, faster, 1);
  EXPECT_EQ(result["recipe"], R"([{"part":"recipe","name":"lr","a":0.01,"b":0.02}])"_json);
  EXPECT_EQ(result["identical_through"], 1);
  EXPECT_EQ(result["first_difference"]["step"], 2);
  EXPECT_EQ(result["first_difference"]["fields"][0], R"({"name":"lr","a":0.001,"b":0.002})"_json);
  EXPECT_EQ(result["causes"], Json{"recipe"});
  EXPECT_EQ(result["tensors"]["step"], 4);
  EXPECT_EQ(result["tensors"]["differing"].size(), result["tensors"]["compared"]);

  const Json from_checkpoints =
      diff(plain / "checkpoints/step-00000006", faster, 1)["tensors"]["differing"];
  remove_tree(faster / "checkpoints");
  remove_tree(plain / "checkpoints");
  result = diff(plain, faster, 1);
  EXPECT_EQ(result["tensors"]["b"], (faster / "model").string());
  EXPECT_THAT(result["tensors"]["differing"], testing::UnorderedElementsAreArray(from_checkpoints));
  EXPECT_EQ(diff(sharded, faster, 1)["tensors"], nullptr);
  EXPECT_THAT(said, HasSubstr((faster / "recipe.yaml").string() + " --out NEW"));
}

TEST_F(Diff, NamesOneFlippedBitOfAWeightAndTellsItFromADamagedShard) {
  const Path model = scratch.copy_model("tied");
  const Path weights = model / "model.safetensors";
  const std::string name = "model.layers.1.mlp.up_proj.weight";
  const StoredTensor stored = read_safetensors_header(File::open(weights)).at(name);
  const TensorSpec tensor{name, stored.shape, true, {}, ""};
  std::array<float, 2> values{};
  SafetensorsReader(model).read(tensor, 1500, {values.data(), 1});
  flip_byte(weights, stored.offset + 1500 * stored.bytes / tensor.elements());
  SafetensorsReader(model).read(tensor, 1500, {&values[1], 1});

  const Path whole = trained("whole", {"--stop-after=1"}) / "checkpoints";
  const Path flipped = trained("flipped", {"--stop-after=1", "--model", model});
  const Json gap{{"name", name},          {"state", "master"},
                 {"shape", stored.shape}, {"differing", 1},
                 {"element", 1500},       {"a", values[0]},
                 {"b", values[1]},        {"largest_gap", std::abs(values[0] - values[1])}};
  EXPECT_EQ(diff(whole, flipped, 1)["tensors"]["differing"], Json::array({gap}));
  EXPECT_THAT(said, HasSubstr(name));

  // With the rate 0, other rows change the moments alone.
  const Path reseeded = trained("reseeded", {"--stop-after=1", "--seed=1"});
  EXPECT_EQ(diff(whole, reseeded, 1)["tensors"]["differing"][0]["state"], "first_moment");

  const Path copy = scratch / "copy";
  std::filesystem::copy(whole / "step-00000001", copy);
  flip_byte(copy / "shard-00000.h5",
            read_json_object(copy / "manifest.json")["shards"][0]["header_bytes"]);
  EXPECT_THAT(refused({whole, copy}),
              HasSubstr("master/model.embed_tokens.weight: expected the checksum"));
}

TEST_F(Diff, NamesTheBuildOrProcessorOfTheJobThatTookTheStep) {
  const Path base = written("base", Json::object(), "");
  EXPECT_EQ(diff(base, written("slower", Json::object(), R"({"after_step":1,"build":"2"})"),
                 0)["identical_through"],
            3);

  EXPECT_EQ(
      diff(base, written("skipping", {{"skipped", true}}, ""), 1)["first_difference"]["fields"],
      R"([{"name":"skipped","a":false,"b":true}])"_json);

  const Json changes{{"grad_norm", std::nextafter(0.1, 1)}, {"digest", "e"}};
  const std::string moved = R"({"after_step":2,"build":"1","processor":"AVX3\u001b[2J"})"
                            "\n";
  const Json result = diff(base, written("moved", changes, moved), 1);
  EXPECT_EQ(result["causes"], Json{"processor"});
  EXPECT_EQ(result["first_difference"]["fields"].size(), 2U);
  EXPECT_THAT(said, AllOf(HasSubstr("part at step 3"), HasSubstr("backward pass"),
                          HasSubstr("'AVX3\\x1b[2J'")));
  const std::string rebuilt = R"({"after_step":2,"build":"2","processor":"AVX2"})";
  EXPECT_EQ(diff(base, written("rebuilt", changes, moved + rebuilt), 1)["causes"], Json{"build"});
  const Path later = written("later", changes, R"({"after_step":3,"build":"2"})");
  EXPECT_EQ(diff(base, later, 1)["causes"], Json{"unknown"});
  EXPECT_THAT(said, HasSubstr("faulty hardware"));
  // Another length of the run explains nothing while the rates agree.
  replace_file(later / "identity.json", R"({"recipe":{"steps":3}})");
  EXPECT_EQ(diff(base, later, 1)["causes"], Json{"unknown"});
  scratch.write("later/recipe-until-step-3.yaml", "");
  EXPECT_EQ(diff(base, later, 1)["causes"], Json{"earlier_recipe"});
}

TEST_F(Diff, RefusesWhatIsNeitherARunNorACheckpoint) {
  const Path base = written("base", Json::object(), "");
  EXPECT_THAT(refused({base}), HasSubstr("expected two runs or checkpoints, found 1"));
  EXPECT_THAT(refused({base, fixture("tied")}),
              AllOf(HasSubstr("tied: expected a run"), HasSubstr("a folder with neither")));
  EXPECT_THAT(refused({scratch / "no\x1b[2J", base}),
              AllOf(HasSubstr("no\\x1b[2J"), HasSubstr("found nothing")));
  EXPECT_THAT(refused({base, scratch.write("other/metrics.jsonl", "{\"step\":1}\n").parent_path()}),
              HasSubstr("without digests"));
}

}  // namespace
}  // namespace lockstep::test
