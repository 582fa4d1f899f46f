#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "io/jinja/value.hpp"

namespace lockstep::jinja {

/// The use of a function, method, filter or test.
struct Call {
  std::string_view name;
  List positional = {};
  Mapping named = {};
  bool follows_first_release = false;

  /// Whether the argument was given, and is not none.
  bool has(std::size_t i) const { return i < positional.size() && !positional[i].is_none(); }
  /// None if the argument was not given.
  const Value& operator[](std::size_t i) const;
  const std::string& text(std::size_t i) const;
  Index number(std::size_t i) const;
  Index number_or(std::size_t i, Index fallback) const { return has(i) ? number(i) : fallback; }
  std::optional<std::string> optional_text(std::size_t i) const;

  /// A call of the filter or test that argument `first` names, with the arguments after it.
  Call inner(std::size_t first) const;
  [[noreturn]] void refuse(const char* kind, const std::string& subject = "") const;
};

struct Builtin {
  /// Named arguments are put in these places, unless the only one is `*`, which takes any.
  std::vector<std::string_view> parameters;
  Value (*run)(const Value& subject, const Call& call);
};
using Builtins = std::unordered_map<std::string_view, Builtin>;

/// Nothing if the table has no such name, or it does not take such arguments.
std::optional<Value> run_builtin(const Builtins& table, const Value& subject, Call& call);

bool is_function(std::string_view name);
bool has_method(const Value& subject, std::string_view name);
const Builtins& list_filters();

// Each refuses, by name, what it does not implement.
Value call_function(Call call);
Value call_method(const Value& subject, Call call);
Value apply_filter(const Value& subject, Call call);
bool passes_test(const Value& subject, Call call);

}  // namespace lockstep::jinja
