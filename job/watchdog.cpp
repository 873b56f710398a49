#include "job/watchdog.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <memory>
#include <thread>
#include <utility>

#include "core/error.h"
#include "core/progress.h"
#include "job/agreement.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr auto kSampleInterval = 100ms;
constexpr auto kHeartbeatInterval = 1s;
constexpr auto kShortestPing = 2s;
// Long enough for a claim to cross any network.
constexpr auto kClaimGrace = 250ms;

}  // namespace

void check_mpi(int status, std::string_view call) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> reason{};
  int length = 0;
  if (MPI_Error_string(status, reason.data(), &length) != MPI_SUCCESS) length = 0;
  fail("{} failed with error {}: {}", call, status, std::string_view(reason.data(), length));
}

Watchdog::Watchdog() {
  check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &channel_), "MPI_Comm_dup");
  check_mpi(MPI_Comm_rank(channel_, &rank_), "MPI_Comm_rank");
  check_mpi(MPI_Comm_size(channel_, &size_), "MPI_Comm_size");
  hosts_.resize(size_);
  answers_.resize(size_);
}

void Watchdog::start(std::vector<std::string> hosts, OnSilence on_silence) {
  hosts_ = std::move(hosts);
  watcher_ = std::async(std::launch::async, [this, tell = std::move(on_silence)] { watch(tell); });
}

// An error of MPI that ended the thread is dropped: the rank meets it in its own next call.
void Watchdog::stop() {
  if (!watcher_.valid()) return;
  stop_.set_value();
  watcher_ = {};
}

// Heartbeats go round a ring, so that a healthy job of any size opens no more connections for them.
void Watchdog::watch(const OnSilence& on_silence) {
  const std::future<void> stopped = stop_.get_future();
  Seconds since_own_heartbeat{0};
  while (stopped.wait_for(kSampleInterval) == std::future_status::timeout) {
    // A rank that waits reads them itself.
    const bool has_waited = has_waited_.exchange(false) || is_waiting_;
    if (!has_waited) read_notes();
    std::unique_lock lock(mutex_);
    const Seconds gap = activity_.sample(has_waited);
    if (!on_silence || is_failing_) continue;
    since_heartbeat_ += gap;
    since_own_heartbeat += gap;
    if (since_own_heartbeat > kHeartbeatInterval && own_state()) {
      send_note((rank_ + 1) % size_, Note::heartbeat);
      since_own_heartbeat = {};
    }
    // Later than a ping of all ranks would end, since that names every silent rank.
    if (since_heartbeat_ < timeout_.load() + 2 * time_to_answer() + kHeartbeatInterval) continue;
    lock.unlock();
    on_silence(silence_of({(rank_ + size_ - 1) % size_}));
  }
}

std::optional<Watchdog::Note> Watchdog::own_state() const {
  if (activity_.idle_time() < std::max<Seconds>(kShortestPing, timeout_)) return Note::working;
  return is_waiting_ ? std::optional(Note::waiting) : std::nullopt;
}

Watchdog::Seconds Watchdog::time_to_answer() const {
  return std::max<Seconds>(kShortestPing, timeout_.load() / 10);
}

std::string Watchdog::silence_of(const std::vector<int>& ranks) const {
  std::vector<std::string> names;
  names.reserve(ranks.size());
  for (const int rank : ranks) names.push_back(name_of_rank(rank, hosts_[rank]));
  return fmt::format("{} stopped answering: no word for {:g} s (parallel.timeout_seconds)",
                     fmt::join(names, ", "), timeout_.load().count());
}

void Watchdog::wait_until(const std::function<bool()>& done) {
  is_waiting_ = true;
  const auto leave = [](Watchdog* self) {
    self->has_waited_ = true;
    self->is_waiting_ = false;
    note_progress();
  };
  const std::unique_ptr<Watchdog, decltype(leave)> at_exit(this, leave);
  read_notes();
  if (poll_for(timeout_, done)) return;
  while (!ping_all(done)) {
  }
}

