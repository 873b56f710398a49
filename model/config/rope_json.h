#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "model/options.h"

// rope_scaling, as config.json and Lockstep's config both spell it.
namespace lockstep {

// Nothing for null and for the type "default". An InputError's text reads on from the key's name.
std::optional<RopeScaling> parse_rope_scaling(const nlohmann::json& value);

nlohmann::json rope_scaling_json(const std::optional<RopeScaling>& scaling);

// Fills in what follows from the context lengths before and after the scaling.
void complete_rope_scaling(RopeScaling& scaling, int64_t original_positions, int64_t positions);

}  // namespace lockstep
