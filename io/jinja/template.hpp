#pragma once

#include <string>
#include <string_view>

#include "io/jinja/parser.hpp"

namespace lockstep::jinja {

/// A Jinja template, rendered as transformers renders chat templates. Unknown syntax is refused
/// when it is parsed, and unknown filters, tests and functions when they are reached.
class Template {
 public:
  explicit Template(std::string_view source) : root_(parse(source)) {}

  /// `variables` is a mapping.
  std::string render(const Value& variables) const;

 private:
  Node root_;
};

}  // namespace lockstep::jinja
