#pragma once

#include "config/config.h"
#include "launch/config/user_settings.h"

namespace lockstep {

// Fills in the shape keys that `settings` leave open, and an automatic tokenizer: from the model
// that the run starts from, or else by the defaults. Refuses a shape that cannot be built or that
// contradicts that model's tensors.
void resolve_model(Config& config, const UserSettings& settings);

// The same for a model.init_from that is only run, as it is.
void resolve_stored_model(Config& config, const UserSettings& settings);

}  // namespace lockstep
