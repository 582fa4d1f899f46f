#include "io/jinja/call.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/jinja/budget.hpp"
#include "io/jinja/printing.hpp"
#include "io/text/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep::jinja {
namespace {

Value range_of(const Value& /*subject*/, const Call& call) {
  constexpr Index longest = 100'000;  // As in Jinja's sandbox.
  const bool has_start = call.positional.size() > 1;
  const Index stop = call.number(has_start ? 1 : 0);
  const Index step = call.number_or(2, 1);
  List numbers;
  for (Index i = has_start ? call.number(0) : 0; step >= 0 ? i < stop : i > stop;) {
    if (std::ssize(numbers) == longest) throw InputError("a range has over 100000 numbers");
    numbers.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return {std::move(numbers), Subtype::range};
}

/// Takes a mapping or a list of pairs, and named arguments.
Value dict_of(const Value& /*subject*/, const Call& call) {
  if (call.positional.size() > 1) call.refuse("function");
  Mapping entries = call[0].mapping() ? *call[0].mapping() : Mapping();
  if (call.has(0) && !call[0].mapping()) {
    const Value pairs = items_of(call[0]);
    for (const Value& pair : *pairs.list()) {
      if (!pair.list() || pair.list()->size() != 2) call.refuse("function", type_of(pair));
      set_entry(entries, pair.list()->front(), pair.list()->back());
    }
  }
  for (const auto& [name, value] : call.named) set_entry(entries, name, value);
  return entries;
}

Value namespace_of(const Value& subject, const Call& call) {
  const Value entries = dict_of(subject, call);
  auto fields = std::make_shared<Namespace::element_type>();
  for (const auto& [name, value] : *entries.mapping()) fields->emplace(unmarked(name), value);
  return fields;
}

Value raise_exception(const Value& /*subject*/, const Call& call) {
  throw InputError(fmt::format("the template refuses: {:.500}", unmarked(to_text(call[0]))));
}

const Builtins& global_functions() {
  static const Builtins table{{"range", {{"start", "stop", "step"}, range_of}},
                              {"dict", {{"*"}, dict_of}},
                              {"namespace", {{"*"}, namespace_of}},
                              {"raise_exception", {{"message"}, raise_exception}}};
  return table;
}

}  // namespace

const Value& Call::operator[](std::size_t i) const {
  static const Value none = nullptr;
  return i < positional.size() ? positional[i] : none;
}

const std::string& Call::text(std::size_t i) const {
  const std::string* found = (*this)[i].string();
  if (found == nullptr)
    throw InputError(fmt::format("'{}' expected a string, found {}", name, type_of((*this)[i])));
  Budget::spend(found->size());
  return *found;
}

Index Call::number(std::size_t i) const {
  const std::optional<Index> found = integer_in((*this)[i]);
  if (!found)
    throw InputError(fmt::format("'{}' expected an integer, found {}", name, type_of((*this)[i])));
  return found.value();
}

std::optional<std::string> Call::optional_text(std::size_t i) const {
  return has(i) ? std::optional(text(i)) : std::nullopt;
}

Call Call::inner(std::size_t first) const {
  const std::string& inner_name = text(first);
  Budget::spend(sizeof(Value) * (positional.size() + named.size()));
  return {inner_name, List(positional.begin() + static_cast<Index>(first) + 1, positional.end()),
          named, follows_first_release};
}

void Call::refuse(const char* kind, const std::string& subject) const {
  throw InputError(fmt::format("the {} '{:.100}' with {} arguments{} is not supported", kind,
                               unmarked(std::string(name)), positional.size() + named.size(),
                               subject.empty() ? "" : " on " + subject));
}

std::optional<Value> run_builtin(const Builtins& table, const Value& subject, Call& call) {
  const auto found = table.find(call.name);
  if (found == table.end()) return std::nullopt;
  const auto& [parameters, run] = found->second;
  if (!parameters.empty() && parameters[0] == "*") return run(subject, call);
  const std::size_t given = call.positional.size();
  if (given > parameters.size()) return std::nullopt;
  for (auto& [name, value] : call.named) {
    const std::size_t place = std::ranges::find(parameters, name) - parameters.begin();
    if (place < given || place == parameters.size()) {
      throw InputError(
          fmt::format("'{}' does not take the argument '{:.100}' here", call.name, unmarked(name)));
    }
    call.positional.resize(std::max(call.positional.size(), place + 1), nullptr);
    call.positional[place] = std::move(value);
  }
  call.named.clear();
  return run(subject, call);
}

bool is_function(std::string_view name) { return global_functions().contains(name); }

Value call_function(Call call) {
  std::optional<Value> result = run_builtin(global_functions(), {}, call);
  if (!result) call.refuse("function");
  return std::move(result.value());
}

}  // namespace lockstep::jinja
