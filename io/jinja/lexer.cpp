#include "io/jinja/lexer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "io/jinja/strings.hpp"
#include "io/text/unicode.hpp"
#include "model/core/errors.hpp"

namespace lockstep::jinja {
namespace {

constexpr std::string_view digits = "0123456789";
constexpr std::string_view name_characters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Lexeme> run() {
    while (!rest_.empty()) {
      read_text();
      if (!rest_.empty()) read_tag();
    }
    emit(Lexeme::Kind::end, "the end of the template");
    return std::move(lexemes_);
  }

 private:
  void emit(Lexeme::Kind kind, std::string_view text) {
    lexemes_.push_back({kind, std::string(text), line_});
  }

  std::string_view take(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) at_line_start_ = taken.back() == '\n';
    return taken;
  }

  bool accept(std::string_view text) {
    return rest_.starts_with(text) && !take(text.size()).empty();
  }

  void read_text() {
    std::size_t tag = rest_.find('{');
    while (tag != std::string_view::npos && rest_.substr(tag + 1, 1).find_first_of("{%#") != 0) {
      tag = rest_.find('{', tag + 1);
    }
    read_text_until(tag);
  }

  void read_text_until(std::size_t tag) {
    const bool starts_line = at_line_start_;
    std::string_view text = take(tag);
    if (!rest_.empty() && rest_.substr(2, 1) == "-") {
      text = strip(text, false, true);
    } else if (!rest_.empty() && rest_[1] != '{' && rest_.substr(2, 1) != "+") {
      const std::size_t last_line = text.rfind('\n') + 1;
      if ((last_line > 0 || starts_line) && strip(text.substr(last_line), true, true).empty()) {
        text = text.substr(0, last_line);
      }
    }
    if (!text.empty()) emit(Lexeme::Kind::text, text);
  }

  void read_tag() {
    const char type = take(2)[1];
    if (!accept("-")) accept("+");
    if (type == '#') return skip_comment();
    if (type == '%' && accept_word_and_closer("raw", false)) return read_raw();
    const std::string closer = type == '{' ? "}}" : "%}";
    emit(type == '{' ? Lexeme::Kind::open_output : Lexeme::Kind::open_statement, "a tag");
    for (int open_braces = 0;;) {
      skip_space();
      if (rest_.empty()) fail_at(line_, "expected " + closer + ", found the end of the template");
      if (open_braces == 0 && accept_closer(closer)) return emit(Lexeme::Kind::close, closer);
      open_braces +=
          static_cast<int>(rest_.front() == '{') - static_cast<int>(rest_.front() == '}');
      read_lexeme();
    }
  }

  void skip_space() { take(rest_.size() - strip(rest_, true, false).size()); }

  /// The rest of a tag that holds only this word. Jinja keeps the line end after `raw`.
  bool accept_word_and_closer(std::string_view word, bool drops_line_end) {
    if (!holds_only(rest_, word)) return false;
    take(rest_.find(word) + word.size());
    skip_space();
    return (!drops_line_end && accept("%}")) || accept_closer("%}");
  }

  static bool holds_only(std::string_view tag, std::string_view word) {
    tag = strip(tag, true, false);
    if (!tag.starts_with(word)) return false;
    tag = strip(tag.substr(word.size()), true, false);
    return tag.starts_with("%}") || tag.starts_with("-%}") || tag.starts_with("+%}");
  }

  void read_raw() {
    for (std::size_t tag = 0; (tag = rest_.find("{%", tag)) != std::string_view::npos; tag += 2) {
      const std::size_t opener = rest_.substr(tag + 2, 1).find_first_of("+-") == 0 ? 3 : 2;
      if (!holds_only(rest_.substr(tag + opener), "endraw")) continue;
      read_text_until(tag);
      take(opener);
      accept_word_and_closer("endraw", true);
      return;
    }
    fail_at(line_, "expected 'endraw', found the end of the template");
  }

