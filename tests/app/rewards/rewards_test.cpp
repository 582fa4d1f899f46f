#include "app/rewards/rewards.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <thread>

#include "app/commands/command_line.hpp"
#include "app/inputs/identity.hpp"
#include "app/rewards/final_number.hpp"
#include "app/rewards/reward_program.hpp"
#include "tests/support/files.hpp"

namespace lockstep::test {
namespace {

Recipe rewarding(const Words& arguments, Command command = Command::train) {
  const Words grpo{"--model", "m", "--data", "d", "--task", "grpo"};
  return Recipe::read(parse_options(command, grpo + arguments), command);
}

const OrderedJson& sum_item() {
  static const OrderedJson item{{"prompt", "6 x 7?"}, {"record", {{"solution", 42}}}};
  return item;
}

std::vector<double> totals_of(Rewards& rewards, const Words& texts,
                              const OrderedJson& item = sum_item()) {
  std::vector<RewardedAnswer> answers;
  for (const std::string& text : texts) answers.push_back({&item, text, {4, 2}, true});
  std::vector<double> totals;
  for (const Rewards::Scored& scored : rewards.score(answers, {})) totals.push_back(scored.total);
  return totals;
}

Rewards by_script(const std::string& script, const Words& more = {}) {
  return Rewards(rewarding(Words{"--reward-command", "sh", "-c", script} + more));
}

TEST(FinalNumber, EqualNumbersAreEqualHoweverTheyAreSpelled) {
  for (const auto& [text, number] : std::vector<std::pair<std::string, std::string>>{
           {"3 + 4 = 7\n#### 1,234", "1234"},
           {"#### 18\nQuestion 2: what", "18"},
           {"#### 1. Add them\nThat makes 9.", "9"},
           {"So \\boxed{1{,}000} after 3 steps", "1000"},
           {"\\boxed{-\\dfrac{3}{4}}", "-0.75"},
           {"\\frac{-1}{2}", "-.5"},
           {"It costs $1,250.50.", "1250.5"},
           {"a loss of -$5", "-5"},
           {"\u22127 degrees", "-7"},
           {"#### 0.5 (2 steps)\n", "0.5"},
           {"2 + 3 = **5**!", "5"},
           {R"(\boxed{\textbf{90}^\circ})", "90"},
           {"Step 2. 5 are left", "5"},
           {"a 3-fold rise", "3"},
           {"wait...5", "5"},
           {"2 / 6", "1/3"},
           {"007.0", "7"},
           {"-0.0", "0"},
           {"1e-07", "0.0000001"},
           {"\u7b54\u6848\u662f-3", "-3"}}) {
    ASSERT_TRUE(final_number_of(number)) << number;
    EXPECT_EQ(final_number_of(text), final_number_of(number)) << text;
  }
  EXPECT_NE(final_number_of("12345678901234567890"), final_number_of("12345678901234567891"));
  EXPECT_NE(final_number_of("-5"), final_number_of("5"));
  EXPECT_NE(final_number_of("50"), final_number_of("5"));
  EXPECT_NE(final_number_of("0.33"), final_number_of("1/3"));
  for (const char* text : {"", "none", "1/0", "\\boxed{"}) EXPECT_FALSE(final_number_of(text));
}

TEST(FinalNumber, IsNeverAPartOfAnExpression) {
  for (const char* text :
       {"12,5",         "1.234,5",    "1.234.567", "1 000",       "1\u00a0234.5",
        "1'000",        "1,2,3",      "(1, 2)",    "pages 10-12", "3 + 4",
        "2^3",          "10^{-3}",    "x_1",       "\\sqrt{3}",   "\\boxed{\\frac12}",
        "\\frac{x}{2}", "2\\pi",      "5^n",       "10:03",       "(3)",
        "3-",           "#### 1 000", "#### 12,5"}) {
    EXPECT_EQ(final_number_of(text), std::nullopt) << text;
  }
}

TEST(Rewards, BuiltInOnesAndTheModelAreWeighted) {
  Rewards rewards(rewarding({"--reward", "Exact_Match,final-number", "regex", "--reward-pattern",
                             "is", "--reward-model", "r", "--reward-weights", "1,2,-4,0.5"}));
  EXPECT_THAT(rewards.names(), ElementsAre("exact-match", "final-number", "regex", "model"));
  const std::vector<RewardedAnswer> answers{{&sum_item(), " 42\n", {}, true},
                                            {&sum_item(), "It \xff is 42.", {}, true}};
  const std::vector<Rewards::Scored> scored = rewards.score(answers, std::vector{1.0, 3.0});
  EXPECT_THAT(scored[0].parts, ElementsAre(1, 1, 0, 1));
  EXPECT_EQ(scored[0].total, 3.5);
  EXPECT_THAT(scored[1].parts, ElementsAre(0, 1, 1, 3));
  EXPECT_EQ(scored[1].total, -0.5);
  const std::vector<double> broken{1, NAN};
  EXPECT_THAT(refusal([&] { rewards.score(answers, broken); }), HasSubstr("a finite score"));
}

TEST(Rewards, PatternsHavePerlsAnchorsAndALimit) {
  const auto totals = [](const std::string& pattern, const Words& texts) {
    Rewards rewards(rewarding({"--reward", "regex", "--reward-pattern", pattern}));
    return totals_of(rewards, texts);
  };
  EXPECT_THAT(totals("(?s)^<a>.*</a>$", {"<a>1\n2</a>", "x\n<a></a>", "<a></a>\nx"}),
              ElementsAre(1, 0, 0));
  EXPECT_THAT(totals("^$", {"", "a"}), ElementsAre(1, 0));
  EXPECT_THAT(refusal([&] { totals("^(a|aa)+$", {std::string(80, 'a') + "b"}); }),
              HasSubstr("backtracks too much"));
}

TEST(Rewards, TheRightAnswerIsTheNamedFieldOrAUsualOne) {
  const OrderedJson item{{"prompt", "p"},
                         {"record", {{"answer", "a"}, {"ids", {4, 2}}, {"nested", {{"a", 1}}}}},
                         {"reference", "r"}};
  Rewards usual(rewarding({"--reward", "exact-match"}));
  EXPECT_THAT(totals_of(usual, {"r", "a"}, item), ElementsAre(1, 0));
  Rewards named(rewarding({"--reward", "exact-match", "--reward-field", "ids"}));
  EXPECT_THAT(totals_of(named, {"r", "4 2"}, item), ElementsAre(0, 1));
  const auto objection = [&](const Words& arguments) {
    return refusal([&] { Rewards(rewarding(arguments)).require_usable(item); });
  };
  EXPECT_THAT(objection({"--reward", "final-number"}), HasSubstr("one plain number"));
  EXPECT_THAT(totals_of(usual, {"5", "6"}, {{"prompt", "p"}, {"record", {{"Solution ", 5}}}}),
              ElementsAre(1, 0));
  EXPECT_THAT(refusal([&] {
                usual.require_usable({{"record", {{"solution", ""}}}});
              }),
              HasSubstr("\"solution\" is empty"));
  EXPECT_THAT(objection({"--reward", "exact", "--reward-field", "nested"}),
              HasSubstr("a text or a number"));
  EXPECT_THAT(objection({"--reward", "exact", "--reward-field", "gold"}),
              AllOf(HasSubstr("\"gold\""), HasSubstr("answer, ids, nested")));
}

TEST(RewardOptions, ErrorsNameTheCause) {
  for (const auto& entry : std::map<Words, std::string>{
           {{}, "--task grpo needs a reward"},
           {{"--reward", "bleu"}, "expected exact-match, final-number or regex, found 'bleu'"},
           {{"--reward", "em,exact"}, "each reward once"},
           {{"--reward", "regex"}, "needs --reward-pattern"},
           {{"--reward", "regex", "--reward-pattern", "("}, "broken regular expression"},
           {{"--reward", "em", "--reward-pattern", "a"}, "needs --reward regex"},
           {{"--reward-command", "a", "--reward-field", "b"}, "needs --reward exact-match"},
           {{"--reward", "em", "--reward-weights", "1,1"}, "a weight for each reward, so 1"},
           {{"--reward", "em", "--reward-weights", "0"}, "other than 0"},
           {{"--reward", "em", "--reward-timeout", "1s"}, "needs --reward-command"},
           {{"--reward-command", "a", "--reward-timeout", "1h"}, "less than --hang-timeout"}}) {
    EXPECT_THAT(refusal([&] { rewarding(entry.first); }), HasSubstr(entry.second));
  }
  const Options of_lm = parse_options(Command::train, {"--model=m", "--data=d", "--reward=em"});
  EXPECT_EQ(refusal([&] { Recipe::read(of_lm, Command::train); }), "--reward needs --task grpo");
  EXPECT_TRUE(Rewards(rewarding({}, Command::plan)).names().empty());
  EXPECT_EQ(rewarding({"--reward-command", "a", "--hang-timeout", "90s"}).reward_timeout.count(),
            30);
}

TEST(RewardOptions, ARecordNamesTheProgramAndCannotStartIt) {
  const Scratch scratch;
  const Recipe recipe =
      rewarding({"--seq-len=9", "--steps=1", "--reward-command", "python3", "judge.py"});
  EXPECT_THAT(recipe.to_yaml(), testing::Not(HasSubstr("reward-command")));
  const Words again{"--config", scratch.write("recipe.yaml", recipe.to_yaml())};
  EXPECT_THAT(refusal([&] { rewarding(again); }),
              AllOf(HasSubstr("--reward-command on the command line"), HasSubstr("judge.py")));
  EXPECT_TRUE(rewarding(again, Command::plan).reward_command.empty());
  const auto changes = [&](const Words& more) {
    return differences({{"recipe", recipe.to_json()}},
                       {{"recipe", rewarding(again + more).to_json()}});
  };
  EXPECT_THAT(changes({"--reward-command", "python3 judge.py", "--reward-timeout", "5s"}),
              testing::IsEmpty());
  EXPECT_THAT(changes({"--reward-command", "python3 other.py"}),
              ElementsAre(HasSubstr("other.py")));
}

TEST(RewardOptions, NoFolderOfARunOrModelNamesAProgram) {
  const Scratch scratch;
  const std::string config = "reward-command: [sh, judge.sh]\n";
  const auto write = [&](const std::string& name, const std::string& contents) {
    create_directories((scratch / name).parent_path());
    return scratch.write(name, contents);
  };
  write("own/config.json", R"({"editor": "ed"})");
  const Path own = write("own/recipe.yaml", config);
  EXPECT_THAT(rewarding({"--config", own}).reward_command, ElementsAre("sh", "judge.sh"));

  write("run/identity.json", R"({"recipe": {}})");
  write("run/metrics.jsonl", "");
  write("step/manifest.json", R"({"fingerprints": {}})");
  write("model/config.json", R"({"model_type": "llama"})");
  write("adapter/adapter_config.json", "{}");
  std::vector<Path> files;
  for (const char* name : {"run/recipe.yaml", "step/a.yaml", "model/deep/er/a.yaml",
                           "adapter/a.yaml", "hub/models--a--b/blobs/0123"}) {
    files.push_back(write(name, config));
  }
  create_symlink(scratch / "run/recipe.yaml", files.emplace_back(scratch / "own/into.yaml"));
  create_symlink(own, files.emplace_back(scratch / "model/out.yaml"));
  create_directory_symlink(scratch / "model/deep", scratch / "own/deep");
  files.push_back(scratch / "own/deep/er/a.yaml");
  for (const Path& file : files) {
    EXPECT_THAT(refusal([&] {
                  rewarding({"--config", file});
                }),
                HasSubstr("never started"))
        << file;
    EXPECT_THAT(rewarding({"--config", file, "--reward-command", "mine"}).reward_command,
                ElementsAre("mine"));
  }
  EXPECT_THAT(refusal([&] {
                rewarding({"--replay", scratch / "run"}, Command::verify);
              }),
              HasSubstr("a run's folder"));
}

TEST(RewardProgram, OneWordIsSplitUnlessItIsAFile) {
  EXPECT_THAT(words_of_command({R"(python3  'my judge.py' a\ b "it's \"$x\"" '' ;)"}),
              ElementsAre("python3", "my judge.py", "a b", "it's \"$x\"", "", ";"));
  const Scratch scratch;
  const std::string path = scratch.write("my judge", "");
  EXPECT_THAT(words_of_command({path}), ElementsAre(path));
  EXPECT_THAT(refusal([] { words_of_command({"a 'b"}); }), HasSubstr("every quote closed"));
}

TEST(RewardProgram, StartsLateAndOnceAndGetsEachAnswer) {
  const Scratch scratch;
  const std::string log = scratch / "log";
  Rewards rewards = by_script(R"(n=0; while read -r line; do printf '%s\n' "$line" >> )" + log +
                              R"(; n=$((n+1)); echo "{\"reward\": $n}"; done)");
  EXPECT_FALSE(is_present(log));
  EXPECT_THAT(totals_of(rewards, {"a\n\u00e9", "b"}), ElementsAre(1, 2));
  EXPECT_THAT(totals_of(rewards, {"c"}), ElementsAre(3));
  EXPECT_EQ(read_lines(log).at(0), Json::parse(R"({"prompt": "6 x 7?", "answer": "a\n\u00e9",
      "record": {"solution": 42}, "answer_ids": [4, 2], "complete": true, "remaining": 1})"));
}

TEST(RewardProgram, FullPipesStopNeitherSide) {
  const Words answers(300, std::string(1000, 'a'));
  // The first echoes each line as its reply. The second reads the whole step before it replies.
  for (const char* script :
       {R"(sed -u 's/^{/{"reward": 1, /')",
        R"(head -n 300 > /dev/null; yes '{"reward": 1}' | head -n 300; cat)"}) {
    Rewards rewards = by_script(script);
    EXPECT_EQ(totals_of(rewards, answers), std::vector<double>(300, 1)) << script;
  }
}

TEST(RewardProgram, InheritsNothingOfTheJobAndEndsWithIt) {
  const Scratch scratch;
  const std::string log = scratch / "log";
  const int inheritable = open(scratch.write("held", "").c_str(), O_RDONLY);
  setenv("PMIX_OF_THIS_TEST", "1", 1);
  {
    Rewards rewards = by_script("sleep 600 & (echo $!; env; ls -l /proc/$$/fd) > " + log +
                                R"(; read -r line; echo '{"reward": 0}'; cat)");
    totals_of(rewards, {"a"});
  }
  unsetenv("PMIX_OF_THIS_TEST");
  close(inheritable);
  const std::string seen = read_bytes(log);
  EXPECT_THAT(seen, HasSubstr("\nPYTHONUNBUFFERED=1\n"));
  for (const char* absent : {"\nPMIX_", "\nOMPI_", "/held\n", "socket:"})
    EXPECT_THAT(seen, testing::Not(HasSubstr(absent)));
  const Path program = Path("/proc") / seen.substr(0, seen.find('\n')) / "exe";
  std::error_code ended;
  for (int waits = 0; waits < 2000 && !read_symlink(program, ended).empty(); ++waits)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  EXPECT_TRUE(ended);
}

TEST(RewardProgram, FailuresNameTheCause) {
  for (const auto& entry : std::map<std::string, std::string>{
           {"echo broke >&2; exit 3",
            "exited with status 3 before its reply to answer 1 of 2; its last line on standard "
            "error was 'broke'"},
           {R"(echo '{"reward": 1}'; kill -KILL $$)",
            "signal 9 (Killed) before its reply to answer 2"},
           {"sleep 600 & exit 0", "exited with status 0"},
           {"echo hello; cat", "replied 'hello' to answer 1 of 2"},
           {R"(echo '{"reward": NaN}'; cat)", "a finite number"},
           {R"(echo '{"reward": 1e300}'; cat)", "a finite number"},
           {R"(echo '{"reward": "1"}'; cat)", "a finite number"},
           {R"(yes '{"reward": 1}')", "more lines than it got answers"},
           {"cat /dev/zero", "a line of over 1 MiB"}}) {
    Rewards rewards = by_script(entry.first);
    EXPECT_THAT(refusal([&] { totals_of(rewards, {"a", "b"}); }), HasSubstr(entry.second));
  }
  Rewards deaf = by_script("exec <&-; sleep 600", {"--reward-timeout", "0.1s"});
  EXPECT_THAT(refusal([&] { totals_of(deaf, {std::string(200'000, 'a')}); }),
              AllOf(HasSubstr("no reply to answer 1 of 1 within 0.1s"), HasSubstr("flush")));
  Rewards missing(rewarding({"--reward-command", "./no-such-judge a"}));
  EXPECT_THAT(refusal([&] { totals_of(missing, {"a"}); }),
              HasSubstr("cannot start './no-such-judge': No such file"));
}

}  // namespace
}  // namespace lockstep::test
