#include "io/records/fields.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <strings.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "io/text/text.hpp"

namespace lockstep {
namespace {

std::optional<double> number_in(const OrderedJson& value) {
  if (value.is_number()) return value.get<double>();
  if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
  if (!value.is_string()) return std::nullopt;
  const std::string_view cell = trimmed(value.get_ref<const std::string&>());
  if (is_among(cell, {"false", "true"})) return is_same_name(cell, "true") ? 1 : 0;
  double number = 0;
  const auto [end, error] = std::from_chars(cell.begin(), cell.end(), number);
  return error == std::errc() && end == cell.end() ? std::optional(number) : std::nullopt;
}

bool flag_in(const OrderedJson& value, std::string_view name) {
  const std::optional<double> number = number_in(value);
  if (number == 0.0 || number == 1.0) return number == 1.0;
  const std::string_view cell =
      value.is_string() ? trimmed(value.get_ref<const std::string&>()) : "";
  if (is_among(cell, {"no", "yes"})) return is_same_name(cell, "yes");
  refuse_field(name, "expected 0 or 1, or false or true, found " + excerpt(value));
}

}  // namespace

bool is_same_name(std::string_view one, std::string_view other) {
  one = trimmed(one);
  other = trimmed(other);
  return one.size() == other.size() &&
         (one.empty() || strncasecmp(one.data(), other.data(), one.size()) == 0);
}

bool is_among(std::string_view name, Fields::Names names) {
  return std::ranges::any_of(names,
                             [&](std::string_view each) { return is_same_name(name, each); });
}

void refuse_field(std::string_view name, std::string_view reason) {
  throw InputError(fmt::format("field \"{}\": {}", name, reason));
}

const OrderedJson* Fields::find(std::string_view name) const {
  if (name.empty()) return nullptr;
  const OrderedJson* found = nullptr;
  int spellings = 0;
  for (const auto& [key, value] : object_.get_ref<const OrderedJson::object_t&>()) {
    if (key == name) return &value;
    if (key.size() < name.size() || !is_same_name(key, name)) continue;
    found = &value;
    ++spellings;
  }
  if (spellings > 1) refuse(fmt::format("one spelling of \"{}\"", name));
  return found;
}

bool Fields::has(std::string_view name, Presence presence) const {
  const OrderedJson* value = find(name);
  if (value == nullptr || presence == Presence::named) return value != nullptr;
  if (presence == Presence::not_null) return !value->is_null();
  return value->is_string() ? !value->get_ref<const std::string&>().empty() : !value->empty();
}

std::string Fields::first_of(Names names, Presence presence) const {
  for (const std::string_view name : names) {
    if (has(name, presence)) return std::string(name);
  }
  return "";
}

const OrderedJson& Fields::at(std::string_view name) const {
  const OrderedJson* value = find(name);
  if (value == nullptr) refuse(fmt::format("the field \"{}\"", name));
  return *value;
}

const std::string& Fields::text(std::string_view name) const {
  const OrderedJson& value = at(name);
  if (!value.is_string()) refuse_value(name, "a string");
  return value.get_ref<const std::string&>();
}

std::string Fields::spelled(std::string_view name) const {
  const OrderedJson& value = at(name);
  if (value.is_number_float() && !source_.empty()) {
    const OrderedJson again = parse_with_spelled_floats(source_);
    return Fields(again).text(name);
  }
  return value.is_number() || value.is_boolean() ? value.dump() : text(name);
}

OrderedJson Fields::list_or_object(std::string_view name) const {
  const OrderedJson& value = at(name);
  if (value.is_structured()) return value;
  const std::string_view cell = value.is_string() ? trimmed(text(name)) : "";
  if (!cell.starts_with('[') && !cell.starts_with('{')) refuse_value(name, "a list or an object");
  return in_context(fmt::format("field \"{}\"", name), [&] { return parse_ordered_json(cell); });
}

OrderedJson Fields::list(std::string_view name) const {
  const OrderedJson& value = at(name);
  if (!value.is_array() && !(value.is_string() && trimmed(text(name)).starts_with('['))) {
    refuse_value(name, "a list");
  }
  return list_or_object(name);
}

std::vector<Token> Fields::tokens(std::string_view name) const {
  const OrderedJson& value = at(name);
  const OrderedJson parsed = value.is_array() ? OrderedJson() : list(name);
  const OrderedJson& items = value.is_array() ? value : parsed;
  std::vector<Token> tokens;
  tokens.reserve(items.size());
  for (const OrderedJson& item : items) {
    const double number = item.is_number() ? item.get<double>() : NAN;
    if (number != std::trunc(number) || std::abs(number) > std::numeric_limits<Token>::max()) {
      refuse_field(name, "expected a list of 32-bit whole numbers, found " + excerpt(item));
    }
    tokens.push_back(static_cast<Token>(number));
  }
  return tokens;
}

bool Fields::flag(std::string_view name) const { return flag_in(at(name), name); }

std::vector<bool> Fields::flags(std::string_view name) const {
  const OrderedJson items = list(name);
  std::vector<bool> flags;
  flags.reserve(items.size());
  for (const OrderedJson& item : items) flags.push_back(flag_in(item, name));
  return flags;
}

std::optional<double> Fields::number(std::string_view name) const {
  const OrderedJson* value = find(name);
  return value != nullptr ? number_in(*value) : std::nullopt;
}

void Fields::refuse(const std::string& expected) const {
  std::vector<std::string> names;
  for (const auto& item : object_.items()) names.push_back(excerpt(item.key()));
  std::ranges::sort(names);
  throw InputError(fmt::format("expected {}, found the fields: {:.600}", expected,
                               names.empty() ? "none" : fmt::to_string(fmt::join(names, ", "))));
}

void Fields::refuse_value(std::string_view name, std::string_view expected) const {
  const OrderedJson& value = at(name);
  refuse_field(name, fmt::format("expected {}, found {}", expected,
                                 value.is_null() ? "null or an empty cell" : excerpt(value)));
}

}  // namespace lockstep
