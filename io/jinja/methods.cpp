#include <fmt/core.h>

#include <algorithm>

#include "io/jinja/budget.hpp"
#include "io/jinja/call.hpp"
#include "io/jinja/formatting.hpp"
#include "io/jinja/letter_case.hpp"
#include "io/jinja/loop.hpp"
#include "io/jinja/operators.hpp"
#include "io/jinja/strings.hpp"
#include "io/text/unicode.hpp"
#include "model/core/errors.hpp"

namespace lockstep::jinja {
namespace {

Value stripped(const Value& text, const Call& call) {
  const std::string_view rest =
      strip(*text.string(), call.name != "rstrip", call.name != "lstrip", call.optional_text(0));
  return rest.size() == text.string()->size() ? text : Value(std::string(rest));
}

/// What arguments 1 and 2 select, without marks; nothing if it starts past the end.
std::optional<std::string> searched_part(const Value& text, const Call& call) {
  if (!call.has(1) && !call.has(2)) return unmarked(*text.string());
  if (call.number_or(1, 0) > size_of(text)) return std::nullopt;
  return unmarked(*slice_of(text, call[1], call[2], nullptr).string());
}

Value has_affix(const Value& text, const Call& call) {
  const Call options{call.name, call[0].list() ? *call[0].list() : List(1, call[0])};
  const std::optional<std::string> part = searched_part(text, call);
  for (std::size_t i = 0; part && i < options.positional.size(); ++i) {
    Budget::spend(sizeof(Value));
    const std::string affix = unmarked(options.text(i));
    if (call.name == "startswith" ? part.value().starts_with(affix) : part.value().ends_with(affix))
      return true;
  }
  return false;
}

Value without_affix(const Value& text, const Call& call) {
  const bool is_prefix = call.name == "removeprefix";
  if (!is_true(has_affix(text, {is_prefix ? "startswith" : "endswith", List(1, call.text(0))})))
    return text;
  const Index length = size_of(call[0]);
  return is_prefix ? slice_of(text, length, nullptr, nullptr)
                   : slice_of(text, 0, size_of(text) - length, nullptr);
}

/// `find`, `rfind`, `index` and `rindex`.
Value place_in_text(const Value& text, const Call& call) {
  const bool is_from_right = call.name.starts_with('r');
  const std::optional<std::string> part = searched_part(text, call);
  const std::string searched = is_from_right ? reversed(part.value_or("")) : part.value_or("");
  const std::size_t at = find_text(searched, is_from_right ? reversed(call.text(0)) : call.text(0));
  if (!part || at == std::string::npos) {
    if (call.name.ends_with("index"))
      throw InputError(fmt::format("'{}' found no such text", call.name));
    return -1;
  }
  const Index skipped = call.has(1) ? size_of(slice_of(text, 0, call[1], nullptr)) : 0;
  const Index before = length_of(std::string_view(searched).substr(0, at));
  return skipped + (is_from_right ? length_of(searched) - before - size_of(call[0]) : before);
}

Value count_in_text(const Value& text, const Call& call) {
  const std::optional<std::string> part = searched_part(text, call);
  if (!part) return 0;
  return call.text(0).empty() ? length_of(part.value()) + 1
                              : std::ssize(split(part.value(), call.text(0), -1)) - 1;
}

Value split_from_left(const Value& text, const Call& call) {
  const Index most = call.number_or(1, -1);
  return call.has(0) ? split(*text.string(), call.text(0), most)
                     : split_at_spaces(*text.string(), most);
}

Value split_from_right(const Value& text, const Call& call) {
  const Value separator = call.has(0) ? Value(reversed(call.text(0))) : call[0];
  List parts = *split_from_left(reversed(*text.string()), {call.name, {separator, call[1]}}).list();
  std::ranges::reverse(parts);
  for (Value& part : parts) part = reversed(*part.string());
  return parts;
}

/// The middle part comes from the text, so that it keeps its marks.
Value partitioned(const Value& text, const Call& call) {
  const bool is_from_right = call.name == "rpartition";
  const Index begin =
      *place_in_text(text, {is_from_right ? "rfind" : "find", List(1, call.text(0))}).integer();
  if (begin < 0) return {is_from_right ? List{"", "", text} : List{text, "", ""}, Subtype::tuple};
  const Index end = begin + size_of(call[0]);
  return {List{slice_of(text, 0, begin, nullptr), slice_of(text, begin, end, nullptr),
               slice_of(text, end, nullptr, nullptr)},
          Subtype::tuple};
}

Value justified(const Value& text, const Call& call) {
  const std::string fill = call.optional_text(1).value_or(" ");
  const Index width = call.number(0);
  if (call.name != "center")
    return padded(*text.string(), width, call.name == "ljust" ? '<' : '>', fill);
  // With an odd width, Python puts the odd fill on the left.
  const bool leans_right = width % 2 == 1 && width > size_of(text) && size_of(text) % 2 == 0;
  return padded((leans_right ? fill : "") + *text.string(), width, '^', fill);
}

Value filled_with_zeros(const Value& subject, const Call& call) {
  const std::string& text = *subject.string();
  const Index sign = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
  return text.substr(0, sign) +
         padded(text.substr(sign), std::max<Index>(call.number(0), 0) - sign, '>', "0");
}

/// `isalpha`, `isspace` and the like.
Value has_only_class(const Value& text, const Call& call) {
  bool has_only = is_true(text);
  unicode::for_each_character(unmarked(*text.string()), [&](const unicode::Character& each) {
    const std::string_view category = unicode::category(each.code);
    has_only = has_only && (call.name == "isspace"   ? is_python_space(each.code)
                            : call.name == "isalpha" ? category[0] == 'L'
                            : call.name == "isalnum" ? category[0] == 'L' || category[0] == 'N'
                                                     : category == "Nd");
  });
  return has_only;
}

template <Case wanted>
Value converted_case(const Value& text, const Call& call) {
  return in_case(*text.string(), wanted, call.follows_first_release);
}

const Builtins& string_methods() {
  using Text = const Value&;
  static const std::vector<std::string_view> search{"sub", "start", "end"};
  static const Builtins table{
      {"strip", {{"chars"}, stripped}},
      {"lstrip", {{"chars"}, stripped}},
      {"rstrip", {{"chars"}, stripped}},
      {"startswith", {search, has_affix}},
      {"endswith", {search, has_affix}},
      {"removeprefix", {{"prefix"}, without_affix}},
      {"removesuffix", {{"suffix"}, without_affix}},
      {"find", {search, place_in_text}},
      {"rfind", {search, place_in_text}},
      {"index", {search, place_in_text}},
      {"rindex", {search, place_in_text}},
      {"count", {search, count_in_text}},
      {"split", {{"sep", "maxsplit"}, split_from_left}},
      {"rsplit", {{"sep", "maxsplit"}, split_from_right}},
      {"partition", {{"sep"}, partitioned}},
      {"rpartition", {{"sep"}, partitioned}},
      {"ljust", {{"width", "fillchar"}, justified}},
      {"rjust", {{"width", "fillchar"}, justified}},
      {"center", {{"width", "fillchar"}, justified}},
      {"zfill", {{"width"}, filled_with_zeros}},
      {"lower", {{}, converted_case<Case::lower>}},
      {"upper", {{}, converted_case<Case::upper>}},
      {"capitalize", {{}, converted_case<Case::capitalized>}},
      {"title", {{}, converted_case<Case::title>}},
      {"isspace", {{}, has_only_class}},
      {"isalpha", {{}, has_only_class}},
      {"isalnum", {{}, has_only_class}},
      {"isdigit", {{}, has_only_class}},
      {"isdecimal", {{}, has_only_class}},
      {"islower",
       {{},
        [](Text text, const Call&) -> Value { return is_in_case(*text.string(), Case::lower); }}},
      {"isupper",
       {{},
        [](Text text, const Call&) -> Value { return is_in_case(*text.string(), Case::upper); }}},
      {"splitlines",
       {{"keepends"},
        [](Text text, const Call& call) -> Value {
          return split_lines(*text.string(), is_true(call[0]));
        }}},
      {"replace",
       {{"old", "new", "count"},
        [](Text text, const Call& call) -> Value {
          return replaced(*text.string(), call.text(0), call.text(1), call.number_or(2, -1));
        }}},
      {"join",
       {{"iterable"},
        [](Text text, const Call& call) -> Value {
          return join(*items_of(call[0]).list(), *text.string());
        }}},
      {"format", {{"*"}, [](Text text, const Call& call) -> Value {
                    return formatted_with_braces(*text.string(), call.positional, call.named);
                  }}}};
  return table;
}

Value entry_or_default(const Value& mapping, const Call& call) {
  const Value* found = find_entry(*mapping.mapping(), call[0]);
  return found != nullptr ? *found : call[1];
}

Value view_of_mapping(const Value& mapping, const Call& call) {
  if (call.name == "keys") return items_of(mapping).as(Subtype::dict_keys);
  const bool has_keys = call.name == "items";
  List items;
  items.reserve(mapping.mapping()->size());
  for (const auto& [key, value] : *mapping.mapping()) {
    items.push_back(has_keys ? Value(List{value_of_key(key), value}, Subtype::tuple) : value);
  }
  return {std::move(items), has_keys ? Subtype::dict_items : Subtype::dict_values};
}

/// `index` and `count`.
Value search_list(const Value& list, const Call& call) {
  const List& items = *list.list();
  const auto matches = [&](const Value& item) { return are_equal(item, call[0]); };
  if (call.name == "count") return Index{std::ranges::count_if(items, matches)};
  const auto found = std::ranges::find_if(items, matches);
  if (found == items.end()) throw InputError("'index' found no such item");
  return Index{found - items.begin()};
}

Value cycled(const Value& loop, const Call& call) {
  if (call.positional.empty()) call.refuse("method", "a loop");
  return call[loop.loop()->index() % call.positional.size()];
}

Value as_markup(const Value& result) {
  if (!result.list()) return result.string() ? result.as(Subtype::markup) : result;
  List parts = *result.list();
  std::ranges::transform(parts, parts.begin(), as_markup);
  return {std::move(parts), result.subtype()};
}

const Builtins& methods_of(const Value& subject) {
  // Nothing can change a list or a mapping, so it is its own copy.
  static const Builtin copy{{}, [](const Value& same, const Call&) { return same; }};
  static const Builtins of_mappings{{"get", {{"key", "default"}, entry_or_default}},
                                    {"keys", {{}, view_of_mapping}},
                                    {"values", {{}, view_of_mapping}},
                                    {"items", {{}, view_of_mapping}},
                                    {"copy", copy}};
  static const Builtins of_lists{
      {"index", {{"value"}, search_list}}, {"count", {{"value"}, search_list}}, {"copy", copy}};
  static const Builtins of_loops{
      {"cycle", {{"*"}, cycled}},
      {"changed", {{"*"}, [](const Value& loop, const Call& call) -> Value {
                     return loop.loop()->has_changed(call.positional);
                   }}}};
  static const Builtins none;
  if (subject.string()) return string_methods();
  if (subject.mapping()) return of_mappings;
  if (subject.loop()) return of_loops;
  return is_indexed(subject) ? of_lists : none;
}

}  // namespace

bool has_method(const Value& subject, std::string_view name) {
  return methods_of(subject).contains(name);
}

Value call_method(const Value& subject, Call call) {
  const bool is_markup = subject.subtype() == Subtype::markup;
  // These would have to escape their arguments.
  if (is_markup && (call.name == "join" || call.name == "format")) call.refuse("method", "markup");
  if (is_markup && call.name == "replace" && call.has(1))
    call.positional[1] = escaped_for_html(call[1]);
  if (subject.string()) Budget::spend(subject.string()->size());
  std::optional<Value> result = run_builtin(methods_of(subject), subject, call);
  if (!result) call.refuse("method", type_of(subject));
  return is_markup ? as_markup(result.value()) : std::move(result.value());
}

}  // namespace lockstep::jinja
