#include "job/activity.h"

#include <algorithm>
#include <atomic>
#include <ctime>
#include <utility>

#include "core/progress.h"

namespace lockstep {
namespace {

// Of one processor. Threads that only wake to look for work stay far below it.
constexpr double kLeastBusyShare = 0.05;
constexpr Activity::Seconds kLongestGap{1};

std::atomic<bool> trusts_processor_time{true};

Activity::Seconds time_on(clockid_t clock) {
  timespec time{};
  // It cannot fail for a process's own clocks.
  static_cast<void>(clock_gettime(clock, &time));
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

void distrust_processor_time() { trusts_processor_time = false; }

Activity::Seconds Activity::sample(bool has_waited) {
  const Clock::time_point now = Clock::now();
  const Seconds gap = std::min<Seconds>(now - std::exchange(sampled_, now), kLongestGap);
  const Seconds of_others = time_on(CLOCK_PROCESS_CPUTIME_ID) - time_on(CLOCK_THREAD_CPUTIME_ID);
  const Seconds used = of_others - std::exchange(processor_time_, of_others);
  const bool has_computed = trusts_processor_time && !has_waited && used > kLeastBusyShare * gap;
  idle_ = take_progress() || has_computed ? Seconds(0) : idle_ + gap;
  return gap;
}

}  // namespace lockstep
