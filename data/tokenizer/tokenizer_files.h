#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace lockstep {

// Contents by file name.
using FileTexts = std::map<std::string, std::string>;

// A tokenizer as its files have it, unparsed.
struct TokenizerFiles {
  std::string name;  // for messages: "bytes", or the path of the tokenizer.json
  // "tokenizer.json", and the files beside it that name special tokens or hold the chat template.
  FileTexts texts;
};

// What becomes of users' text that spells a special token, such as "<|endoftext|>".
enum class SpecialText : uint8_t { stays_text, becomes_token };

}  // namespace lockstep
