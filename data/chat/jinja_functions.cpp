
#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/text.h"
#include "data/chat/jinja_builtins.h"
#include "data/chat/jinja_printing.h"
#include "data/chat/jinja_renderer.h"

namespace lockstep::jinja {
namespace {

// The limit of Jinja's sandbox.
constexpr size_t kLongestRange = 100'000;
// Keys are searched one by one.
constexpr int64_t kMostListedPairs = 1024;
constexpr size_t kLongestTimeFormat = 256;

Items range_of(const Arguments& arguments) {
  const bool has_start = arguments.by_place.size() > 1;
  const int64_t step = arguments.get(2, "", int64_t{1}).integer();
  const int64_t stop = arguments.get(has_start ? 1 : 0).integer();
  if (step == 0) refuse("a range has a step of 0");
  Items numbers;
  for (Value next = has_start ? arguments.get(0) : int64_t{0};
       step > 0 ? next.integer() < stop : next.integer() > stop;
       next = apply_operator("+", next, step)) {
    if (numbers.size() == kLongestRange)
      refuse("a range has more than {} numbers", format_count(kLongestRange));
    numbers.push_back(next);
  }
  return numbers;
}

// From a mapping or a list of pairs, and then from keywords.
Pairs dictionary_of(const Arguments& arguments) {
  const Value first = arguments.get(0);
  Pairs pairs;
  if (first.if_mapping() != nullptr) {
    pairs = *first.if_mapping();
  } else {
    if (first.length() > kMostListedPairs)
      refuse("it makes a mapping of more than {} pairs", format_count(kMostListedPairs));
    for (const Value& pair : first.items())
      set_pair(pairs, pair.at(int64_t{0}), pair.at(int64_t{1}));
  }
  for (const auto& [name, value] : arguments.by_name) set_pair(pairs, name, value);
  return pairs;
}

std::string formatted_time(const std::tm& time, std::string format) {
  if (format.size() > kLongestTimeFormat) refuse("the format of strftime_now is too long");
  // Python's time has no zone, and glibc's would be the machine's.
  for (const auto& [field, text] : {std::pair("%f", "000000"), {"%z", ""}, {"%Z", ""}}) {
    format =
        apply_string_method("replace", format, {{std::string(field), std::string(text)}}).string();
  }
  std::array<char, 16 * kLongestTimeFormat> buffer{};
  return {buffer.data(), std::strftime(buffer.data(), buffer.size(), format.c_str(), &time)};
}

}  // namespace

Value global_function(std::string_view name, const RenderOptions& options) {
  constexpr std::array<std::string_view, 6> kAlways = {"raise_exception", "range",  "dict",
                                                       "namespace",       "cycler", "joiner"};
  const bool exists =
      std::ranges::count(kAlways, name) > 0 || (name == "strftime_now" && options.now);
  return exists ? Object{Object::Kind::function, std::string(name)} : Value();
}

Value apply_function(std::string_view name, const Arguments& arguments,
                     const RenderOptions& options) {
  if (name == "raise_exception")
    refuse("it raises \"{:.300}\"", printable(printed(arguments.get(0, "message"))));
  if (name == "range") return range_of(arguments);
  if (name == "dict") return dictionary_of(arguments);
  if (name == "strftime_now")
    return formatted_time(options.now.value(), arguments.get(0, "format").string());
  if (name == "joiner")
    return Object{Object::Kind::joiner, "", arguments.get(0, "sep", std::string(", "))};
  if (name == "cycler") {
    if (arguments.by_place.empty()) refuse("it cycles through nothing");
    return Object{Object::Kind::cycler, "", arguments.by_place};
  }
  Object space{Object::Kind::name_space};
  for (const auto& [key, value] : dictionary_of(arguments))
    space.members.emplace_back(key.string(), value);
  return space;
}

}  // namespace lockstep::jinja
