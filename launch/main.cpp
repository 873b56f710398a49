#include <chrono>
#include <exception>

#include "launch/command.h"
#include "launch/program.h"
#include "parallel/world.h"
#include "train/stop_request.h"

int main(int argc, char** argv) try {
  const auto launched = std::chrono::steady_clock::now();
  lockstep::occupy_closed_streams();
  // A scheduler's warning may come while MPI is still starting.
  lockstep::catch_stop_signal();
  const auto world = lockstep::join_world();
  return lockstep::run_program({argv + 1, argv + argc}, *world, launched);
} catch (const std::exception& error) {
  // There is no world yet to say it once.
  lockstep::print_last_words(error.what());
  return static_cast<int>(lockstep::ExitStatus::failed);
}
