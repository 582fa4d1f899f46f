#pragma once

#include <nlohmann/json.hpp>

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::jinja {

/// JSON's "discarded" stands for Jinja's undefined.
using Value = nlohmann::ordered_json;

inline Value undefined() { return Value::value_t::discarded; }

/// No string or output may grow past this.
inline constexpr std::size_t longest_text = std::size_t{1} << 28;

struct Arguments {
  std::vector<Value> positional;
  std::map<std::string, Value> named;
};

// Values behave as in Python. What is not implemented is an input error that names it.

const char* type_of(const Value& value);
bool is_true(const Value& value);
std::string to_text(const Value& value);
/// The elements of a list, the keys of a mapping or the characters of a string.
Value items_of(const Value& value);

Value apply_operator(const std::string& name, const Value& left, const Value& right);
Value element_of(const Value& container, const Value& key);
Value slice_of(const Value& sequence, const Value& start, const Value& stop, const Value& step);

}  // namespace lockstep::jinja
