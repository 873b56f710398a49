#pragma once

// Only job/, parallel/ and their tests include this header, since it brings in MPI's.
#include <mpi.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <future>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "job/activity.h"

namespace lockstep {

void check_mpi(int status, std::string_view call);

// What ranks tell each other of their health: who is at work, who waits and who has failed. A
// thread of its own answers for a rank that is busy. docs/design.md gives the rules.
class Watchdog {
 public:
  using Seconds = Activity::Seconds;
  using OnSilence = std::function<void(const std::string& message)>;

  // Collective.
  Watchdog();
  ~Watchdog() { stop(); }
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  // Starts the thread. With `on_silence`, it also watches the rank before this one, even while
  // this one waits for no rank; all ranks or none must then give one.
  void start(std::vector<std::string> hosts, OnSilence on_silence);
  void stop();

  void set_timeout(Seconds timeout) { timeout_ = timeout; }
  // As World::wait_until.
  void wait_until(const std::function<bool()>& done);
  void read_notes();

  // What this rank is to print of its failure, or nothing if that falls to another rank.
  std::optional<std::string> claim_failure(std::string_view message);

 private:
  // Empty messages between hosts, told apart by their tags.
  enum class Note : uint8_t { ping, waiting, working, heartbeat, failed, failed_too };

  void watch(const OnSilence& on_silence);
  // These three need the lock.
  std::optional<Note> own_state() const;
  void send_note(int peer, Note note);
  void send_to_all(Note note);

  bool poll_for(Seconds limit, const std::function<bool()>& done);
  bool ping_all(const std::function<bool()>& done);
  Seconds time_to_answer() const;
  std::string silence_of(const std::vector<int>& ranks) const;

  MPI_Comm channel_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  std::vector<std::string> hosts_;
  std::atomic<Seconds> timeout_{Seconds(1800)};
  std::atomic<bool> is_waiting_ = false;
  std::atomic<bool> has_waited_ = false;  // since the last sample
  std::atomic<bool> is_failing_ = false;

  std::mutex mutex_;  // of the next five
  Activity activity_;
  Seconds since_heartbeat_{0};
  std::vector<std::optional<Note>> answers_;
  std::optional<int> lowest_failed_;
  int failed_peers_ = 0;

  std::promise<void> stop_;
  std::future<void> watcher_;
};

}  // namespace lockstep
