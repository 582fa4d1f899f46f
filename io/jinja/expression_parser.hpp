#pragma once

#include <charconv>

#include "io/jinja/lexeme_reader.hpp"

namespace lockstep::jinja {

/// Recursive descent, with a method for each of Jinja's levels of precedence.
class ExpressionParser : public LexemeReader {
 public:
  using LexemeReader::LexemeReader;

 protected:
  using Level = Node (ExpressionParser::*)();

  Node tuple_or(Level item) {
    Node first = (this->*item)();
    if (!sees({","})) return first;
    Node tuple = make(Kind::tuple, "", std::move(first));
    while (accept(",") && !sees({")"}) && peek().kind != Lexeme::Kind::close)
      tuple.children.push_back((this->*item)());
    return tuple;
  }
  Node tuple_or_expression() { return tuple_or(&ExpressionParser::expression); }
  /// An `if` after it is the loop's condition.
  Node loop_items() { return tuple_or(&ExpressionParser::disjunction); }

  Node expression() {
    Descent descent(*this);
    Node value = disjunction();
    for (; accept("if"); descent.deepen()) {
      value = make(Kind::choice, "", disjunction(), std::move(value));
      value.children.push_back(accept("else") ? expression() : literal({}));
    }
    return value;
  }

  /// Applies the filters and tests that follow.
  Node with_filters(Node subject) {
    for (Descent descent(*this); sees({"|", "is"}); descent.deepen()) {
      const Kind kind = take() == "|" ? Kind::filter : Kind::test;
      const bool negated = kind == Kind::test && accept("not");
      const bool has_brackets = sees({"("}, 1);
      subject = with_arguments(make(kind, name(), std::move(subject)));
      if (kind == Kind::test && !has_brackets && sees_bare_argument())
        subject.children.push_back(postfixed());
      if (negated) subject = make(Kind::negation, "", std::move(subject));
    }
    return subject;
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
      if (!sees({"*", "**"}) && !sees({"="}, 1)) return call.children.push_back(expression());
      const Kind kind = sees({"*", "**"}) ? Kind::unpacked : Kind::named;
      std::string label = kind == Kind::named ? name() : take();
      if (kind == Kind::named) expect("=");
      call.children.push_back(make(kind, std::move(label), expression()));
    });
    return call;
  }

 private:
  template <class... Operands>
  Node operation(std::string_view symbol, Operands... operands) const {
    Node node = make(Kind::operation, "", std::move(operands)...);
    node.operation = static_cast<Operator>(std::ranges::find(operator_symbols, symbol) -
                                           operator_symbols.begin());
    return node;
  }

  /// Operands joined from the left by any of `symbols`.
  Node chain(Words symbols, Level operand) {
    Descent descent(*this);
    Node left = (this->*operand)();
    while (sees(symbols)) {
      descent.deepen();
      const std::string symbol = take();
      Node right = (this->*operand)();
      const Kind kind = symbol == "+"     ? Kind::sum
                        : symbol == "~"   ? Kind::concatenation
                        : symbol == "or"  ? Kind::disjunction
                        : symbol == "and" ? Kind::conjunction
                                          : Kind::operation;
      if (kind == Kind::operation) {
        left = operation(symbol, std::move(left), std::move(right));
      } else if (left.kind == kind && (kind == Kind::sum || kind == Kind::concatenation)) {
        left.children.push_back(std::move(right));
      } else {
        left = make(kind, "", std::move(left), std::move(right));
      }
    }
    return left;
  }

  Node disjunction() { return chain({"or"}, &ExpressionParser::conjunction); }
  Node conjunction() { return chain({"and"}, &ExpressionParser::negation); }

  Node negation() {
    const Descent descent(*this);
    return accept("not") ? make(Kind::negation, "", negation()) : comparisons();
  }

  Node comparisons() {
    Node node = make(Kind::comparisons, "", sum());
    while (sees({"==", "!=", "<", "<=", ">", ">=", "in"}) || (sees({"not"}) && sees({"in"}, 1))) {
      std::string symbol = take();
      if (symbol == "not") symbol.append(" ").append(take());
      node.children.push_back(operation(symbol, sum()));
    }
    if (node.children.size() > 2) return node;
    Node last = std::move(node.children.back());
    if (node.children.size() == 2)
      last.children.insert(last.children.begin(), std::move(node.children[0]));
    return last;
  }

  Node sum() { return chain({"+", "-"}, &ExpressionParser::concatenation); }
  Node concatenation() { return chain({"~"}, &ExpressionParser::product); }
  Node product() { return chain({"*", "/", "//", "%"}, &ExpressionParser::power); }
  Node power() { return chain({"**"}, &ExpressionParser::filtered); }
  Node filtered() { return with_filters(signed_operand()); }

  Node signed_operand() {
    if (!sees({"-", "+"})) return postfixed();
    const Descent descent(*this);
    // Subtracting from zero would lose the sign of -0.0, and multiplying would accept a string.
    const int sign = take() == "-" ? -1 : 1;
    return operation("*", operation("-", signed_operand(), literal(0)), literal(sign));
  }

  /// As in `x is equalto 1`.
  bool sees_bare_argument() const {
    const Lexeme::Kind kind = peek().kind;
    if (kind == Lexeme::Kind::name) return !sees({"and", "or", "else", "if", "is"});
    return kind == Lexeme::Kind::string || kind == Lexeme::Kind::integer ||
           kind == Lexeme::Kind::real || sees({"[", "{"});
  }

  Node postfixed() {
    Descent descent(*this);
    Node subject = primary();
    for (; sees({".", "[", "("}); descent.deepen()) {
      if (sees({"("})) {
        subject = with_arguments(make(Kind::invocation, "", std::move(subject)));
      } else {
        subject = take() == "[" ? subscript(std::move(subject)) : member(std::move(subject));
      }
    }
    return subject;
  }

  Node member(Node subject) {
    if (peek().kind == Lexeme::Kind::integer)
      return make(Kind::element, "", std::move(subject), primary());
    const std::string label = name();
    if (sees({"("})) return with_arguments(make(Kind::method, label, std::move(subject)));
    return make(is_attribute_of_mappings(label) ? Kind::attribute : Kind::element, "",
                std::move(subject), literal(label));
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

  template <class Number>
  Node number() {
    const std::string& text = peek().text;
    Number value{};
    if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc())
      unexpected("a number that fits in 64 bits");
    take();
    return literal(value);
  }

  Node primary() {
    if (peek().kind == Lexeme::Kind::string) {
      std::string text;
      while (peek().kind == Lexeme::Kind::string) text += take();
      return literal(text);
    }
    if (peek().kind == Lexeme::Kind::integer) return number<Index>();
    if (peek().kind == Lexeme::Kind::real) return number<double>();
    if (accept("true") || accept("True")) return literal(true);
    if (accept("false") || accept("False")) return literal(false);
    if (accept("none") || accept("None")) return literal(nullptr);
    if (peek().kind != Lexeme::Kind::name) return bracketed();
    return sees({"("}, 1) ? with_arguments(make_symbol(Kind::function, name()))
                          : make_symbol(Kind::variable, name());
  }

  Node bracketed() {
    Node node = make(Kind::list, "");
    if (accept("(")) {
      node = sees({")"}) ? make(Kind::tuple, "") : tuple_or_expression();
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
