#include "io/jinja/template.hpp"

#include <algorithm>
#include <ctime>
#include <iomanip>
#include <sstream>

#include "io/jinja/budget.hpp"
#include "io/jinja/call.hpp"
#include "io/jinja/lexer.hpp"
#include "io/text/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep::jinja {
namespace {

using Kind = Node::Kind;

Mapping loop_state(const List& items, Index i) {
  const Index count = std::ssize(items);
  return {{"index0", i},
          {"index", i + 1},
          {"first", i == 0},
          {"last", i == count - 1},
          {"length", count},
          {"revindex0", count - 1 - i},
          {"revindex", count - i},
          {"depth", 1},
          {"depth0", 0},
          {"previtem", i > 0 ? items[i - 1] : Value()},
          {"nextitem", i + 1 < count ? items[i + 1] : Value()}};
}

Mapping mapping_of(const List& keys_and_values) {
  Mapping mapping;
  for (std::size_t i = 0; i < keys_and_values.size(); i += 2) {
    if (!keys_and_values[i].string()) throw InputError("only strings are supported as keys");
    const std::string key = to_text(keys_and_values[i]);
    if (key != unmarked(key)) throw InputError("a special token in a key is not supported");
    Budget::spend(mapping.size() * (key.size() + 1));
    auto entry = std::ranges::find(mapping, key, &Mapping::value_type::first);
    if (entry == mapping.end()) entry = mapping.emplace(entry, key, Value());
    entry->second = keys_and_values[i + 1];
  }
  return mapping;
}

class Interpreter {
 public:
  explicit Interpreter(const Mapping& variables, std::optional<std::chrono::year_month_day> today)
      : budget_(bytes_in(variables)),
        scopes_(1, Scope(variables.begin(), variables.end())),
        today_(today) {
    if (today) scopes_[0].emplace("strftime_now", true);
  }

  Rendering run(const Node& root) {
    try {
      std::string text = captured(root);
      return {std::move(text), std::move(generated_)};
    } catch (const InputError& error) {
      fail_at(line_, error.what());
    }
  }

 private:
  using Scope = std::map<std::string, Value>;
  enum class Flow { onward, next_item, out_of_loop };

  struct Macro {
    const Node* node = nullptr;
    std::size_t scopes = 1;  ///< Those around its definition.
  };

  /// Counts a step, and bounds the recursion of macros.
  class Visit {
   public:
    Visit(Interpreter& interpreter, const Node& node) : depth_(interpreter.depth_) {
      interpreter.line_ = node.line;
      interpreter.budget_.step();
      if (++depth_ > 1000) throw InputError("macros are nested too deeply");
    }
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit() { --depth_; }

   private:
    int& depth_;
  };

  /// A macro sees its own variables and the template's, but not its caller's.
  Value find(const std::string& name) const {
    for (std::size_t scope = scopes_.size(); scope-- > 0;) {
      if (scope >= outer_scopes_ && scope < macro_scope_) continue;
      if (const auto found = scopes_[scope].find(name); found != scopes_[scope].end()) {
        return found->second;
      }
    }
    return {};
  }

  std::string captured(const Node& body) {
    std::string outer = std::exchange(output_, "");
    if (execute(body) != Flow::onward) throw InputError("break or continue is outside its loop");
    return std::exchange(output_, std::move(outer));
  }

  Flow execute(const Node& node) {
    const Visit visit(*this, node);
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Kind::output:
        output_ += to_text(evaluate(parts[0]));
        budget_.check_output(output_.size());
        break;
      case Kind::generation: {
        const std::string text = to_text(evaluate(parts[0]));
        if (captures_ == 0 && macro_scope_ == 0)
          generated_.emplace_back(output_.size(), output_.size() + text.size());
        output_ += text;
        budget_.check_output(output_.size());
        break;
      }
      case Kind::branch: return execute(parts[is_true(evaluate(parts[0])) ? 1 : 2]);
      case Kind::loop: return run_loop(parts);
      case Kind::jump: return node.name == "break" ? Flow::out_of_loop : Flow::next_item;
      case Kind::assignment: assign(node); break;
      case Kind::macro:
        if (scopes_.size() > 1 + captures_)
          throw InputError("a macro inside a loop or macro is not supported");
        macros_[node.name] = {&node, scopes_.size()};
        scopes_.back()[node.name] = true;
        break;
      default:
        for (const Node& statement : parts) {
          if (const Flow flow = execute(statement); flow != Flow::onward) return flow;
        }
    }
    return Flow::onward;
  }

  void assign(const Node& node) {
    Value value = evaluate(node.children[1]);
    if (node.name.empty()) return bind(node.children[0].children, value);
    const Value owner = evaluate(node.children[0].children[0]);
    if (!owner.fields())
      throw InputError(node.children[0].children[0].name + " is not a namespace");
    value.require_storable();
    (**owner.fields())[node.name] = std::move(value);
  }

  void bind(const std::vector<Node>& variables, const Value& value) {
    const bool unpacks = variables.size() > 1;
    if (unpacks && (!value.list() || value.list()->size() != variables.size())) {
      throw InputError("a value does not match the variables that it is unpacked into");
    }
    for (std::size_t i = 0; i < variables.size(); ++i) {
      budget_.step();
      scopes_.back()[variables[i].name] = unpacks ? (*value.list())[i] : value;
    }
  }

