#include "io/jinja/template.hpp"
#include "io/text/unicode.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace lockstep::fuzz {
namespace {

void try_jinja(std::string_view input) {
  using jinja::Mapping;
  require_utf8(input);
  const jinja::List messages{Mapping{{"role", "user"}, {"content", " h\u00e9 \xff<s> you\n"}},
                             Mapping{{"role", "assistant"}, {"content", "<think>a</think>\xff<"}}};
  const Mapping arguments{{"\xff<s>", jinja::List{1.5, nullptr, true}}, {"n", Mapping()}};
  const Mapping variables{{"messages", messages},   {"bos_token", "<s>"},
                          {"eos_token", "</s>"},    {"add_generation_prompt", true},
                          {"tools", nullptr},       {"text", "a \xff<s> b\r\n"},
                          {"arguments", arguments}, {"properties", arguments}};
  const auto [text, generated] =
      jinja::Template(input).render(variables, std::chrono::year(2024) / 3 / 5);
  require(unicode::repaired(unmarked(text)) == unmarked(text), "the output is UTF-8");
  std::size_t earliest = 0;
  for (const auto& [begin, end] : generated) {
    require(earliest <= begin && begin <= end && end <= text.size(), "blocks follow each other");
    earliest = end;
  }
}

const bool has_jinja = add_target("jinja", try_jinja);

}  // namespace
}  // namespace lockstep::fuzz
