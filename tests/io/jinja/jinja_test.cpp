#include "io/jinja/template.hpp"
#include "tests/support/capped.hpp"
#include "tests/support/files.hpp"

namespace lockstep::test {
namespace {

void expect_template_refusals(const std::map<std::string, std::string>& problems) {
  for (const auto& entry : problems) {
    EXPECT_THAT(refusal([&] { jinja::Template(entry.first).render({}); }), HasSubstr(entry.second));
  }
}

TEST(Jinja, RendersWhatTransformersRenders) {
  jinja::List messages;
  const Json chat = read_json_object(fixture("text/messages.json"));
  for (const Json& turn : chat.at("messages")) {
    messages.emplace_back(jinja::Mapping{{"role", turn["role"].get<std::string>()},
                                         {"content", turn["content"].get<std::string>()}});
  }
  const jinja::Mapping variables{{"messages", messages},
                                 {"bos_token", "<s>"},
                                 {"eos_token", "</s>"},
                                 {"add_generation_prompt", true},
                                 {"tools", nullptr}};
  const std::vector<Json> cases = read_lines(fixture("text/template-cases.jsonl"));
  ASSERT_GT(cases.size(), 15U);
  for (const Json& given : cases) {
    const std::string source = given["source"];
    EXPECT_EQ(jinja::Template(source).render(variables).text, given["output"].get<std::string>())
        << source;
  }
}

TEST(Jinja, RefusesWhatItDoesNotKnow) {
  expect_template_refusals(
      {{"a\n{% include 'b' %}", "line 2: the statement 'include'"},
       {"\n\n{{ 'a' | wordwrap }}", "line 3: the filter 'wordwrap'"},
       {"{{ 'a' | trim('a', 1) }}", "the filter 'trim' with 2 arguments"},
       {"{{ 1 is callable }}", "the test 'callable'"},
       {"{{ 'a'.zfill(2) }}", "the method 'zfill'"},
       {"{{ strftime_now('%d') }}", "the function 'strftime_now'"},
       {"{{ raise_exception('no system turn') }}", "no system turn"},
       {"{{ 'a' + missing }}", "a string and an undefined value"},
       {"{{ missing.field }}", "'field' in an undefined value"},
       {"{{ [1] }}", "printing a list"},
       {"{{ 1.5 }}", "expected a name"},
       {"{{ 1 < 2 < 3 }}", "found '<'"},
       {"{{ 1 % 0 }}", "division by zero"},
       {"{% break %}", "outside its loop"},
       {"{% set n = namespace() %}{% set n.n = n %}", "a namespace inside another value"},
       {"{% if true %}a", "expected 'endif'"},
       {"{{ 'a }}", "never closed"}});
}

TEST(Jinja, StopsAtItsLimits) {
  const Capped capped;
  const auto again_and_again = [](const std::string& start, const std::string& change) {
    return "{% set n = namespace(x=" + start +
           ") %}{% for i in range(90) %}{% set n.x = " + change + " %}{% endfor %}";
  };
  expect_template_refusals(
      {{"{% set r = range(9999) %}{% for a in r %}{% for b in r if 0 %}{% endfor %}{% endfor %}",
        "steps"},
       {"{% for a in range(99999) %}" + std::string(100, 'x') + "{% endfor %}", "output grew"},
       {"{{ range(999999999) }}", "a range has over"},
       {"{{ 'ab' * 999999999 }}", "MiB of values"},
       {"{{ ('a' * 99999).replace('a', 'a' * 99999) }}", "MiB of values"},
       {"{{ [[1]] | tojson(indent=999999999) }}", "MiB of values"},
       {again_and_again("'a'", "n.x ~ n.x"), "MiB of values"},
       {again_and_again("[1]", "n.x + n.x"), "MiB of values"},
       {again_and_again("1", "[n.x, n.x]") + "{{ n.x == n.x }}", "MiB of values"},
       {again_and_again("1", "[[n.x]]"), "nested over 100 deep"},
       {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nested too deeply"},
       {"{{ " + std::string(5000, '(') + " }}", "nested too deeply"},
       {std::string(2 << 20, 'x'), "over 1 MiB"}});
}

TEST(Jinja, LetsLimitsGrowWithTheInput) {
  const std::string text(20 << 20, 'x');
  EXPECT_TRUE(jinja::Template("{{ '<' + text | trim + '>' }}").render({{"text", text}}).text ==
              "<" + text + ">");
}

}  // namespace
}  // namespace lockstep::test
