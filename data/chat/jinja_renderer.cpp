#include "data/chat/jinja_renderer.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "data/chat/jinja_builtins.h"
#include "data/chat/jinja_printing.h"

namespace lockstep::jinja {

struct Scope {
  std::shared_ptr<Scope> outer;
  Members variables;
};

namespace {

// Of statements and expressions, through all calls of macros.
constexpr int kDeepestRendering = 512;
constexpr int64_t kBytesInAStep = 64;

class Renderer {
 public:
  Renderer(Members variables, int64_t& steps_left, const RenderOptions& options)
      : scope_(std::make_shared<Scope>(Scope{nullptr, std::move(variables)})),
        steps_left_(steps_left),
        options_(options) {}
  Renderer(const Renderer&) = delete;
  Renderer& operator=(const Renderer&) = delete;
  // Namespaces may hold each other.
  ~Renderer() {
    for (const Value& space : namespaces_) space.if_object()->members.clear();
  }

  std::string text_of(const Node& node) {
    std::string text;
    run(node, text);
    return text;
  }

  int line() const { return line_; }

 private:
  using enum Node::Kind;
  enum class Flow : uint8_t { onward, next_round, out_of_loop };

  void spend(int64_t steps) {
    steps_left_ -= steps;
    if (steps_left_ < 0) refuse("it takes too many steps");
  }

  // For what is copied or searched whole.
  Value paid(Value value) {
    spend(value.weight() / kBytesInAStep);
    return value;
  }

  // A refusal ends the rendering, so nothing has to be undone then.
  template <typename Work>
  auto one_step_deeper(const Work& work) {
    spend(1);
    if (++depth_ > kDeepestRendering) refuse("it is nested more than {} deep", kDeepestRendering);
    auto result = work();
    --depth_;
    return result;
  }

  template <typename Work>
  auto in_new_scope(std::shared_ptr<Scope> outer, const Work& work) {
    if (outer == nullptr) refuse("it calls a macro after the block that defined it");
    auto before = std::exchange(scope_, std::make_shared<Scope>(Scope{std::move(outer)}));
    auto result = work();
    scope_ = std::move(before);
    return result;
  }

  Value look_up(const std::string& word) const {
    for (const Scope* place = scope_.get(); place != nullptr; place = place->outer.get()) {
      if (const Value* value = find_member(place->variables, word)) return *value;
    }
    return global_function(word, options_);
  }

  Flow run(const Node& node, std::string& text) {
    if (node.line > 0) line_ = node.line;
    return one_step_deeper([&] { return run_statement(node, text); });
  }

  Flow run_statement(const Node& node, std::string& text) {
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case block:
        for (const Node& part : parts) {
          if (const Flow flow = run(part, text); flow != Flow::onward) return flow;
        }
        break;
      case choice:
        return run(parts[evaluate(parts[0]).truth() ? 1 : 2], text);
      case scope:
        return in_new_scope(scope_, [&] { return run(parts[0], text); });
      case generation: {
        if (options_.marks_generation) text += kGenerationBegins;
        const Flow flow = run(parts[0], text);
        if (options_.marks_generation) text += kGenerationEnds;
        return flow;
      }
      case interruption:
        return node.text == "break" ? Flow::out_of_loop : Flow::next_round;
      case loop:
        return run_loop(node, evaluate(parts[1]), 0, text);
      case assignment:
        assign(parts[0], evaluate(parts[1]));
        break;
      default:
        text += printed(paid(evaluate(node)));
        check_weight(text.size());
    }
    return Flow::onward;
  }

  void assign(const Node& target, const Value& value) {
    if (target.kind == name) return set_member(scope_->variables, target.text, value);
    if (target.kind == attribute) {
      const Value owner = evaluate(target.children[0]);
      if (owner.if_object() == nullptr || owner.if_object()->kind != Object::Kind::name_space)
        refuse("it sets a member of {}, which is no namespace", owner.type_name());
      return set_member(owner.if_object()->members, target.text, value);
    }
    const Items values = paid(value).items();
    if (values.size() != target.children.size())
      refuse("it gives {} values to {} names", values.size(), target.children.size());
    for (size_t i = 0; i < values.size(); ++i) assign(target.children[i], values[i]);
  }

