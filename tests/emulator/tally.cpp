#include "tests/emulator/tally.h"

#include <utility>

#include "tests/emulator/control.h"

namespace lockstep::emulator {

Tally& tally() {
  static Tally jobs;
  return jobs;
}

cudaError_t run_or_count(cudaStream_t stream, const std::function<Job()>& describe, Work work,
                         double seconds) {
  if (is_time_modelled()) enqueue_delay(stream, seconds);
  if (!settings().count_only) return enqueue(stream, std::move(work));
  ++tally()[describe()];
  // It still holds its place, so that the host's waits are counted.
  return enqueue(stream, [] { return true; });
}

}  // namespace lockstep::emulator
