#pragma once

#include <cstdint>

namespace lockstep {

enum class Offload : uint8_t { none, optimizer, all };

struct ParallelOptions {
  int64_t zero_stage = 2;
  Offload offload = Offload::none;
  double timeout_seconds = 1800;
};

}  // namespace lockstep
