// Offload, budgets and `plan`, as users meet them.
#include <sched.h>
#include <unistd.h>

#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

using testing::Not;

class Offload : public testing::Test {
 protected:
  Words recipe(const std::string& steps = "3") const {
    return {"--model", model, "--init=random", "--data", fixture("rows.jsonl"), "--steps", steps};
  }
  Words train(const std::string& steps = "3") {
    out = scratch / ("run" + std::to_string(++runs));
    return Words{"train", "--out", out} + recipe(steps);
  }
  Words on_disk() const {
    return {"--offload-optimizer=disk", "--offload-params=disk", "--offload-activations=disk",
            "--offload-dir", folder};
  }
  Json plan(const Words& options) const {
    return succeed(1, Words{"plan", "--json"} + recipe() + options).results().at(0);
  }
  Json resources() const { return read_json_object(out / "resources.json"); }
  std::string exported() const { return read_bytes(out / "model/model.safetensors"); }

  Scratch scratch;
  Path model = scratch.copy_model("tied", {{"num_hidden_layers", 12}});
  Path folder = scratch / "offload";
  Path out;
  int runs = 0;
};

TEST_F(Offload, ChangesNoOutputAndMatchesItsPlan) {
  const Words evaluating{"--eval-data", fixture("long-rows.jsonl"), "--eval-every=2"};
  const auto plain = succeed(1, train("5") + evaluating).results();
  const std::string weights = exported();
  const std::string evaluations = read_bytes(out / "eval.jsonl");
  for (const auto& [name, bytes] : resources()["moved"].items()) EXPECT_EQ(bytes, 0) << name;

  const Outcome outcome =
      succeed(2, train("5") + evaluating + on_disk() + Words{"--stress-seed=2"});
  EXPECT_EQ(outcome.results(), plain);
  EXPECT_EQ(outcome.output, read_bytes(out / "metrics.jsonl"));
  EXPECT_TRUE(exported() == weights);
  EXPECT_EQ(read_bytes(out / "eval.jsonl"), evaluations);
  EXPECT_TRUE(is_empty(folder));

  const Json planned = plan(evaluating + on_disk() + Words{"--ranks=2"});
  const Json used = resources();
  EXPECT_EQ(used["arenas"], planned["arenas"]);
  EXPECT_EQ(used["plan"]["layout"], planned["layout"]);
  for (const auto& [name, bytes] : used["moved"].items()) EXPECT_GT(bytes, 0) << name;
}

TEST_F(Offload, EvaluatesWithWeightsOnDisk) {
  for (const char* precision : {"fp32", "bf16"}) {
    const Words eval = Words{"eval", "--precision", precision} + recipe();
    EXPECT_EQ(succeed(2, eval + on_disk()).output, succeed(1, eval).output);
  }
}

TEST_F(Offload, LogsTheStepsBeforeADivergence) {
  const Words wild{"--lr=1e30", "--clip-norm=0"};
  const Outcome plain = run(program() + train() + wild);
  const Outcome offloaded = run(program() + train() + wild + on_disk());
  EXPECT_EQ(error_of(offloaded, 3), error_of(plain, 3));
  EXPECT_EQ(offloaded.results(), plain.results());
  EXPECT_FALSE(plain.results().empty());
}

TEST_F(Offload, FallsBackOnPlainCallsWhereTheKernelRefusesBetter) {
  const Outcome outcome = run(Words{LOCKSTEP_PLAIN_IO} + program() + train() + on_disk());
  EXPECT_THAT(outcome.messages, HasSubstr("disk: buffered I/O through plain calls"));
  EXPECT_EQ(outcome.results(), succeed(1, train()).results());
  EXPECT_TRUE(is_empty(folder));
}

