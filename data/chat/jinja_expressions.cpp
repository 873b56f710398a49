#include "data/chat/jinja_expressions.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "core/error.h"
#include "core/text.h"

namespace lockstep::jinja {
namespace {

constexpr int kDeepestSyntax = 128;

// From the loosest to the tightest.
constexpr std::array<std::array<std::string_view, 4>, 7> kOperators = {
    {{"or"}, {"and"}, {}, {"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};
constexpr size_t kComparisonLevel = 2;
constexpr std::array<std::string_view, 7> kComparisons = {"==", "!=", "<", "<=", ">", ">=", "in"};
// Each link of a chain copies an operand, so chains within chains would grow fast.
constexpr int kHighestChainedOperand = 8;

Node constant_node(Value value) {
  return {.kind = Node::Kind::constant, .value = std::move(value)};
}

template <typename Number>
Value parsed_number(const std::string& text) {
  Number number{};
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc())
    refuse("the number {:.40} is too large", text);
  return number;
}

}  // namespace

void adopt(Node& parent, Node child) {
  parent.height = std::max(parent.height, child.height + 1);
  if (parent.height > kDeepestSyntax) refuse("it is nested more than {} deep", kDeepestSyntax);
  parent.children.push_back(std::move(child));
}

ExpressionParser::DepthGuard::DepthGuard(ExpressionParser& parser) : depth_(parser.depth_) {
  if (++depth_ > kDeepestSyntax) refuse("it is nested more than {} deep", kDeepestSyntax);
}

const Lexeme& ExpressionParser::peek(size_t ahead) const {
  return lexemes_[std::min(at_ + ahead, lexemes_.size() - 1)];
}

bool ExpressionParser::sees(std::string_view word, size_t ahead) const {
  const Lexeme& next = peek(ahead);
  return (next.kind == Lex::name || next.kind == Lex::symbol) && next.text == word;
}

bool ExpressionParser::take(std::string_view word) { return sees(word) && ++at_ > 0; }

void ExpressionParser::refuse_here() const {
  const Lexeme& here = peek(peek().kind == Lex::statement ? 1 : 0);
  if (here.text.empty()) refuse("in line {}, a tag or block ends too soon", here.line);
  refuse("in line {}, \"{:.40}\" is not understood", here.line, printable(here.text));
}

void ExpressionParser::expect(std::string_view word) {
  if (!take(word)) refuse_here();
}

const std::string& ExpressionParser::expect(Lex kind) {
  if (peek().kind != kind) refuse_here();
  return lexemes_[at_++].text;
}

Node ExpressionParser::expressions(Node (ExpressionParser::*part)()) {
  Node first = (this->*part)();
  if (!sees(",")) return first;
  Node all = node_of(tuple, "", std::move(first));
  while (take(",") && peek().kind != Lex::close && !sees(")")) adopt(all, (this->*part)());
  return all;
}

Node ExpressionParser::expression() {
  const DepthGuard deeper(*this);
  Node value = disjunction();
  while (take("if")) {
    value = node_of(choice, "", disjunction(), std::move(value));
    adopt(value, take("else") ? expression() : Node{});
  }
  return value;
}

Node ExpressionParser::operation(size_t level) {
  if (level == kOperators.size()) return filtered();
  if (level == kComparisonLevel) return comparison();
  Node left = operation(level + 1);
  while (true) {
    const auto sign =
        std::ranges::find_if(kOperators[level], [&](auto word) { return take(word); });
    if (sign == kOperators[level].end()) return left;
    left = node_of(binary, *sign, std::move(left), operation(level + 1));
  }
}

// "a < b < c" becomes "a < b and b < c".
Node ExpressionParser::comparison() {
  if (take("not")) {
    const DepthGuard deeper(*this);
    return node_of(negation, "", comparison());
  }
  Node left = operation(kComparisonLevel + 1);
  Node chain;
  while (true) {
    const bool negated = sees("in", 1) && take("not");
    const auto sign = std::ranges::find_if(kComparisons, [&](auto word) { return take(word); });
    if (sign == kComparisons.end()) return chain.kind == absent ? left : chain;
    Node right = operation(kComparisonLevel + 1);
    const bool goes_on = (sees("not") && sees("in", 1)) ||
                         std::ranges::any_of(kComparisons, [&](auto word) { return sees(word); });
    if (goes_on && right.height > kHighestChainedOperand) refuse_here();
    Node next = goes_on ? right : Node{};
    Node link = node_of(binary, *sign, std::exchange(left, std::move(next)), std::move(right));
    if (negated) link = node_of(negation, "", std::move(link));
    chain = chain.kind == absent ? std::move(link)
                                 : node_of(binary, "and", std::move(chain), std::move(link));
  }
}

Node ExpressionParser::filter_of(Node subject) {
  Node result = node_of(filter, expect(Lex::name), std::move(subject));
  return take("(") ? with_items(std::move(result), ")") : result;
}

Node ExpressionParser::filtered() {
  Node value = signed_value();
  while (true) {
    if (take("|")) {
      value = filter_of(std::move(value));
    } else if (take("is")) {
      value = tested(std::move(value));
    } else {
      return value;
    }
  }
}

Node ExpressionParser::tested(Node subject) {
  const bool negated = take("not");
  Node result = node_of(test, expect(Lex::name), std::move(subject));
  const bool sees_name = peek().kind == Lex::name && !sees("else") && !sees("or") && !sees("and") &&
                         !sees("if") && !sees("is");
  if (take("(")) {
    result = with_items(std::move(result), ")");
  } else if (sees_name || peek().kind == Lex::string || peek().kind == Lex::number || sees("[") ||
             sees("{")) {
    adopt(result, signed_value());
  }
  return negated ? node_of(negation, "", std::move(result)) : result;
}

Node ExpressionParser::signed_value() {
  if (sees("-") || sees("+")) {
    const DepthGuard deeper(*this);
    const int64_t factor = expect(Lex::symbol) == "-" ? -1 : 1;
    return node_of(binary, "*", constant_node(factor), signed_value());
  }
  Node value = atom();
  while (true) {
    if (take("[")) {
      value = subscript(std::move(value));
    } else if (take("(")) {
      value = with_items(node_of(call, "", std::move(value)), ")");
    } else if (!take(".")) {
      return value;
    } else if (peek().kind == Lex::number) {
      value = node_of(item, "", std::move(value), atom());
    } else {
      value = node_of(attribute, expect(Lex::name), std::move(value));
    }
  }
}

Node ExpressionParser::subscript(Node container) {
  const auto bound = [&] { return sees(":") || sees("]") ? Node{} : expression(); };
  Node result = node_of(item, "", std::move(container), bound());
  if (take(":")) {
    result.kind = slice;
    adopt(result, bound());
    adopt(result, take(":") ? bound() : Node{});
  }
  expect("]");
  return result;
}

Node ExpressionParser::with_items(Node parent, std::string_view closer) {
  while (!take(closer)) {
    if (peek().kind == Lex::name && sees("=", 1)) {
      const std::string& key = expect(Lex::name);
      expect("=");
      adopt(parent, node_of(keyword, key, expression()));
    } else if (sees("*") || sees("**")) {
      const std::string& stars = expect(Lex::symbol);
      adopt(parent, node_of(spread, stars, expression()));
    } else {
      adopt(parent, expression());
    }
    if (parent.kind == mapping) {
      expect(":");
      adopt(parent, expression());
    }
    if (!sees(closer)) expect(",");
  }
  return parent;
}

Node ExpressionParser::atom() {
  if (peek().kind == Lex::number) {
    const std::string& text = expect(Lex::number);
    const bool is_whole = text.find_first_of(".eE") == std::string::npos;
    return constant_node(is_whole ? parsed_number<int64_t>(text) : parsed_number<double>(text));
  }
  if (peek().kind == Lex::string) {
    std::string joined;
    while (peek().kind == Lex::string) joined += expect(Lex::string);
    return constant_node(std::move(joined));
  }
  if (take("[")) return with_items(node_of(list), "]");
  if (take("{")) return with_items(node_of(mapping), "}");
  if (take("(")) {
    Node inside = sees(")") ? node_of(tuple) : expressions();
    expect(")");
    return inside;
  }
  if (take("true") || take("True")) return constant_node(true);
  if (take("false") || take("False")) return constant_node(false);
  if (take("none") || take("None")) return constant_node(nullptr);
  return node_of(name, expect(Lex::name));
}

}  // namespace lockstep::jinja