  Flow run_loop(const Node& node, const Value& sequence, int64_t level, std::string& text) {
    const std::vector<Node>& parts = node.children;
    Items items = sequence.items();
    spend(std::ssize(items));
    const auto with_item = [&](const Value& value, const auto& work) {
      return in_new_scope(scope_, [&] {
        assign(parts[0], value);
        return work();
      });
    };
    if (parts[2].kind != absent) {
      std::erase_if(items, [&](const Value& value) {
        return with_item(value, [&] { return !evaluate(parts[2]).truth(); });
      });
    }
    if (items.empty()) return in_new_scope(scope_, [&] { return run(parts[4], text); });
    const Value facts = Object{.kind = Object::Kind::loop,
                               .subject = std::move(items),
                               .members = {{"depth0", level}, {"depth", level + 1}},
                               .node = &node,
                               .scope = scope_};
    Object& state = *facts.if_object();
    for (const Value& value : *state.subject.if_list()) {
      const Flow flow = with_item(value, [&] {
        set_member(scope_->variables, "loop", facts);
        return run(parts[3], text);
      });
      if (flow == Flow::out_of_loop) break;
      ++state.index;
    }
    return Flow::onward;
  }

  Arguments arguments_of(const Node& node, size_t first) {
    Arguments arguments;
    for (size_t i = first; i < node.children.size(); ++i) {
      const Node& part = node.children[i];
      if (part.kind == keyword) {
        set_member(arguments.by_name, part.text, evaluate(part.children[0]));
      } else if (part.kind != spread) {
        arguments.by_place.push_back(evaluate(part));
      } else {
        const Value many = paid(evaluate(part.children[0]));
        for (const Value& one : many.items()) {
          if (part.text == "*") arguments.by_place.push_back(one);
          if (part.text == "**") arguments.by_name.emplace_back(one.string(), many.at(one));
        }
      }
    }
    return arguments;
  }

  // Within the macro's own scope.
  std::string run_macro(const Node& definition, Arguments arguments) {
    const std::vector<Node>& parameters = definition.children[0].children;
    for (size_t place = 0; place < parameters.size(); ++place) {
      const Node& parameter = parameters[place];
      Value value = arguments.get(place, parameter.text);
      const auto is_this = [&](const auto& named) { return named.first == parameter.text; };
      const bool is_given =
          std::erase_if(arguments.by_name, is_this) > 0 || place < arguments.by_place.size();
      if (!is_given && parameter.kind == keyword) value = evaluate(parameter.children[0]);
      set_member(scope_->variables, parameter.text, std::move(value));
    }
    if (const Value* caller = find_member(arguments.by_name, "caller"))
      set_member(scope_->variables, "caller", *caller);
    Items& further = arguments.by_place;
    further.erase(further.begin(),
                  further.begin() + std::min(std::ssize(further), std::ssize(parameters)));
    set_member(scope_->variables, "varargs", {std::move(further), Subtype::tuple});
    set_member(scope_->variables, "kwargs", arguments.by_name);
    return text_of(definition.children[1]);
  }

  Value call_of(const Node& node) {
    const Node& callee = node.children[0];
    const Value called = evaluate(callee);
    Object* object = called.if_object();
    const Object::Kind kind = object != nullptr ? object->kind : Object::Kind::name_space;
    const Arguments arguments = arguments_of(node, 1);
    if (kind == Object::Kind::method)
      return apply_method(object->name, paid(object->subject), arguments);
    if (kind == Object::Kind::joiner) return object->index++ > 0 ? object->subject : std::string();
    if (kind == Object::Kind::macro)
      return in_new_scope(object->scope.lock(),
                          [&] { return run_macro(*object->node, arguments); });
    if (kind == Object::Kind::loop) {
      std::string text;
      const int64_t level = find_member(object->members, "depth")->integer();
      in_new_scope(object->scope.lock(),
                   [&] { return run_loop(*object->node, arguments.get(0), level, text); });
      return text;
    }
    if (kind != Object::Kind::function) {
      refuse("the {} \"{:.40}\" is not supported", callee.kind == attribute ? "method" : "function",
             printable(callee.text));
    }
    Value result = apply_function(object->name, arguments, options_);
    if (object->name == "namespace") {
      namespaces_.push_back(result);
      check_weight(namespaces_.size() * 1024);
    }
    return result;
  }

