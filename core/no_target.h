#pragma once

#include <cstdint>

namespace lockstep {

// The target of a token that adds nothing to the loss, as in transformers.
constexpr int32_t kNoTarget = -100;

}  // namespace lockstep
