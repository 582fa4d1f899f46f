#pragma once

#include "io/jinja/value.hpp"

namespace lockstep::jinja {

// Each refuses, by name, what it does not implement.

Value call_function(const std::string& name, const Arguments& arguments);
Value call_method(const std::string& name, const Value& subject, const Arguments& arguments);
Value apply_filter(const std::string& name, const Value& subject, const Arguments& arguments);
bool passes_test(const std::string& name, const Value& subject, const Arguments& arguments);

/// Removes what Python counts as white space.
std::string_view strip(std::string_view text, bool left, bool right);

}  // namespace lockstep::jinja
