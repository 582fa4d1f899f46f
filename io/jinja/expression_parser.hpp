#pragma once

#include "io/jinja/lexeme_reader.hpp"

namespace lockstep::jinja {

/// Recursive descent, with a method for each of Jinja's levels of precedence.
class ExpressionParser : public LexemeReader {
 public:
  using LexemeReader::LexemeReader;

 protected:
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
  Node chain(Kind kind, Words operators, Node (ExpressionParser::*operand)()) {
    Descent descent(*this);
    Node left = (this->*operand)();
    while (sees(operators)) {
      descent.deepen();
      std::string symbol = take();
      left = make(kind, std::move(symbol), std::move(left), (this->*operand)());
    }
    return left;
  }

  Node disjunction() { return chain(Kind::disjunction, {"or"}, &ExpressionParser::conjunction); }
  Node conjunction() { return chain(Kind::conjunction, {"and"}, &ExpressionParser::negation); }

  Node negation() {
    const Descent descent(*this);
    return accept("not") ? make(Kind::negation, "", negation()) : comparison();
  }

  // Python's chained comparisons are left unparsed, and so refused.
  Node comparison() {
    Node left = sum();
    const bool negated = sees({"in"}, 1) && accept("not");
    if (!sees({"==", "!=", "<", "<=", ">", ">=", "in"})) return left;
    std::string symbol = take();
    Node node = make(Kind::operation, std::move(symbol), std::move(left), sum());
    return negated ? make(Kind::negation, "", std::move(node)) : node;
  }

  Node sum() { return chain(Kind::operation, {"+", "-"}, &ExpressionParser::concatenation); }
  Node concatenation() { return chain(Kind::operation, {"~"}, &ExpressionParser::product); }
  Node product() {
    return chain(Kind::operation, {"*", "/", "//", "%"}, &ExpressionParser::filtered);
  }

  Node filtered() {
    Descent descent(*this);
    Node subject = accept("-") ? make(Kind::operation, "-", literal(0), postfixed()) : postfixed();
    while (sees({"|", "is"})) {
      descent.deepen();
      const Kind kind = take() == "|" ? Kind::filter : Kind::test;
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
      while (peek().kind == Lexeme::Kind::string) text += take();
      return literal(text);
    }
    if (peek().kind == Lexeme::Kind::integer) {
      if (peek().text.size() > 9) unexpected("a number of up to 9 digits");
      return literal(std::stoi(take()));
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
};

}  // namespace lockstep::jinja
