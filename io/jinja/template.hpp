#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/jinja/parser.hpp"

namespace lockstep::jinja {

struct Rendering {
  std::string text;
  /// Where each `{% generation %}` block begins and ends in `text`, in order. Blocks inside a
  /// `{% set %}` block are not reported.
  std::vector<std::pair<std::size_t, std::size_t>> generated;
};

/// A Jinja template, rendered as transformers renders chat templates. Unknown syntax is refused
/// when it is parsed, and unknown filters, tests and functions when they are reached.
class Template {
 public:
  explicit Template(std::string_view source) : root_(parse(source)) {}

  /// `strftime_now` is defined only with `today`, and formats its midnight. Steps, memory and
  /// output are limited: see `Budget`.
  Rendering render(const Mapping& variables,
                   std::optional<std::chrono::year_month_day> today = {}) const;

  /// Whether a variable or function of this name is read anywhere in it.
  bool mentions(std::string_view name) const;
  bool has_generation_blocks() const;

 private:
  Node root_;
};

}  // namespace lockstep::jinja
