#pragma once

#include <cstdint>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/tokenizer/added_tokens.h"
#include "data/tokenizer/bpe.h"
#include "data/tokenizer/text_steps.h"
#include "data/tokenizer/tokenizer_files.h"

namespace lockstep {

// How a token of the vocabulary is turned back into bytes.
struct Decoding {
  bool byte_alphabet = false;
  bool spelt_bytes = false;  // <0x0A> is a byte
  std::vector<NormalizerStep> replacements;
  int leading_spaces = 0;  // dropped from the start of a text
};

// All that a tokenizer.json says.
struct PipelineDefinition {
  std::vector<AddedToken> added_tokens;
  std::vector<NormalizerStep> normalizer;
  std::vector<WordStep> pre_tokenizer;
  BpeDefinition model;
  // What the post-processor puts around a text.
  std::optional<int32_t> first_id;
  std::optional<int32_t> last_id;
  Decoding decoding;
};

// Refuses by name what it does not know. `rewrite` may change the file's steps first.
PipelineDefinition parse_tokenizer_json(std::string_view text,
                                        const std::function<void(nlohmann::json&)>& rewrite = {});

// The added_tokens_decoder of a tokenizer_config.json, in the order of the ids that it gives.
std::vector<AddedToken> parse_listed_tokens(std::string_view config_text);

struct EncodeOptions {
  SpecialText special = SpecialText::stays_text;
  TextPlace place = TextPlace::first;
  // Ascending offsets at which the spelling of a special token stays text in any case.
  std::span<const size_t> guarded;
  bool guards_any_token = false;  // and that of any other added token
};

// An offset from which the text could be encoded afresh, and the index of the id that starts there.
struct Anchor {
  size_t offset;
  size_t index;
};

// From text to ids: added tokens, normalizer, pre-tokenizer, merges.
class Pipeline {
 public:
  explicit Pipeline(PipelineDefinition definition);

  void encode(std::string_view text, const EncodeOptions& options, std::vector<int32_t>& ids,
              std::vector<Anchor>* anchors = nullptr) const;

  int64_t size() const { return std::ssize(tokens_); }
  std::optional<int32_t> first_id() const { return definition_.first_id; }
  std::optional<int32_t> last_id() const { return definition_.last_id; }
  int leading_spaces() const { return definition_.decoding.leading_spaces; }
  const TokenFinder& special_tokens() const { return special_; }

  // Tokens as the file writes them.
  std::optional<int32_t> id_of(std::string_view token) const;
  std::optional<std::string_view> token_of(int32_t id) const;
  bool is_added(int32_t id) const { return token_of(id) && tokens_[id].added != nullptr; }
  bool is_special(int32_t id) const;
  std::optional<std::string> spelling(int32_t id) const;

 private:
  struct Entry {
    std::optional<std::string_view> token;
    const AddedToken* added = nullptr;
  };

  void add_tokens();
  void encode_stretch(std::string_view text, const EncodeOptions& options,
                      std::vector<int32_t>& ids) const;
  std::vector<size_t> normalized_offsets(std::string_view text, const EncodeOptions& options) const;

  PipelineDefinition definition_;
  Bpe bpe_;
  std::vector<Entry> tokens_;
  std::unordered_map<std::string_view, int32_t> added_ids_;
  TokenFinder before_normalizing_;
  TokenFinder after_normalizing_;
  TokenFinder special_;
};

}  // namespace lockstep
