#include "io/json.hpp"

#include <fmt/core.h>

#include "io/text.hpp"

namespace lockstep {
namespace {

// The parser copes with any depth, but copying and printing a value recurse.
void refuse_deep_nesting(std::string_view text) {
  constexpr int deepest = 100;
  int depth = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char character = text[at];
    if (character == '"') in_string = !in_string;
    if (in_string) {
      if (character == '\\') ++at;
    } else if (character == '[' || character == '{') {
      if (++depth > deepest) throw InputError(fmt::format("JSON is nested over {} deep", deepest));
    } else if (character == ']' || character == '}') {
      --depth;
    }
  }
}

}  // namespace

std::string explain(const Json::exception& error) {
  const std::string_view message = error.what();
  return fmt::format("{:.300}", message.substr(message.find("] ") + 2));
}

std::string excerpt(const Json& value) {
  constexpr std::size_t longest = 80;
  const std::string text = value.dump();
  return text.size() <= longest ? text : fmt::format("{:.{}}...", text, longest);
}

Json parse_object(std::string_view text) {
  refuse_deep_nesting(text);
  Json value;
  try {
    value = Json::parse(text);
  } catch (const Json::exception& error) {
    std::string reason = explain(error);
    // In one line of a larger file, the parser's own line number would mislead.
    constexpr std::string_view first_line = "line 1, ";
    const std::size_t at = reason.find(first_line);
    if (at != std::string::npos && text.find('\n') == std::string_view::npos) {
      reason.erase(at, first_line.size());
    }
    throw InputError("broken JSON: " + reason);
  }
  if (!value.is_object()) throw InputError("expected a JSON object, found " + excerpt(value));
  return value;
}

Json read_json_object(const Path& path) {
  const std::string text = read_text(path);
  return in_context(path.string(), [&] { return parse_object(text); });
}

}  // namespace lockstep
