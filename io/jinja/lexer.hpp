#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep::jinja {

struct Lexeme {
  enum class Kind {
    text,
    open_output,
    open_statement,
    close,
    name,
    integer,
    real,
    string,
    symbol,
    end
  };

  Kind kind;
  std::string text;
  int line;
};

/// Cuts a template into lexemes, the last of which is `end`. White space follows the settings of
/// transformers: `trim_blocks` and `lstrip_blocks`.
std::vector<Lexeme> lex(std::string_view source);

[[noreturn]] void fail_at(int line, const std::string& problem);

}  // namespace lockstep::jinja
