#include "io/jinja/parser.hpp"

#include "io/jinja/expression_parser.hpp"

namespace lockstep::jinja {
namespace {

class StatementParser : public ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  Node run() { return statements({}); }

 private:
  /// Stops inside the tag that starts with one of `enders`, before that word.
  Node statements(Words enders) {
    const Descent descent(*this);
    Node sequence = make(Kind::sequence, "");
    while (peek().kind != Lexeme::Kind::end) {
      if (peek().kind == Lexeme::Kind::text) {
        sequence.children.push_back(make(Kind::output, "", literal(peek().text)));
        take();
      } else if (accept(Lexeme::Kind::open_output)) {
        sequence.children.push_back(make(Kind::output, "", expression()));
        close_tag();
      } else {
        take();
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
    if (accept("generation")) return make(Kind::generation, "", capture("endgeneration"));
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
};

}  // namespace

Node parse(std::string_view source) { return StatementParser(source).run(); }

}  // namespace lockstep::jinja
