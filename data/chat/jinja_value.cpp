#include "data/chat/jinja_value.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/text.h"
#include "core/utf8.h"

namespace lockstep::jinja {
namespace {

constexpr size_t kHeaviestValue = size_t{256} << 20;
constexpr int kDeepestValue = 64;

// Where each character starts, and where the text ends.
std::vector<size_t> character_starts(const std::string& text) {
  std::vector<size_t> starts;
  for (size_t at = 0; at < text.size(); ++at) {
    if (at == 0 || (!continues_character(text[at]) && text[at - 1] != kGuard)) starts.push_back(at);
  }
  starts.push_back(text.size());
  return starts;
}

std::vector<int64_t> slice_indices(int64_t size, const Value& start, const Value& stop,
                                   const Value& step) {
  const int64_t stride = step.is_given() ? std::clamp(step.integer(), -size - 1, size + 1) : 1;
  if (stride == 0) refuse("a slice has a step of 0");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = size + lowest;
  const auto index = [&](const Value& bound, int64_t otherwise) {
    if (!bound.is_given()) return otherwise;
    return std::clamp(bound.integer() + (bound.integer() < 0 ? size : 0), lowest, highest);
  };
  const int64_t end = index(stop, stride > 0 ? highest : lowest);
  std::vector<int64_t> indices;
  for (int64_t i = index(start, stride > 0 ? lowest : highest); stride > 0 ? i < end : i > end;
       i += stride) {
    indices.push_back(i);
  }
  return indices;
}

}  // namespace

void check_weight(size_t bytes) {
  if (bytes > kHeaviestValue)
    refuse("it makes a value of more than {}", format_bytes(kHeaviestValue));
}

Value::Value(std::string text, Subtype subtype) : weight_(std::ssize(text) + 1), subtype_(subtype) {
  check_weight(text.size());
  held_ = std::make_shared<const std::string>(std::move(text));
}

Value::Value(Items items, Subtype subtype) : subtype_(subtype) {
  for (const Value& item : items) count_part(item);
  held_ = std::make_shared<const Items>(std::move(items));
}

Value::Value(Pairs pairs) {
  for (const auto& [key, value] : pairs) {
    count_part(key);
    count_part(value);
  }
  held_ = std::make_shared<const Pairs>(std::move(pairs));
}

Value::Value(const Members& members) : Value(Pairs(members.begin(), members.end())) {}

Value::Value(Object object) {
  count_part(object.subject);
  weight_ = 1;
  held_ = std::make_shared<Object>(std::move(object));
}

void Value::count_part(const Value& part) {
  weight_ += part.weight_ + static_cast<int64_t>(sizeof(Value));
  depth_ = std::max(depth_, part.depth_ + 1);
  check_weight(weight_);
  if (depth_ > kDeepestValue) refuse("it nests values more than {} deep", kDeepestValue);
}

std::string_view Value::type_name() const {
  constexpr std::array<std::string_view, 9> kNames = {
      "something undefined", "none",     "a boolean", "an integer", "a float", "text", "a list",
      "a mapping",           "an object"};
  return kNames[held_.index()];
}

int64_t Value::integer() const {
  if (!is_integer()) refuse("it takes {} for an integer", type_name());
  return is_flag() ? static_cast<int64_t>(std::get<bool>(held_)) : std::get<int64_t>(held_);
}

double Value::real() const {
  if (!is_number()) refuse("it takes {} for a number", type_name());
  return is_float() ? std::get<double>(held_) : static_cast<double>(integer());
}

const std::string& Value::string() const {
  if (if_string() == nullptr) refuse("it takes {} for text", type_name());
  return *if_string();
}

Items Value::items() const {
  if (if_list() != nullptr) return *if_list();
  Items result;
  if (if_mapping() != nullptr) {
    for (const auto& pair : *if_mapping()) result.push_back(pair.first);
  } else if (const std::string* text = if_string()) {
    check_weight(text->size() * sizeof(Value));
    const std::vector<size_t> starts = character_starts(*text);
    for (size_t i = 0; i + 1 < starts.size(); ++i)
      result.emplace_back(text->substr(starts[i], starts[i + 1] - starts[i]));
  } else if (is_defined()) {
    refuse("it takes {} for a list", type_name());
  }
  return result;
}

int64_t Value::length() const {
  if (if_list() != nullptr) return std::ssize(*if_list());
  if (if_mapping() != nullptr) return std::ssize(*if_mapping());
  if (if_string() == nullptr) return std::ssize(items());
  return std::ranges::count_if(
      string(), [](char byte) { return !continues_character(byte) && byte != kGuard; });
}

bool Value::truth() const {
  if (is_number()) return real() != 0;
  return weight_ > 1 || if_object() != nullptr || subtype_ == Subtype::generator;
}

Value Value::member(std::string_view name) const {
  if (if_mapping() == nullptr) return {};
  for (const auto& [key, value] : *if_mapping()) {
    if (const std::string* text = key.if_string(); text != nullptr && *text == name) return value;
  }
  return {};
}

Value Value::at(const Value& key) const {
  if (const Pairs* pairs = if_mapping()) {
    const auto found = std::ranges::find(*pairs, key, &Pairs::value_type::first);
    return found != pairs->end() ? found->second : Value();
  }
  if (!key.is_integer() || (if_list() == nullptr && if_string() == nullptr)) return {};
  const int64_t size = length();
  const int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
  if (index < 0 || index >= size) return {};
  return if_list() != nullptr ? (*if_list())[index] : sliced(index, index + 1, {});
}

Value Value::sliced(const Value& start, const Value& stop, const Value& step) const {
  if (const Items* list = if_list()) {
    Items part;
    for (const int64_t i : slice_indices(std::ssize(*list), start, stop, step))
      part.push_back((*list)[i]);
    return {std::move(part), subtype_ == Subtype::tuple ? subtype_ : Subtype::plain};
  }
  check_weight(string().size() * sizeof(size_t));
  const std::vector<size_t> starts = character_starts(string());
  std::string part;
  for (const int64_t i : slice_indices(std::ssize(starts) - 1, start, stop, step))
    part.append(string(), starts[i], starts[i + 1] - starts[i]);
  return part;
}

bool Value::contains(const Value& part) const {
  if (if_string() != nullptr) return string().find(part.string()) != std::string::npos;
  if (if_mapping() != nullptr)
    return std::ranges::count(*if_mapping(), part, &Pairs::value_type::first) > 0;
  return std::ranges::count(items(), part) > 0;
}

bool Value::operator==(const Value& other) const {
  if (is_integer() && other.is_integer()) return integer() == other.integer();
  if (is_number() && other.is_number()) return real() == other.real();
  if (held_.index() != other.held_.index() || weight_ != other.weight_) return false;
  if (held_ == other.held_) return true;
  if (if_string() != nullptr) return string() == other.string();
  if (if_list() != nullptr) return *if_list() == *other.if_list();
  return if_mapping() != nullptr && std::ranges::all_of(*if_mapping(), [&](const auto& pair) {
           return pair.second == other.at(pair.first);
         });
}

bool Value::operator<(const Value& other) const {
  if (is_integer() && other.is_integer()) return integer() < other.integer();
  if (is_number() && other.is_number()) return real() < other.real();
  if (if_string() != nullptr && other.if_string() != nullptr) return string() < other.string();
  if (if_list() == nullptr || other.if_list() == nullptr)
    refuse("it compares {} with {}", type_name(), other.type_name());
  const auto [mine, theirs] = std::ranges::mismatch(*if_list(), *other.if_list());
  return theirs != other.if_list()->end() && (mine == if_list()->end() || *mine < *theirs);
}

const Value* find_member(const Members& members, std::string_view name) {
  const auto found = std::ranges::find(members, name, &Members::value_type::first);
  return found == members.end() ? nullptr : &found->second;
}

void set_member(Members& members, std::string_view name, Value value) {
  const auto found = std::ranges::find(members, name, &Members::value_type::first);
  if (found == members.end()) {
    members.emplace_back(name, std::move(value));
  } else {
    found->second = std::move(value);
  }
}

void set_pair(Pairs& pairs, const Value& key, Value value) {
  const auto found = std::ranges::find(pairs, key, &Pairs::value_type::first);
  if (found == pairs.end()) {
    pairs.emplace_back(key, std::move(value));
  } else {
    found->second = std::move(value);
  }
}

Value Arguments::get(size_t place, std::string_view name, Value otherwise) const {
  Value given = get(place, name);
  return given.is_defined() ? std::move(given) : std::move(otherwise);
}

Value Arguments::get(size_t place, std::string_view name) const {
  if (place < by_place.size()) return by_place[place];
  const Value* named = find_member(by_name, name);
  return named != nullptr ? *named : Value();
}

}  // namespace lockstep::jinja
