#pragma once

#include <cstdint>

// What a warp's lanes do together.
namespace lockstep::emulator {

void warp_barrier(uint32_t mask, const char* file, int line);
// Lane `source`'s value, or poison if that lane takes no part.
uint64_t warp_shuffle(uint32_t mask, uint64_t value, int source);
uint32_t warp_ballot(uint32_t mask, bool vote);

void warp_mma(bool bf16, float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
void warp_ldmatrix(bool transposed, uint32_t (&out)[4], const void* row);

}  // namespace lockstep::emulator
