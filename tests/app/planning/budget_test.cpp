// What a run takes beside its arenas, against what its plan says.
#include "io/system/folder_lock.hpp"
#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

class Budget : public testing::Test {
 protected:
  ~Budget() override {
    std::error_code ignored;
    remove_all(in_memory, ignored);
  }

  static Words recipe(const Path& model, const Path& data) {
    return {"--model", model, "--init=random", "--data", data, "--threads=1"};
  }
  static Index planned_need(const Words& options) {
    return succeed(1, Words{"plan", "--json=true"} + options).results().at(0)["needs"]["host"];
  }
  /// What a run has used and planned beyond what a tiny one does, so that no allowance hides it.
  void expect_growth_within_plan(const Words& options) {
    const auto resources_of = [&](const std::string& name, const Words& words) {
      succeed(1, Words{"train", "--out", scratch / name} + words);
      return read_json_object(scratch / name / "resources.json");
    };
    const Json tiny = resources_of("tiny", recipe(fixture("tied"), rows) + Words{"--steps=1"});
    const Json large = resources_of("large", options);
    const auto growth = [&](const char* field) {
      const Json::json_pointer pointer(field);
      return large.at(pointer).get<Index>() - tiny.at(pointer).get<Index>();
    };
    EXPECT_LE(growth("/peak_resident"), growth("/plan/needs/host"));
  }

  Scratch scratch;
  Path rows = scratch.write("rows.jsonl", R"({"input_ids": [3, 4]})");
  Path in_memory = "/dev/shm/lockstep-test-" + random_token();
};

TEST_F(Budget, CountsTheSavingOfManyTensors) {
  const Path model = scratch.copy_model("untied", {{"num_hidden_layers", 150}});
  expect_growth_within_plan(recipe(model, rows) + Words{"--steps=2", "--save-every=1"});
}

TEST_F(Budget, CountsTheMicroBatchesOfAStep) {
  const Path model = scratch.copy_model("untied", {{"num_hidden_layers", 1}, {"vocab_size", 8}});
  std::string lines;
  for (int row = 0; row < 20'000; ++row) lines += "{\"input_ids\": [3, 4]}\n";
  expect_growth_within_plan(recipe(model, scratch.write("many.jsonl", lines)) +
                            Words{"--steps=1", "--global-batch=20000", "--micro-batch=1"});
}

TEST_F(Budget, CountsARunsFilesThatAreKeptInMemory) {
  const Path model = scratch.copy_model("untied", {{"vocab_size", 20'000}});
  const Words options = recipe(model, rows) + Words{"--steps=3", "--save-every=1", "--keep=2"};
  const Words there{"--out", in_memory / "runs/a"};
  const Index elsewhere = planned_need(options);
  const Index counted = planned_need(options + there) - elsewhere;

  const Words keeping_all = recipe(model, rows) + Words{"--steps=100", "--save-every=2"} + there;
  EXPECT_GT(planned_need(keeping_all) - elsewhere, 14 * counted);

  const Words tight{"--host-memory", std::to_string(elsewhere + counted / 2) + "B"};
  EXPECT_THAT(error_of(run(program() + Words{"train"} + options + there + tight), 2),
              HasSubstr("--out on a disk"));
  succeed(1, Words{"train"} + options + there);
  const auto size_of_file = [&](const char* name) {
    return static_cast<double>(file_size(in_memory / "runs/a" / name));
  };
  const double at_most = 3 * size_of_file("checkpoints/step-00000003/shard-00000.h5") +
                         size_of_file("model/model.safetensors");
  EXPECT_NEAR(static_cast<double>(counted), at_most, 0.02 * at_most);
}

}  // namespace
}  // namespace lockstep::test
