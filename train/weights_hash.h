#pragma once

#include <span>
#include <string>

#include "core/device.h"
#include "parallel/parameter.h"
#include "parallel/world.h"

namespace lockstep {

// Collective: 16 hexadecimal digits for the weights that the ranks' pieces make up. It is the sum
// of a hash of each element's parameter name, index and bits, so no layout changes it.
std::string weights_hash(std::span<const Piece> pieces, Device& device, World& world);

}  // namespace lockstep
