#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "io/jinja/budget.hpp"
#include "io/jinja/call.hpp"
#include "io/jinja/loop.hpp"
#include "io/jinja/printing.hpp"
#include "io/jinja/strings.hpp"
#include "io/jinja/value.hpp"
#include "io/text/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep::jinja {
namespace {

/// Starts the key that stands for an integer. UTF-8 never uses it.
constexpr char integer_key = '\xfe';

template <class Entries>
auto entry_named(Entries& entries, std::string_view key) {
  Budget::spend(entries.size() * (key.size() + 1));
  return std::ranges::find_if(entries,
                              [&](const auto& entry) { return is_same_text(entry.first, key); });
}

Value method_or_undefined(const Value& subject, const std::string& name) {
  return has_method(subject, name) ? Value(Callable{Callable::Kind::method, name}) : Value();
}

}  // namespace

std::string key_for(const Value& key) {
  if (key.integer()) return integer_key + to_text(key);
  if (!key.string()) throw InputError("only strings and integers are supported as keys");
  return to_text(key);
}

Value value_of_key(const std::string& key) {
  return key.starts_with(integer_key) ? Value(Index{std::stoll(key.substr(1))}) : Value(key);
}

std::string_view text_of_key(std::string_view key) {
  return key.substr(key.starts_with(integer_key) ? 1 : 0);
}

const Value* find_entry(const Mapping& entries, const Value& key) {
  if (!key.string() && !key.integer()) return nullptr;
  const auto found =
      key.string() ? entry_named(entries, *key.string()) : entry_named(entries, key_for(key));
  return found == entries.end() ? nullptr : &found->second;
}

void set_entry(Mapping& entries, const Value& key, Value value) {
  std::string name = key_for(key);
  if (const auto found = entry_named(entries, name); found != entries.end()) {
    found->second = std::move(value);
  } else {
    entries.emplace_back(std::move(name), std::move(value));
  }
}

Value element_of(const Value& container, const Value& key) {
  if (container.is_undefined()) {
    throw InputError(
        fmt::format("cannot look up '{:.100}' in an undefined value", unmarked(to_text(key))));
  }
  if (const Mapping* entries = container.mapping()) {
    if (const Value* found = find_entry(*entries, key)) return *found;
  }
  if (const std::string* name = key.string()) {
    Budget::spend(name->size());
    if (container.loop()) return container.loop()->attribute(*name);
    if (!container.fields()) return method_or_undefined(container, *name);
    const auto found = (*container.fields())->find(unmarked(*name));
    return found == (*container.fields())->end() ? Value() : found->second;
  }
  if (!key.integer() || !is_indexed(container)) return {};
  const Index count = size_of(container);
  const Index index = *key.integer() + (*key.integer() < 0 ? count : 0);
  if (index < 0 || index >= count) return {};
  return container.list() ? (*container.list())[index]
                          : slice_of(container, index, index + 1, nullptr);
}

bool is_attribute_of_mappings(std::string_view name) {
  constexpr std::array names{"items", "keys",    "values", "get",   "copy",
                             "pop",   "popitem", "update", "clear", "setdefault"};
  return std::ranges::find(names, name) != names.end();
}

// Jinja's sandbox makes the methods that change a mapping undefined.
Value attribute_of(const Value& container, const Value& name) {
  return container.mapping() ? method_or_undefined(container, *name.string())
                             : element_of(container, name);
}

Value slice_of(const Value& sequence, const Value& start, const Value& stop, const Value& step) {
  const auto is_bound = [](const Value& bound) { return bound.is_none() || integer_in(bound); };
  if (!is_indexed(sequence) || !is_bound(start) || !is_bound(stop) || !is_bound(step) ||
      integer_in(step) == 0) {
    throw InputError(fmt::format("cannot slice {} with these bounds", type_of(sequence)));
  }
  const Index count = size_of(sequence);
  const Index stride = std::clamp(integer_in(step).value_or(1), -count - 1, count + 1);
  const Index lowest = stride > 0 ? 0 : -1;
  const Index highest = lowest + count;
  const auto position = [&](const Value& bound, Index fallback) {
    if (bound.is_none()) return fallback;
    const Index index = integer_in(bound).value();
    return std::clamp(index + (index < 0 ? count : 0), lowest, highest);
  };
  const Index begin = position(start, stride > 0 ? lowest : highest);
  const Index end = position(stop, stride > 0 ? highest : lowest);
  if (sequence.string() && stride == 1) {
    return {std::string(substring(*sequence.string(), begin, end)), sequence.subtype()};
  }
  const Value items = items_of(sequence);
  List chosen;
  for (Index i = begin; stride > 0 ? i < end : i > end; i += stride)
    chosen.push_back((*items.list())[i]);
  return (sequence.list() ? Value(std::move(chosen)) : Value(join(chosen, "")))
      .as(sequence.subtype());
}

}  // namespace lockstep::jinja
