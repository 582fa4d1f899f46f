#include "io/jinja/json_values.hpp"
#include "io/jinja/template.hpp"
#include "io/text/unicode.hpp"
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

OrderedJson jinja_cases() {
  return OrderedJson::parse(read_text(fixture("text/jinja-cases.json")));
}

std::string with_marks(const std::string& text) { return unicode::replaced(text, "<", "\xff<"); }

OrderedJson marked_json(const OrderedJson& value) {
  if (value.is_string()) return with_marks(value.get<std::string>());
  OrderedJson result = value.is_object() ? OrderedJson::object() : value;
  for (std::size_t i = 0; value.is_array() && i < value.size(); ++i)
    result[i] = marked_json(value[i]);
  if (!value.is_object()) return result;
  for (const auto& field : value.items())
    result[with_marks(field.key())] = marked_json(field.value());
  return result;
}

std::string rendered_on_a_day(const std::string& source, const OrderedJson& variables) {
  return jinja::Template(source)
      .render(*jinja::value_of(variables).mapping(), std::chrono::year(2024) / 3 / 5)
      .text;
}

TEST(Jinja, ComputesAsPythonDoes) {
  const OrderedJson given = jinja_cases();
  ASSERT_GT(given["cases"].size(), 40U);
  for (const OrderedJson& each : given["cases"]) {
    EXPECT_EQ(rendered_on_a_day(each[0], given["variables"]), each[1].get<std::string>())
        << each[0];
  }
}

// Every `<s>` in these outputs comes from a variable.
TEST(Jinja, LooksPastMarksAndKeepsThem) {
  const OrderedJson given = jinja_cases();
  const OrderedJson variables = marked_json(given["variables"]);
  for (const OrderedJson& each : given["cases"]) {
    const std::string text = rendered_on_a_day(each[0], variables);
    EXPECT_EQ(unmarked(text), each[1].get<std::string>()) << each[0];
    EXPECT_EQ(unicode::replaced(text, "\xff<s>", "").find("<s>"), std::string::npos) << each[0];
  }
}

TEST(Jinja, FindsGenerationBlocks) {
  using Ranges = std::vector<std::pair<std::size_t, std::size_t>>;
  const std::string macro = "{% macro m() %}({% generation %}ab{% endgeneration %}){% endmacro %}";
  const auto blocks = [&](const std::string& rest) {
    return jinja::Template(macro + rest).render({}).generated;
  };
  EXPECT_EQ(blocks("x{% generation %}y{{ m() }}{% endgeneration %}"), (Ranges{{1, 6}}));
  EXPECT_EQ(blocks("x{{ m() }}{{ 'y' ~ m() if true }}"), (Ranges{{2, 4}, {7, 9}}));
  EXPECT_EQ(blocks("{% set all %}{{ m() | trim }}{% endset %}{{ all }}"), Ranges());
  EXPECT_THAT(refusal([&] { blocks("{{ m() | trim }}"); }), HasSubstr("a generation block"));
  EXPECT_EQ(jinja::Template(macro + "{{ m() | trim }}", true).render({}).text, "(ab)");
  EXPECT_TRUE(jinja::Template(macro).has_generation_blocks());
  EXPECT_FALSE(jinja::Template("{# {% generation %} #}").has_generation_blocks());
}

TEST(Jinja, KnowsTheNamesThatItReads) {
  const jinja::Template parsed("tools {% set a = b.c | d('e') %}{% for f in g(h=1) %}{% endfor %}");
  for (const char* name : {"b", "g"}) EXPECT_TRUE(parsed.mentions(name)) << name;
  for (const char* name : {"tools", "a", "c", "d", "e", "f", "h", "loop"})
    EXPECT_FALSE(parsed.mentions(name)) << name;
}

TEST(Jinja, KeepsWhatTheFirstReleaseRendered) {
  for (const auto& [source, then, now] : std::vector<std::array<std::string, 3>>{
           {"{{ '<' + 'a' | safe }}", "<a", "&lt;a"},
           {"{{ 1 if [] | select else 0 }}", "0", "1"},
           {"{% set g = [1] | select %}{{ g | join }}{{ g | join }}", "11", "1"},
           {"{{ (1, 2) == [1, 2] }}", "True", "False"},
           {"{{ {'items': 1}.items == 1 }}{{ {}['keys'] is defined }}", "TrueFalse", "FalseTrue"},
           {"{{ range is defined }}", "False", "True"},
           {"{% for i in [1] %}{% break %}{% else %}e{% endfor %}", "", "e"},
           {"{% set n = namespace(go=1) %}{% for i in 'ab' if n.go %}{{ i }}{% set n.go = 0 %}{% "
            "endfor %}",
            "ab", "a"},
           {"{{ 'a\u2014b'.title() }}{{ 'A\u03a3' | lower }}", "A\u2014ba\u03c3",
            "A\u2014Ba\u03c2"}}) {
    EXPECT_EQ(jinja::Template(source, true).render({}).text, then) << source;
    EXPECT_EQ(jinja::Template(source).render({}).text, now) << source;
  }
}

TEST(Jinja, RefusesWhatItDoesNotKnow) {
  expect_template_refusals(
      {{"a\n{% include 'b' %}", "line 2: the statement 'include'"},
       {"\n\n{{ 'a' | wordwrap }}", "line 3: the filter 'wordwrap'"},
       {"{{ 'a' | indent(depth=1) }}", "'indent' does not take the argument 'depth'"},
       {"{{ 'a' | trim('a', 1) }}", "the filter 'trim' with 2 arguments"},
       {"{{ 1 is filter }}", "the test 'filter'"},
       {"{{ '{}' | fromjson }}", "the filter 'fromjson'"},
       {"{{ [].append(1) }}", "the method 'append'"},
       {"{{ 'a'.swapcase() }}", "the method 'swapcase'"},
       {"{{ strftime_now('%d') }}", "the function 'strftime_now'"},
       {"{{ raise_exception('no system turn') }}", "no system turn"},
       {"{{ 'a' + missing }}", "a string and an undefined value"},
       {"{{ missing.field }}", "'field' in an undefined value"},
       {"{{ [1] | select }}", "printing a generator"},
       {"{{ {'items': 1}.items }}", "printing a function or method, 'items'"},
       {"{{ missing | tojson }}", "cannot write an undefined value as JSON"},
       {"{{ 'a' | items }}", "the filter 'items' with 0 arguments on a string"},
       {"{{ 2 ** 63 }}", "beyond 64 bits"},
       {"{{ '%d' % 'a' }}", "the format '%d'"},
       {"{{ '\\ufb01' | upper }}", "the capital of"},
       {"{% macro f() %}{% endmacro %}{{ f(1) }}", "the macro 'f' with 1 arguments"},
       {"{% set n = namespace() %}{% with %}{% macro f() %}{% endmacro %}{% set n.f = f %}{% "
        "endwith %}{% with f = n.f %}{{ f() }}{% endwith %}",
        "after the block that defined it"},
       {"{% raw %}a", "expected 'endraw'"},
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
       {"{{ [1] * 999999999 }}", "MiB of values"},
       {"{{ 'a'.center(999999999) }}", "MiB of values"},
       {"{{ range(9999) | unique | first }}", "MiB of values"},
       {"{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}", "nested too deeply"},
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