  /// Each iteration has a scope of its own; what it sets is gone afterwards.
  Flow run_loop(const std::vector<Node>& parts) {
    const std::vector<Node>& variables = parts[0].children;
    const Value all = items_of(evaluate(parts[1]));
    List items;
    scopes_.emplace_back();
    for (const Value& item : *all.list()) {
      bind(variables, item);
      if (is_true(evaluate(parts[2]))) items.push_back(item);
    }
    for (Index i = 0; i < std::ssize(items); ++i) {
      scopes_.back() = {{"loop", loop_state(items, i)}};
      bind(variables, items[i]);
      if (execute(parts[3]) == Flow::out_of_loop) break;
    }
    scopes_.back().clear();
    const Flow flow = items.empty() ? execute(parts[4]) : Flow::onward;
    scopes_.pop_back();
    return flow;
  }

  Value call_macro(const Macro& called, const Call& call) {
    const Node& macro = *called.node;
    const std::size_t callers = std::exchange(outer_scopes_, called.scopes);
    const std::vector<Node>& parameters = macro.children[0].children;
    const std::size_t outer = std::exchange(macro_scope_, scopes_.size());
    scopes_.emplace_back(call.named.begin(), call.named.end());
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (scopes_.back().contains(parameters[i].name)) continue;
      Value value = i < call.positional.size() ? call[i] : evaluate(parameters[i].children[0]);
      scopes_.back()[parameters[i].name] = std::move(value);
    }
    if (std::max(scopes_.back().size(), call.positional.size()) > parameters.size()) {
      call.refuse("macro");
    }
    Value text = captured(macro.children[1]);
    scopes_.pop_back();
    macro_scope_ = outer;
    outer_scopes_ = callers;
    return text;
  }

  Call call_of(const Node& node) {
    Call call{node.name};
    for (const Node& argument : node.children) {
      if (argument.kind == Kind::named) {
        call.named.emplace_back(argument.name, evaluate(argument.children[0]));
      } else {
        call.positional.push_back(evaluate(argument));
      }
    }
    return call;
  }

  /// Handles the nodes that do not evaluate all their children.
  Value evaluate(const Node& node) {
    const Visit visit(*this, node);
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Kind::literal: return node.value;
      case Kind::variable: return find(node.name);
      case Kind::conjunction:
      case Kind::disjunction: {
        Value left = evaluate(parts[0]);
        return is_true(left) == (node.kind == Kind::disjunction) ? left : evaluate(parts[1]);
      }
      case Kind::choice: return evaluate(parts[is_true(evaluate(parts[0])) ? 1 : 2]);
      case Kind::capture: {
        scopes_.emplace_back();
        ++captures_;
        Value text = captured(parts[0]);
        --captures_;
        scopes_.pop_back();
        return text;
      }
      default: return combine(node.kind, call_of(node));
    }
  }

  Value combine(Kind kind, Call call) {
    List& values = call.positional;
    switch (kind) {
      case Kind::list: return std::move(values);
      case Kind::mapping: return mapping_of(values);
      case Kind::element: return element_of(values[0], values[1]);
      case Kind::slice: return slice_of(values[0], values[1], values[2], values[3]);
      case Kind::operation: return apply_operator(call.name, values[0], values[1]);
      case Kind::negation: return !is_true(values[0]);
      case Kind::function:
        if (today_ && call.is("strftime_now", 1) && is_true(find(call.name))) {
          const std::time_t midnight =
              std::chrono::system_clock::to_time_t(std::chrono::sys_days(*today_));
          std::tm time{};
          std::ostringstream text;
          text << std::put_time(gmtime_r(&midnight, &time), call.text(0).c_str());
          return text.str();
        }
        return macros_.contains(call.name) ? call_macro(macros_[call.name], call)
                                           : call_function(call);
      default: break;
    }
    const Value subject = std::move(values.front());
    values.erase(values.begin());
    if (kind == Kind::method) return call_method(subject, call);
    return kind == Kind::filter ? apply_filter(subject, call) : passes_test(subject, call);
  }

  Budget budget_;
  std::vector<Scope> scopes_;
  std::optional<std::chrono::year_month_day> today_;
  std::vector<std::pair<std::size_t, std::size_t>> generated_;
  std::size_t macro_scope_ = 0;
  std::size_t outer_scopes_ = 1;
  std::size_t captures_ = 0;  ///< Open blocks of `set`.
  std::map<std::string, Macro> macros_;
  std::string output_;
  int line_ = 1;
  int depth_ = 0;
};

template <class Test>
bool any_node(const Node& node, const Test& test) {
  return test(node) || std::ranges::any_of(
                           node.children, [&](const Node& child) { return any_node(child, test); });
}

}  // namespace

Rendering Template::render(const Mapping& variables,
                           std::optional<std::chrono::year_month_day> today) const {
  return Interpreter(variables, today).run(root_);
}

bool Template::mentions(std::string_view name) const {
  return any_node(root_, [&](const Node& node) {
    return (node.kind == Kind::variable || node.kind == Kind::function) && node.name == name;
  });
}

bool Template::has_generation_blocks() const {
  return any_node(root_, [](const Node& node) { return node.kind == Kind::generation; });
}

}  // namespace lockstep::jinja
