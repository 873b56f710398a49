#pragma once

#include <cstdint>
#include <vector>

#include "autograd/ring_attention.h"
#include "data/rows.h"
#include "train/step/sharded_model.h"

namespace lockstep {

// One context rank's part of a micro-batch: its stripe of the long documents, then those that it
// has whole. Every rank works the split out alike from the documents' lengths.
class ContextPart {
 public:
  // Both must outlive it.
  ContextPart(const MicroBatch& whole, ShardedModel& model);
  ContextPart(const ContextPart&) = delete;
  ContextPart& operator=(const ContextPart&) = delete;

  // For stage_batch(). It may have no token.
  const MicroBatch& rows() const { return rows_; }
  // Completes the inputs that stage_batch() made, which then point into this object. Returns host
  // memory to hold until the host has waited for the compute stream.
  Tensor stage(DecoderInputs& inputs);

  // The rest comes after stage().
  // Where the whole micro-batch's documents begin, as in Documents.
  const View& offsets() const { return offsets_; }
  // Collective: from fp32 [T, 1] of this rank's tokens to that of the whole micro-batch.
  Tensor gathered(const View& own) const;
  // Collective: Kernels::preference_loss, where the views by token are of this rank's.
  void compare_pairs(const Preferences& own) const;

 private:
  class Upload;

  RingStep stage_step(int distance, Upload& upload) const;

  const MicroBatch& whole_;
  Backend& backend_;
  Communicator& peers_;
  int64_t capacity_;
  MicroBatch rows_;
  Ring ring_;
  std::vector<int32_t> stripe_ends_;  // where each striped document ends among them all
  // Of the striped documents of which this rank has a token.
  std::vector<int32_t> striped_lengths_;
  std::vector<int32_t> first_positions_;
  std::vector<int32_t> positions_;  // of this rank's tokens in their documents
  std::vector<int32_t> sources_;    // of the same in the whole micro-batch
  std::vector<int32_t> slots_;      // by token of the whole: its rank * capacity + its row there

  Tensor indices_;  // on the device, as are these views of it
  View offsets_;
  View staged_sources_;
  View staged_slots_;
};

}  // namespace lockstep
