#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace lockstep {

// A YAML value with its aliases and merge keys expanded. No map has a key twice.
struct YamlValue {
  enum class Kind : uint8_t { null, scalar, list, map };

  Kind kind = Kind::null;
  std::string text;              // of a scalar, whose type is for its reader to decide
  std::vector<YamlValue> items;  // of a list or a map
  std::string key;               // of a map's item
  int64_t line = 0;              // from 1; of the key, if there is one
  bool quoted = false;           // a scalar that YAML takes for text however it is spelt
};

// Names a line of the text in a message.
using Locate = std::function<std::string(int64_t line)>;

// Reads one document, and refuses a second, a repeated key, a tab that indents, a tag of no
// standard type, and nesting or aliases past the limits.
YamlValue parse_yaml(const std::string& text, const Locate& locate);

}  // namespace lockstep
