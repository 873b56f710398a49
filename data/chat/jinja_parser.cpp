#include "data/chat/jinja_parser.h"

#include <algorithm>
#include <utility>

#include "data/chat/jinja_expressions.h"

namespace lockstep::jinja {
namespace {

class StatementParser : ExpressionParser {
 public:
  explicit StatementParser(std::string_view source) : ExpressionParser(source) {}

  Node run() {
    Node root = statements();
    expect(Lex::end);
    return root;
  }

 private:
  bool take_tag(std::string_view word) {
    if (peek().kind != Lex::statement || !sees(word, 1)) return false;
    expect(Lex::statement);
    return take(word);
  }

  // Up to a tag that starts no statement.
  Node statements() {
    const DepthGuard deeper(*this);
    Node result = node_of(block);
    while (true) {
      const int line = peek().line;
      Node next = statement();
      if (next.kind == absent) return result;
      next.line = line;
      adopt(result, std::move(next));
    }
  }

  // The rest of an opening tag, and what follows it.
  Node body() {
    expect(Lex::close);
    return statements();
  }

  Node ended_by(std::string_view word, Node result) {
    if (!take_tag(word)) refuse_here();
    return closed(std::move(result));
  }

  Node closed(Node result) {
    expect(Lex::close);
    return result;
  }

  Node statement() {
    if (peek().kind == Lex::text) return {.kind = constant, .value = expect(Lex::text)};
    if (peek().kind == Lex::print) {
      expect(Lex::print);
      return closed(expressions());
    }
    if (take_tag("if")) return ended_by("endif", branches());
    if (take_tag("for")) return ended_by("endfor", for_loop());
    if (take_tag("set")) return set();
    if (take_tag("with")) return ended_by("endwith", with());
    if (take_tag("macro")) return ended_by("endmacro", definition());
    if (take_tag("call")) return ended_by("endcall", call_block());
    if (take_tag("filter")) return ended_by("endfilter", filtered_body(true));
    if (take_tag("generation"))
      return ended_by("endgeneration", node_of(generation, "", node_of(scope, "", body())));
    if (take_tag("break")) return closed(node_of(interruption, "break"));
    if (take_tag("continue")) return closed(node_of(interruption, "continue"));
    return {};
  }

  Node else_block() { return take_tag("else") ? body() : node_of(block); }

  Node branches() {
    const DepthGuard deeper(*this);
    Node result = node_of(choice, "", expressions());
    adopt(result, body());
    adopt(result, take_tag("elif") ? branches() : else_block());
    return result;
  }

  // What a value is assigned to: a name, a namespace's member, or several.
  Node target() {
    const DepthGuard deeper(*this);
    Node all = node_of(tuple);
    do {
      if (take("(")) {
        adopt(all, target());
        expect(")");
        continue;
      }
      Node one = node_of(name, expect(Lex::name));
      adopt(all, take(".") ? node_of(attribute, expect(Lex::name), std::move(one)) : one);
    } while (take(","));
    return all.children.size() == 1 ? all.children.front() : all;
  }

  Node for_loop() {
    Node result = node_of(loop, "", target());
    expect("in");
    adopt(result, expressions(&StatementParser::disjunction));
    adopt(result, take("if") ? expression() : Node{});
    take("recursive");
    adopt(result, body());
    adopt(result, else_block());
    return result;
  }

  // The filters of an opening tag, applied to the text of its body.
  Node filtered_body(bool has_filter) {
    std::vector<Node> filters;
    while (std::exchange(has_filter, false) || take("|")) filters.push_back(filter_of({}));
    Node result = node_of(scope, "", body());
    for (Node& one : filters) {
      Node applied = node_of(filter, one.text, std::move(result));
      for (size_t i = 1; i < one.children.size(); ++i) adopt(applied, std::move(one.children[i]));
      result = std::move(applied);
    }
    return result;
  }

  Node set() {
    Node result = node_of(assignment, "", target());
    adopt(result, take("=") ? closed(expressions()) : ended_by("endset", filtered_body(false)));
    return result;
  }

  // As one assignment of tuples, since no value sees the names beside it.
  Node with() {
    Node targets = node_of(tuple);
    Node values = node_of(tuple);
    while (peek().kind != Lex::close) {
      if (!targets.children.empty()) expect(",");
      adopt(targets, node_of(name, expect(Lex::name)));
      expect("=");
      adopt(values, expression());
    }
    Node names = node_of(assignment, "", std::move(targets), std::move(values));
    return node_of(scope, "", node_of(block, "", std::move(names), body()));
  }

  Node parameters() { return take("(") ? with_items(node_of(list), ")") : node_of(list); }

  Node definition() {
    const std::string& called = expect(Lex::name);
    Node made = node_of(macro, called, parameters());
    adopt(made, body());
    return node_of(assignment, "", node_of(name, called), std::move(made));
  }

  // The body becomes a macro, which the call passes as `caller`.
  Node call_block() {
    Node caller = node_of(macro, "caller", parameters());
    Node result = expression();
    if (result.kind != call) refuse_here();
    adopt(caller, body());
    adopt(result, node_of(keyword, "caller", std::move(caller)));
    return result;
  }
};

}  // namespace

Node parse(std::string_view source) { return StatementParser(source).run(); }

bool mentions(const Node& root, std::string_view name) {
  return (root.kind == Node::Kind::name && root.text == name) ||
         std::ranges::any_of(root.children, [&](const Node& one) { return mentions(one, name); });
}

bool mentions_key(const Node& root, std::string_view key) {
  const std::string* text =
      root.kind == Node::Kind::attribute ? &root.text : root.value.if_string();
  return (text != nullptr && *text == key) ||
         std::ranges::any_of(root.children,
                             [&](const Node& one) { return mentions_key(one, key); });
}

}  // namespace lockstep::jinja
