#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/jinja/value.hpp"

namespace lockstep::jinja {

/// A node of a template's syntax tree. The comments give `name` and the children.
struct Node {
  enum class Kind {
    literal,      // `value`
    variable,     // name
    list,         // elements
    mapping,      // key, value, key, value, ...
    element,      // container, key
    slice,        // sequence, start, stop, step
    operation,    // operator; left, right
    negation,     // operand
    conjunction,  // left, right
    disjunction,  // left, right
    choice,       // condition, if true, if false
    function,     // name; arguments
    method,       // name; subject, arguments
    filter,       // name; subject, arguments
    test,         // name; subject, arguments
    named,        // name; value (an argument)
    capture,      // statements, whose output is the value
    generation,   // statements
    sequence,     // statements
    output,       // expression
    branch,       // condition, then, else
    loop,         // list of variables, items, condition, body, else
    assignment,   // perhaps an attribute; list of variables, value
    jump,         // break or continue
    macro,        // name; list of named defaults, body
  };

  Kind kind;
  int line;
  std::string name = {};
  std::vector<Node> children = {};
  Value value = {};
};

/// A sequence node for the whole template.
Node parse(std::string_view source);

}  // namespace lockstep::jinja
