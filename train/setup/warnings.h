#pragma once

#include <string>

#include "config/config.h"
#include "core/device.h"
#include "core/text.h"

// What a run tells its user about settings that are valid but unwise.
namespace lockstep {

void warn_of_unwise_keys(const Config& config, const Device& device, const Notify& notify);

// Call it once text has turned up: a stored model with no tokenizer of its own is given bytes.
// Refuses a model that is plainly not one of bytes, unless the user chose them.
void warn_if_bytes_are_a_guess(const Config& config, const Notify& notify);

// The settings that could still need less memory, as a list for a message.
std::string ways_to_save_memory(const Config& config);

}  // namespace lockstep
