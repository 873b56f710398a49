#pragma once

#include <array>
#include <csignal>
#include <memory>

#include "job/world.h"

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

}  // namespace lockstep
