#pragma once

#include <span>
#include <string>

#include "checkpoint/stored_model.h"
#include "config/config.h"
#include "core/text.h"

// The configs of commands that run a stored model and have no config file. A run's model brings the
// run's precision and its way of reading data; `overrides` are those of --set.
namespace lockstep {

// `files` become data.valid. Unless the run or an override gives data.seq_len, no document is cut
// that the model can take whole.
Config evaluation_config(const StoredModel& model, std::span<const std::string> files,
                         std::span<const std::string> overrides, const Notify& notify);

Config generation_config(const StoredModel& model, std::span<const std::string> overrides,
                         const Notify& notify);

}  // namespace lockstep
