#include <regex>

#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

class TrainingOnATerminal : public ResumableRun {
 protected:
  /// What a terminal shows, where the shell's line ends in `redirection`.
  std::string shown(int ranks, const Words& changes, const std::string& redirection = "") const {
    std::string line;
    for (const std::string& word : program(ranks) + train(changes + Words{"--progress=false"}))
      line += word + " ";
    const Outcome outcome =
        run({"script", "-qec", "stty cols 100; " + line + redirection, "/dev/null"});
    EXPECT_EQ(outcome.exit_code, 0) << outcome.output;
    std::string text = outcome.output;
    std::erase(text, '\r');
    return text;
  }
};

TEST_F(TrainingOnATerminal, OneScreenSaysWhatTheRunWillDo) {
  const std::string text =
      shown(1, {"--lora-rank=2", "--lr-schedule=wsd", "--steps=20", "--keep-best=loss"});
  const std::string screen = text.substr(0, text.find("\n\n"));
  EXPECT_LE(std::ranges::count(screen, '\n'), 40) << screen;
  const std::string words = std::regex_replace(screen, std::regex("\\s+"), " ");
  for (const char* part :
       {" are trained and ", "data 23 examples, ", "example ", "\u27e6",
        "layout 1 rank with 1 thread", "memory ",
        "length 20 steps of 5 rows, in micro-batches of 1: 4 epochs",
        "rises to 0.01 in 10 steps and stays; after step 18 it decays, to 0.005 in the last step",
        "time roughly ", "evaluation every 3 steps and at the end",
        "checkpoints every 30 min and at the end, keeping the newest 2; the model with the best"}) {
    EXPECT_THAT(words, HasSubstr(part));
  }
}

TEST_F(TrainingOnATerminal, LinesAreForPeopleAndPipesGetJson) {
  for (const int ranks : {1, 2}) {
    remove_all(out);
    const std::string text = shown(ranks, {});
    const std::vector<Json> steps = logged_steps(out);
    EXPECT_THAT(text, AllOf(HasSubstr("step 1/6  epoch 0.20  loss "), HasSubstr("step 3/6 "),
                            HasSubstr("digest " + steps.back()["digest"].get<std::string>()),
                            testing::Not(HasSubstr("{\"step\""))));
    expect_unbroken_result();
    remove_all(out);
    shown(ranks, {}, "| cat >" + (scratch / "piped").string());
    EXPECT_EQ(without_measurements(read_lines(scratch / "piped")), steps);
  }
  remove_all(out);
  EXPECT_THAT(shown(1, {"--print=json"}), HasSubstr("{\"step\":2,"));
}

TEST_F(TrainingOnATerminal, AWrapperUnderMpirunChangesNothingUnlessItRedirects) {
  const Path file = scratch / "steps";
  const auto launch = [&](const std::string& script) {
    remove_all(out);
    return Words{LOCKSTEP_MPIEXEC, "-n", "1", "bash", scratch.write("wrapper.sh", script)} +
           program() + train();
  };
  const auto on_terminal = [&](const std::string& script) {
    std::string line;
    for (const std::string& word : launch(script)) line += word + " ";
    return run({"script", "-qec", line, "/dev/null"}).output;
  };
  EXPECT_EQ(run(launch(R"("$@"; true)")).results().size(), 6U);
  EXPECT_THAT(on_terminal(R"("$@"; true)"), HasSubstr("step 1/6  epoch"));
  for (const char* script : {R"(exec "$@" >)", R"("$@" | cat >)"}) {
    remove(file);
    on_terminal(script + file.string());
    EXPECT_EQ(read_lines(file).size(), 6U) << script;
  }
}

TEST_F(TrainingOnATerminal, TheExampleIsTheFirstThatIsTrainedOnAndStaysText) {
  const Path model = scratch.copy_model("tied");
  Json tokenizer = read_json_object(model / "tokenizer.json");
  tokenizer["decoder"] = {{"type", "ByteLevel"}};
  scratch.write("tied/tokenizer.json", tokenizer.dump());
  const Path data = scratch.write(
      "chat.jsonl",
      Json{{"prompt", "Say \x1b[2J"}, {"response", std::string(400, 'a') + " end"}}.dump());
  const Outcome outcome =
      succeed(2, {"train", "--model", model, "--data", data, "--template=chatml", "--steps=1",
                  "--seq-len=1000", "--out", out});
  EXPECT_THAT(outcome.messages,
              AllOf(HasSubstr("example: " + data.string() + " line 1, "),
                    HasSubstr("assistant\u21b5\u27e6aaa"), HasSubstr("a \u2026 a"),
                    HasSubstr("a end<|im_end|>"), testing::Not(HasSubstr("\x1b"))));
}

}  // namespace
}  // namespace lockstep::test
