#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "parallel/zero/axis_reducer.h"
#include "parallel/zero/gradient_meter.h"

namespace lockstep {

// Sums a step's gradients into their owners' rows, behind the backward pass: whatever is under
// way goes one hop further for each flat parameter that the pass finishes.
//
// Data ranks take the step's micro-batches in micro-steps: in micro-step r, rank k has number r *
// ranks + k, if there is one. In a reproducible run the terms are added in the order of those
// numbers, which no rank count changes. Otherwise ranks that keep whole sums add their own
// micro-batches up first and exchange once, and the wire may add in any order.
//
// That is the sum along the shard axis. Before it, the tensor group adds up the weights of which it
// has several copies. After the last micro-step, replicas add up their rows, and then so do the two
// pipeline stages that share a tied flat parameter.
class GradientReducer {
 public:
  GradientReducer(ShardedState& state, GradientMeter& meter, bool reproducible);

  void begin_step(int64_t micro_batches);
  // Lends the model room for the flat parameter's gradients, unless it has that already.
  void open(size_t index, int64_t micro_step);
  // After the flat parameter's last use in the micro-step. Ranks with no micro-batch call both too.
  void close(size_t index, int64_t micro_step);
  // Orders the compute stream behind the finished sums.
  void end_step();

 private:
  // This rank's row of one flat parameter, while it is summed along an axis.
  struct Row {
    size_t index = 0;
    bool last = false;  // of the step's micro-steps
    Tensor sum;         // in the resident sums, or its stand-in on the device
    ReductionPtr reduction;
    int hops = 0;         // until it is handed on
    TransferPtr sharing;  // the last hop among replicas, by which their sums come back

    void advance();
  };

  bool is_active(int64_t micro_step) const;
  int senders_in(int64_t micro_step) const;
  bool sums_locally(const ShardedParameter& flat) const;
  bool writes_in_place(const ShardedParameter& flat, int64_t micro_step) const;
  void sum_copies(const ShardedParameter& flat, const Tensor& rows) const;
  void fetch_sum(size_t index, Terms& terms);
  void advance_shards();
  void after_shards(Row row);
  void advance_replicas();
  void after_data_axes(Row row);
  void finish(const Row& row);
  void store(size_t index, const Tensor& sum);

  ShardedState& state_;
  GradientMeter& meter_;
  AxisReducer shard_axis_;
  AxisReducer replica_axis_;
  bool reproducible_;
  int64_t micro_batches_ = 0;
  std::deque<Row> among_shards_;  // the oldest first
  std::deque<Row> among_replicas_;
  std::vector<Row> tied_;
  TransferPtr download_;
  size_t downloading_ = 0;  // the flat parameter of download_
  TransferPtr gather_;
};

}  // namespace lockstep
