#pragma once

#include <array>
#include <compare>
#include <string_view>

#include "io/jinja/value.hpp"

namespace lockstep::jinja {

enum class Operator {
  equal,
  unequal,
  less,
  at_most,
  greater,
  at_least,
  in,
  not_in,
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  modulo,
  power
};
/// In the order of `Operator`.
inline constexpr std::array<std::string_view, 15> operator_symbols{
    "==", "!=", "<", "<=", ">", ">=", "in", "not in", "+", "-", "*", "/", "//", "%", "**"};

Value apply_operator(Operator operation, const Value& left, const Value& right);
bool are_equal(const Value& left, const Value& right);
/// Refuses values that Python cannot order.
std::partial_ordering order_of(const Value& left, const Value& right);

}  // namespace lockstep::jinja
