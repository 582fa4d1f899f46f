#include "io/jinja/parser.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <initializer_list>

#include "io/jinja/lexer.hpp"

namespace lockstep::jinja {
namespace {

using Kind = Node::Kind;
using Words = std::initializer_list<std::string_view>;

/// Recursive descent, with a method for each of Jinja's levels of precedence.
class Parser {
 public:
  explicit Parser(std::string_view source) : lexemes_(lex(source)) {}

  Node run() { return statements({}); }

 private:
  /// Bounds the depth of the tree, and with it the recursion of parser and interpreter.
  class Descent {
   public:
    explicit Descent(Parser& parser) : parser_(parser), outer_(parser.depth_) { deepen(); }
    Descent(const Descent&) = delete;
    Descent& operator=(const Descent&) = delete;
    ~Descent() { parser_.depth_ = outer_; }

    void deepen() {
      if (++parser_.depth_ > 500) fail_at(parser_.peek().line, "the template is nested too deeply");
    }

   private:
    Parser& parser_;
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

  std::string name() {
    if (peek().kind != Lexeme::Kind::name) unexpected("a name");
    return lexemes_[next_++].text;
  }

  template <class... Children>
  Node make(Kind kind, std::string label, Children... children) const {
    Node node{kind, peek().line, std::move(label)};
    (node.children.push_back(std::move(children)), ...);
    return node;
  }

  Node literal(Value value) const {
    Node node = make(Kind::literal, "");
    node.value = std::move(value);
    return node;
  }

  /// Stops inside the tag that starts with one of `enders`, before that word.
  Node statements(Words enders) {
    const Descent descent(*this);
    Node sequence = make(Kind::sequence, "");
    while (peek().kind != Lexeme::Kind::end) {
      if (peek().kind == Lexeme::Kind::text) {
        sequence.children.push_back(make(Kind::output, "", literal(peek().text)));
        ++next_;
      } else if (accept(Lexeme::Kind::open_output)) {
        sequence.children.push_back(make(Kind::output, "", expression()));
        close_tag();
      } else {
        ++next_;
        if (sees(enders)) return sequence;
        sequence.children.push_back(statement());
        close_tag();
      }
    }
    if (enders.size() > 0) unexpected(fmt::format("'{}'", *std::rbegin(enders)));
    return sequence;
  }

  Node body(Words enders) {
    close_tag();
    return statements(enders);
  }

  Node else_body(std::string_view ender) {
    Node result = accept("else") ? body({ender}) : make(Kind::sequence, "");
    expect(ender);
    return result;
  }

  Node statement() {
    if (accept("if")) return branch();
    if (accept("for")) return loop();
    if (accept("set")) return assignment();
    if (accept("macro")) return macro();
    if (sees({"break", "continue"})) return make(Kind::jump, name());
    // transformers marks answers with this; they are found without it.
    if (accept("generation")) return make(Kind::output, "", capture("endgeneration"));
    fail_at(peek().line, fmt::format("the statement '{}' is not supported here", peek().text));
  }

  Node branch() {
    const Descent descent(*this);
    Node node = make(Kind::branch, "", expression());
    node.children.push_back(body({"elif", "else", "endif"}));
    node.children.push_back(accept("elif") ? branch() : else_body("endif"));
    return node;
  }

  Node variables() {
    Node list = make(Kind::list, "");
    const bool has_brackets = accept("(");
    do {
      list.children.push_back(make(Kind::variable, name()));
    } while (accept(","));
    if (has_brackets) expect(")");
    return list;
  }

  Node capture(std::string_view ender) {
    Node node = make(Kind::capture, "", body({ender}));
    expect(ender);
    return node;
  }

  Node loop() {
    Node names = variables();
    expect("in");
    Node node = make(Kind::loop, "", std::move(names), disjunction());
    node.children.push_back(accept("if") ? expression() : literal(true));
    node.children.push_back(body({"else", "endfor"}));
    node.children.push_back(else_body("endfor"));
    return node;
  }

  Node assignment() {
    Node node = make(Kind::assignment, "", variables());
    if (accept(".")) node.name = name();
    node.children.push_back(accept("=") ? tuple_or_expression() : capture("endset"));
    return node;
  }

  Node macro() {
    Node node = make(Kind::macro, name(), make(Kind::list, ""));
    expect("(");
    items_until(")", [&] {
      Node parameter = make(Kind::named, name());
      parameter.children.push_back(accept("=") ? expression() : literal({}));
      node.children[0].children.push_back(std::move(parameter));
    });
    node.children.push_back(body({"endmacro"}));
    expect("endmacro");
    return node;
  }

  /// A tuple is taken as a list.
  Node tuple_or_expression() {
    Node first = expression();
    if (!sees({","})) return first;
    Node tuple = make(Kind::list, "", std::move(first));
    while (accept(",") && !sees({")"})) tuple.children.push_back(expression());
    return tuple;
  }

  Node expression() {
    const Descent descent(*this);
    Node value = disjunction();
    if (!accept("if")) return value;
    Node node = make(Kind::choice, "", disjunction(), std::move(value));
    node.children.push_back(accept("else") ? expression() : literal({}));
    return node;
  }

