#include "io/jinja/value.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/jinja/budget.hpp"
#include "io/jinja/strings.hpp"
#include "io/text/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep::jinja {

Value::Value(std::string text) {
  Budget::spend(sizeof(std::string) + text.size());
  data_ = std::make_shared<const std::string>(std::move(text));
}

Value::Value(List items) : depth_(1) {
  Budget::spend(sizeof(Value) * (items.size() + 1));
  for (const Value& item : items) hold(item);
  data_ = std::make_shared<const List>(std::move(items));
}

Value::Value(Mapping entries) : depth_(1) {
  for (const auto& [key, value] : entries) {
    Budget::spend(sizeof(Mapping::value_type) + key.size());
    hold(value);
  }
  data_ = std::make_shared<const Mapping>(std::move(entries));
}

void Value::require_storable() const {
  if (fields() != nullptr) throw InputError("a namespace inside another value is not supported");
}

void Value::hold(const Value& inner) {
  inner.require_storable();
  depth_ = std::max(depth_, inner.depth_ + 1);
  if (depth_ > 100) throw InputError("a value is nested over 100 deep");
}

const char* type_of(const Value& value) {
  if (value.is_undefined()) return "an undefined value";
  if (value.is_none()) return "none";
  if (value.list()) return "a list";
  if (value.mapping()) return "a mapping";
  if (value.string()) return "a string";
  if (value.fields()) return "a namespace";
  return value.boolean() ? "a boolean" : "a number";
}

bool is_true(const Value& value) {
  if (const bool* flag = value.boolean()) return *flag;
  if (const Index* number = value.integer()) return *number != 0;
  if (const double* number = value.real()) return *number != 0;
  if (const std::string* text = value.string()) return !text->empty();
  if (const List* items = value.list()) return !items->empty();
  if (const Mapping* entries = value.mapping()) return !entries->empty();
  return value.fields() != nullptr;
}

std::string to_text(const Value& value) {
  if (const std::string* text = value.string()) {
    Budget::spend(text->size());
    return *text;
  }
  if (value.is_undefined()) return "";
  if (value.is_none()) return "None";
  if (const bool* flag = value.boolean()) return *flag ? "True" : "False";
  if (const Index* number = value.integer()) return std::to_string(*number);
  throw InputError(fmt::format("printing {} is not supported", type_of(value)));
}

Value items_of(const Value& value) {
  if (value.list()) return value;
  if (const std::string* text = value.string()) return characters_of(*text);
  List keys;
  if (value.is_undefined()) return keys;
  if (!value.mapping()) throw InputError(fmt::format("cannot iterate over {}", type_of(value)));
  for (const auto& entry : *value.mapping()) keys.emplace_back(entry.first);
  return keys;
}

std::size_t bytes_in(const Value& value) {
  std::size_t bytes = sizeof(Value);
  if (const std::string* text = value.string()) bytes += text->size();
  if (const List* items = value.list()) {
    for (const Value& item : *items) bytes += bytes_in(item);
  }
  if (const Mapping* entries = value.mapping()) {
    for (const auto& entry : *entries) bytes += entry.first.size() + bytes_in(entry.second);
  }
  return bytes;
}

Value element_of(const Value& container, const Value& key) {
  if (container.is_undefined()) {
    throw InputError(
        fmt::format("cannot look up '{:.100}' in an undefined value", unmarked(to_text(key))));
  }
  if (key.string()) {
    const std::string name = unmarked(to_text(key));
    if (const Namespace* fields = container.fields()) {
      const auto found = (*fields)->find(name);
      return found == (*fields)->end() ? Value() : found->second;
    }
    if (const Mapping* entries = container.mapping()) {
      Budget::spend(entries->size() * (name.size() + 1));
      const auto found = std::ranges::find(*entries, name, &Mapping::value_type::first);
      return found == entries->end() ? Value() : found->second;
    }
  }
  if (!key.integer() || !(container.list() || container.string())) return {};
  const Value items = items_of(container);
  const Index count = std::ssize(*items.list());
  const Index index = *key.integer() + (*key.integer() < 0 ? count : 0);
  return index >= 0 && index < count ? (*items.list())[index] : Value();
}

Value slice_of(const Value& sequence, const Value& start, const Value& stop, const Value& step) {
  const auto is_bound = [](const Value& bound) { return bound.is_none() || bound.integer(); };
  const Index stride = step.integer() ? *step.integer() : 1;
  if (!(sequence.list() || sequence.string()) || !is_bound(start) || !is_bound(stop) ||
      !is_bound(step) || stride == 0) {
    throw InputError(fmt::format("cannot slice {} with these bounds", type_of(sequence)));
  }
  const Value items = items_of(sequence);
  const Index count = std::ssize(*items.list());
  const Index lowest = stride > 0 ? 0 : -1;
  const Index highest = lowest + count;
  const auto position = [&](const Value& bound, Index fallback) {
    if (bound.is_none()) return fallback;
    return std::clamp(*bound.integer() + (*bound.integer() < 0 ? count : 0), lowest, highest);
  };
  const Index end = position(stop, stride > 0 ? highest : lowest);
  List chosen;
  for (Index i = position(start, stride > 0 ? lowest : highest); stride > 0 ? i < end : i > end;
       i += stride) {
    chosen.push_back((*items.list())[i]);
  }
  return sequence.list() ? Value(std::move(chosen)) : Value(join(chosen, ""));
}

}  // namespace lockstep::jinja
