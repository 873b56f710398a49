#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

namespace lockstep::emulator {

// For a misuse that the real library reports: says what it was, and returns the library's status.
template <typename Status>
Status reject(Status status, const std::string& reason) {
  std::fprintf(stderr, "emulator: %s\n", reason.c_str());
  return status;
}

// For one that a GPU would answer with a hang or with garbage.
[[noreturn]] inline void fault(const std::string& reason) {
  reject(0, reason);
  std::abort();
}

}  // namespace lockstep::emulator
