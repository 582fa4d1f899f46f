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

  /// Steps, memory and output are limited: see `Budget`.
  std::string render(const Mapping& variables) const;

 private:
  Node root_;
};

}  // namespace lockstep::jinja
