#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/stored_model.h"
#include "config/config.h"
#include "core/text.h"
#include "inference/prompts.h"
#include "inference/sample_printer.h"

namespace lockstep {

struct TextRequest {
  std::vector<PromptRecord> prompts;
  GenerationOptions generation;
  bool chat = false;                  // a text is a user's message
  std::optional<std::string> system;  // for conversations that have no system message
  bool literal = false;               // special tokens that a plain prompt spells stay text
  bool ignore_eos = false;
  std::vector<std::string> stops;
  bool echo = false;
  bool as_json = false;
};

// `lockstep generate`, on one rank. Every prompt is checked before a weight is loaded.
void generate_text(const Config& config, const StoredModel& model, const TextRequest& request,
                   const Print& print, const Notify& notify);

}  // namespace lockstep
