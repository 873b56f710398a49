#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/dtype.h"
#include "model/options.h"

namespace lockstep {

// What a model folder says of its tokens.
struct TokenFacts {
  std::optional<int64_t> bos_id;
  std::vector<int64_t> eos_ids;
  std::optional<int64_t> pad_id;
  // The Hugging Face folder whose tokenizer the model was trained with. While it exists, its
  // tokenizer files and generation config are copied.
  std::optional<std::filesystem::path> origin;
  // The tokenizer's files and the generation config, by name. If there are any, they are written in
  // place of the origin's.
  std::map<std::string, std::string> files;
};

// "bfloat16"
std::string_view torch_name(DType dtype);

// The special ids of a Hugging Face folder, which becomes their origin.
TokenFacts read_token_facts(const std::filesystem::path& folder);

// The text of a config.json that transformers 4 and 5 read alike.
std::string config_json_text(const ModelShape& shape, DType dtype, const TokenFacts& tokens);

// The text of a generation_config.json that stops at the end of a document.
std::string generation_config_text(const TokenFacts& tokens);

}  // namespace lockstep
