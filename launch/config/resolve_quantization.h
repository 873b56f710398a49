#pragma once

#include "launch/config/user_settings.h"

namespace lockstep {

// Of a run. Unless the key is set, LoRA keeps in NF4 a base that is in NF4 already.
void resolve_quantization(Config& config, const UserSettings& settings, bool base_is_nf4);

// Of any command: refuses what model.quantize cannot be combined with.
void check_quantization(const Config& config, const UserSettings& settings);

}  // namespace lockstep
