#pragma once

#include <cuda_runtime_api.h>

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "tests/emulator/streams.h"

// Under Settings::count_only, what streams are given is counted and not run.
namespace lockstep::emulator {

// Bytes are the extents of the operands, each counted once however often it is fetched.
struct Cost {
  int64_t read = 0;
  int64_t written = 0;
  int64_t flops = 0;  // of matrix products only

  auto operator<=>(const Cost&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Job {
  std::string kind;  // "kernel", "memset", "copy", or a library
  std::string name;
  Cost cost;  // none for a kernel or cuDNN: kernels/kernel_table.inc has those

  auto operator<=>(const Job&) const = default;  // NOLINT(modernize-use-nullptr)
};

// How often each job came.
using Tally = std::map<Job, int64_t>;
Tally& tally();

// Puts `work` on the stream, or only counts it. Where time is modelled, it takes `seconds`.
cudaError_t run_or_count(cudaStream_t stream, const std::function<Job()>& describe, Work work,
                         double seconds = 5e-6);

}  // namespace lockstep::emulator
