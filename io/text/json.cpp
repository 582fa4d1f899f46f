#include "io/text/json.hpp"

#include <fmt/core.h>

#include "io/text/text.hpp"

namespace lockstep {
namespace {

// The parser copes with any depth, but copying and printing a value recurse. A value takes
// twenty times the memory of its shortest text.
void refuse_absurd_size(std::string_view text) {
  constexpr int deepest = 100;
  constexpr Index most_values = Index{1} << 22;
  Index values = 0;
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
    } else if (character == ',' && ++values >= most_values) {
      throw InputError(fmt::format("JSON has over {} values", most_values));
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
  const std::string text = value.dump(-1, ' ', false, Json::error_handler_t::replace);
  return text.size() <= longest ? text : fmt::format("{:.{}}...", text, longest);
}

Json field_of(const Json& object, const std::string& name) {
  return object.contains(name) ? object[name] : Json();
}

Json with_printable_text(Json value) {
  if (value.is_string()) return printable(value.get_ref<const std::string&>());
  if (value.is_array()) {
    for (Json& item : value) item = with_printable_text(std::move(item));
  }
  if (!value.is_object()) return value;
  Json fields = Json::object();
  for (const auto& field : value.items()) {
    fields[printable(field.key())] = with_printable_text(std::move(field.value()));
  }
  return fields;
}

Index whole_number(const Json& value) {
  if (value.is_number_integer() && !(value.is_number_unsigned() && value.get<Index>() < 0))
    return value;
  throw InputError("expected a whole number, found " + excerpt(value));
}

Json parse_json(std::string_view text, Index first_line) {
  refuse_absurd_size(text);
  // The parser would take it for the end, and drop what follows.
  if (text.find('\0') != std::string_view::npos) throw InputError("broken JSON: found a zero byte");
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    std::string reason = explain(error);
    // In a part of a larger file, the parser's own line number would mislead.
    constexpr std::string_view start = "parse error at line ";
    if (reason.starts_with(start)) {
      const Index line = std::stoll(reason.substr(start.size())) + first_line - 1;
      const bool is_one_line = text.find('\n') == std::string_view::npos;
      reason = fmt::format("parse error at{}{}", is_one_line ? "" : fmt::format(" line {},", line),
                           reason.substr(reason.find(',') + 1));
    }
    throw InputError("broken JSON: " + reason);
  }
}

Json parse_object(std::string_view text, Index first_line) {
  Json value = parse_json(text, first_line);
  if (!value.is_object()) throw InputError("expected a JSON object, found " + excerpt(value));
  return value;
}

Json read_json_object(const Path& path) {
  const std::string text = read_text(path);
  return in_context(path.string(), [&] { return parse_object(text); });
}

}  // namespace lockstep
