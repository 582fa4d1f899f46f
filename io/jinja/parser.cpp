#include "io/jinja/parser.hpp"

#include "io/jinja/expression_parser.hpp"

namespace lockstep::jinja {
namespace {

class StatementParser : public ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  Syntax run() {
    syntax.root = statements({});
    return std::move(syntax);
  }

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
        sequence.children.push_back(make(Kind::output, "", tuple_or_expression()));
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
    accept(":");
    close_tag();
    return statements(enders);
  }

  Node block(std::string_view ender) {
    Node result = body({ender});
    expect(ender);
    return result;
  }

  Node else_block(std::string_view ender) {
    if (accept("else")) return block(ender);
    expect(ender);
    return make(Kind::sequence, "");
  }

  Node statement() {
    if (accept("if")) return branch();
    if (accept("for")) return loop();
    if (accept("set")) return assignment();
    if (accept("with")) return with();
    if (accept("call")) return call_block();
    if (accept("filter")) return make(Kind::output, "", filter_block());
    if (sees({"break", "continue"})) return make(Kind::jump, name());
    if (accept("macro")) {
      Node node = make_symbol(Kind::macro, name());
      node.children.push_back(parameters());
      return with_macro_body(std::move(node), "endmacro");
    }
    if (accept("generation")) {
      syntax.has_generation_blocks = true;
      return make(Kind::generation, "", block("endgeneration"));
    }
    fail_at(peek().line, fmt::format("the statement '{}' is not supported here", peek().text));
  }

  Node branch() {
    const Descent descent(*this);
    Node node = make(Kind::branch, "", tuple_or_expression());
    node.children.push_back(body({"elif", "else", "endif"}));
    node.children.push_back(accept("elif") ? branch() : else_block("endif"));
    return node;
  }

  Node target() {
    const Descent descent(*this);
    if (accept("(")) {
      Node inner = targets();
      expect(")");
      return inner;
    }
    if (!sees({"."}, 1)) return make_symbol(Kind::target, name());
    Node owner = make_symbol(Kind::variable, name());
    expect(".");
    return make(Kind::field, name(), std::move(owner));
  }

  Node targets() {
    Node first = target();
    if (!sees({","})) return first;
    Node tuple = make(Kind::tuple, "", std::move(first));
    while (accept(",") && !sees({")"})) tuple.children.push_back(target());
    return tuple;
  }

  Node loop() {
    Node names = targets();
    expect("in");
    Node node = make(Kind::loop, "", std::move(names), loop_items());
    node.children.push_back(accept("if") ? expression() : literal(true));
    if (accept("recursive")) node.name = "recursive";
    node.children.push_back(body({"else", "endfor"}));
    node.children.push_back(else_block("endfor"));
    return node;
  }

  /// Puts the block that follows into the capture that `filters` starts from.
  Node with_block(Node filters, std::string_view ender) {
    Node* capture = &filters;
    while (capture->kind != Kind::capture) capture = capture->children.data();
    capture->children.push_back(block(ender));
    return filters;
  }

  Node filter_block() {
    return with_block(
        with_filters(with_arguments(make(Kind::filter, name(), make(Kind::capture, "")))),
        "endfilter");
  }

  Node assignment() {
    Node node = make(Kind::assignment, "", targets());
    node.children.push_back(accept("=")
                                ? tuple_or_expression()
                                : with_block(with_filters(make(Kind::capture, "set")), "endset"));
    return node;
  }

  Node with() {
    Node assignments = make(Kind::sequence, "");
    while (peek().kind != Lexeme::Kind::close) {
      if (!assignments.children.empty()) expect(",");
      Node names = targets();
      expect("=");
      assignments.children.push_back(make(Kind::assignment, "", std::move(names), expression()));
    }
    return make(Kind::with, "", std::move(assignments), block("endwith"));
  }

  Node parameters() {
    Node list = make(Kind::list, "");
    expect("(");
    items_until(")", [&] {
      Node parameter = make_symbol(Kind::named, name());
      parameter.children.push_back(accept("=") ? expression() : literal({}));
      list.children.push_back(std::move(parameter));
    });
    return list;
  }

  /// A macro takes further arguments only if it reads the variable that gets them.
  Node with_macro_body(Node macro, std::string_view ender) {
    macro.children.push_back(block(ender));
    Node specials = make(Kind::list, "");
    for (const std::string_view special : {"caller", "varargs", "kwargs"}) {
      const auto reads_it = [&](const Node& node) {
        return (node.kind == Kind::variable || node.kind == Kind::function) && node.name == special;
      };
      const auto is_it = [&](const Node& parameter) { return parameter.name == special; };
      if (has_node(macro.children[1], reads_it) &&
          std::ranges::none_of(macro.children[0].children, is_it)) {
        specials.children.push_back(make_symbol(Kind::target, std::string(special)));
      }
    }
    macro.children.push_back(std::move(specials));
    return macro;
  }

  Node call_block() {
    Node caller = make(Kind::macro, "caller", sees({"("}) ? parameters() : make(Kind::list, ""));
    Node function = with_arguments(make_symbol(Kind::function, name()));
    return make(Kind::call, "", std::move(function), with_macro_body(std::move(caller), "endcall"));
  }
};

}  // namespace

Syntax parse(std::string_view source) { return StatementParser(source).run(); }

}  // namespace lockstep::jinja
