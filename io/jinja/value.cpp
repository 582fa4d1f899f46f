#include "io/jinja/value.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep::jinja {
namespace {

constexpr std::size_t longest_list = std::size_t{1} << 20;

[[noreturn]] void refuse(const std::string& name, const Value& left, const Value& right) {
  throw InputError(
      fmt::format("'{}' is not supported between {} and {}", name, type_of(left), type_of(right)));
}

bool equal(const Value& left, const Value& right) {
  if (left.is_string() && right.is_string()) return unmarked(left) == unmarked(right);
  return left.is_discarded() ? right.is_discarded() : left == right;
}

bool contains(const Value& container, const Value& item) {
  if (container.is_string()) {
    if (!item.is_string()) refuse("in", item, container);
    return unmarked(container).find(unmarked(item)) != std::string::npos;
  }
  const Value items = items_of(container);
  return std::any_of(items.begin(), items.end(),
                     [&](const Value& each) { return equal(each, item); });
}

Value concatenate(const std::string& left, const std::string& right) {
  if (left.size() + right.size() > longest_text) throw InputError("a string grew past 256 MiB");
  return left + right;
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

bool compare(const std::string& name, const Value& left, const Value& right) {
  const bool comparable =
      left.is_string() ? right.is_string() : left.is_number() && right.is_number();
  if (!comparable) refuse(name, left, right);
  if (name == "<") return left < right;
  if (name == ">") return left > right;
  return name == "<=" ? left <= right : left >= right;
}

Value characters_of(std::string_view text) {
  Value characters = Value::array();
  while (!text.empty()) {
    char32_t ignored = 0;
    const std::size_t mark = text.starts_with(plain_mark) ? 1 : 0;
    const std::size_t length =
        std::max<std::size_t>(1, mark + first_character(text.substr(mark), ignored));
    characters.push_back(text.substr(0, length));
    text.remove_prefix(length);
  }
  return characters;
}

}  // namespace

const char* type_of(const Value& value) {
  if (value.is_discarded()) return "an undefined value";
  if (value.is_null()) return "none";
  if (value.is_array()) return "a list";
  if (value.is_object()) return "a mapping";
  if (value.is_string()) return "a string";
  return value.is_boolean() ? "a boolean" : "a number";
}

bool is_true(const Value& value) {
  if (value.is_discarded()) return false;
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number()) return value != 0;
  return value.is_string() ? !value.get_ref<const std::string&>().empty() : !value.empty();
}

std::string to_text(const Value& value) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_discarded()) return "";
  if (value.is_null()) return "None";
  if (value.is_boolean()) return value.get<bool>() ? "True" : "False";
  if (value.is_number_integer()) return value.dump();
  throw InputError(fmt::format("printing {} is not supported", type_of(value)));
}

Value items_of(const Value& value) {
  if (value.is_array()) return value;
  if (value.is_string()) return characters_of(value.get_ref<const std::string&>());
  Value keys = Value::array();
  if (value.is_discarded()) return keys;
  if (!value.is_object()) throw InputError(fmt::format("cannot iterate over {}", type_of(value)));
  for (const auto& item : value.items()) keys.push_back(item.key());
  return keys;
}

Value apply_operator(const std::string& name, const Value& left, const Value& right) {
  if (name == "==") return equal(left, right);
  if (name == "!=") return !equal(left, right);
  if (name == "in") return contains(right, left);
  if (name.starts_with('<') || name.starts_with('>')) return compare(name, left, right);
  if (name == "~" || (name == "+" && left.is_string() && right.is_string())) {
    return concatenate(to_text(left), to_text(right));
  }
  if (name == "+" && left.is_array() && right.is_array()) {
    if (left.size() + right.size() > longest_list) throw InputError("a list grew too long");
    Value both = left;
    both.insert(both.end(), right.begin(), right.end());
    return both;
  }
  if (name == "/" || !left.is_number_integer() || !right.is_number_integer()) {
    refuse(name, left, right);
  }
  return arithmetic(name, left.get<Index>(), right.get<Index>());
}

Value element_of(const Value& container, const Value& key) {
  if (container.is_discarded()) {
    throw InputError(fmt::format("cannot look up '{}' in an undefined value", to_text(key)));
  }
  if (container.is_object() && key.is_string()) {
    const auto found = container.find(key.get_ref<const std::string&>());
    return found == container.end() ? undefined() : *found;
  }
  if (!key.is_number_integer()) return undefined();
  if (container.is_string()) return element_of(items_of(container), key);
  if (!container.is_array()) return undefined();
  const Index count = std::ssize(container);
  const Index index = key.get<Index>() + (key < 0 ? count : 0);
  return index >= 0 && index < count ? container[index] : undefined();
}

Value slice_of(const Value& sequence, const Value& start, const Value& stop, const Value& step) {
  const auto is_bound = [](const Value& bound) {
    return bound.is_null() || bound.is_number_integer();
  };
  if (!(sequence.is_array() || sequence.is_string()) || !is_bound(start) || !is_bound(stop) ||
      !is_bound(step) || step == 0) {
    throw InputError(fmt::format("cannot slice {} with these bounds", type_of(sequence)));
  }
  const Value items = items_of(sequence);
  const Index count = std::ssize(items);
  const Index stride = step.is_null() ? 1 : step.get<Index>();
  const Index lowest = stride > 0 ? 0 : -1;
  const Index highest = lowest + count;
  const auto position = [&](const Value& bound, Index fallback) {
    if (bound.is_null()) return fallback;
    return std::clamp(bound.get<Index>() + (bound < 0 ? count : 0), lowest, highest);
  };
  const Index end = position(stop, stride > 0 ? highest : lowest);
  Value chosen = Value::array();
  for (Index i = position(start, stride > 0 ? lowest : highest); stride > 0 ? i < end : i > end;
       i += stride) {
    chosen.push_back(items[i]);
  }
  if (sequence.is_array()) return chosen;
  std::string text;
  for (const Value& character : chosen) text += to_text(character);
  return text;
}

}  // namespace lockstep::jinja