TEST_F(Offload, TwoJobsShareAFolderAndAKilledOneLeavesNothing) {
  // The first job is killed once it has trained, and the second has run beside it.
  const char* script = R"(
    "$0" train "$@" --steps 1000000 --out "$OUT/long" >"$OUT/long.log" 2>&1 &
    until grep -q digest "$OUT/long.log"; do kill -0 $! || exit; sleep 0.1; done
    "$0" train "$@" --steps 3 --out "$OUT/short"
    kill -KILL $! && ! wait)";
  const Outcome outcome =
      run(Words{"env", "OUT=" + (scratch / "").string(), "bash", "-c", script} + program() +
          Words{"--model", model, "--init=random", "--data", fixture("rows.jsonl"), "--threads=1"} +
          on_disk());
  EXPECT_EQ(outcome.results(), succeed(1, train()).results()) << outcome.messages;
  EXPECT_FALSE(exists(scratch / "long/model"));
  EXPECT_TRUE(is_empty(folder));
}

TEST_F(Offload, WarnsOfAFolderInMemoryAndCountsIt) {
  const Words in_memory{"--offload-optimizer=disk", "--offload-dir=/dev/shm"};
  EXPECT_THAT(succeed(1, train() + in_memory).messages, HasSubstr("warning: /dev/shm is on tmpfs"));
  const Json needs = resources()["plan"]["needs"];
  const Json elsewhere = plan({"--offload-optimizer=disk", "--offload-dir=/not/here"})["needs"];
  EXPECT_EQ(needs["host"], elsewhere["host"].get<Index>() + needs["disk"].get<Index>());
}

TEST_F(Offload, OnOneCoreUsesOneThreadAndWarns) {
  const Words one_core{"taskset", "--cpu-list", std::to_string(sched_getcpu())};
  const Outcome starved = run(one_core + program() + train() + Words{"--offload-optimizer=host"});
  EXPECT_THAT(starved.messages, AllOf(HasSubstr("--threads 1 "), HasSubstr("offload has 1 core")));
  EXPECT_EQ(starved.results(),
            succeed(1, train() + Words{"--offload-optimizer=host", "--threads=8"}).results());
  EXPECT_THAT(run(one_core + program() + train()).messages, Not(HasSubstr("1 core")));
}

TEST_F(Offload, AFolderThatCannotBeUsedEndsAllRanks) {
  create_directory(folder);
  const Outcome limited = run(Words{"prlimit", "--fsize=100000"} + program() + train() + on_disk());
  EXPECT_THAT(error_of(limited, 1), AllOf(HasSubstr(folder), HasSubstr("File too large")));

  permissions(folder, std::filesystem::perms::owner_read | std::filesystem::perms::owner_exec);
  const Words as_a_user =
      geteuid() == 0 ? Words{"setpriv", "--bounding-set=-dac_override"} : Words{};
  EXPECT_THAT(error_of(run(as_a_user + program(2) + train() + on_disk()), 1),
              AllOf(HasSubstr(folder), HasSubstr("Permission denied")));

  folder = scratch / "no/such/folder";
  EXPECT_THAT(error_of(run(program(2) + train() + on_disk()), 1),
              AllOf(HasSubstr(folder), HasSubstr("No such file")));
  EXPECT_FALSE(exists(out));
}

TEST_F(Offload, ARunThatWouldFillTheDiskIsRefused) {
  scratch.write("config.json", R"({"model_type": "llama", "hidden_size": 65536, "vocab_size": 999,
      "intermediate_size": 1000000, "num_hidden_layers": 200, "num_attention_heads": 512})");
  model = scratch / "";
  scratch.write("ids.jsonl", R"({"input_ids": [1, 2]})");
  const Words command{"train",         "--model",       model,
                      "--init=random", "--data",        scratch / "ids.jsonl",
                      "--out",         scratch / "run", "--host-memory=100T"};
  EXPECT_THAT(error_of(run(program(2) + command + on_disk()), 2),
              AllOf(HasSubstr("of disk space"), HasSubstr("the free space in " + folder.string())));
}

TEST_F(Offload, IsChosenToFitABudget) {
  const auto plain = succeed(1, train()).results();
  const Index budget = resources()["arenas"]["device"]["total"].get<Index>() / 4;
  const Outcome outcome =
      succeed(1, train() + Words{"--device-memory", std::to_string(budget) + "B"});
  EXPECT_EQ(outcome.results(), plain);
  EXPECT_THAT(outcome.messages,
              testing::ContainsRegex("chose --offload-optimizer host: without it a "
                                     "rank is .* short of device memory"));
  EXPECT_LE(resources()["arenas"]["device"]["total"], budget);
}

