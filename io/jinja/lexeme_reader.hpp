#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <initializer_list>

#include "io/jinja/lexer.hpp"
#include "io/jinja/parser.hpp"

namespace lockstep::jinja {

/// What the parsers of expressions and statements share.
class LexemeReader {
 public:
  explicit LexemeReader(std::string_view source) : lexemes_(lex(source)) {}

 protected:
  using Kind = Node::Kind;
  using Words = std::initializer_list<std::string_view>;

  /// Bounds the depth of the tree, and with it the recursion of parser and interpreter.
  class Descent {
   public:
    explicit Descent(LexemeReader& parser) : parser_(parser), outer_(parser.depth_) { deepen(); }
    Descent(const Descent&) = delete;
    Descent& operator=(const Descent&) = delete;
    ~Descent() { parser_.depth_ = outer_; }

    void deepen() {
      if (++parser_.depth_ > 500) fail_at(parser_.peek().line, "the template is nested too deeply");
    }

   private:
    LexemeReader& parser_;
    int outer_;
  };

  const Lexeme& peek(std::size_t ahead = 0) const {
    return lexemes_[std::min(next_ + ahead, lexemes_.size() - 1)];
  }

  bool sees(Words words, std::size_t ahead = 0) const {
    const Lexeme& lexeme = peek(ahead);
    const bool is_word = lexeme.kind == Lexeme::Kind::name || lexeme.kind == Lexeme::Kind::symbol;
    return is_word && std::ranges::find(words, lexeme.text) != words.end();
  }

  bool accept(std::string_view word) { return sees({word}) && (++next_, true); }
  bool accept(Lexeme::Kind kind) { return peek().kind == kind && (++next_, true); }

  [[noreturn]] void unexpected(std::string_view wanted) const {
    fail_at(peek().line, fmt::format("expected {}, found '{}'", wanted, peek().text));
  }

  void expect(std::string_view word) {
    if (!accept(word)) unexpected(fmt::format("'{}'", word));
  }

  void close_tag() {
    if (!accept(Lexeme::Kind::close)) unexpected("the end of the tag");
  }

  std::string take() { return lexemes_[next_++].text; }

  std::string name() {
    if (peek().kind != Lexeme::Kind::name) unexpected("a name");
    return take();
  }

  template <class... Children>
  Node make(Kind kind, std::string label, Children... children) const {
    Node node{kind, peek().line, std::move(label)};
    (node.children.push_back(std::move(children)), ...);
    return node;
  }

  /// A node whose name a scope can hold.
  template <class... Children>
  Node make_symbol(Kind kind, std::string label, Children... children) {
    Node node = make(kind, std::move(label), std::move(children)...);
    Syntax::Symbol& symbol =
        syntax.symbols.emplace(node.name, Syntax::Symbol{syntax.symbols.size()}).first->second;
    symbol.is_read = symbol.is_read || kind == Kind::variable || kind == Kind::function;
    node.symbol = symbol.number;
    return node;
  }

  Node literal(Value value) const {
    Node node = make(Kind::literal, "");
    node.value = std::move(value);
    return node;
  }

  Syntax syntax;

 private:
  std::vector<Lexeme> lexemes_;
  std::size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace lockstep::jinja
