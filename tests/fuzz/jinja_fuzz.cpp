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
  const std::string output = jinja::Template(input)
                                 .render({{"messages", messages},
                                          {"bos_token", "<s>"},
                                          {"eos_token", "</s>"},
                                          {"add_generation_prompt", true},
                                          {"tools", nullptr}})
                                 .text;
  require(unicode::repaired(unmarked(output)) == unmarked(output), "the output is UTF-8");
}

const bool has_jinja = add_target("jinja", try_jinja);

}  // namespace
}  // namespace lockstep::fuzz
