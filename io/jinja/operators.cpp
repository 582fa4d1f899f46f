#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "io/jinja/budget.hpp"
#include "io/jinja/strings.hpp"
#include "io/jinja/value.hpp"
#include "io/text/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep::jinja {
namespace {

[[noreturn]] void refuse(const std::string& name, const Value& left, const Value& right) {
  throw InputError(
      fmt::format("'{}' is not supported between {} and {}", name, type_of(left), type_of(right)));
}

/// To Python, a boolean is a number too.
std::optional<Index> number_in(const Value& value) {
  if (value.boolean()) return *value.boolean() ? 1 : 0;
  return value.integer() ? std::optional(*value.integer()) : std::nullopt;
}

bool equal(const Value& left, const Value& right) {
  Budget::spend(sizeof(Value));
  if (left.string() && right.string()) return unmarked(to_text(left)) == unmarked(to_text(right));
  if (left.list() && right.list()) return std::ranges::equal(*left.list(), *right.list(), equal);
  if (left.mapping() && right.mapping()) {
    return left.mapping()->size() == right.mapping()->size() &&
           std::ranges::all_of(*left.mapping(), [&](const auto& entry) {
             return equal(entry.second, element_of(right, entry.first));
           });
  }
  if (left.fields() && right.fields()) return *left.fields() == *right.fields();
  if (number_in(left)) return number_in(left) == number_in(right);
  return left.is_none() ? right.is_none() : left.is_undefined() && right.is_undefined();
}

bool contains(const Value& container, const Value& item) {
  if (container.string()) {
    if (!item.string()) refuse("in", item, container);
    return find_text(unmarked(to_text(container)), unmarked(to_text(item))) != std::string::npos;
  }
  const Value items = items_of(container);
  return std::ranges::any_of(*items.list(), [&](const Value& each) { return equal(each, item); });
}

bool compare(const std::string& name, const Value& left, const Value& right) {
  std::strong_ordering order = std::strong_ordering::equal;
  if (left.string() && right.string()) {
    order = unmarked(to_text(left)) <=> unmarked(to_text(right));
  } else if (number_in(left) && number_in(right)) {
    order = *number_in(left) <=> *number_in(right);
  } else {
    refuse(name, left, right);
  }
  if (std::is_eq(order)) return name.ends_with('=');
  return std::is_lt(order) == name.starts_with('<');
}

Index arithmetic(const std::string& name, Index left, Index right) {
  // Small operands cannot overflow, and templates only count messages.
  if (std::max(std::abs(left), std::abs(right)) >= Index{1} << 31) {
    throw InputError("arithmetic beyond 32 bits is not supported");
  }
  if (name == "+") return left + right;
  if (name == "-") return left - right;
  if (name == "*") return left * right;
  if (right == 0) throw InputError("division by zero");
  const Index remainder = (left % right + right) % right;
  return name == "%" ? remainder : (left - remainder) / right;
}

std::string repeated(const std::string& text, Index times) {
  std::string result;
  for (Index i = 0; i < times; ++i) {
    Budget::spend(text.size() + 1);
    result += text;
  }
  return result;
}

}  // namespace

Value apply_operator(const std::string& name, const Value& left, const Value& right) {
  if (name == "==") return equal(left, right);
  if (name == "!=") return !equal(left, right);
  if (name == "in") return contains(right, left);
  if (name.starts_with('<') || name.starts_with('>')) return compare(name, left, right);
  if (name == "~" || (name == "+" && left.string() && right.string())) {
    return to_text(left) + to_text(right);
  }
  if (name == "+" && left.list() && right.list()) {
    List both = *left.list();
    both.insert(both.end(), right.list()->begin(), right.list()->end());
    return both;
  }
  if (name == "*" && left.string() && right.integer())
    return repeated(*left.string(), *right.integer());
  if (name == "/" || !number_in(left) || !number_in(right)) refuse(name, left, right);
  return arithmetic(name, *number_in(left), *number_in(right));
}

}  // namespace lockstep::jinja
