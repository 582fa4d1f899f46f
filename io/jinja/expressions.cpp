#include <fmt/core.h>

#include "io/jinja/formatting.hpp"
#include "io/jinja/interpreter.hpp"
#include "io/jinja/printing.hpp"

namespace lockstep::jinja {
namespace {

constexpr std::string_view clock_name = "strftime_now";

/// The first release had no subtypes, and no value for a method or a built-in function.
Value as_in_first_release(const Value& value) {
  const bool is_new =
      value.callable() && !value.callable()->macro && value.callable()->name != clock_name;
  return is_new ? Value() : value.as(Subtype::plain);
}

bool is_plain_string(const Value& value) {
  return value.string() && value.subtype() == Subtype::plain;
}

}  // namespace

template <class Action>
Value Interpreter::captured(Generation generation, const Action& action) {
  std::string outer_text = std::exchange(output_.text, "");
  const Generation outer = generation_;
  if (outer != Generation::ignored) generation_ = generation;
  action();
  generation_ = outer;
  return std::exchange(output_.text, std::move(outer_text));
}

Value Interpreter::evaluate(const Node& expression) {
  const Visit visit(*this, expression);
  return follows_first_release_ ? as_in_first_release(compute(expression)) : compute(expression);
}

Value Interpreter::compute(const Node& expression) {
  const std::vector<Node>& parts = expression.children;
  switch (expression.kind) {
    case Kind::literal: return expression.value;
    case Kind::variable: return variable(expression);
    case Kind::element:
    case Kind::attribute:
    case Kind::operation: return combine_two(expression);
    case Kind::slice: return slice(expression);
    case Kind::comparisons: return comparisons_hold(expression);
    case Kind::sum: return sum(expression);
    case Kind::negation: return !is_true(evaluate(parts[0]));
    case Kind::conjunction:
    case Kind::disjunction: {
      Value left = evaluate(parts[0]);
      if (is_true(left) == (expression.kind == Kind::disjunction)) return left;
      return evaluate(parts[1]);
    }
    case Kind::choice: return evaluate(parts[is_true(evaluate(parts[0])) ? 1 : 2]);
    case Kind::function:
    case Kind::invocation: return invoke(expression);
    case Kind::method:
    case Kind::filter:
    case Kind::test: return call_on_subject(expression);
    case Kind::concatenation: return concatenation(expression);
    case Kind::capture:
      return captured(expression.name == "set" ? Generation::ignored : Generation::refused, [&] {
        const Scopes::Inner scope(scopes_);
        execute_whole(parts[0]);
      });
    default: return collection(expression);
  }
}

const Value& Interpreter::operand(const Node& expression, Value& storage) {
  return expression.kind == Kind::literal ? expression.value : storage = evaluate(expression);
}

Value Interpreter::variable(const Node& node) {
  if (const Value* found = scopes_.find(node.symbol)) return *found;
  const bool exists = is_function(node.name) || (today_ && node.name == clock_name);
  return exists ? Value(Callable{Callable::Kind::function, node.name}) : Value();
}

Value Interpreter::collection(const Node& node) {
  List values = arguments_of(node, 0).positional;
  if (node.kind != Kind::mapping)
    return {std::move(values), node.kind == Kind::tuple ? Subtype::tuple : Subtype::plain};
  Mapping entries;
  for (std::size_t i = 0; i < values.size(); i += 2) set_entry(entries, values[i], values[i + 1]);
  return entries;
}

Value Interpreter::combine_two(const Node& node) {
  const Value left = evaluate(node.children[0]);
  Value storage;
  const Value& right = operand(node.children[1], storage);
  if (node.kind == Kind::operation) return apply_operator(node.operation, left, right);
  return node.kind == Kind::element || follows_first_release_ ? element_of(left, right)
                                                              : attribute_of(left, right);
}

Value Interpreter::slice(const Node& node) {
  const Call parts = arguments_of(node, 0);
  return slice_of(parts[0], parts[1], parts[2], parts[3]);
}

// Strings are gathered in one buffer, since templates add many in a row.
Value Interpreter::sum(const Node& node) {
  Value total = evaluate(node.children[0]);
  std::string text;
  bool is_gathering = is_plain_string(total);
  if (is_gathering) append_text(text, total);
  for (std::size_t i = 1; i < node.children.size(); ++i) {
    Value storage;
    const Value& next = operand(node.children[i], storage);
    if (is_gathering && is_plain_string(next)) {
      append_text(text, next);
      continue;
    }
    if (std::exchange(is_gathering, false)) total = std::exchange(text, "");
    total = apply_operator(Operator::add, total, next);
  }
  return is_gathering ? Value(std::move(text)) : std::move(total);
}

Value Interpreter::concatenation(const Node& node) {
  std::string text;
  Value storage;
  for (const Node& part : node.children) append_text(text, operand(part, storage));
  return text;
}

bool Interpreter::comparisons_hold(const Node& node) {
  Value left = evaluate(node.children[0]);
  for (std::size_t i = 1; i < node.children.size(); ++i) {
    Value right = evaluate(node.children[i].children[0]);
    if (!is_true(apply_operator(node.children[i].operation, left, right))) return false;
    left = std::move(right);
  }
  return true;
}

Call Interpreter::arguments_of(const Node& node, std::size_t first) {
  Call call{.name = node.name, .follows_first_release = follows_first_release_};
  call.positional.reserve(node.children.size() - first);
  for (std::size_t i = first; i < node.children.size(); ++i) {
    const Node& argument = node.children[i];
    if (argument.kind == Kind::named) {
      call.named.emplace_back(argument.name, evaluate(argument.children[0]));
    } else if (argument.kind != Kind::unpacked) {
      call.positional.push_back(evaluate(argument));
    } else if (const Value value = evaluate(argument.children[0]); argument.name == "*") {
      const Value items = items_of(value);
      Budget::spend(sizeof(Value) * items.list()->size());
      call.positional.insert(call.positional.end(), items.list()->begin(), items.list()->end());
    } else {
      if (!value.mapping()) throw InputError(fmt::format("'**' cannot unpack {}", type_of(value)));
      for (const auto& [key, each] : *value.mapping())
        set_entry(call.named, to_text(value_of_key(key)), each);
    }
  }
  return call;
}

Value Interpreter::call_on_subject(const Node& node) {
  const Value subject = evaluate(node.children[0]);
  Call call = arguments_of(node, 1);
  line_ = node.line;
  if (node.kind == Kind::test) return passes_test(subject, std::move(call));
  return node.kind == Kind::filter ? apply_filter(subject, std::move(call))
                                   : call_method(subject, std::move(call));
}

Value Interpreter::invoke(const Node& node) {
  const bool has_name = node.kind == Kind::function;
  const Value callee = has_name ? variable(node) : evaluate(node.children[0]);
  Call call = arguments_of(node, has_name ? 0 : 1);
  if (is_macro_or_loop(callee))
    return captured(Generation::refused, [&] { write_call(callee, std::move(call)); });
  if (callee.callable() && callee.callable()->kind == Callable::Kind::function) {
    call.name = callee.callable()->name;
    if (call.name == clock_name) return formatted_date(call.text(0), today_.value());
  }
  return call_function(std::move(call));
}

}  // namespace lockstep::jinja
