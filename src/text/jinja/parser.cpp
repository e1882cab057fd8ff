// Recursive descent, with jinja2's precedence.
#include <algorithm>
#include <charconv>
#include <initializer_list>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace millrace::jinja {
namespace {

using Words = std::initializer_list<std::string_view>;

class Parser {
 public:
  explicit Parser(std::string_view source) : lexemes_(lex(source)) {}

  Node parse_template() { return parse_block({}); }

 private:
  // Bounds the parser's own recursion.
  class Nesting {
   public:
    explicit Nesting(Parser& parser) : parser_(parser) { parser_.check_depth(++parser_.depth_); }
    ~Nesting() { --parser_.depth_; }

   private:
    Parser& parser_;
  };

  void check_depth(int depth) const {
    if (depth > kMaxDepth) fail("line {}: it nests deeper than the limit of {} levels", peek().line, kMaxDepth);
  }

  const Lexeme& peek(size_t ahead = 0) const { return lexemes_[std::min(next_ + ahead, lexemes_.size() - 1)]; }

  bool at(Words words, size_t ahead = 0) const {
    const Lexeme& lexeme = peek(ahead);
    return (lexeme.kind == Lexeme::name || lexeme.kind == Lexeme::symbol) && std::ranges::count(words, lexeme.text) > 0;
  }

  bool accept(std::string_view word) {
    if (!at({word})) return false;
    ++next_;
    return true;
  }

  [[noreturn]] void unexpected(std::string_view wanted) const {
    fail("line {}: expected {} but found {}", peek().line, wanted,
         peek().kind == Lexeme::end ? "the end" : peek().text.substr(0, 40));
  }

  void expect(std::string_view word) {
    if (!accept(word)) unexpected(word);
  }

  std::string expect_name() {
    if (peek().kind != Lexeme::name) unexpected("a name");
    return lexemes_[next_++].text;
  }

  void adopt(Node& parent, Node child) const {
    parent.height = std::max(parent.height, child.height + 1);
    check_depth(parent.height);
    parent.children.push_back(std::move(child));
  }

  template <typename... Children>
  Node make(Syntax kind, Children... children) const {
    Node node{kind, peek().line};
    (adopt(node, std::move(children)), ...);
    return node;
  }

  static Node named(std::string name, Node node) {
    node.name = std::move(name);
    return node;
  }

  Node literal(Value value) const {
    Node node = make(Syntax::literal);
    node.value = std::move(value);
    return node;
  }

  Node binary(std::string_view symbol, Node left, Node right) const {
    Node node = make(Syntax::binary, std::move(left), std::move(right));
    node.operation = find_operation(symbol);
    return node;
  }

  // Statements up to a tag that begins with one of `ends`; stops before that word.
  Node parse_block(Words ends) {
    const Nesting nesting(*this);
    Node block = make(Syntax::block);
    while (peek().kind != Lexeme::end) {
      if (peek().kind == Lexeme::data) {
        adopt(block, make(Syntax::output, literal(Value::of_text(lexemes_[next_++].text))));
      } else if (accept("{{")) {
        adopt(block, make(Syntax::output, parse_tuple()));
        expect("}}");
      } else {
        expect("{%");
        if (at(ends)) return block;
        adopt(block, parse_statement());
        expect("%}");
      }
    }
    if (ends.size() > 0) unexpected(*ends.begin());
    return block;
  }

  Node parse_body(Words ends) {
    accept(":");
    expect("%}");
    return parse_block(ends);
  }

  Node parse_body_to(std::string_view end) {
    Node body = parse_body({end});
    expect(end);
    return body;
  }

  Node parse_statement() {
    const std::string tag = expect_name();
    if (tag == "if") return parse_if();
    if (tag == "for") return parse_for();
    if (tag == "set") return parse_set();
    if (tag == "macro") return parse_macro();
    if (tag == "with") return parse_with();
    if (tag == "break") return make(Syntax::leave_loop);
    if (tag == "continue") return make(Syntax::next_item);
    if (tag == "generation") return make(Syntax::scope, parse_body_to("endgeneration"));
    if (tag == "filter") return make(Syntax::output, parse_filtered_body(true, "endfilter"));
    fail("line {}: the tag {} is out of place or not supported", peek().line, tag);
  }

  Node parse_if() {
    const Nesting nesting(*this);
    Node node = make(Syntax::branch, parse_expression());
    adopt(node, parse_body({"endif", "elif", "else"}));
    adopt(node, accept("elif") ? parse_if() : parse_else("endif"));
    return node;
  }

  Node parse_else(std::string_view end) {
    if (accept("else")) return parse_body_to(end);
    expect(end);
    return make(Syntax::block);
  }

