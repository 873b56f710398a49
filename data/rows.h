#pragma once

#include <cstdint>
#include <vector>

namespace lockstep {

// Some rows of a step, back to back and without their padding.
struct MicroBatch {
  std::vector<int32_t> input_ids;
  std::vector<int32_t> targets;           // kNoTarget for none
  std::vector<int32_t> document_lengths;  // a cut starts a new document; none is empty
  // row * seq_len + column, with rows counted through the whole step. It keys dropout.
  std::vector<int32_t> places;
};

// One rank's part of a step, with the counts of the whole step.
struct StepBatch {
  // Micro-batch m holds rows [m * micro_batch, (m + 1) * micro_batch) and goes to rank m mod ranks.
  // These are this rank's, in order; there may be none.
  std::vector<MicroBatch> micro_batches;
  int64_t total_micro_batches = 0;
  int64_t total_rows = 0;
  int64_t total_inputs = 0;
  int64_t total_targets = 0;
  int64_t total_attention_pairs = 0;  // the sum of n (n + 1) / 2 over documents of n inputs
};

}  // namespace lockstep
