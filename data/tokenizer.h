#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/options.h"

namespace lockstep {

struct Vocabulary {
  int64_t size = 0;
  std::optional<int32_t> bos_id;  // put before each text, if there is one
  int32_t eos_id = 0;             // put after each text
};

class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  virtual Vocabulary vocabulary() const = 0;
  // Appends the ids of `text` and no special token; text that spells one stays text.
  virtual void encode(std::string_view text, std::vector<int32_t>& ids) const = 0;
  // The bytes of one token, or nothing for an id outside the vocabulary.
  virtual std::optional<std::string> spelling(int32_t id) const = 0;
};

// The tokenizer of data.tokenizer, with data.bos_token and data.eos_token applied. Null for a
// tokenizer.json, which is refused only once there is text to tokenize with it.
std::unique_ptr<Tokenizer> make_tokenizer(const DataOptions& options);

// That tokenizer's vocabulary; nothing for a tokenizer.json.
std::optional<Vocabulary> tokenizer_vocabulary(const DataOptions& options);

}  // namespace lockstep
