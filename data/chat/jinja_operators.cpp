// Operators, tests, and the attributes and methods of all but text.
#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/text.h"
#include "data/chat/jinja_builtins.h"
#include "data/chat/jinja_printing.h"

namespace lockstep::jinja {
namespace {

Value calculate_with_floats(std::string_view sign, double left, double right) {
  if (sign == "+") return left + right;
  if (sign == "-") return left - right;
  if (sign == "*") return left * right;
  if (sign == "**") return std::pow(left, right);
  if (right == 0) refuse("it divides by 0");
  if (sign == "/") return left / right;
  const double quotient = std::floor(left / right);
  return sign == "//" ? quotient : left - quotient * right;
}

Value calculate(std::string_view sign, const Value& one, const Value& other) {
  Value rough = calculate_with_floats(sign, one.real(), other.real());
  if (one.is_float() || other.is_float() || sign == "/" || (sign == "**" && other.real() < 0))
    return rough;
  // So nothing below overflows.
  constexpr double kLargest = 0x1p62;
  if (std::max({std::abs(rough.real()), std::abs(one.real()), std::abs(other.real())}) >= kLargest)
    refuse("it calculates with integers past 62 bits");
  const int64_t left = one.integer();
  const int64_t right = other.integer();
  if (sign == "+") return left + right;
  if (sign == "-") return left - right;
  if (sign == "*") return left * right;
  if (sign == "**") {
    if (std::abs(left) <= 1) return static_cast<int64_t>(rough.real());
    int64_t power = 1;
    for (int64_t i = 0; i < right; ++i) power *= left;
    return power;
  }
  const int64_t remainder = (left % right + right) % right;
  return sign == "%" ? remainder : (left - remainder) / right;
}

Value concatenated(const Value& left, const Value& right) {
  if (left.if_list() != nullptr && right.if_list() != nullptr) {
    Items both = left.items();
    both.insert(both.end(), right.if_list()->begin(), right.if_list()->end());
    return {std::move(both), left.subtype()};
  }
  std::string both = left.string() + right.string();
  if (left.subtype() != Subtype::markup && right.subtype() != Subtype::markup) return both;
  return {escaped(left) + escaped(right), Subtype::markup};
}

Value repeated(const Value& sequence, int64_t count) {
  count = sequence.weight() > 1 ? std::clamp<int64_t>(count, 0, INT32_MAX) : 0;
  check_weight(count * (sequence.weight() - 1));
  if (const Items* list = sequence.if_list()) {
    Items items;
    for (int64_t i = 0; i < count; ++i) items.insert(items.end(), list->begin(), list->end());
    return {std::move(items), sequence.subtype()};
  }
  const std::string& once = sequence.string();
  std::string text;
  for (int64_t i = 0; i < count; ++i) text += once;
  return text;
}

Value method_of(const Value& owner, std::string_view name) {
  const auto is_among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, name) > 0;
  };
  const Object* object = owner.if_object();
  const auto is = [&](Object::Kind kind) { return object != nullptr && object->kind == kind; };
  const bool exists =
      (owner.if_mapping() != nullptr && is_among({"get", "items", "keys", "values", "copy"})) ||
      (owner.if_list() != nullptr && is_among({"index", "count", "copy"})) ||
      (owner.if_string() != nullptr && is_string_method(name)) ||
      (is(Object::Kind::loop) && is_among({"cycle", "changed"})) ||
      (is(Object::Kind::cycler) && is_among({"next", "reset"}));
  return exists ? Object{Object::Kind::method, std::string(name), owner} : Value();
}

Value loop_attribute(const Object& loop, std::string_view name) {
  const int64_t index = loop.index;
  const int64_t count = loop.subject.length();
  if (name == "index0") return index;
  if (name == "index") return index + 1;
  if (name == "first") return index == 0;
  if (name == "last") return index + 1 == count;
  if (name == "length") return count;
  if (name == "revindex") return count - index;
  if (name == "revindex0") return count - index - 1;
  if (name == "previtem" && index > 0) return loop.subject.at(index - 1);
  return name == "nextitem" ? loop.subject.at(index + 1) : Value();
}

Value member_of(const Value& owner, std::string_view name) {
  if (!owner.is_defined())
    refuse("it looks for \"{:.40}\" in something undefined", printable(name));
  const Object* object = owner.if_object();
  if (object == nullptr) return owner.member(name);
  if (const Value* found = find_member(object->members, name)) return *found;
  if (object->kind == Object::Kind::loop) return loop_attribute(*object, name);
  const bool is_current = object->kind == Object::Kind::cycler && name == "current";
  return is_current ? object->subject.at(object->index) : Value();
}

Value mapping_method(std::string_view name, const Value& owner, const Arguments& arguments) {
  if (name == "get")
    return owner.contains(arguments.get(0)) ? owner.at(arguments.get(0))
                                            : arguments.get(1, "", nullptr);
  Items items;
  for (const auto& [key, value] : *owner.if_mapping())
    items.push_back(name == "items"  ? Value({key, value}, Subtype::tuple)
                    : name == "keys" ? key
                                     : value);
  return items;
}

