#include "io/data/fields.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <strings.h>

#include <limits>

#include "io/text/text.hpp"

namespace lockstep {

const Json* Fields::find(std::string_view name) const {
  if (name.empty()) return nullptr;
  if (const auto exact = object_.find(name); exact != object_.end()) return &*exact;
  const Json* found = nullptr;
  for (const auto& [key, value] : object_.get_ref<const Json::object_t&>()) {
    const std::string_view bare = trimmed(key);
    if (bare.size() != name.size() || strncasecmp(bare.data(), name.data(), name.size()) != 0) {
      continue;
    }
    if (found != nullptr) refuse(fmt::format("one spelling of \"{}\"", name));
    found = &value;
  }
  return found;
}

std::string Fields::first_of(std::initializer_list<std::string_view> names) const {
  for (const std::string_view name : names) {
    if (has(name)) return std::string(name);
  }
  return "";
}

bool Fields::is_filled(std::string_view name) const {
  const Json* value = find(name);
  if (value == nullptr || value->empty()) return false;
  return !value->is_string() || !value->get_ref<const std::string&>().empty();
}

const Json& Fields::at(const std::string& name) const {
  const Json* value = find(name);
  if (value == nullptr) refuse(fmt::format("the field \"{}\"", name));
  return *value;
}

const std::string& Fields::text(const std::string& name) const {
  const Json& value = at(name);
  if (!value.is_string()) refuse_value(name, "a string");
  return value.get_ref<const std::string&>();
}

Json Fields::list(const std::string& name) const {
  const Json& value = at(name);
  if (value.is_array()) return value;
  if (!value.is_string() || !text(name).starts_with('[')) refuse_value(name, "a list");
  return in_context(fmt::format("field \"{}\"", name), [&] { return parse_json(text(name)); });
}

std::vector<Token> Fields::tokens(const std::string& name) const {
  const Json& value = at(name);
  const Json parsed = value.is_array() ? Json() : list(name);
  std::vector<Token> tokens;
  for (const Json& item : value.is_array() ? value : parsed) {
    if (!item.is_number_integer() ||
        std::abs(item.get<double>()) > std::numeric_limits<Token>::max()) {
      throw InputError(fmt::format(
          "field \"{}\": expected a list of 32-bit whole numbers, found {}", name, excerpt(item)));
    }
    tokens.push_back(item.get<Token>());
  }
  return tokens;
}

void Fields::refuse(const std::string& expected) const {
  std::vector<std::string> names;
  for (const auto& item : object_.items()) names.push_back(excerpt(item.key()));
  throw InputError(fmt::format("expected {}, found the fields: {:.600}", expected,
                               names.empty() ? "none" : fmt::to_string(fmt::join(names, ", "))));
}

void Fields::refuse_value(const std::string& name, const std::string& expected) const {
  const Json& value = at(name);
  throw InputError(fmt::format("field \"{}\": expected {}, found {}", name, expected,
                               value.is_null() ? "null or an empty cell" : excerpt(value)));
}

}  // namespace lockstep
