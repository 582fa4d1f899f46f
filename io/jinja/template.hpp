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
  /// `{% set %}` block, or inside another generation block, are not reported.
  std::vector<std::pair<std::size_t, std::size_t>> generated;
};

/// A Jinja template, rendered as transformers renders chat templates. Unknown syntax is refused
/// when it is parsed, and unknown filters, tests and functions when they are reached.
class Template {
 public:
  /// The first release differed from Jinja in a few things: docs/jinja.md lists them.
  explicit Template(std::string_view source, bool follows_first_release = false)
      : syntax_(parse(source)), follows_first_release_(follows_first_release) {}

  /// `strftime_now` is defined only with `today`, and formats its midnight. Steps, memory and
  /// output are limited: see `Budget`.
  Rendering render(const Mapping& variables,
                   std::optional<std::chrono::year_month_day> today = {}) const;

  /// Whether a variable or function of this name is read anywhere in it.
  bool mentions(std::string_view name) const;
  bool has_generation_blocks() const { return syntax_.has_generation_blocks; }

 private:
  Syntax syntax_;
  bool follows_first_release_;
};

}  // namespace lockstep::jinja
