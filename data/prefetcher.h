#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>

namespace lockstep {

// Calls `make` on a thread of its own, staying up to `depth` items ahead of the caller.
template <typename Item>
class Prefetcher {
 public:
  Prefetcher(std::function<Item()> make, size_t depth)
      : make_(std::move(make)),
        depth_(depth),
        thread_([this](const std::stop_token& stop) { run(stop); }) {}

  // Throws what `make` threw, once the items made before that are used up.
  Item next() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !ready_.empty() || error_; });
    if (ready_.empty()) std::rethrow_exception(error_);
    Item item = std::move(ready_.front());
    ready_.pop_front();
    changed_.notify_all();
    return item;
  }

 private:
  void run(const std::stop_token& stop) {
    try {
      while (!stop.stop_requested()) {
        Item item = make_();
        std::unique_lock lock(mutex_);
        ready_.push_back(std::move(item));
        changed_.notify_all();
        changed_.wait(lock, stop, [&] { return ready_.size() < depth_; });
      }
    } catch (...) {
      const std::lock_guard lock(mutex_);
      error_ = std::current_exception();
      changed_.notify_all();
    }
  }

  std::function<Item()> make_;
  size_t depth_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Item> ready_;
  std::exception_ptr error_;
  std::jthread thread_;  // last, so that it stops before the rest is destroyed
};

}  // namespace lockstep