  /// Operands joined from the left by any of `operators`.
  Node chain(Kind kind, Words operators, Node (Parser::*operand)()) {
    Descent descent(*this);
    Node left = (this->*operand)();
    while (sees(operators)) {
      descent.deepen();
      std::string symbol = lexemes_[next_++].text;
      left = make(kind, std::move(symbol), std::move(left), (this->*operand)());
    }
    return left;
  }

  Node disjunction() { return chain(Kind::disjunction, {"or"}, &Parser::conjunction); }
  Node conjunction() { return chain(Kind::conjunction, {"and"}, &Parser::negation); }

  Node negation() {
    const Descent descent(*this);
    return accept("not") ? make(Kind::negation, "", negation()) : comparison();
  }

  // Python's chained comparisons are left unparsed, and so refused.
  Node comparison() {
    Node left = sum();
    const bool negated = sees({"in"}, 1) && accept("not");
    if (!sees({"==", "!=", "<", "<=", ">", ">=", "in"})) return left;
    std::string symbol = lexemes_[next_++].text;
    Node node = make(Kind::operation, std::move(symbol), std::move(left), sum());
    return negated ? make(Kind::negation, "", std::move(node)) : node;
  }

  Node sum() { return chain(Kind::operation, {"+", "-"}, &Parser::concatenation); }
  Node concatenation() { return chain(Kind::operation, {"~"}, &Parser::product); }
  Node product() { return chain(Kind::operation, {"*", "/", "//", "%"}, &Parser::filtered); }

  Node filtered() {
    Descent descent(*this);
    Node subject = accept("-") ? make(Kind::operation, "-", literal(0), postfixed()) : postfixed();
    while (sees({"|", "is"})) {
      descent.deepen();
      const Kind kind = lexemes_[next_++].text == "|" ? Kind::filter : Kind::test;
      const bool negated = kind == Kind::test && accept("not");
      subject = with_arguments(make(kind, name(), std::move(subject)));
      if (kind == Kind::test && subject.children.size() == 1 && sees_bare_argument()) {
        subject.children.push_back(postfixed());
      }
      if (negated) subject = make(Kind::negation, "", std::move(subject));
    }
    return subject;
  }

  /// As in `x is equalto 1`.
  bool sees_bare_argument() const {
    const Lexeme::Kind kind = peek().kind;
    if (kind == Lexeme::Kind::name) return !sees({"and", "or", "else", "if", "is"});
    return kind == Lexeme::Kind::string || kind == Lexeme::Kind::integer || sees({"[", "{"});
  }

  /// Calls `item` for each item of a comma-separated list, and consumes `closer`.
  template <class Item>
  void items_until(std::string_view closer, const Item& item) {
    while (!accept(closer)) {
      item();
      if (!sees({closer})) expect(",");
    }
  }

  Node with_arguments(Node call) {
    if (!accept("(")) return call;
    items_until(")", [&] {
      if (!sees({"="}, 1)) return call.children.push_back(expression());
      std::string keyword = name();
      expect("=");
      call.children.push_back(make(Kind::named, std::move(keyword), expression()));
    });
    return call;
  }

  Node postfixed() {
    Descent descent(*this);
    Node subject = primary();
    for (; sees({".", "["}); descent.deepen()) {
      if (accept("[")) {
        subject = subscript(std::move(subject));
        continue;
      }
      expect(".");
      std::string member = name();
      subject = sees({"("}) ? with_arguments(make(Kind::method, member, std::move(subject)))
                            : make(Kind::element, "", std::move(subject), literal(member));
    }
    return subject;
  }

  Node subscript(Node subject) {
    const auto bound = [&] { return sees({":", "]"}) ? literal(nullptr) : expression(); };
    Node node = make(Kind::element, "", std::move(subject), bound());
    if (accept(":")) {
      node.kind = Kind::slice;
      node.children.push_back(bound());
      node.children.push_back(accept(":") ? bound() : literal(nullptr));
    }
    expect("]");
    return node;
  }

  Node primary() {
    if (peek().kind == Lexeme::Kind::string) {
      std::string text;
      while (peek().kind == Lexeme::Kind::string) text += lexemes_[next_++].text;
      return literal(text);
    }
    if (peek().kind == Lexeme::Kind::integer) {
      if (peek().text.size() > 9) unexpected("a number of up to 9 digits");
      return literal(std::stoi(lexemes_[next_++].text));
    }
    if (accept("true") || accept("True")) return literal(true);
    if (accept("false") || accept("False")) return literal(false);
    if (accept("none") || accept("None")) return literal(nullptr);
    if (peek().kind != Lexeme::Kind::name) return bracketed();
    return sees({"("}, 1) ? with_arguments(make(Kind::function, name()))
                          : make(Kind::variable, name());
  }

  Node bracketed() {
    Node node = make(Kind::list, "");
    if (accept("(")) {
      if (!sees({")"})) node = tuple_or_expression();
      expect(")");
    } else if (accept("[")) {
      items_until("]", [&] { node.children.push_back(expression()); });
    } else if (accept("{")) {
      node.kind = Kind::mapping;
      items_until("}", [&] {
        node.children.push_back(expression());
        expect(":");
        node.children.push_back(expression());
      });
    } else {
      unexpected("an expression");
    }
    return node;
  }

  std::vector<Lexeme> lexemes_;
  std::size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace

Node parse(std::string_view source) { return Parser(source).run(); }

}  // namespace lockstep::jinja