  void skip_comment() {
    const std::size_t end = rest_.find("#}");
    if (end == std::string_view::npos) fail_at(line_, "a comment is never closed");
    take(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
    accept_closer("#}");
  }

  bool accept_closer(const std::string& closer) {
    const bool is_block = closer != "}}";
    if (accept("-" + closer)) {
      skip_space();
      return true;
    }
    if (is_block && accept("+" + closer)) return true;
    if (!accept(closer)) return false;
    if (is_block) accept("\n");
    return true;
  }

  void read_lexeme() {
    const char first = rest_.front();
    if (first == '"' || first == '\'') return read_string();
    if (digits.find(first) != std::string_view::npos) return read_number();
    if (name_characters.find(first) != std::string_view::npos) {
      const std::string_view name = take(rest_.find_first_not_of(name_characters));
      if (name.size() > 256) fail_at(line_, "a name is over 256 characters long");
      return emit(Lexeme::Kind::name, name);
    }
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (accept(pair)) return emit(Lexeme::Kind::symbol, pair);
    }
    emit(Lexeme::Kind::symbol, take(unicode::first_of(rest_).bytes.size()));
  }

  void read_number() {
    std::string number;
    const auto read_digits_after = [&](std::string_view start) {
      if (!rest_.starts_with(start) || rest_.substr(start.size(), 1).find_first_of(digits) != 0)
        return false;
      number += take(rest_.find_first_not_of("0123456789_", start.size()));
      return true;
    };
    read_digits_after("");
    const std::size_t whole_digits = number.size();
    // `pair.0.1` holds two indices.
    if (lexemes_.back().kind != Lexeme::Kind::symbol || lexemes_.back().text != ".") {
      read_digits_after(".");
      for (const std::string_view exponent : {"e", "e+", "e-", "E", "E+", "E-"}) {
        if (read_digits_after(exponent)) break;
      }
    }
    const bool is_whole = number.size() == whole_digits;
    std::erase(number, '_');
    emit(is_whole ? Lexeme::Kind::integer : Lexeme::Kind::real, number);
  }

  void read_string() {
    const std::string_view quote = take(1);
    std::string value;
    while (!accept(quote)) {
      if (rest_.empty()) fail_at(line_, "a string is never closed");
      if (accept("\\") && !rest_.empty()) {
        read_escape(value);
      } else {
        value += take(1);
      }
    }
    emit(Lexeme::Kind::string, value);
  }

  void read_escape(std::string& value) {
    constexpr std::string_view escapes = "abfnrtv\\'\"";
    constexpr std::string_view meanings = "\a\b\f\n\r\t\v\\'\"";
    const char letter = take(1).front();
    if (const std::size_t which = escapes.find(letter); which != std::string_view::npos) {
      value += meanings[which];
    } else if (const std::size_t size = std::string_view("xuU").find(letter); size < 3) {
      const std::string_view hex = take(std::size_t{2} << size);
      std::uint32_t code = 0;
      const char* end = hex.data() + hex.size();
      if (std::from_chars(hex.data(), end, code, 16).ptr != end || code > 0x10ffff ||
          (code >= 0xd800 && code <= 0xdfff)) {
        fail_at(line_, fmt::format("the escape \\{}{} is no character", letter, hex));
      }
      unicode::append(value, code);
    } else if (letter >= '0' && letter <= '7') {
      const std::string_view more = rest_.substr(0, 2);
      const std::size_t count = std::min(more.find_first_not_of("01234567"), more.size());
      unicode::append(value, std::stoi(letter + std::string(take(count)), nullptr, 8));
    } else if (letter == 'N' || (letter & 0x80) != 0) {
      fail_at(line_, fmt::format("the escape \\{} is not supported", letter));
    } else if (letter != '\n') {
      value.append("\\").push_back(letter);
    }
  }

  std::string_view rest_;
  int line_ = 1;
  bool at_line_start_ = true;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

void fail_at(int line, const std::string& problem) {
  throw InputError(fmt::format("line {}: {}", line, problem));
}

std::vector<Lexeme> lex(std::string_view source) {
  if (source.size() > std::size_t{1} << 20) throw InputError("the template is over 1 MiB long");
  // Jinja writes every line ending as LF, and drops the template's last one.
  std::string plain = with_plain_line_ends(source);
  if (plain.ends_with('\n')) plain.pop_back();
  return Lexer(plain).run();
}

}  // namespace lockstep::jinja
