#include "io/jinja/value.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/jinja/budget.hpp"
#include "io/jinja/strings.hpp"
#include "model/core/errors.hpp"

namespace lockstep::jinja {

Value::Value(std::string text, Subtype subtype) : subtype_(subtype) {
  Budget::spend(sizeof(std::string) + text.size());
  data_ = std::make_shared<const std::string>(std::move(text));
}

Value::Value(List items, Subtype subtype) : depth_(1), subtype_(subtype) {
  Budget::spend(sizeof(Value) * (items.size() + 1));
  for (const Value& item : items) hold(item);
  data_ = std::make_shared<List>(std::move(items));
}

Value::Value(Mapping entries) : depth_(1) {
  for (const auto& [key, value] : entries) {
    Budget::spend(sizeof(Mapping::value_type) + key.size());
    hold(value);
  }
  data_ = std::make_shared<const Mapping>(std::move(entries));
}

Value::Value(Callable callable) : data_(std::make_shared<const Callable>(std::move(callable))) {}

Value Value::as(Subtype subtype) const {
  Value result = *this;
  result.subtype_ = subtype;
  return result;
}

List Value::consume(std::size_t count) const {
  List& items = *shared<List>();
  Budget::spend(sizeof(Value) * items.size());
  const auto end = items.begin() + static_cast<Index>(std::min(count, items.size()));
  List taken(items.begin(), end);
  items.erase(items.begin(), end);
  return taken;
}

// A loop that could be stored could outlive its statement.
void Value::require_storable() const {
  if (fields() || loop()) {
    throw InputError(fmt::format("{} inside another value is not supported", type_of(*this)));
  }
}

void Value::hold(const Value& inner) {
  inner.require_storable();
  depth_ = std::max(depth_, inner.depth_ + 1);
  if (depth_ > 100) throw InputError("a value is nested over 100 deep");
}

const char* type_of(const Value& value) {
  if (value.is_undefined()) return "an undefined value";
  if (value.is_none()) return "none";
  if (value.subtype() == Subtype::tuple) return "a tuple";
  if (value.subtype() == Subtype::range) return "a range";
  if (value.subtype() == Subtype::generator) return "a generator";
  if (value.list()) return value.subtype() == Subtype::plain ? "a list" : "a view of a mapping";
  if (value.mapping()) return "a mapping";
  if (value.string()) return "a string";
  if (value.fields()) return "a namespace";
  if (value.loop()) return "a loop";
  if (value.callable()) return value.callable()->macro ? "a macro" : "a function or method";
  return value.boolean() ? "a boolean" : "a number";
}

bool is_true(const Value& value) {
  if (const bool* flag = value.boolean()) return *flag;
  if (const std::string* text = value.string()) return !text->empty();
  if (const Index* number = value.integer()) return *number != 0;
  if (const double* number = value.real()) return *number != 0;
  if (const List* items = value.list())
    return !items->empty() || value.subtype() == Subtype::generator;
  if (const Mapping* entries = value.mapping()) return !entries->empty();
  return !value.is_undefined() && !value.is_none();
}

std::optional<Index> integer_in(const Value& value) {
  if (value.integer()) return *value.integer();
  return value.boolean() ? std::optional<Index>(*value.boolean()) : std::nullopt;
}

std::optional<double> real_in(const Value& value) {
  if (const std::optional<Index> number = integer_in(value))
    return static_cast<double>(number.value());
  return value.real() ? std::optional(*value.real()) : std::nullopt;
}

bool is_indexed(const Value& value) {
  const Subtype subtype = value.subtype();
  return value.string() ||
         (value.list() &&
          (subtype == Subtype::plain || subtype == Subtype::tuple || subtype == Subtype::range));
}

Value items_of(const Value& value) {
  if (value.subtype() == Subtype::generator) return value.consume(value.list()->size());
  if (value.list()) return value.as(Subtype::plain);
  if (const std::string* text = value.string()) return characters_of(*text);
  List keys;
  if (value.is_undefined()) return keys;
  if (!value.mapping()) throw InputError(fmt::format("cannot iterate over {}", type_of(value)));
  keys.reserve(value.mapping()->size());
  for (const auto& entry : *value.mapping()) keys.push_back(value_of_key(entry.first));
  return keys;
}

Index size_of(const Value& value) {
  if (value.string()) return length_of(*value.string());
  if (value.list()) return std::ssize(*value.list());
  if (value.mapping()) return std::ssize(*value.mapping());
  if (!value.is_undefined()) throw InputError(fmt::format("{} has no length", type_of(value)));
  return 0;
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

}  // namespace lockstep::jinja
