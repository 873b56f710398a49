#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/chat/jinja_lexer.h"
#include "data/chat/jinja_node.h"

namespace lockstep::jinja {

// Refuses a tree that grows too high.
void adopt(Node& parent, Node child);

template <typename... Children>
Node node_of(Node::Kind kind, std::string_view text = {}, Children... children) {
  Node made{kind, std::string(text)};
  (adopt(made, std::move(children)), ...);
  return made;
}

// Reads what stands within tags.
class ExpressionParser {
 protected:
  using Lex = Lexeme::Kind;
  using enum Node::Kind;

  // Bounds the recursion while it lives.
  class DepthGuard {
   public:
    explicit DepthGuard(ExpressionParser& parser);
    DepthGuard(const DepthGuard&) = delete;
    DepthGuard& operator=(const DepthGuard&) = delete;
    ~DepthGuard() { --depth_; }

   private:
    int& depth_;
  };

  explicit ExpressionParser(std::string_view source) : lexemes_(lex(source)) {}

  const Lexeme& peek(size_t ahead = 0) const;
  bool sees(std::string_view word, size_t ahead = 0) const;
  bool take(std::string_view word);
  void expect(std::string_view word);
  const std::string& expect(Lex kind);
  [[noreturn]] void refuse_here() const;

  Node expression();
  // Without "a if b else c", since "if" may go on the statement.
  Node disjunction() { return operation(0); }
  // One expression, or a tuple of several without brackets.
  Node expressions(Node (ExpressionParser::*part)() = &ExpressionParser::expression);
  // After the "|".
  Node filter_of(Node subject);
  // After the opening bracket.
  Node with_items(Node parent, std::string_view closer);

 private:
  Node operation(size_t level);
  Node comparison();
  Node filtered();
  Node tested(Node subject);
  Node signed_value();
  Node subscript(Node container);
  Node atom();

  std::vector<Lexeme> lexemes_;
  size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace lockstep::jinja
