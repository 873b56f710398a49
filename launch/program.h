#pragma once

#include <chrono>
#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include "job/world.h"
#include "launch/command.h"

namespace lockstep {

// Ranks with nothing to do wait for the root however long its work takes.
constexpr double kIdleRankSeconds = 7 * 24 * 3600;

// Why a command has failed.
struct Cause {
  ExitStatus status;
  std::string message;
};

Cause cause_of(const std::exception& error);
[[noreturn]] void abort_with(World& world, const Cause& cause);

// Else a file or socket would take a closed stream's number, and receive the messages.
void occupy_closed_streams();

// A write past `ulimit -f` then fails with a message, as on a full disk.
void ignore_file_size_signal();

// The flag that every command has which runs on every rank.
constexpr const char* kRanksFlag = "--ranks";
// Without the flag, as many as there are.
int ranks_wanted(const Invocation& call);

// In the order of --help.
std::vector<Command> all_commands();

// Collective: all that `lockstep WORDS...` does. Returns the exit status, unless an error aborts
// the world.
int run_program(const std::vector<std::string>& words, World& world,
                std::chrono::steady_clock::time_point launched);

}  // namespace lockstep
