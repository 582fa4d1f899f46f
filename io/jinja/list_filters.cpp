#include <algorithm>

#include "io/jinja/budget.hpp"
#include "io/jinja/call.hpp"
#include "io/jinja/letter_case.hpp"
#include "io/jinja/operators.hpp"
#include "io/jinja/printing.hpp"
#include "io/jinja/strings.hpp"
#include "model/core/errors.hpp"

namespace lockstep::jinja {
namespace {

/// The keys that an argument such as `attribute='function.name'` leads through. None has no keys.
List path_of(const Value& attribute) {
  if (!attribute.string()) return attribute.is_none() ? List() : List(1, attribute);
  List keys = split(*attribute.string(), ".", -1);
  for (Value& key : keys) {
    if (is_true(call_method(key, {"isdigit"}))) key = apply_filter(key, {"int"});
  }
  return keys;
}

Value follow(Value item, const List& path, const Value& fallback = nullptr) {
  Budget::spend(sizeof(Value) * (path.size() + 1));
  for (const Value& key : path) {
    item = element_of(item, key);
    if (item.is_undefined() && !fallback.is_none()) item = fallback;
  }
  return item;
}

Value comparable(const Value& key, const Value& is_case_sensitive) {
  return key.string() && !is_true(is_case_sensitive) ? in_case(*key.string(), Case::lower) : key;
}

/// These filters take anything false, such as none, for an empty list.
Value items_if_any(const Value& subject) { return is_true(subject) ? items_of(subject) : List(); }

/// `select`, `reject`, `selectattr` and `rejectattr`.
Value selected(const Value& subject, const Call& call) {
  const std::size_t first = call.name.ends_with("attr") ? 1 : 0;
  const List path = first == 1 ? path_of(call[0]) : List();
  const Value items = items_if_any(subject);
  List kept;
  for (const Value& item : *items.list()) {
    const Value tested = follow(item, path);
    const bool passes = call.has(first) ? passes_test(tested, call.inner(first)) : is_true(tested);
    if (passes == call.name.starts_with("select")) kept.push_back(item);
  }
  return {std::move(kept), Subtype::generator};
}

Value mapped(const Value& subject, const Call& call) {
  const Value* attribute = call.has(0) ? nullptr : find_entry(call.named, "attribute");
  const Value* fallback = find_entry(call.named, "default");
  const List path = attribute != nullptr ? path_of(*attribute) : List();
  const Value items = items_if_any(subject);
  List results;
  results.reserve(items.list()->size());
  for (const Value& item : *items.list()) {
    results.push_back(attribute != nullptr
                          ? follow(item, path, fallback != nullptr ? *fallback : call[0])
                          : apply_filter(item, call.inner(0)));
  }
  return {std::move(results), Subtype::generator};
}

struct KeyedItem {
  Value key;
  Value item;
};

/// With what each is compared by.
std::vector<KeyedItem> keyed_items(const Value& subject, const Value& attribute,
                                   const Value& is_case_sensitive) {
  const Value items = items_of(subject);
  const List path = path_of(attribute);
  std::vector<KeyedItem> keyed;
  keyed.reserve(items.list()->size());
  for (const Value& item : *items.list())
    keyed.push_back({comparable(follow(item, path), is_case_sensitive), item});
  return keyed;
}

bool has_lower_key(const KeyedItem& left, const KeyedItem& right) {
  return std::is_lt(order_of(left.key, right.key));
}

List sorted_items(std::vector<KeyedItem> keyed, bool is_reversed) {
  std::ranges::stable_sort(keyed, [&](const KeyedItem& left, const KeyedItem& right) {
    return is_reversed ? has_lower_key(right, left) : has_lower_key(left, right);
  });
  List items;
  items.reserve(keyed.size());
  for (KeyedItem& each : keyed) items.push_back(std::move(each.item));
  return items;
}

/// Takes several attributes, with commas between them.
Value sorted_list(const Value& subject, const Call& call) {
  std::vector<KeyedItem> keyed = keyed_items(subject, nullptr, true);
  const List attributes = call[2].string() ? split(call.text(2), ",", -1) : List(1, call[2]);
  std::vector<List> paths(attributes.size());
  std::ranges::transform(attributes, paths.begin(), path_of);
  for (KeyedItem& each : keyed) {
    List keys;
    keys.reserve(paths.size());
    for (const List& path : paths) keys.push_back(comparable(follow(each.item, path), call[1]));
    each.key = std::move(keys);
  }
  return sorted_items(std::move(keyed), is_true(call[0]));
}

Value sorted_entries(const Value& subject, const Call& call) {
  const std::string by = call.optional_text(1).value_or("key");
  if (by != "key" && by != "value") call.refuse("filter", type_of(subject));
  return sorted_items(keyed_items(call_method(subject, {"items"}), by == "key" ? 0 : 1, call[0]),
                      is_true(call[2]));
}

Value without_repeats(const Value& subject, const Call& call) {
  List seen;
  List kept;
  for (const KeyedItem& each : keyed_items(subject, call[1], call[0])) {
    if (std::ranges::any_of(seen, [&](const Value& key) { return are_equal(key, each.key); }))
      continue;
    seen.push_back(each.key);
    kept.push_back(each.item);
  }
  return {std::move(kept), Subtype::generator};
}

/// `min` and `max`.
Value extreme(const Value& subject, const Call& call) {
  const std::vector<KeyedItem> keyed = keyed_items(subject, call[1], call[0]);
  if (keyed.empty()) return {};
  return (call.name == "min" ? std::ranges::min_element(keyed, has_lower_key)
                             : std::ranges::max_element(keyed, has_lower_key))
      ->item;
}

Value summed(const Value& subject, const Call& call) {
  Value sum = call.has(1) ? call[1] : Value(0);
  for (const KeyedItem& each : keyed_items(subject, call[0], true))
    sum = apply_operator(Operator::add, sum, each.key);
  return sum;
}

Value joined(const Value& subject, const Call& call) {
  const Value items =
      items_of(call.has(1) ? mapped(subject, {call.name, {}, {{"attribute", call[1]}}}) : subject);
  return join(*items.list(), call.has(0) || call.positional.size() == 1 ? to_text(call[0]) : "");
}

Value batched(const Value& subject, const Call& call) {
  const Value items = items_of(subject);
  const Index size = call.number(0);
  if (size < 1 || size > 100'000) call.refuse("filter", type_of(subject));
  List batches;
  for (Index begin = 0; begin < size_of(items); begin += size) {
    List batch = *slice_of(items, begin, begin + size, nullptr).list();
    if (call.has(1)) batch.resize(size, call[1]);
    batches.emplace_back(std::move(batch));
  }
  return {std::move(batches), Subtype::generator};
}

/// `first` and `last`.
Value outermost(const Value& subject, const Call& call) {
  const bool is_first = call.name == "first";
  if (is_first && subject.subtype() == Subtype::generator) return element_of(subject.consume(1), 0);
  return element_of(subject.string() ? subject.as(Subtype::plain) : items_of(subject),
                    is_first ? 0 : -1);
}

Value in_reverse(const Value& subject, const Call& /*call*/) {
  if (subject.string()) return {reversed(*subject.string()), subject.subtype()};
  // Python reverses a generator by way of a list.
  const Subtype subtype =
      subject.subtype() == Subtype::generator ? Subtype::plain : Subtype::generator;
  return slice_of(items_of(subject), nullptr, nullptr, -1).as(subtype);
}

Value entries_of(const Value& subject, const Call& call) {
  if (!subject.mapping() && !subject.is_undefined()) call.refuse("filter", type_of(subject));
  return (subject.mapping() ? call_method(subject, call) : List()).as(Subtype::generator);
}

}  // namespace

const Builtins& list_filters() {
  static const Builtins table{
      {"list", {{}, [](const Value& subject, const Call&) { return items_of(subject); }}},
      {"first", {{}, outermost}},
      {"last", {{}, outermost}},
      {"reverse", {{}, in_reverse}},
      {"items", {{}, entries_of}},
      {"join", {{"d", "attribute"}, joined}},
      {"select", {{"*"}, selected}},
      {"reject", {{"*"}, selected}},
      {"selectattr", {{"*"}, selected}},
      {"rejectattr", {{"*"}, selected}},
      {"map", {{"*"}, mapped}},
      {"sort", {{"reverse", "case_sensitive", "attribute"}, sorted_list}},
      {"dictsort", {{"case_sensitive", "by", "reverse"}, sorted_entries}},
      {"unique", {{"case_sensitive", "attribute"}, without_repeats}},
      {"min", {{"case_sensitive", "attribute"}, extreme}},
      {"max", {{"case_sensitive", "attribute"}, extreme}},
      {"sum", {{"attribute", "start"}, summed}},
      {"batch", {{"linecount", "fill_with"}, batched}}};
  return table;
}

}  // namespace lockstep::jinja
