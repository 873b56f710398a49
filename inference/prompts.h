#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <variant>
#include <vector>

#include "data/chat/chat.h"

namespace lockstep {

constexpr int64_t kMostPromptFileBytes = int64_t{256} << 20;

// A prompt as its user gave it.
struct PromptRecord {
  std::variant<std::string, Chat, std::vector<int32_t>> content;
  std::string place;  // for messages: "--prompt", or a file and line
};

// JSON Lines or a JSON array of records with `prompt`, `text`, `messages` or `input_ids`; or, from
// a .txt file, each line that is not blank. A conversation's closing reply is left out, so that a
// validation file serves as it is.
std::vector<PromptRecord> read_prompts(const std::filesystem::path& file);

}  // namespace lockstep
