#include <algorithm>

#include "io/jinja/budget.hpp"
#include "io/jinja/call.hpp"
#include "io/jinja/strings.hpp"

namespace lockstep::jinja {
namespace {

/// The filter or test that argument `first` names, with the arguments after it.
Call inner_call(const Call& call, std::size_t first) {
  return {call.text(first), List(call.positional.begin() + first + 1, call.positional.end())};
}

Value attribute_of(Value item, const std::string& path) {
  for (const Value& name : split(path, ".", -1)) item = element_of(item, name);
  return item;
}

/// `select`, `reject`, `selectattr` and `rejectattr`.
List selected(const List& items, const Call& call) {
  const std::size_t first = call.name.ends_with("attr") ? 1 : 0;
  List kept;
  for (const Value& item : items) {
    Budget::spend(sizeof(Value));
    const Value tested = first == 1 ? attribute_of(item, call.text(0)) : item;
    const bool passes = call.positional.size() > first
                            ? passes_test(tested, inner_call(call, first))
                            : is_true(tested);
    if (passes == call.name.starts_with("select")) kept.push_back(item);
  }
  return kept;
}

List mapped(const List& items, const Call& call) {
  List results;
  for (const Value& item : items) {
    Budget::spend(sizeof(Value));
    results.push_back(call.named.empty() ? apply_filter(item, inner_call(call, 0))
                                         : attribute_of(item, to_text(call.named[0].second)));
  }
  return results;
}

Value filter_items(const Value& subject, const Call& call) {
  const auto items = [&] { return items_of(subject); };
  if (call.is("list")) return items();
  if (call.is("first")) return element_of(items(), 0);
  if (call.is("last")) return element_of(items(), -1);
  if (call.is("join", 0, 1)) return join(*items().list(), to_text(call[0]));
  if (call.is("reverse"))
    return slice_of(subject.string() ? subject : items(), nullptr, nullptr, -1);
  if (call.is("select", 0, 2) || call.is("reject", 0, 2) || call.is("selectattr", 1, 3) ||
      call.is("rejectattr", 1, 3)) {
    return selected(*items().list(), call);
  }
  if (call.is("map", 1, 3) || call.is("map", "attribute")) return mapped(*items().list(), call);
  call.refuse("filter", type_of(subject));
}

/// Unlike Python's `title`, the filter starts a word only after a space, a dash or a bracket.
std::string with_capital_words(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::size_t last = std::min(text.find_first_of("- \t\n\r({[<"), text.size() - 1);
    result += in_case(text.substr(0, last + 1), Case::capitalized);
    text.remove_prefix(last + 1);
  }
  return result;
}

}  // namespace

Value apply_filter(const Value& subject, const Call& call) {
  if (call.is("trim", 0, 1)) return call_method(to_text(subject), {"strip", call.positional});
  if (call.is("string") || call.is("safe")) return to_text(subject);
  if (call.is("replace", 2, 3) || call.is("lower") || call.is("upper") || call.is("capitalize")) {
    return call_method(to_text(subject), call);
  }
  if (call.is("title")) return with_capital_words(to_text(subject));
  if (call.is("length") || call.is("count")) {
    return subject.string() ? length_of(*subject.string()) : std::ssize(*items_of(subject).list());
  }
  if (call.is("default", 0, 2) || call.is("d", 0, 2)) {
    const bool is_missing = is_true(call[1]) ? !is_true(subject) : subject.is_undefined();
    if (!is_missing) return subject;
    return call.positional.empty() ? Value("") : call[0];
  }
  if (call.is("items")) return subject.is_undefined() ? List() : call_method(subject, call);
  if (call.is("tojson")) return to_json(subject, std::nullopt);
  if (call.is("tojson", "indent")) {
    return to_json(subject, Call{call.name, List(1, call.named[0].second)}.number(0));
  }
  if (call.is("int") && subject.integer()) return subject;
  return filter_items(subject, call);
}

bool passes_test(const Value& subject, const Call& call) {
  if (call.is("defined")) return !subject.is_undefined();
  if (call.is("undefined")) return subject.is_undefined();
  if (call.is("none")) return subject.is_none();
  if (call.is("true") || call.is("false")) {
    return subject.boolean() && *subject.boolean() == call.is("true");
  }
  if (call.is("boolean")) return subject.boolean();
  if (call.is("integer")) return subject.integer();
  if (call.is("number")) return subject.integer() || subject.boolean();
  if (call.is("string")) return subject.string();
  if (call.is("mapping")) return subject.mapping();
  if (call.is("iterable") || call.is("sequence")) {
    return subject.list() || subject.mapping() || subject.string() || subject.is_undefined();
  }
  if (call.is("odd") || call.is("even"))
    return is_true(apply_operator("%", subject, 2)) == call.is("odd");
  if (call.is("divisibleby", 1)) return !is_true(apply_operator("%", subject, call[0]));
  for (const auto& [name, symbol] : {std::pair{"equalto", "=="},
                                     {"eq", "=="},
                                     {"ne", "!="},
                                     {"lt", "<"},
                                     {"le", "<="},
                                     {"gt", ">"},
                                     {"ge", ">="},
                                     {"in", "in"}}) {
    if (call.is(name, 1) || call.is(symbol, 1))
      return is_true(apply_operator(symbol, subject, call[0]));
  }
  call.refuse("test");
}

}  // namespace lockstep::jinja