TEST_F(Offload, ARefusalComesBeforeTheWeightsAndItsAdviceWorks) {
  // Weights that are read are refused too, as NaN.
  const Path broken = scratch.copy_model("untied");
  for (const auto& file : std::filesystem::directory_iterator(broken)) {
    if (file.path().extension() != ".safetensors") continue;
    std::string bytes = read_bytes(file);
    std::uint64_t header = 0;
    memcpy(&header, bytes.data(), sizeof header);
    std::fill(bytes.begin() + 8 + static_cast<Index>(header), bytes.end(), '\xff');
    remove(file);
    write_new_file(file, bytes);
  }
  const Words pretrained{"train", "--model",      broken, "--data", fixture("rows.jsonl"),
                         "--out", scratch / "run"};
  EXPECT_THAT(error_of(run(program(2) + pretrained), 2), HasSubstr("expected finite weights"));
  EXPECT_THAT(error_of(run(program(2) + pretrained + Words{"--device-memory=8K"}), 2),
              AllOf(HasSubstr("does not fit"), HasSubstr("has 8 KiB (--device-memory)")));

  const Index budget = plan({})["needs"]["device"].get<Index>() / 4;
  const Words tight{"--device-memory", std::to_string(budget) + "B"};
  EXPECT_THAT(error_of(run(program() + train() + tight + Words{"--offload-optimizer=none"}), 2),
              AllOf(HasSubstr("short"), HasSubstr("would fit with --offload-optimizer host;")));
  EXPECT_FALSE(exists(out));
  succeed(1, train() + tight + Words{"--offload-optimizer=host"});
}

TEST(Plan, NeedsAConfigAndNeitherMpiNorAGpu) {
  const Scratch scratch;
  scratch.write("config.json", R"({"model_type": "llama", "hidden_size": 8192, "vocab_size": 128256,
      "intermediate_size": 28672, "num_hidden_layers": 80, "num_attention_heads": 64,
      "num_key_value_heads": 8})");
  // MPI cannot start with these settings, and the model could not be allocated in this space.
  const Words plan = Words{"env", "OMPI_MCA_pml=missing", "prlimit", "--as=2000000000"} +
                     program() +
                     Words{"plan",
                           "--model",
                           scratch / "",
                           "--device=cuda",
                           "--device-memory=80G",
                           "--host-memory=100G",
                           "--global-batch=512"};
  const Outcome outcome = run(plan + Words{"--json", "--ranks=64"});
  ASSERT_EQ(outcome.exit_code, 0) << outcome.messages;
  const Json result = outcome.results().at(0);
  EXPECT_EQ(result["parameters"], 70'553'706'496);
  EXPECT_EQ(result["layout"]["zero"], 3);
  EXPECT_LE(result["needs"]["device"], Index{80} << 30);
  EXPECT_GT(result["moved_per_step"]["sent"], 0);

  // Text cannot be measured without a tokenizer, so rows count as full.
  const Outcome with_text = run(plan + Words{"--json=true", "--ranks=64", "--data",
                                             scratch.write("text.jsonl", R"({"text": "a"})")});
  EXPECT_EQ(with_text.results().at(0)["arenas"], result["arenas"]);

  const Outcome too_few = run(plan + Words{"--ranks=2"});
  EXPECT_THAT(too_few.output, HasSubstr("device memory per rank"));
  EXPECT_THAT(error_of(too_few, 2), AllOf(HasSubstr("--offload-dir DIR"), HasSubstr("16 ranks")));

  // A budget that not even the disk can meet still gets the advice that comes nearest.
  EXPECT_THAT(
      error_of(run(program() + Words{"plan", "--model", scratch / "", "--host-memory=1G"}), 2),
      testing::ContainsRegex("with --host-memory [0-9]{5}M and --offload-dir DIR"));
}

}  // namespace
}  // namespace lockstep::test
