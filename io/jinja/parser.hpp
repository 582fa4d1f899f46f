#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "io/jinja/operators.hpp"
#include "io/jinja/value.hpp"

namespace lockstep::jinja {

/// A node of a template's syntax tree. The comments give `name` and the children.
struct Node {
  enum class Kind {
    // Expressions
    literal,        // `value`
    variable,       // name
    list,           // elements
    tuple,          // elements
    mapping,        // key, value, key, value, ...
    element,        // container, key
    attribute,      // container, name
    slice,          // sequence, start, stop, step
    operation,      // left, right
    comparisons,    // first operand, then an operation with only its right operand for each
    sum,            // the operands of `+`
    concatenation,  // the operands of `~`
    negation,       // operand
    conjunction,    // left, right
    disjunction,    // left, right
    choice,         // condition, if true, if false
    function,       // name; arguments
    invocation,     // what is called, arguments
    method,         // name; subject, arguments
    filter,         // name; subject, arguments
    test,           // name; subject, arguments
    capture,        // statements, whose output is the value; named `set` in such a block
    // Arguments, and what is assigned to
    named,     // name; value
    unpacked,  // `*` or `**`; value
    target,    // name
    field,     // name; namespace
    // Statements
    sequence,    // statements
    output,      // expression
    generation,  // statements
    branch,      // condition, then, else
    loop,        // perhaps `recursive`; target, items, condition, body, else
    assignment,  // target, value
    with,        // sequence of assignments, body
    jump,        // break or continue
    macro,       // name; list of named defaults, body, list of the special variables that it reads
    call,        // function, the macro `caller`
  };

  Kind kind;
  int line;
  std::string name = {};
  std::vector<Node> children = {};
  Value value = {};
  Operator operation = {};
  std::size_t symbol = 0;  ///< The number of a name that a scope can hold.
};

template <class Test>
bool has_node(const Node& tree, const Test& test) {
  bool is_found = test(tree);
  for (auto child = tree.children.begin(); !is_found && child != tree.children.end(); ++child) {
    is_found = has_node(*child, test);
  }
  return is_found;
}

struct Syntax {
  struct Symbol {
    std::size_t number;
    bool is_read = false;
  };
  static constexpr std::size_t loop_symbol = 0;

  Node root{Node::Kind::sequence, 1};
  std::map<std::string, Symbol, std::less<>> symbols{{"loop", {loop_symbol}}};
  bool has_generation_blocks = false;
};

Syntax parse(std::string_view source);

}  // namespace lockstep::jinja
