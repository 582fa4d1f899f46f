#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "io/jinja/value.hpp"

namespace lockstep::jinja {

/// The use of a function, method, filter or test.
struct Call {
  std::string name;
  List positional = {};
  Mapping named = {};

  /// Matches the name and the number of arguments, none of which may be named.
  bool is(std::string_view wanted, std::size_t count = 0) const { return is(wanted, count, count); }
  bool is(std::string_view wanted, std::size_t least, std::size_t most) const {
    return name == wanted && positional.size() >= least && positional.size() <= most &&
           named.empty();
  }
  /// Matches a call whose only argument has this name.
  bool is(std::string_view wanted, std::string_view keyword) const {
    return name == wanted && positional.empty() && named.size() == 1 && named[0].first == keyword;
  }

  /// Undefined past the last argument.
  Value operator[](std::size_t i) const { return i < positional.size() ? positional[i] : Value(); }
  std::string text(std::size_t i) const;
  Index number(std::size_t i) const;
  std::optional<std::string> optional_text(std::size_t i) const;

  [[noreturn]] void refuse(const char* kind, const std::string& subject = "") const;
};

// Each refuses, by name, what it does not implement.
Value call_function(const Call& call);
Value call_method(const Value& subject, const Call& call);
Value apply_filter(const Value& subject, const Call& call);
bool passes_test(const Value& subject, const Call& call);

}  // namespace lockstep::jinja