  Node parse_target() {
    const Nesting nesting(*this);
    Node tuple = make(Syntax::tuple);
    do {
      if (accept("(")) {
        adopt(tuple, parse_target());
        expect(")");
        continue;
      }
      Node target = named(expect_name(), make(Syntax::variable));
      if (accept(".")) target = named(expect_name(), make(Syntax::attribute, std::move(target)));
      adopt(tuple, std::move(target));
    } while (accept(","));
    return tuple.children.size() == 1 ? std::move(tuple.children[0]) : std::move(tuple);
  }

  Node parse_for() {
    Node node = make(Syntax::loop, parse_target());
    expect("in");
    adopt(node, parse_or());
    adopt(node, accept("if") ? parse_expression() : literal(Value(true)));
    adopt(node, parse_body({"endfor", "else"}));
    adopt(node, parse_else("endfor"));
    return node;
  }

  Node parse_set() {
    Node node = make(Syntax::assignment, parse_target());
    adopt(node, accept("=") ? parse_tuple() : parse_filtered_body(accept("|"), "endset"));
    return node;
  }

  // The filters come first in the source, and their subject after them.
  Node parse_filtered_body(bool has_filter, std::string_view end) {
    Node node = make(Syntax::capture);
    for (; has_filter; has_filter = accept("|")) node = parse_filter(std::move(node));
    Node body = parse_body_to(end);
    node.height += body.height + 1;
    Node* capture = &node;
    while (capture->kind != Syntax::capture) capture = capture->children.data();
    capture->children.push_back(std::move(body));
    return node;
  }

  Node parse_with() {
    Node block = make(Syntax::block);
    while (!at({"%}"})) {
      Node assignment = make(Syntax::assignment, named(expect_name(), make(Syntax::variable)));
      expect("=");
      adopt(assignment, parse_expression());
      adopt(block, std::move(assignment));
      accept(",");
    }
    adopt(block, parse_body_to("endwith"));
    return make(Syntax::scope, std::move(block));
  }

  Node parse_macro() {
    const std::string name = expect_name();
    std::vector<Node> parameters;
    expect("(");
    while (more_before(")", parameters.empty())) {
      std::string parameter = expect_name();
      Node fallback = accept("=") ? parse_expression() : literal(Value());
      parameters.push_back(named(std::move(parameter), make(Syntax::keyword, std::move(fallback))));
    }
    Node node = named(name, make(Syntax::macro, parse_body_to("endmacro")));
    for (Node& parameter : parameters) adopt(node, std::move(parameter));
    return node;
  }

  // For lists with commas: whether another element comes before `closer`.
  bool more_before(std::string_view closer, bool is_first) {
    if (!is_first && !at({closer})) expect(",");
    return !accept(closer);
  }

  Node parse_tuple() {
    Node first = parse_expression();
    if (!at({","})) return first;
    Node tuple = make(Syntax::tuple, std::move(first));
    while (accept(",") && !at({")", "}}", "%}"})) adopt(tuple, parse_expression());
    return tuple;
  }

  Node parse_expression() {
    const Nesting nesting(*this);
    Node node = parse_or();
    while (accept("if")) {
      Node choice = make(Syntax::choice, parse_or(), std::move(node));
      adopt(choice, accept("else") ? parse_expression() : literal(Value()));
      node = std::move(choice);
    }
    return node;
  }

  Node parse_or() {
    Node node = parse_and();
    while (accept("or")) node = make(Syntax::disjunction, std::move(node), parse_and());
    return node;
  }

  Node parse_and() {
    Node node = parse_not();
    while (accept("and")) node = make(Syntax::conjunction, std::move(node), parse_not());
    return node;
  }

  Node parse_not() {
    if (!accept("not")) return parse_comparison();
    const Nesting nesting(*this);
    return make(Syntax::negation, parse_not());
  }

  bool at_comparison() const { return at({"==", "!=", "<", "<=", ">", ">=", "in"}) || (at({"not"}) && at({"in"}, 1)); }

  // a < b < c is a < b and b < c.
  Node parse_comparison() {
    Node left = parse_arithmetic(0);
    Node chain;
    bool is_first = true;
    for (; at_comparison(); is_first = false) {
      const bool negated = accept("not");
      const std::string& symbol = lexemes_[next_++].text;
      const int copies_before = copies_;
      Node right = parse_arithmetic(0);
      // A middle operand is copied, so one within another would double the tree at each level.
      if (at_comparison() && copies_++ != copies_before) {
        fail("line {}: a chain of comparisons in the middle of another is not supported", peek().line);
      }
      Node next_left = at_comparison() ? right : Node();
      Node link = binary(symbol, std::move(left), std::move(right));
      if (negated) link = make(Syntax::negation, std::move(link));
      chain = is_first ? std::move(link) : make(Syntax::conjunction, std::move(chain), std::move(link));
      left = std::move(next_left);
    }
    return is_first ? std::move(left) : std::move(chain);
  }