  Value filter_of(const Node& node) {
    if (node.text == "tojson" && !options_.has_tojson)
      refuse("the filter \"tojson\" needs run.defaults_version 2");
    const Value subject = evaluate(node.children[0]);
    const Arguments arguments = arguments_of(node, 1);
    if (subject.if_list() != nullptr && node.text == "length") return subject.length();
    if (node.text.starts_with("select") || node.text.starts_with("reject") || node.text == "map" ||
        node.text == "sum") {
      // Each item may be compared with the arguments, or added to all before it.
      const int64_t each =
          node.text == "sum" ? subject.weight() : Value(arguments.by_place).weight();
      if (subject.truth()) spend(subject.length() * (each / kBytesInAStep));
    }
    return apply_filter(node.text, paid(subject), arguments);
  }

  Value operate(const Node& node) {
    const Value left = evaluate(node.children[0]);
    if (node.text == "and" || node.text == "or")
      return left.truth() == (node.text == "or") ? left : evaluate(node.children[1]);
    return paid(apply_operator(node.text, paid(left), paid(evaluate(node.children[1]))));
  }

  Value mapping_of(const std::vector<Node>& parts) {
    Pairs pairs;
    for (size_t i = 0; i + 1 < parts.size(); i += 2) {
      const Value key = paid(evaluate(parts[i]));
      set_pair(pairs, key, evaluate(parts[i + 1]));
    }
    return pairs;
  }

  Value evaluate(const Node& node) {
    return one_step_deeper([&] { return value_of(node); });
  }

  Value value_of(const Node& node) {
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case constant:
        return node.value;
      case name:
        return look_up(node.text);
      case list:
      case tuple:
        return {arguments_of(node, 0).by_place,
                node.kind == tuple ? Subtype::tuple : Subtype::plain};
      case mapping:
        return mapping_of(parts);
      case attribute:
        return attribute_of(evaluate(parts[0]), node.text);
      case item: {
        const Value owner = evaluate(parts[0]);
        return item_of(owner.if_string() != nullptr ? paid(owner) : owner, evaluate(parts[1]));
      }
      case slice: {
        const Items values = arguments_of(node, 0).by_place;
        return paid(values.at(0)).sliced(values.at(1), values.at(2), values.at(3));
      }
      case call:
        return paid(call_of(node));
      case filter:
        return paid(filter_of(node));
      case test: {
        const Value subject = evaluate(parts[0]);
        return apply_test(node.text, subject, paid(arguments_of(node, 1).get(0)));
      }
      case negation:
        return !evaluate(parts[0]).truth();
      case binary:
        return operate(node);
      case choice:
        return evaluate(parts[evaluate(parts[0]).truth() ? 1 : 2]);
      case macro:
        return Object{.kind = Object::Kind::macro, .node = &node, .scope = scope_};
      case scope:
        return text_of(node);
      default:
        return {};
    }
  }

  std::shared_ptr<Scope> scope_;
  Items namespaces_;
  int64_t& steps_left_;
  const RenderOptions& options_;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

std::string render(const Node& root, Members variables, int64_t& steps_left,
                   const RenderOptions& options) {
  Renderer renderer(std::move(variables), steps_left, options);
  try {
    return renderer.text_of(root);
  } catch (const InputError& error) {
    refuse("in line {}, {}", renderer.line(), error.what());
  }
}

}  // namespace lockstep::jinja
