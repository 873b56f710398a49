#pragma once

#include <lockstep/lockstep.h>

#include <array>
#include <csignal>
#include <exception>
#include <memory>

#include "job/world.h"
#include "launch/program.h"

// What a library must mind, and the program need not: the process is someone else's.
namespace lockstep {

// The launcher's ranks, once in a process. Or else one rank, any number of times, whose abort()
// throws Failure or BadInput.
std::unique_ptr<World> join_world_as_guest();

// Puts back the signal handlers and the OpenMP thread count that a command changes.
class HostSettings {
 public:
  HostSettings();
  ~HostSettings();
  HostSettings(const HostSettings&) = delete;
  HostSettings& operator=(const HostSettings&) = delete;

 private:
  static constexpr std::array kSignals = {SIGINT, SIGTERM, SIGUSR1, SIGPIPE, SIGXFSZ};

  std::array<struct sigaction, kSignals.size()> handlers_{};
  int threads_;
};

[[noreturn]] inline void throw_public_error(const Cause& cause) {
  if (cause.status == ExitStatus::bad_input) throw BadInput(cause.message);
  throw Failure(cause.message);
}

// Lets out no exception but the two that the library's users know.
template <typename Work>
auto with_public_errors(const Work& work) {
  try {
    return work();
  } catch (const Failure&) {
    throw;
  } catch (const std::exception& error) {
    throw_public_error(cause_of(error));
  }
}

}  // namespace lockstep
