#include "io/jinja/template.hpp"

#include <algorithm>
#include <span>

#include "io/jinja/builtins.hpp"
#include "io/jinja/lexer.hpp"
#include "model/core/errors.hpp"
#include "model/core/numbers.hpp"

namespace lockstep::jinja {
namespace {

using Kind = Node::Kind;

class Interpreter {
 public:
  explicit Interpreter(const Value& variables) { scopes_.push_back(variables); }

  std::string run(const Node& root) {
    try {
      execute(root);
    } catch (const InputError& error) {
      fail_at(line_, error.what());
    }
    return std::move(output_);
  }

 private:
  void enter(const Node& node) {
    constexpr Index most_steps = 10'000'000;
    line_ = node.line;
    if (++steps_ > most_steps) throw InputError("the template ran for over 10 million steps");
  }

  Value* find(const std::string& name) {
    const auto innermost = std::find_if(scopes_.rbegin(), scopes_.rend(),
                                        [&](const Value& scope) { return scope.contains(name); });
    return innermost == scopes_.rend() ? nullptr : &innermost->at(name);
  }

  void execute(const Node& node) {
    enter(node);
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Kind::output:
        output_ += to_text(evaluate(parts[0]));
        if (output_.size() > longest_text) throw InputError("the output grew past 256 MiB");
        break;
      case Kind::branch: execute(parts[is_true(evaluate(parts[0])) ? 1 : 2]); break;
      case Kind::loop: run_loop(parts); break;
      case Kind::assignment: assign(node); break;
      default:
        for (const Node& statement : parts) execute(statement);
    }
  }

  void assign(const Node& node) {
    Value value = evaluate(node.children[0]);
    if (node.children.size() == 1) {
      scopes_.back()[node.name] = std::move(value);
      return;
    }
    Value* owner = find(node.name);
    if (owner == nullptr || !owner->is_object())
      throw InputError(node.name + " is not a namespace");
    (*owner)[to_text(node.children[1].value)] = std::move(value);
  }

  /// Opens the scope of one iteration; what it sets is gone afterwards.
  void bind(const std::vector<Node>& variables, const Value& item) {
    Value& scope = scopes_.emplace_back(Value::object());
    if (variables.size() == 1) {
      scope[variables[0].name] = item;
      return;
    }
    if (!item.is_array() || item.size() != variables.size()) {
      throw InputError("a loop's item does not match its variables");
    }
    for (std::size_t i = 0; i < variables.size(); ++i) scope[variables[i].name] = item[i];
  }

  void run_loop(const std::vector<Node>& parts) {
    const std::vector<Node>& variables = parts[0].children;
    Value items = Value::array();
    for (const Value& item : items_of(evaluate(parts[1]))) {
      bind(variables, item);
      if (is_true(evaluate(parts[2]))) items.push_back(item);
      scopes_.pop_back();
    }
    const Index count = std::ssize(items);
    for (Index i = 0; i < count; ++i) {
      bind(variables, items[i]);
      scopes_.back()["loop"] = {{"index0", i},
                                {"index", i + 1},
                                {"revindex0", count - 1 - i},
                                {"revindex", count - i},
                                {"first", i == 0},
                                {"last", i == count - 1},
                                {"length", count},
                                {"depth", 1},
                                {"depth0", 0},
                                {"previtem", i > 0 ? items[i - 1] : undefined()},
                                {"nextitem", i + 1 < count ? items[i + 1] : undefined()}};
      execute(parts[3]);
      scopes_.pop_back();
    }
    if (count > 0) return;
    scopes_.push_back(Value::object());
    execute(parts[4]);
    scopes_.pop_back();
  }

  Arguments arguments_of(std::span<const Node> nodes) {
    Arguments arguments;
    for (const Node& node : nodes) {
      if (node.kind == Kind::named) {
        arguments.named[node.name] = evaluate(node.children[0]);
      } else {
        arguments.positional.push_back(evaluate(node));
      }
    }
    return arguments;
  }

  /// Handles the nodes that do not evaluate all their children.
  Value evaluate(const Node& node) {
    enter(node);
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Kind::literal: return node.value;
      case Kind::variable: {
        const Value* value = find(node.name);
        return value == nullptr ? undefined() : *value;
      }
      case Kind::conjunction:
      case Kind::disjunction: {
        Value left = evaluate(parts[0]);
        return is_true(left) == (node.kind == Kind::disjunction) ? left : evaluate(parts[1]);
      }
      case Kind::choice: return evaluate(parts[is_true(evaluate(parts[0])) ? 1 : 2]);
      default: return combine(node, arguments_of(parts));
    }
  }

  static Value combine(const Node& node, Arguments arguments) {
    std::vector<Value>& values = arguments.positional;
    switch (node.kind) {
      case Kind::list: return values;
      case Kind::mapping: return mapping_of(values);
      case Kind::element: return element_of(values[0], values[1]);
      case Kind::slice: return slice_of(values[0], values[1], values[2], values[3]);
      case Kind::operation: return apply_operator(node.name, values[0], values[1]);
      case Kind::negation: return !is_true(values[0]);
      case Kind::function: return call_function(node.name, arguments);
      default: break;
    }
    const Value subject = std::move(values.front());
    values.erase(values.begin());
    if (node.kind == Kind::method) return call_method(node.name, subject, arguments);
    if (node.kind == Kind::filter) return apply_filter(node.name, subject, arguments);
    return passes_test(node.name, subject, arguments);
  }

  static Value mapping_of(const std::vector<Value>& keys_and_values) {
    Value mapping = Value::object();
    for (std::size_t i = 0; i < keys_and_values.size(); i += 2) {
      if (!keys_and_values[i].is_string()) throw InputError("only strings are supported as keys");
      mapping[to_text(keys_and_values[i])] = keys_and_values[i + 1];
    }
    return mapping;
  }

  std::vector<Value> scopes_;
  std::string output_;
  int line_ = 1;
  Index steps_ = 0;
};

}  // namespace

std::string Template::render(const Value& variables) const {
  return Interpreter(variables).run(root_);
}

}  // namespace lockstep::jinja
