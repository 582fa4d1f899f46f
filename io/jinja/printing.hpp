#pragma once

#include <optional>
#include <string>

#include "io/jinja/value.hpp"

namespace lockstep::jinja {

// Each keeps a `plain_mark` before its character, or before the escape that stands for it.

/// Python's `str`.
std::string to_text(const Value& value);
void append_text(std::string& text, const Value& value);
/// Python's `repr`.
std::string to_literal(const Value& value);

/// The arguments of `json.dumps`.
struct JsonStyle {
  bool ensures_ascii = false;
  std::optional<std::string> indent = {};
  std::string after_item = ", ";
  std::string after_key = ": ";
  bool sorts_keys = false;
};
std::string to_json(const Value& value, const JsonStyle& style);

}  // namespace lockstep::jinja
