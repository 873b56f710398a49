#include "data/records/json_fields.h"

#include <algorithm>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/utf8.h"

namespace lockstep {
namespace {

constexpr size_t kDeepestValue = 64;

// The library's own builder searches an ordered object for each new key, and copies the members
// whenever it grows, so one wide record would take hours.
class OrderedBuilder {
 public:
  RecordJson take() { return std::move(open_.front().value.front()); }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string&) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(RecordJson::binary_t&) { return add(nullptr); }
  bool key(std::string& name) {
    open_.back().keys.push_back(std::move(name));
    return true;
  }
  bool start_object(size_t size) { return start_array(size); }
  bool start_array(size_t) {
    if (open_.size() > kDeepestValue)
      refuse("JSON nests deeper than the limit of {}", kDeepestValue);
    open_.emplace_back();
    return true;
  }
  bool end_array() { return close(std::move(open_.back().value)); }
  bool end_object() {
    auto& [keys, values] = open_.back();
    RecordJson::object_t object;
    object.reserve(keys.size());
    for (size_t i = 0; i < keys.size(); ++i) {
      object.emplace_back(std::move(keys[i]), std::move(values[i]));
    }
    return close(std::move(object));
  }
  template <typename Exception>
  bool parse_error(size_t, const std::string&, const Exception& error) {
    throw error;
  }

 private:
  struct Container {
    std::vector<std::string> keys;  // of an object
    RecordJson value = RecordJson::array();
  };

  bool add(RecordJson value) {
    open_.back().value.push_back(std::move(value));
    return true;
  }
  bool close(RecordJson value) {
    open_.pop_back();
    return add(std::move(value));
  }

  std::vector<Container> open_ = std::vector<Container>(1);
};

}  // namespace

RecordJson parse_in_order(std::string_view text) {
  OrderedBuilder builder;
  RecordJson::sax_parse(text, &builder);
  return builder.take();
}

std::optional<RecordJson> json_in_string(const RecordJson& value) {
  if (!value.is_string()) return std::nullopt;
  const auto& text = value.get_ref<const std::string&>();
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string::npos || (text[first] != '[' && text[first] != '{')) return std::nullopt;
  if (!RecordJson::accept(text)) return std::nullopt;
  return parse_in_order(text);
}

RecordJson unquoted(RecordJson value) {
  std::optional<RecordJson> held = json_in_string(value);
  return held ? std::move(*held) : std::move(value);
}

const RecordJson* find_field(const RecordJson& object, std::string_view name) {
  if (!object.is_object()) return nullptr;
  const auto& members = object.get_ref<const RecordJson::object_t&>();
  // Of a repeated key the last counts, as in Python.
  const auto found = std::find_if(members.rbegin(), members.rend(),
                                  [&](const auto& member) { return member.first == name; });
  return found == members.rend() || found->second.is_null() ? nullptr : &found->second;
}

bool is_empty_text(const RecordJson& value) {
  return value.is_string() && value.get_ref<const std::string&>().empty();
}

bool is_blank(const RecordJson& value) { return value.empty() || is_empty_text(value); }

std::string shown_value(const RecordJson& value) { return shortened(value.dump(), 40); }

std::string in_lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string in_snake_case(std::string_view name) {
  std::string words;
  for (const char letter : name) {
    const bool follows_small = !words.empty() && words.back() >= 'a' && words.back() <= 'z';
    if (follows_small && letter >= 'A' && letter <= 'Z') words += '_';
    words += letter == ' ' || letter == '-' ? '_' : letter;
  }
  return in_lower_case(words);
}

}  // namespace lockstep
