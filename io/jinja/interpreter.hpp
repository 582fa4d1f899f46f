#pragma once

#include "io/jinja/budget.hpp"
#include "io/jinja/call.hpp"
#include "io/jinja/scopes.hpp"
#include "io/jinja/template.hpp"
#include "model/core/errors.hpp"

namespace lockstep::jinja {

/// One rendering. statements.cpp and expressions.cpp define its two halves.
class Interpreter {
 public:
  Interpreter(const Syntax& syntax, const Mapping& variables,
              std::optional<std::chrono::year_month_day> today, bool follows_first_release);

  Rendering run();

 private:
  using Kind = Node::Kind;
  enum class Flow { onward, next_item, out_of_loop };
  /// What becomes of a generation block, by where its text goes.
  enum class Generation { reported, ignored, refused };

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

  Flow execute(const Node& statement);
  /// For a body that no `break` or `continue` may leave.
  void execute_whole(const Node& body);
  void write(const Node& expression);
  void write_generation(const Node& body);
  void bind(const Node& target, Value value);
  Flow run_with(const Node& with);
  Flow run_loop(const Node& node, const Value& items, std::size_t scope, Index depth);
  Value macro_here(const Node& macro) const;
  /// Writes the output of a macro, or of a recursive loop.
  void write_call(const Value& callee, Call call);
  void bind_arguments(const Node& macro, Call call);

  Value evaluate(const Node& expression);
  Value compute(const Node& expression);
  /// A literal is lent, since threads would contend for its count of references.
  const Value& operand(const Node& expression, Value& storage);
  Value variable(const Node& node);
  Value collection(const Node& node);
  Value combine_two(const Node& node);
  Value slice(const Node& node);
  Value sum(const Node& node);
  Value concatenation(const Node& node);
  bool comparisons_hold(const Node& node);
  Call arguments_of(const Node& node, std::size_t first);
  Value call_on_subject(const Node& node);
  Value invoke(const Node& node);
  /// The text that `action` writes.
  template <class Action>
  Value captured(Generation generation, const Action& action);

  const Syntax& syntax_;
  std::optional<std::chrono::year_month_day> today_;
  bool follows_first_release_;
  Budget budget_;
  Scopes scopes_;
  Rendering output_;
  Generation generation_ = Generation::reported;
  int line_ = 1;
  int depth_ = 0;
};

/// Whether calling it writes text.
inline bool is_macro_or_loop(const Value& value) {
  return value.loop() || (value.callable() && value.callable()->macro);
}

}  // namespace lockstep::jinja