Value object_method(std::string_view name, Object& object, const Arguments& arguments) {
  if (name == "cycle") {
    if (arguments.by_place.empty()) refuse("it cycles through nothing");
    return arguments.by_place[object.index % arguments.by_place.size()];
  }
  if (name == "changed") {
    // As text, since values that an object holds could hold the object.
    const Value now = printed(arguments.by_place);
    const Value* before = find_member(object.members, "last seen");
    const bool changed = before == nullptr || *before != now;
    set_member(object.members, "last seen", now);
    return changed;
  }
  const Value current = object.subject.at(object.index);
  object.index = name == "next" ? (object.index + 1) % object.subject.length() : 0;
  return name == "next" ? current : nullptr;
}

}  // namespace

Value apply_operator(std::string_view sign, const Value& left, const Value& right) {
  if (sign == "+" && !left.is_number()) return concatenated(left, right);
  if (sign == "==") return left == right;
  if (sign == "!=") return left != right;
  if (sign == "~") return printed(left) + printed(right);
  if (sign == "in") return right.contains(left);
  if (sign == "<") return left < right;
  if (sign == ">") return right < left;
  if (sign == "<=") return !(right < left);
  if (sign == ">=") return !(left < right);
  if (sign == "%" && left.if_string() != nullptr) return percent_formatted(left.string(), right);
  if (sign == "*" && !left.is_number()) return repeated(left, right.integer());
  if (sign == "*" && !right.is_number()) return repeated(right, left.integer());
  return calculate(sign, left, right);
}

bool apply_test(std::string_view name, const Value& value, const Value& argument) {
  const bool is_long = value.subtype() == Subtype::long_integer;
  if (name == "defined" || name == "undefined") return value.is_defined() == (name == "defined");
  if (name == "none") return value.is_none();
  if (name == "string") return value.if_string() != nullptr && !is_long;
  if (name == "mapping") return value.if_mapping() != nullptr;
  if (name == "boolean") return value.is_flag();
  if (name == "number") return value.is_number() || is_long;
  if (name == "integer") return (value.is_integer() && !value.is_flag()) || is_long;
  if (name == "float") return value.is_float();
  if (name == "true" || name == "false")
    return value.is_flag() && value.truth() == (name == "true");
  if (name == "iterable" || name == "sequence") {
    if (value.subtype() == Subtype::generator) return name == "iterable";
    return !value.is_number() && !value.is_none() && value.if_object() == nullptr && !is_long;
  }
  if (name == "callable")
    return value.if_object() != nullptr && value.if_object()->kind != Object::Kind::name_space;
  if (name == "escaped") return value.subtype() == Subtype::markup;
  if (name == "even" || name == "odd") return (value.integer() % 2 == 0) == (name == "even");
  if (name == "divisibleby") return !calculate("%", value, argument).truth();
  if (name == "sameas") return value.type_name() == argument.type_name() && value == argument;
  if (name == "lower" || name == "upper")
    return apply_string_method("is" + std::string(name), printed(value), {}).truth();
  const auto compare = [&](std::string_view sign) {
    return apply_operator(sign, value, argument).truth();
  };
  if (name == "==" || name == "eq" || name == "equalto") return compare("==");
  if (name == "!=" || name == "ne") return compare("!=");
  if (name == "<" || name == "lt" || name == "lessthan") return compare("<");
  if (name == "<=" || name == "le") return compare("<=");
  if (name == ">" || name == "gt" || name == "greaterthan") return compare(">");
  if (name == ">=" || name == "ge") return compare(">=");
  if (name == "in") return compare("in");
  refuse("the test \"{:.40}\" is not supported", printable(name));
}

Value attribute_of(const Value& owner, std::string_view name) {
  Value method = method_of(owner, name);
  return method.is_defined() ? method : member_of(owner, name);
}

Value item_of(const Value& owner, const Value& key) {
  const std::string* name = key.if_string();
  if (name == nullptr && owner.is_defined()) return owner.at(key);
  Value found = member_of(owner, name != nullptr ? *name : printed(key));
  return found.is_defined() ? found : method_of(owner, key.string());
}

Value apply_method(std::string_view name, const Value& owner, const Arguments& arguments) {
  if (owner.if_string() != nullptr) return apply_string_method(name, owner.string(), arguments);
  if (name == "copy") return owner;
  if (owner.if_mapping() != nullptr) return mapping_method(name, owner, arguments);
  if (owner.if_object() != nullptr) return object_method(name, *owner.if_object(), arguments);
  const Items& items = *owner.if_list();
  if (name == "count") return int64_t{std::ranges::count(items, arguments.get(0))};
  const auto found = std::ranges::find(items, arguments.get(0));
  if (found == items.end()) refuse("it asks for the index of an item that a list lacks");
  return int64_t{found - items.begin()};
}

}  // namespace lockstep::jinja
