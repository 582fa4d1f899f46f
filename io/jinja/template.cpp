#include "io/jinja/template.hpp"

#include "io/jinja/interpreter.hpp"

namespace lockstep::jinja {

Rendering Template::render(const Mapping& variables,
                           std::optional<std::chrono::year_month_day> today) const {
  return Interpreter(syntax_, variables, today, follows_first_release_).run();
}

bool Template::mentions(std::string_view name) const {
  const auto found = syntax_.symbols.find(name);
  return found != syntax_.symbols.end() && found->second.is_read;
}

}  // namespace lockstep::jinja
