#pragma once

#include <nlohmann/json_fwd.hpp>

#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct re_pattern_buffer;

namespace lockstep::tokenizing {

/// A UTF-8 regular expression in Oniguruma, the engine that Hugging Face tokenizers use, or a
/// literal string.
class Pattern {
 public:
  using Visit = std::function<void(std::size_t begin, std::size_t end)>;

  /// From `{"Regex": ...}` or `{"String": ...}`.
  explicit Pattern(const nlohmann::json& description);
  static Pattern regex(const std::string& source);
  /// For a user's own expression: `^` and `$` are the ends of the text, and `(?s)` is known.
  static Pattern in_perl_syntax(const std::string& source);

  /// `text` must be UTF-8. Runaway backtracking is an input error.
  void for_each_match(std::string_view text, const Visit& visit) const;
  /// For a regular expression. As above, but an empty text can match too.
  bool occurs_in(std::string_view text) const;
  /// A match never reaches across a `plain_mark`.
  std::string replace(std::string_view text, std::string_view replacement) const;

 private:
  Pattern() = default;

  std::string literal_;
  std::shared_ptr<re_pattern_buffer> compiled_;
};

}  // namespace lockstep::tokenizing
