// Sources: io/jinja/*.cpp io/text/unicode.cpp
#include "io/jinja/template.hpp"
#include "io/text/unicode.hpp"
#include "tests/fuzz/fuzz.hpp"

void lockstep::fuzz::try_input(std::string_view input) {
  using jinja::Mapping;
  require_utf8(input);
  const jinja::List messages{Mapping{{"role", "user"}, {"content", " h\u00e9 \xff<s> you\n"}},
                             Mapping{{"role", "assistant"}, {"content", "<think>a</think>\xff<"}}};
  const std::string output = jinja::Template(input).render({{"messages", messages},
                                                            {"bos_token", "<s>"},
                                                            {"eos_token", "</s>"},
                                                            {"add_generation_prompt", true},
                                                            {"tools", nullptr}});
  require(unicode::repaired(unmarked(output)) == unmarked(output), "the output is UTF-8");
}
