#pragma once

#include <span>

#include "kernels/cpu/simd.h"
#include "kernels/cpu/tile_dealer.h"
#include "kernels/cpu/workers.h"
#include "kernels/kernels.h"

namespace lockstep::cpu {

// The matmul on our own tile kernels. Against oneDNN called tile by tile, they convert 16-bit
// operands while packing them, keep their speed when `a` is transposed, and allocate nothing.
// Only the cuts along the depth affect the bits, so the other cuts can suit the threads and cache.
// The threads share the tiles of all the products, none of which is empty, in the order given.
void packed_matmul(const Simd& simd, Workers& workers, TileDealer& dealer,
                   std::span<const Matmul> products);

}  // namespace lockstep::cpu