  Node parse_arithmetic(size_t level) {
    static const Words kLevels[] = {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
    if (level == std::size(kLevels)) return parse_filters(parse_unary());
    Node node = parse_arithmetic(level + 1);
    while (at(kLevels[level])) {
      const std::string& symbol = lexemes_[next_++].text;
      node = binary(symbol, std::move(node), parse_arithmetic(level + 1));
    }
    return node;
  }

  Node parse_unary() {
    if (!at({"-", "+"})) return parse_postfix(parse_primary());
    const Nesting nesting(*this);
    const std::string& sign = lexemes_[next_++].text;
    return binary(sign, literal(Value::of_size(0)), parse_unary());
  }

  Node parse_number() {
    std::string digits = lexemes_[next_++].text;
    std::erase(digits, '_');
    const auto read = [&](auto value) {
      if (std::from_chars(digits.data(), digits.data() + digits.size(), value).ec != std::errc()) {
        fail("line {}: the number {} is out of range", peek().line, digits);
      }
      return Value(value);
    };
    return literal(digits.find_first_of(".eE") == std::string::npos ? read(int64_t{0}) : read(0.0));
  }

  Node parse_primary() {
    if (peek().kind == Lexeme::number) return parse_number();
    if (peek().kind == Lexeme::string) {
      std::string text;
      while (peek().kind == Lexeme::string) text += lexemes_[next_++].text;
      return literal(Value::of_text(std::move(text)));
    }
    if (accept("true") || accept("True")) return literal(Value(true));
    if (accept("false") || accept("False")) return literal(Value(false));
    if (accept("none") || accept("None")) return literal(Value(None{}));
    if (peek().kind == Lexeme::name) {
      std::string name = expect_name();
      return named(std::move(name), accept("(") ? parse_arguments(make(Syntax::call)) : make(Syntax::variable));
    }
    if (accept("(")) {
      Node node = at({")"}) ? make(Syntax::tuple) : parse_tuple();
      expect(")");
      return node;
    }
    if (!at({"[", "{"})) unexpected("a value");
    const bool is_list = lexemes_[next_++].text == "[";
    Node node = make(is_list ? Syntax::list : Syntax::mapping);
    while (more_before(is_list ? "]" : "}", node.children.empty())) {
      adopt(node, parse_expression());
      if (is_list) continue;
      expect(":");
      adopt(node, parse_expression());
    }
    return node;
  }

  // After the opening bracket.
  Node parse_arguments(Node node) {
    for (bool is_first = true; more_before(")", is_first); is_first = false) {
      if (at({"="}, 1)) {
        std::string name = expect_name();
        expect("=");
        adopt(node, named(std::move(name), make(Syntax::keyword, parse_expression())));
      } else {
        adopt(node, parse_expression());
      }
    }
    return node;
  }

  Node parse_postfix(Node node) {
    while (at({".", "["})) {
      if (lexemes_[next_++].text == "[") {
        node = parse_subscript(std::move(node));
      } else if (peek().kind == Lexeme::number) {
        node = make(Syntax::item, std::move(node), parse_number());
      } else {
        std::string name = expect_name();
        node = accept("(") ? parse_arguments(make(Syntax::method, std::move(node)))
                           : make(Syntax::attribute, std::move(node));
        node.name = std::move(name);
      }
    }
    return node;
  }

  Node parse_subscript(Node object) {
    const auto bound = [&] { return at({":", "]"}) ? literal(Value(None{})) : parse_expression(); };
    Node node = make(Syntax::item, std::move(object), bound());
    if (accept(":")) {
      node.kind = Syntax::slice;
      adopt(node, bound());
      accept(":");
      adopt(node, bound());
    }
    expect("]");
    return node;
  }

  Node parse_filters(Node node) {
    while (at({"|", "is"})) {
      node = lexemes_[next_++].text == "|" ? parse_filter(std::move(node)) : parse_test(std::move(node));
    }
    return node;
  }

  Node parse_filter(Node subject) {
    Node node = named(expect_name(), make(Syntax::builtin, std::move(subject)));
    node.builtin = find_filter(node.name);
    return accept("(") ? parse_arguments(std::move(node)) : std::move(node);
  }

  Node parse_test(Node subject) {
    const bool negated = accept("not");
    Node node = named(expect_name(), make(Syntax::builtin, std::move(subject)));
    node.builtin = find_test(node.name);
    if (accept("(")) {
      node = parse_arguments(std::move(node));
    } else if (peek().kind == Lexeme::symbol ? at({"[", "{"}) : !at({"else", "or", "and", "if", "is"})) {
      adopt(node, parse_postfix(parse_primary()));
    }
    return negated ? make(Syntax::negation, std::move(node)) : std::move(node);
  }

  std::vector<Lexeme> lexemes_;
  size_t next_ = 0;
  int depth_ = 0;
  int copies_ = 0;
};

}  // namespace

Node parse(std::string_view source) {
  if (source.size() > kMaxSourceBytes) fail("it is longer than the limit of {} MiB", kMaxSourceBytes >> 20);
  return Parser(source).parse_template();
}

}  // namespace millrace::jinja
