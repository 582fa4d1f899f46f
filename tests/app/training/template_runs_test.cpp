// Runs on chats whose template takes variables and the date, and rewrites earlier turns.
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

class TemplateRuns : public ResumableRun {
 protected:
  TemplateRuns() {
    std::string chats;
    for (int number = 0; number < 7; ++number) {
      const std::string text = std::to_string(number * number);
      const Json question{{"role", "user"}, {"content", std::string(9UL * number, 'q') + text}};
      const Json answer{{"role", "assistant"}, {"content", "a"}, {"reasoning_content", text}};
      chats += Json{{"messages", {question, answer, question, answer}}}.dump() + "\n";
    }
    data = scratch.write("chats.jsonl", chats);
    const Path source = scratch.write(
        "t.jinja",
        "{{ tone.a }}{{ strftime_now('%d') }}{% for m in messages %}{{ m.role[0] }}:"
        "{{ m.reasoning_content if loop.last }}{{ m.content + eos_token }}{% endfor %}"
        "{{ 'a:' if add_generation_prompt }}");
    config = scratch.write("chats.yaml", "model: " + fixture("tied").string() +
                                             "\ntemplate: " + source.string() +
                                             "\ntemplate-args: {tone: {a: False}}\nseq-len: 48\n"
                                             "global-batch: 5\nsteps: 4\nlr: 0.01\nthreads: 1\n");
  }

  /// These two zones are never on the same day.
  static Outcome in_zone(bool is_east, int ranks, const Words& arguments) {
    return run(Words{"env", is_east ? "TZ=EAST-13" : "TZ=WEST+12"} + program(ranks) + arguments);
  }

  Path data;
};

TEST_F(TemplateRuns, KeepTheirFirstDayOnAnyLayoutAndFromATokenFile) {
  in_zone(true, 3, train({"--data", data, "--stop-after=2", "--zero=3"}));
  const Json recipe = read_json_object(out / "identity.json").at("recipe");
  EXPECT_EQ(recipe.at("template-args"), R"({"tone":{"a":false}})");
  const std::string first_day = "--template-date=" + recipe.at("template-date").get<std::string>();
  EXPECT_EQ(in_zone(false, 1, train({"--data", data})).results().size(), 2U);

  const Path tokens = scratch / "tokens.h5";
  succeed(1, {"prepare", "--config", config, "--data", data, first_day, "--out", tokens});
  const Words other{"train", "--config", config, "--out"};
  succeed(1, other + Words{scratch / "prepared", "--data", tokens});
  EXPECT_EQ(logged_steps(scratch / "prepared"), logged_steps(out));
  in_zone(false, 1, other + Words{scratch / "later", "--data", data});
  EXPECT_NE(logged_steps(scratch / "later").at(0), logged_steps(out).at(0));

  const Outcome refused =
      run(program(1) + other +
          Words{scratch / "no", "--data", tokens, R"(--template-args={"tone": 1})"});
  EXPECT_THAT(refused.messages, HasSubstr("the token file was prepared with others"));

  const Path plain = scratch / "plain.h5";
  succeed(1, {"prepare", "--model", fixture("tied"), "--data", data, "--template=chatml-tools",
              "--out", plain});
  EXPECT_THAT(
      succeed(1, {"prepare", "--model", fixture("tied"), "--show=1", "--data", tokens, plain})
          .messages,
      HasSubstr("were prepared with different templates"));
}

}  // namespace
}  // namespace lockstep::test
