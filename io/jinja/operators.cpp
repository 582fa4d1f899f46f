#include "io/jinja/operators.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "io/jinja/budget.hpp"
#include "io/jinja/formatting.hpp"
#include "io/jinja/strings.hpp"
#include "io/text/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep::jinja {
namespace {

[[noreturn]] void refuse_operands(Operator operation, const Value& left, const Value& right) {
  throw InputError(fmt::format("'{}' is not supported between {} and {}",
                               operator_symbols.at(static_cast<std::size_t>(operation)),
                               type_of(left), type_of(right)));
}

bool are_alike_lists(const Value& left, const Value& right) {
  return left.list() && right.list() && left.subtype() == right.subtype();
}

bool contains(const Value& container, const Value& item) {
  if (container.string()) {
    if (!item.string()) refuse_operands(Operator::in, item, container);
    return find_text(*container.string(), *item.string()) != std::string::npos;
  }
  if (container.mapping()) return find_entry(*container.mapping(), item) != nullptr;
  const Value items = container.list() ? container : items_of(container);
  const auto found =
      std::ranges::find_if(*items.list(), [&](const Value& each) { return are_equal(each, item); });
  const bool is_found = found != items.list()->end();
  if (items.subtype() == Subtype::generator) items.consume(found - items.list()->begin() + 1);
  return is_found;
}

Index exact(Operator operation, Index left, Index right) {
  Index result = 0;
  const bool overflows = operation == Operator::add ? __builtin_add_overflow(left, right, &result)
                         : operation == Operator::subtract
                             ? __builtin_sub_overflow(left, right, &result)
                             : __builtin_mul_overflow(left, right, &result);
  if (overflows) throw InputError("integers beyond 64 bits are not supported");
  return result;
}

Index integer_arithmetic(Operator operation, Index left, Index right) {
  if (operation == Operator::power) {
    Index result = 1;
    for (; right > 0; right /= 2) {
      if (right % 2 == 1) result = exact(Operator::multiply, result, left);
      if (right > 1) left = exact(Operator::multiply, left, left);
    }
    return result;
  }
  if (operation != Operator::modulo && operation != Operator::floor_divide)
    return exact(operation, left, right);
  if (right == -1) return operation == Operator::modulo ? 0 : exact(Operator::subtract, 0, left);
  // Python rounds a quotient down, where C++ rounds it towards zero.
  const bool is_rounded_up = left % right != 0 && (left < 0) != (right < 0);
  if (operation == Operator::modulo) return left % right + (is_rounded_up ? right : 0);
  return left / right - (is_rounded_up ? 1 : 0);
}

double real_arithmetic(Operator operation, double left, double right) {
  if (operation == Operator::add) return left + right;
  if (operation == Operator::subtract) return left - right;
  if (operation == Operator::multiply) return left * right;
  if (operation == Operator::divide) return left / right;
  if (operation == Operator::power) {
    const double result = std::pow(left, right);
    if (!std::isfinite(result)) throw InputError("a power is no finite real number");
    return result;
  }
  double remainder = std::fmod(left, right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
  if (operation == Operator::modulo) return std::copysign(remainder, right);
  return std::copysign(std::round((left - remainder) / right), left / right);
}

Value arithmetic(Operator operation, const Value& left, const Value& right) {
  const double divisor = real_in(right).value();
  if (divisor == 0 && (operation == Operator::divide || operation == Operator::floor_divide ||
                       operation == Operator::modulo)) {
    throw InputError("division by zero");
  }
  if (left.real() || right.real() || operation == Operator::divide ||
      (operation == Operator::power && divisor < 0)) {
    return real_arithmetic(operation, real_in(left).value(), divisor);
  }
  return integer_arithmetic(operation, integer_in(left).value(), integer_in(right).value());
}

template <class Sequence>
Sequence repeated(const Sequence& once, Index times) {
  Budget::spend_each(times, once.size() * sizeof(once[0]) + 1);
  Sequence result;
  for (Index i = 0; i < times; ++i) result.insert(result.end(), once.begin(), once.end());
  return result;
}

Value added_sequences(const Value& left, const Value& right) {
  if (left.string() && right.string()) {
    if (left.subtype() == right.subtype())
      return {*left.string() + *right.string(), left.subtype()};
    return added_sequences(escaped_for_html(left), escaped_for_html(right));
  }
  if (!are_alike_lists(left, right) || !is_indexed(left))
    refuse_operands(Operator::add, left, right);
  List both = *left.list();
  both.insert(both.end(), right.list()->begin(), right.list()->end());
  return {std::move(both), left.subtype()};
}

}  // namespace

bool are_equal(const Value& left, const Value& right) {
  Budget::spend(sizeof(Value));
  if (left.string()) {
    if (!right.string()) return false;
    Budget::spend(std::min(left.string()->size(), right.string()->size()));
    return is_same_text(*left.string(), *right.string());
  }
  if (are_alike_lists(left, right))
    return std::ranges::equal(*left.list(), *right.list(), are_equal);
  if (left.mapping() && right.mapping()) {
    return left.mapping()->size() == right.mapping()->size() &&
           std::ranges::all_of(*left.mapping(), [&](const auto& entry) {
             const Value* other = find_entry(*right.mapping(), value_of_key(entry.first));
             return other != nullptr && are_equal(entry.second, *other);
           });
  }
  if (real_in(left) && real_in(right)) return std::is_eq(order_of(left, right));
  if (left.fields() && right.fields()) return *left.fields() == *right.fields();
  return left.is_none() ? right.is_none() : left.is_undefined() && right.is_undefined();
}

std::partial_ordering order_of(const Value& left, const Value& right) {
  Budget::spend(sizeof(Value));
  if (integer_in(left) && integer_in(right))
    return integer_in(left).value() <=> integer_in(right).value();
  if (real_in(left) && real_in(right)) return real_in(left).value() <=> real_in(right).value();
  if (left.string() && right.string()) {
    Budget::spend(left.string()->size() + right.string()->size());
    return unmarked(*left.string()) <=> unmarked(*right.string());
  }
  if (!are_alike_lists(left, right)) refuse_operands(Operator::less, left, right);
  const auto [one, other] = std::ranges::mismatch(*left.list(), *right.list(), are_equal);
  if (one != left.list()->end() && other != right.list()->end()) return order_of(*one, *other);
  return left.list()->size() <=> right.list()->size();
}

Value apply_operator(Operator operation, const Value& left, const Value& right) {
  switch (operation) {
    case Operator::equal: return are_equal(left, right);
    case Operator::unequal: return !are_equal(left, right);
    case Operator::less: return std::is_lt(order_of(left, right));
    case Operator::at_most: return std::is_lteq(order_of(left, right));
    case Operator::greater: return std::is_gt(order_of(left, right));
    case Operator::at_least: return std::is_gteq(order_of(left, right));
    case Operator::in: return contains(right, left);
    case Operator::not_in: return !contains(right, left);
    default: break;
  }
  if (real_in(left) && real_in(right)) return arithmetic(operation, left, right);
  if (operation == Operator::add) return added_sequences(left, right);
  if (operation == Operator::modulo && left.string()) return formatted_with_percent(left, right);
  const Value& sequence = is_indexed(left) ? left : right;
  const std::optional<Index> times = integer_in(is_indexed(left) ? right : left);
  if (operation != Operator::multiply || !is_indexed(sequence) || !times)
    refuse_operands(operation, left, right);
  if (sequence.list()) return {repeated(*sequence.list(), times.value()), sequence.subtype()};
  return {repeated(*sequence.string(), times.value()), sequence.subtype()};
}

}  // namespace lockstep::jinja
