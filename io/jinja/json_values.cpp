#include "io/jinja/json_values.hpp"

#include <fmt/core.h>

#include <limits>

namespace lockstep::jinja {

Value value_of(const OrderedJson& json) {
  if (json.is_string()) return json.get<std::string>();
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_float()) return json.get<double>();
  if (json.is_number_unsigned() && json.get<std::uint64_t>() > std::numeric_limits<Index>::max()) {
    throw InputError(fmt::format("the number {} is too large for a template", json.dump()));
  }
  if (json.is_number()) return json.get<Index>();
  if (json.is_array()) {
    List items;
    items.reserve(json.size());
    for (const OrderedJson& item : json) items.push_back(value_of(item));
    return items;
  }
  if (!json.is_object()) return nullptr;
  Mapping entries;
  entries.reserve(json.size());
  for (const auto& [key, value] : json.get_ref<const OrderedJson::object_t&>()) {
    entries.emplace_back(key, value_of(value));
  }
  return entries;
}

}  // namespace lockstep::jinja
