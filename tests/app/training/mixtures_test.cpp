// Mixtures, held-out files and the loss of each file, through the program.
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

class DataFolders : public ResumableRun {
 protected:
  /// Each row repeats one id. They count up from `first`, and begin again after `different`.
  Path id_file(const std::string& name, int first, int count, int different = 1000) const {
    std::string lines;
    for (int row = 0; row < count; ++row) {
      const int own = row % different;
      lines += Json{{"input_ids", std::vector(2 + own % 5, first + own)}}.dump() + "\n";
    }
    create_directories((scratch / name).parent_path());
    return scratch.write(name, lines);
  }

  static Outcome show(const Words& options) {
    return run(program() + Words{"prepare", "--model", fixture("tied"), "--show=99"} + options);
  }

  static std::vector<int> shown_ids(const Outcome& shown) {
    std::vector<int> ids;
    for (const Json& row : shown.results()) ids.push_back(row["input_ids"][0]);
    return ids;
  }

  static Json evaluated(const Words& options, int ranks = 1) {
    return succeed(ranks, Words{"eval", "--model", fixture("tied"), "--threads=1"} + options)
        .results()
        .at(0);
  }
};

using MixedRuns = DataFolders;
using HeldOutFiles = DataFolders;

TEST_F(MixedRuns, ResumeFromTheirRecipeOnAnotherLayoutAndUnderOtherWeights) {
  id_file("web/a.jsonl", 10, 9);
  id_file("web/b.jsonl", 30, 7);
  const Words mixture{"--data",
                      scratch / "web",
                      id_file("small.jsonl", 100, 4),
                      "--data-weights=0.25,0.75",
                      "--eval-fraction=0.25",
                      "--global-batch=4",
                      "--steps=5"};
  // 12 and 3 rows make an epoch of 15, so five steps draw 19.
  EXPECT_THAT(succeed(2, train(mixture) + Words{"--stop-after=2", "--zero=3"}).messages,
              AllOf(HasSubstr("web has 12 rows and a share of 25%; the run draws 5, in 0.4167"),
                    HasSubstr("small.jsonl has 3 rows and a share of 75%; the run draws 14, in")));
  const Words again{"train", "--config", out / "recipe.yaml", "--out", out, "--threads=1"};
  succeed(1, again + Words{"--eval-every=3", "--export-dtype=fp32"});
  expect_unbroken_result(mixture);
  const Json files = read_lines(out / "eval.jsonl").back()["files"];
  EXPECT_EQ(files["web"]["examples"], 4);
  EXPECT_EQ(files["small.jsonl"]["examples"], 1);

  EXPECT_THAT(error_of(run(program() + again + Words{"--data-weights=1,1"}), 2),
              HasSubstr("--data-weights was 1,3 and is 1,1"));
  succeed(1, again + Words{"--data-weights=1,1", "--global-batch=6", "--steps=6",
                           "--allow-recipe-change"});
  EXPECT_EQ(read_json_object(checkpoint(6) / "manifest.json")["data_position"],
            Json({{"epoch", 1}, {"row", 10}, {"drawn", {5 + 3, 14 + 3}}}));
}

TEST_F(MixedRuns, ShowTheirDrawsAndRefuseBadWeights) {
  const Words data{"--shuffle=false", "--data", id_file("a.jsonl", 10, 2),
                   id_file("b.jsonl", 20, 4)};
  EXPECT_THAT(shown_ids(show(data + Words{"--data-weights", "2,", "1"})),
              ElementsAre(10, 20, 11, 10, 21, 11));
  const Outcome one = show(data + Words{"--data-weights=0,5"});
  EXPECT_THAT(shown_ids(one), ElementsAre(20, 21, 22, 23));
  EXPECT_THAT(one.messages, HasSubstr("not read, since its weight is 0"));
  for (const auto& [options, cause] : std::vector<std::pair<Words, std::string>>{
           {{"--data-weights=1"}, "one entry only in quotes"},
           {{"--data-weights=1,-1"}, "--data-weights: expected a number of at least 0, found '-1'"},
           {{"--data-weights=1,2", "--out", scratch / "a.h5"}, "cannot store weights"}}) {
    EXPECT_THAT(error_of(show(data + options), 2), HasSubstr(cause));
  }
}

TEST_F(HeldOutFiles, LeaveTheFoldersThatAreTrainedOn) {
  const Path trained = id_file("d/a.jsonl", 10, 2);
  const Path held = id_file("d/b.jsonl", 20, 3);
  create_hard_link(held, scratch / "link.jsonl");
  const Outcome apart = show({"--data", scratch / "d", "--eval-data", scratch / "link.jsonl"});
  EXPECT_THAT(shown_ids(apart), ElementsAre(10, 11));
  EXPECT_THAT(apart.messages, HasSubstr("since it is in --eval-data: " + held.string()));
  EXPECT_THAT(show({"--data", trained, "--eval-data", scratch / "d"}).messages,
              AllOf(HasSubstr("evaluation data: 3 examples"), testing::Not(HasSubstr("warning"))));

  const Outcome both = show({"--data", trained, held, "--eval-data", held});
  EXPECT_EQ(shown_ids(both).size(), 5U);
  EXPECT_THAT(both.messages, HasSubstr("3 of the 3 evaluation examples are also trained on"));
  EXPECT_THAT(error_of(show({"--data", scratch / "d/b*", "--eval-data", held}), 2),
              HasSubstr("leaves none to train on"));
}

