#include <algorithm>

#include "io/jinja/interpreter.hpp"
#include "io/jinja/lexer.hpp"
#include "io/jinja/loop.hpp"
#include "io/jinja/printing.hpp"
#include "io/jinja/strings.hpp"

namespace lockstep::jinja {
namespace {

std::size_t bytes_of_variables(const Mapping& variables) {
  std::size_t bytes = sizeof(Value);
  for (const auto& [name, value] : variables) bytes += name.size() + bytes_in(value);
  return bytes;
}

std::optional<Value> take_named(Call& call, std::string_view name) {
  Budget::spend(call.named.size());
  const auto found = std::ranges::find_if(
      call.named, [&](const auto& each) { return is_same_text(each.first, name); });
  if (found == call.named.end()) return std::nullopt;
  Value value = std::move(found->second);
  call.named.erase(found);
  return value;
}

}  // namespace

Interpreter::Interpreter(const Syntax& syntax, const Mapping& variables,
                         std::optional<std::chrono::year_month_day> today,
                         bool follows_first_release)
    : syntax_(syntax),
      today_(today),
      follows_first_release_(follows_first_release),
      budget_(bytes_of_variables(variables)) {
  for (const auto& [name, value] : variables) {
    const auto symbol = syntax.symbols.find(name);
    if (symbol != syntax.symbols.end() && scopes_.find(symbol->second.number) == nullptr)
      scopes_.set(symbol->second.number, value);
  }
}

Rendering Interpreter::run() {
  try {
    execute_whole(syntax_.root);
  } catch (const InputError& error) {
    fail_at(line_, error.what());
  }
  return std::move(output_);
}

Interpreter::Flow Interpreter::execute(const Node& statement) {
  const Visit visit(*this, statement);
  const std::vector<Node>& parts = statement.children;
  switch (statement.kind) {
    case Kind::output: write(parts[0]); break;
    case Kind::generation: write_generation(parts[0]); break;
    case Kind::branch: return execute(parts[is_true(evaluate(parts[0])) ? 1 : 2]);
    case Kind::loop: return run_loop(statement, evaluate(parts[1]), scopes_.innermost(), 0);
    case Kind::with: return run_with(statement);
    case Kind::jump: return statement.name == "break" ? Flow::out_of_loop : Flow::next_item;
    case Kind::assignment: bind(parts[0], evaluate(parts[1])); break;
    case Kind::macro: scopes_.set(statement.symbol, macro_here(statement)); break;
    case Kind::call: {
      Call call = arguments_of(parts[0], 0);
      call.named.emplace_back("caller", macro_here(parts[1]));
      write_call(variable(parts[0]), std::move(call));
      break;
    }
    default:
      for (const Node& each : parts) {
        if (const Flow flow = execute(each); flow != Flow::onward) return flow;
      }
  }
  return Flow::onward;
}

void Interpreter::execute_whole(const Node& body) {
  if (execute(body) != Flow::onward) throw InputError("break or continue is outside its loop");
}

// A macro writes straight to the output where it can, so its generation blocks have a place there.
void Interpreter::write(const Node& expression) {
  const Visit visit(*this, expression);
  const std::vector<Node>& parts = expression.children;
  if (expression.kind == Kind::choice) return write(parts[is_true(evaluate(parts[0])) ? 1 : 2]);
  if (expression.kind == Kind::concatenation) {
    for (const Node& part : parts) write(part);
    return;
  }
  if (expression.kind == Kind::function) {
    if (const Value callee = variable(expression); is_macro_or_loop(callee))
      return write_call(callee, arguments_of(expression, 0));
  }
  Value storage;
  const Value& value = operand(expression, storage);
  append_text(output_.text, value);
  budget_.check_output(output_.text.size());
}

void Interpreter::write_generation(const Node& body) {
  if (generation_ == Generation::refused && !follows_first_release_) {
    throw InputError(
        "the text of a generation block goes through a filter or an expression, so its place in "
        "the output is not known");
  }
  const std::size_t begin = output_.text.size();
  const Generation outer = std::exchange(generation_, Generation::ignored);
  const Scopes::Inner scope(scopes_);
  execute_whole(body);
  generation_ = outer;
  if (outer == Generation::reported) output_.generated.emplace_back(begin, output_.text.size());
}

void Interpreter::bind(const Node& target, Value value) {
  budget_.step();
  if (target.kind == Kind::target) return scopes_.set(target.symbol, std::move(value));
  if (target.kind == Kind::field) {
    const Value owner = variable(target.children[0]);
    if (!owner.fields()) throw InputError(target.children[0].name + " is not a namespace");
    value.require_storable();
    (**owner.fields())[target.name] = std::move(value);
    return;
  }
  const Value items = items_of(value);
  if (items.list()->size() != target.children.size()) {
    throw InputError("a value does not match the variables that it is unpacked into");
  }
  for (std::size_t i = 0; i < target.children.size(); ++i)
    bind(target.children[i], (*items.list())[i]);
}

Interpreter::Flow Interpreter::run_with(const Node& with) {
  const std::vector<Node>& assignments = with.children[0].children;
  List values;
  values.reserve(assignments.size());
  for (const Node& each : assignments) values.push_back(evaluate(each.children[1]));
  const Scopes::Inner scope(scopes_);
  for (std::size_t i = 0; i < values.size(); ++i) bind(assignments[i].children[0], values[i]);
  return execute(with.children[1]);
}

// Each iteration has a scope of its own; what it sets is gone afterwards.
Interpreter::Flow Interpreter::run_loop(const Node& node, const Value& items, std::size_t scope,
                                        Index depth) {
  const std::vector<Node>& parts = node.children;
  Loop::Condition condition;
  if (parts[2].kind != Kind::literal || !is_true(parts[2].value)) {
    condition = [&](const Value& item) {
      const Scopes::Inner inner(scopes_, scope);
      bind(parts[0], item);
      return is_true(evaluate(parts[2]));
    };
  }
  Loop loop(items, std::move(condition), node, scope, depth);
  // Jinja runs `else` unless some iteration reached the end of the body.
  bool skips_else = follows_first_release_ && loop.length() > 0;
  for (Flow flow = Flow::onward; flow != Flow::out_of_loop && loop.advance();) {
    const Scopes::Inner inner(scopes_, scope);
    scopes_.set(Syntax::loop_symbol, Value(&loop));
    bind(parts[0], loop.item());
    flow = execute(parts[3]);
    skips_else = skips_else || flow == Flow::onward;
  }
  if (skips_else) return Flow::onward;
  const Scopes::Inner inner(scopes_, scope);
  return execute(parts[4]);
}

Value Interpreter::macro_here(const Node& macro) const {
  return Value(Callable{Callable::Kind::macro, macro.name, &macro, scopes_.serial()});
}

void Interpreter::write_call(const Value& callee, Call call) {
  if (!is_macro_or_loop(callee)) call.refuse("macro");
  if (const Loop* loop = callee.loop()) {
    if (loop->node().name != "recursive") throw InputError("only a recursive loop can be called");
    run_loop(loop->node(), call[0], loop->scope(), loop->depth() + 1);
    return;
  }
  const Node& macro = *callee.callable()->macro;
  const Scopes::Inner scope(scopes_, scopes_.with_serial(callee.callable()->scope));
  bind_arguments(macro, std::move(call));
  execute_whole(macro.children[1]);
}

void Interpreter::bind_arguments(const Node& macro, Call call) {
  const std::vector<Node>& parameters = macro.children[0].children;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    std::optional<Value> given = take_named(call, parameters[i].name);
    if (!given) given = i < call.positional.size() ? call[i] : evaluate(parameters[i].children[0]);
    scopes_.set(parameters[i].symbol, std::move(given.value()));
  }
  const Index used = std::min(std::ssize(parameters), std::ssize(call.positional));
  List further(call.positional.begin() + used, call.positional.end());
  for (const Node& special : macro.children[2].children) {
    scopes_.set(special.symbol,
                special.name == "caller"    ? take_named(call, "caller").value_or(Value())
                : special.name == "varargs" ? Value(std::exchange(further, {}), Subtype::tuple)
                                            : Value(std::exchange(call.named, {})));
  }
  if (!further.empty() || !call.named.empty()) call.refuse("macro");
}

}  // namespace lockstep::jinja
