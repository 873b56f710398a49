#pragma once

#include <omp.h>

#include <algorithm>
#include <cstdint>

#include "core/integers.h"
#include "kernels/cpu/pages.h"
#include "kernels/cpu/range.h"

namespace lockstep::cpu {

// Spreads tasks over a fixed number of threads. Any thread may get any task, so tasks write to
// separate memory, and they must not throw.
class Workers {
 public:
  explicit Workers(int threads) : threads_(threads) {}

  int threads() const { return threads_; }

  // Calls task(index, scratch), where `scratch` is the thread's own `floats` of working memory.
  template <typename Task>
  void run(int64_t count, int64_t floats, const Task& task) {
    const int64_t step = round_up(floats, kScratchAlignment);
    float* scratch = scratch_.floats(step * threads_);
    spread(count, [&](int64_t index, int thread) { task(index, scratch + thread * step); });
  }

  // Calls task(range) on pieces of [0, count), where each index stands for `width` elements.
  template <typename Task>
  void split(int64_t count, int64_t width, const Task& task) const {
    const int64_t least = ceil_div(kLeastElements, std::max<int64_t>(width, 1));
    const int64_t step = round_up(ceil_div(count + 1, threads_ * kPiecesPerThread), least);
    spread(ceil_div(count, step), [&](int64_t index, int /*thread*/) {
      task(Range{0, count}.piece(index * step, step));
    });
  }

 private:
  static constexpr int64_t kScratchAlignment = 1024;
  // Less work than this is not worth waking a thread for.
  static constexpr int64_t kLeastElements = 16384;
  static constexpr int64_t kPiecesPerThread = 8;

  template <typename Task>
  void spread(int64_t count, const Task& task) const {
    if (count <= 1 || threads_ == 1) {
      for (int64_t index = 0; index < count; ++index) task(index, 0);
      return;
    }
#pragma omp parallel for num_threads(threads_) schedule(dynamic)
    for (int64_t index = 0; index < count; ++index) task(index, omp_get_thread_num());
  }

  int threads_;
  Scratch scratch_;
};

}  // namespace lockstep::cpu