bool Watchdog::poll_for(Seconds limit, const std::function<bool()>& done) {
  const auto began = Clock::now();
  while (!done()) {
    if (Clock::now() - began > limit) return false;
    read_notes();
    // With more ranks than cores, the one awaited needs this core.
    std::this_thread::yield();
  }
  return true;
}

// The rank that a wait is stuck on may itself be waiting for the culprit, so all are asked.
// Returns whether `done` came true meanwhile.
bool Watchdog::ping_all(const std::function<bool()>& done) {
  std::unique_lock lock(mutex_);
  std::ranges::fill(answers_, std::nullopt);
  answers_[rank_] = own_state();
  send_to_all(Note::ping);
  lock.unlock();
  const Clock::time_point called = Clock::now();
  if (poll_for(time_to_answer(), done)) return true;
  // The job was suspended meanwhile, and the others have had no time.
  if (Clock::now() - called > 2 * time_to_answer()) return false;

  lock.lock();
  std::vector<int> silent;
  for (int peer = 0; peer < size_; ++peer) {
    if (!answers_[peer]) silent.push_back(peer);
  }
  if (silent.empty() && std::ranges::count(answers_, Note::working) > 0) return false;
  is_failing_ = true;
  if (!silent.empty()) throw Error(silence_of(silent));
  fail(
      "every rank has waited for {:g} s (parallel.timeout_seconds): a device or the network is "
      "stuck",
      timeout_.load().count());
}

void Watchdog::send_note(int peer, Note note) {
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(MPI_Isend(nullptr, 0, MPI_BYTE, peer, static_cast<int>(note), channel_, &request),
            "MPI_Isend");
  check_mpi(MPI_Request_free(&request), "MPI_Request_free");
}

void Watchdog::send_to_all(Note note) {
  for (int peer = 0; peer < size_; ++peer) {
    if (peer != rank_) send_note(peer, note);
  }
}

void Watchdog::read_notes() {
  const std::lock_guard lock(mutex_);
  while (true) {
    int found = 0;
    MPI_Status status;
    check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, channel_, &found, &status), "MPI_Iprobe");
    if (found == 0) return;
    const int peer = status.MPI_SOURCE;
    check_mpi(MPI_Recv(nullptr, 0, MPI_BYTE, peer, status.MPI_TAG, channel_, MPI_STATUS_IGNORE),
              "MPI_Recv");
    switch (const auto note = static_cast<Note>(status.MPI_TAG)) {
      case Note::ping:
        if (const std::optional<Note> state = own_state()) send_note(peer, *state);
        break;
      case Note::heartbeat:
        since_heartbeat_ = {};
        break;
      case Note::failed:
        lowest_failed_ = std::min(lowest_failed_.value_or(peer), peer);
        [[fallthrough]];
      case Note::failed_too:
        ++failed_peers_;
        break;
      default:
        answers_[peer] = note;
    }
  }
}

// The first rank to fail speaks, and the lowest of those that fail together.
std::optional<std::string> Watchdog::claim_failure(std::string_view message) {
  is_failing_ = true;
  // A note that has arrived shows only after a few turns of MPI's progress engine.
  for (int turn = 0; turn < 100; ++turn) read_notes();
  std::unique_lock lock(mutex_);
  send_to_all(lowest_failed_ ? Note::failed_too : Note::failed);
  if (lowest_failed_) return {};
  lock.unlock();
  const bool all_have_failed = poll_for(kClaimGrace, [&] {
    const std::lock_guard while_counting(mutex_);
    return failed_peers_ == size_ - 1;
  });
  lock.lock();
  if (lowest_failed_.value_or(rank_) < rank_) return {};
  return all_have_failed ? std::string(message) : error_of_rank(rank_, hosts_[rank_], message);
}

}  // namespace lockstep
