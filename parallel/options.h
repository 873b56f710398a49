#pragma once

#include <cstdint>

namespace lockstep {

enum class Offload : uint8_t { none, optimizer, all };
// What gradients travel as between data-parallel ranks. They are always summed in fp32.
enum class Compression : uint8_t { none, bf16, int8 };
// How much of each rank's gradient is measured before the sum, for explaining spikes. `automatic`
// is one pass a step: over the first micro-batch alone, where each is sent by itself.
enum class RankNorms : uint8_t { automatic, all, none };

// The values of ParallelOptions::shard_group that are not a count.
constexpr int64_t kShardOverAll = 0;
constexpr int64_t kShardOverNode = -1;

struct ParallelOptions {
  int64_t zero_stage = 2;
  Offload offload = Offload::none;
  double timeout_seconds = 1800;
  int64_t shard_group = kShardOverAll;  // data-parallel ranks that share one sharded copy
  int64_t tensor = 1;
  bool tensor_overlap = true;
  int64_t pipeline = 1;
  int64_t interleave = 1;  // pipeline stages on each rank
  int64_t expert = 1;      // data-parallel ranks that share one set of experts
  int64_t context = 1;     // data-parallel ranks that share each micro-batch's tokens
  Compression gradient_compression = Compression::none;
  RankNorms rank_norms = RankNorms::automatic;
  bool chooses_zero_stage = false;  // the key is auto: the planner replaces zero_stage
  bool chains_ordered_sums = true;  // no key: the planner turns it off where memory is short
};

}  // namespace lockstep
