#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launch/deepspeed_config.h"

// The texts that `lockstep init` writes.
namespace lockstep {

// Paths are as the config is to name them.
struct Starter {
  std::optional<std::string> model;  // to fine-tune; without one it pretrains
  std::optional<std::string> tokenizer;
  std::vector<std::string> train;
  std::vector<std::string> valid;
  int64_t seq_len = 512;
  DeepSpeedConversion converted;  // replaces the usual values
};

std::string starter_config(const Starter& starter);

// A few records of the kind that it trains on, as JSON Lines.
std::string_view starter_records(const Starter& starter);

}  // namespace lockstep
