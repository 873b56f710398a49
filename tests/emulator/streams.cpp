#include "tests/emulator/streams.h"

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "core/clock.h"
#include "tests/emulator/control.h"
#include "tests/emulator/fault.h"
#include "tests/emulator/memory.h"

namespace lockstep::emulator {
namespace {

struct Queue {
  std::deque<Work> work;
  int64_t done = 0;
  std::map<const Queue*, int64_t> awaited;  // how much of each other queue its next work follows

  int64_t end() const { return done + static_cast<int64_t>(work.size()); }
};

struct Point {
  std::shared_ptr<Queue> queue;  // null for an event that was never recorded
  int64_t position = 0;

  bool reached() const { return !queue || queue->done >= position; }
};

// False when it had to stop for another rank.
bool run_to(const Point& point) {
  while (!point.reached()) {
    if (!point.queue->work.front()()) return false;
    point.queue->work.pop_front();
    ++point.queue->done;
  }
  return true;
}

Point end_of(const std::shared_ptr<Queue>& queue) { return {queue, queue->end()}; }

// In the order of their making.
std::vector<std::shared_ptr<Queue>> queues;

std::shared_ptr<Queue> queue_of(cudaStream_t stream) {
  const auto found = std::find_if(queues.begin(), queues.end(), [&](const auto& queue) {
    return reinterpret_cast<cudaStream_t>(queue.get()) == stream;
  });
  return found == queues.end() ? nullptr : *found;
}

cudaError_t unknown_stream() {
  return reject(cudaErrorInvalidResourceHandle, "a destroyed stream, or the default one");
}

// A stream ahead that waits for another rank keeps its turn for a while, but not for ever: that
// rank may have no reason to run its own yet.
bool try_to_reach(const Point& point) {
  const DeviceAccess access;
  const auto keep_trying = [](const Point& goal, std::chrono::milliseconds patience) {
    const Clock::time_point deadline = Clock::now() + patience;
    while (!run_to(goal) && Clock::now() < deadline) sched_yield();
  };
  for (const char digit : settings().streams) {
    const size_t number = digit - '0';
    if (number >= queues.size()) continue;
    if (queues[number] == point.queue) break;
    keep_trying(end_of(queues[number]), std::chrono::milliseconds(500));
  }
  keep_trying(point, std::chrono::milliseconds(10));
  return point.reached();
}

void block_host(const Point& point) {
  if (!point.reached()) ++counters().host_waits;
  while (!point.reached()) try_to_reach(point);
}

struct Event {
  Point point;
  bool timed = false;
  std::shared_ptr<Clock::time_point> time;  // of a timed event, once it is reached
  int queries = 0;                          // since the host last gave any stream work
  int64_t work_at_query = 0;
  bool counted = false;
};

std::map<cudaEvent_t, std::unique_ptr<Event>> events;
int64_t work_given = 0;

Event& event_of(cudaEvent_t handle) {
  const auto found = events.find(handle);
  if (found == events.end()) fault("a destroyed event was used");
  return *found->second;
}

std::vector<Point> collectives_since_matmul;

Clock::time_point modelled_time;

Clock::time_point event_time() { return is_time_modelled() ? modelled_time : Clock::now(); }

}  // namespace

void note_collective(cudaStream_t stream) {
  if (const auto queue = queue_of(stream)) collectives_since_matmul.push_back(end_of(queue));
}

void note_matmul(cudaStream_t stream) {
  const std::shared_ptr<Queue> queue = queue_of(stream);
  if (!queue) return;
  for (const Point& end : std::exchange(collectives_since_matmul, {})) {
    if (!end.reached() && end.queue != queue && queue->awaited[end.queue.get()] < end.position) {
      ++counters().overlapped_collectives;
    }
  }
}

bool is_time_modelled() { return !settings().cublas.empty(); }

void enqueue_delay(cudaStream_t stream, double seconds) {
  enqueue(stream, [seconds] {
    modelled_time += std::chrono::round<Clock::duration>(std::chrono::duration<double>(seconds));
    return true;
  });
}

cudaError_t enqueue(cudaStream_t stream, Work work) {
  const std::shared_ptr<Queue> queue = queue_of(stream);
  if (!queue) return unknown_stream();
  queue->work.push_back(std::move(work));
  ++work_given;
  return cudaSuccess;
}

}  // namespace lockstep::emulator

using namespace lockstep::emulator;
using lockstep::Clock;

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* pStream, unsigned flags, int) {
  if (flags != cudaStreamNonBlocking) fault("streams that follow the default one are not modelled");
  queues.push_back(std::make_shared<Queue>());
  *pStream = reinterpret_cast<cudaStream_t>(queues.back().get());
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const std::shared_ptr<Queue> queue = queue_of(stream);
  if (!queue) return unknown_stream();
  block_host(end_of(queue));
  std::erase(queues, queue);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::shared_ptr<Queue> queue = queue_of(stream);
  if (!queue) return unknown_stream();
  block_host(end_of(queue));
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  for (const auto& queue : queues) block_host(end_of(queue));
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  auto made = std::make_unique<Event>();
  made->timed = (flags & cudaEventDisableTiming) == 0;
  *event = reinterpret_cast<cudaEvent_t>(made.get());
  events[*event] = std::move(made);
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return events.erase(event) == 1 ? cudaSuccess : cudaErrorInvalidResourceHandle;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::shared_ptr<Queue> queue = queue_of(stream);
  if (!queue) return unknown_stream();
  Event& recorded = event_of(event);
  const auto time = recorded.timed ? std::make_shared<Clock::time_point>(event_time()) : nullptr;
  if (time && !queue->work.empty()) {
    queue->work.emplace_back([time] {
      *time = event_time();
      return true;
    });
  }
  recorded = {end_of(queue), recorded.timed, time};
  return cudaSuccess;
}

// The host's time between the two, or the modelled time. Neither is a GPU's.
cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  const Event& from = event_of(start);
  const Event& to = event_of(end);
  if (!from.time || !to.time) {
    return reject(cudaErrorInvalidResourceHandle, "an event that is untimed or was never recorded");
  }
  if (!from.point.reached() || !to.point.reached()) return cudaErrorNotReady;
  *ms = std::chrono::duration<float, std::milli>(*to.time - *from.time).count();
  return cudaSuccess;
}

// The wait is for what the event holds now, whatever is recorded in it later.
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  if (ignores_wait()) return cudaSuccess;
  const Point point = event_of(event).point;
  if (const std::shared_ptr<Queue> queue = queue_of(stream)) {
    int64_t& awaited = queue->awaited[point.queue.get()];
    awaited = std::max(awaited, point.position);
  }
  return enqueue(stream, [point] { return run_to(point); });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (!ignores_wait()) block_host(event_of(event).point);
  return cudaSuccess;
}

// A glance moves nothing. A host that keeps asking, and does nothing else, is waiting.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  constexpr int kGlances = 3;
  Event& asked = event_of(event);
  if (asked.point.reached()) return cudaSuccess;
  if (std::exchange(asked.work_at_query, work_given) != work_given) asked.queries = 0;
  if (++asked.queries <= kGlances) return cudaErrorNotReady;
  if (ignores_wait()) return cudaSuccess;
  if (!std::exchange(asked.counted, true)) ++counters().host_waits;
  return try_to_reach(asked.point) ? cudaSuccess : cudaErrorNotReady;
}
