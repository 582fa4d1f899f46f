#include "io/jinja/call.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/jinja/budget.hpp"
#include "io/jinja/strings.hpp"
#include "io/text/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep::jinja {
namespace {

List range_of(const Call& call) {
  constexpr Index longest = 100'000;  // As in Jinja's sandbox.
  const bool has_start = call.positional.size() > 1;
  const Index stop = call.number(has_start ? 1 : 0);
  const Index step = call.positional.size() > 2 ? call.number(2) : 1;
  List numbers;
  for (Index i = has_start ? call.number(0) : 0; step >= 0 ? i < stop : i > stop; i += step) {
    if (std::ssize(numbers) == longest) throw InputError("a range has over 100000 numbers");
    numbers.emplace_back(i);
  }
  return numbers;
}

bool has_affix(const std::string& text, const Call& call) {
  const List options = call[0].list() ? *call[0].list() : call.positional;
  const std::string plain = unmarked(text);
  return std::ranges::any_of(options, [&](const Value& option) {
    Budget::spend(sizeof(Value));
    const std::string affix = unmarked(Call{call.name, List(1, option)}.text(0));
    return call.name == "startswith" ? plain.starts_with(affix) : plain.ends_with(affix);
  });
}

Value call_string_method(const std::string& text, const Call& call) {
  if (call.is("strip", 0, 1) || call.is("lstrip", 0, 1) || call.is("rstrip", 0, 1)) {
    return std::string(
        strip(text, call.name != "rstrip", call.name != "lstrip", call.optional_text(0)));
  }
  if (call.is("startswith", 1) || call.is("endswith", 1)) return has_affix(text, call);
  if (call.is("split")) return split_at_spaces(text);
  if (call.is("split", 1, 2))
    return split(text, call.text(0), call.is("split", 2) ? call.number(1) : -1);
  if (call.is("replace", 2, 3)) {
    return join(split(text, call.text(0), call.is("replace", 3) ? call.number(2) : -1),
                call.text(1));
  }
  if (call.is("join", 1)) return join(*items_of(call[0]).list(), text);
  if (call.is("lower")) return in_case(text, Case::lower);
  if (call.is("upper")) return in_case(text, Case::upper);
  if (call.is("capitalize")) return in_case(text, Case::capitalized);
  if (call.is("title")) return in_case(text, Case::title);
  call.refuse("method", "a string");
}

Value call_mapping_method(const Value& subject, const Call& call) {
  if (call.is("get", 1, 2)) {
    Value found = element_of(subject, call[0]);
    if (!found.is_undefined()) return found;
    return call.is("get", 2) ? call[1] : nullptr;
  }
  if (call.is("keys")) return items_of(subject);
  if (!call.is("items") && !call.is("values")) call.refuse("method", "a mapping");
  List items;
  for (const auto& [key, value] : *subject.mapping()) {
    items.push_back(call.is("items") ? Value(List{key, value}) : value);
  }
  return items;
}

}  // namespace

std::string Call::text(std::size_t i) const {
  if (!(*this)[i].string()) {
    throw InputError(fmt::format("'{}' expected a string, found {}", name, type_of((*this)[i])));
  }
  return to_text(positional[i]);
}

Index Call::number(std::size_t i) const {
  if (!(*this)[i].integer()) {
    throw InputError(fmt::format("'{}' expected a number, found {}", name, type_of((*this)[i])));
  }
  return *positional[i].integer();
}

std::optional<std::string> Call::optional_text(std::size_t i) const {
  if (i >= positional.size() || positional[i].is_none()) return std::nullopt;
  return text(i);
}

void Call::refuse(const char* kind, const std::string& subject) const {
  throw InputError(fmt::format("the {} '{:.100}' with {} arguments{} is not supported", kind, name,
                               positional.size() + named.size(),
                               subject.empty() ? "" : " on " + subject));
}

Value call_function(const Call& call) {
  if (call.is("raise_exception", 1)) {
    throw InputError(fmt::format("the template refuses: {:.500}", unmarked(to_text(call[0]))));
  }
  if (call.is("range", 1, 3)) return range_of(call);
  if (call.name == "dict" && call.positional.empty()) return call.named;
  if (call.name != "namespace" || !call.positional.empty()) call.refuse("function");
  for (const auto& field : call.named) field.second.require_storable();
  return std::make_shared<Namespace::element_type>(call.named.begin(), call.named.end());
}

Value call_method(const Value& subject, const Call& call) {
  if (subject.string()) return call_string_method(to_text(subject), call);
  if (subject.mapping()) return call_mapping_method(subject, call);
  call.refuse("method", type_of(subject));
}

}  // namespace lockstep::jinja
