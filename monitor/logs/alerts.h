#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "core/clock.h"

namespace lockstep {

// Gives each event to the user's command, one at a time and in order, on a thread of its own. What
// the command does can neither hold up nor end the run.
class Alerts {
 public:
  // `command` is for /bin/sh. What it prints goes to alerts.log in the run's folder, by way of
  // `held_folder` (RunFolder::held).
  Alerts(std::string command, double timeout_seconds, std::filesystem::path run_folder,
         std::filesystem::path held_folder);
  ~Alerts();
  Alerts(const Alerts&) = delete;
  Alerts& operator=(const Alerts&) = delete;

  void send(std::string event);
  // Gives the waiting events one timeout in all, and then sends no more.
  void finish(const std::function<void()>& while_waiting);
  // The first thing that went wrong, once; else nothing.
  std::string take_warning();

 private:
  void deliver_all();
  void deliver(const std::string& event);
  bool is_out_of_time();
  void warn_once(const std::string& problem);

  std::string command_;
  double timeout_seconds_;
  std::filesystem::path run_folder_;
  std::filesystem::path held_folder_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::string> waiting_;
  std::optional<Clock::time_point> finishing_since_;
  std::string warning_;
  bool has_warned_ = false;
  std::atomic<bool> done_ = false;
  std::thread thread_;  // last, so that all it uses is there when it starts
};

}  // namespace lockstep
