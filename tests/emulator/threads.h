#pragma once

#include <vector_types.h>

#include <cstddef>
#include <cstdint>
#include <functional>

inline uint3 threadIdx;
inline uint3 blockIdx;
inline dim3 blockDim;
inline dim3 gridDim;
inline constexpr int warpSize = 32;

// A kernel's threads: one block at a time, a fiber for each thread. Warps take turns in a shuffled
// order, and each runs as far ahead of the others as barriers let it. So do a warp's lanes.
namespace lockstep::emulator {

constexpr uint32_t kAllLanes = 0xFFFFFFFF;

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& thread);

// The rest is for the running thread.

int lane_id();

// Returns how many threads passed a true `vote`.
int block_barrier(bool vote, const char* file, int line);

// Gets the operands by lane: null for a lane that takes no part.
using WarpOperation = void (*)(void* const* operands);
// Waits for the lanes of `mask`, then runs `operation` once for them all.
void warp_together(uint32_t mask, WarpOperation operation, void* operands);

// The destination is poison from the start of a copy to the wait that covers it.
void start_copy(void* shared, const void* global, size_t bytes, bool valid);
void commit_copies();
void await_copies(int pending_groups);

}  // namespace lockstep::emulator
