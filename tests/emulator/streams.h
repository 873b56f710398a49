#pragma once

#include <cuda_runtime_api.h>

#include <functional>

// Streams are as late as CUDA allows: nothing runs until the host waits. Then each stream that
// Settings::streams puts ahead of the awaited one runs to its end, and the awaited one as far as it
// must. Any other runs only as far as an event forces it to.
namespace lockstep::emulator {

// Returns whether it is done. Work that waits for another rank is called again until it is.
using Work = std::function<bool()>;

cudaError_t enqueue(cudaStream_t stream, Work work);

// For Counters::overlapped_collectives: the stream has just been given one of these.
void note_collective(cudaStream_t stream);
void note_matmul(cudaStream_t stream);

// Whether timing events read a clock that only delays move, in place of the host's.
bool is_time_modelled();
void enqueue_delay(cudaStream_t stream, double seconds);

}  // namespace lockstep::emulator