// The fingerprints are those that release 0.1.0 recorded for these commands.
TEST_F(HeldOutFiles, StayAsTheyWereUnderTheFirstRules) {
  const Path first = id_file("d/a.jsonl", 10, 20, 5);
  const Path second = id_file("d/b.jsonl", 100, 7);
  const auto fingerprints = [&](const Words& held_out) {
    remove_tree(out);
    succeed(1, train({"--data", scratch / "d", "--pack=true", "--seq-len=16", "--steps=1",
                      "--data-rules=1"}) +
                   held_out);
    const Json all = read_json_object(out / "identity.json")["fingerprints"];
    return Words{all["data"], all["eval-data"]};
  };
  EXPECT_THAT(fingerprints({"--eval-fraction=0.3"}),
              ElementsAre("5 rows, 68 tokens, hash f9903fe9255bf0e8",
                          "3 rows, 37 tokens, hash 8f48b91ef6f67080"));
  std::string recipe = read_bytes(out / "recipe.yaml");
  const std::string rules = "data-rules: 1\n";
  replace_file(out / "recipe.yaml", recipe.erase(recipe.find(rules), rules.size()));
  EXPECT_EQ(succeed(1, {"eval", "--config", out / "recipe.yaml", "--model", out / "model"})
                .results()
                .at(0)["loss"],
            read_lines(out / "eval.jsonl").at(0)["loss"]);
  EXPECT_THAT(fingerprints({"--eval-data", second, first}),
              ElementsAre("7 rows, 105 tokens, hash 7648fb6c81c31c8e",
                          "7 rows, 105 tokens, hash 1f2dcdcdc79e0f38"));
}

TEST_F(HeldOutFiles, AnswerThePromptsOfTheHeldOutRecordsAfterLongTexts) {
  std::string text;
  for (int word = 0; word < 200; ++word) text += " " + std::to_string(word);
  std::string chats;
  for (int number = 0; number < 8; ++number) {
    chats += Json{{"prompt", std::to_string(number)}, {"response", "same"}}.dump() + "\n";
  }
  const Words recipe{"--data",
                     scratch.write("long.txt", text),
                     scratch.write("chats.jsonl", chats),
                     "--data-weights=1,1",
                     "--seq-len=48",
                     "--eval-fraction=0.5"};
  succeed(2, train(recipe + Words{"--steps=1", "--eval-generate=true", "--max-new-tokens=1"}));
  const std::vector<Json> answers = read_lines(out / "answers/step-00000001.jsonl");
  ASSERT_EQ(answers.size(), 4U);
  const std::string trained = show(recipe + Words{"--show-as=text"}).output;
  for (int number = 0; number < 8; ++number) {
    const bool is_answered = std::ranges::any_of(
        answers, [&](const Json& answer) { return answer["prompt"] == std::to_string(number); });
    const std::string origin = "chats.jsonl line " + std::to_string(number + 1);
    EXPECT_NE(is_answered, trained.find(origin) != std::string::npos) << origin;
  }
}

TEST_F(HeldOutFiles, EachHaveTheLossThatTheyHaveAlone) {
  const Words files{id_file("a \"b\".jsonl", 10, 7), id_file("c.jsonl", 30, 40)};
  const Words batches{"--pack=true", "--seq-len=8", "--micro-batch=2", "--data"};
  const Json both = evaluated(batches + files, 2);
  EXPECT_EQ(both["files"], Json({{"a \"b\".jsonl", evaluated(batches + Words{files[0]})},
                                 {"c.jsonl", evaluated(batches + Words{files[1]})}}));
  const Json undivided = evaluated(batches + files + Words{"--data-rules=1"});
  EXPECT_NEAR(both["loss"].get<double>(), undivided["loss"].get<double>(), 1e-6);
}

TEST_F(HeldOutFiles, AreLoggedByFolderIfTheyAreMany) {
  for (int shard = 0; shard < 40; ++shard) {
    id_file((shard < 30 ? "x/" : "y/") + std::to_string(shard) + ".jsonl", 10 + shard, 1);
  }
  EXPECT_THAT(
      succeed(1, train({"--steps=1", "--eval-data", scratch / "x", scratch / "y"})).messages,
      testing::ContainsRegex("evaluation loss [0-9.]+; loss of x [0-9.]+, y [0-9.]+\n"));
  const Json files = read_lines(out / "eval.jsonl").back()["files"];
  EXPECT_EQ(files.size(), 2U);
  EXPECT_EQ(files["x"]["examples"], 30);
}

}  // namespace
}  // namespace lockstep::test
