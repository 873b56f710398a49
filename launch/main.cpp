#include <chrono>
#include <exception>
#include <iostream>

#include "launch/command.h"
#include "launch/program.h"
#include "parallel/world.h"

int main(int argc, char** argv) try {
  const auto launched = std::chrono::steady_clock::now();
  const auto world = lockstep::join_world();
  return lockstep::run_program({argv + 1, argv + argc}, *world, launched);
} catch (const std::exception& error) {
  // There is no world yet to say it once.
  std::cerr << "lockstep: error: " << error.what() << '\n';
  return static_cast<int>(lockstep::ExitStatus::failed);
}
