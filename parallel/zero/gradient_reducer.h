#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "parallel/zero/axis_reducer.h"
#include "parallel/zero/gradient_meter.h"

namespace lockstep {

// Reduce-scatters a step's gradients into their owners' rows, behind the backward pass: whatever is
// in flight goes one hop further for each flat parameter that the pass finishes.
//
// In a reproducible run the terms are added in the order of the step's micro-batches, which no rank
// count changes. Otherwise ranks that keep whole sums add their own micro-batches up first and
// exchange once, and the sum may be taken in any order.
//
// That is the sum along the shard axis. Before it, the tensor group adds up the weights of which it
// has several copies. After the last micro-step, replicas add up their rows, and then so do the two
// pipeline stages that share a tied flat parameter.
class GradientReducer {
 public:
  // For flat parameters that have these axes.
  GradientReducer(ShardedState& state, DataAxes axes, GradientMeter& meter, bool reproducible);

  // Whether a rank adds up its micro-batches before it sends anything.
  bool sums_locally(const ShardedParameter& flat) const;

  void begin_step(int64_t micro_batches) { micro_batches_ = micro_batches; }
  // Attaches room for the flat parameter's gradients, unless it has that already.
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
  int micro_batches_in(int64_t micro_step) const;
  int senders_in(int64_t micro_step) const;
  bool writes_in_place(const ShardedParameter& flat, int64_t micro_step) const;
  Tensor take_gradients(ShardedParameter& flat) const;
  void sum_copies(const ShardedParameter& flat, const Tensor& rows) const;
  void fetch_sum(size_t index, Terms& terms);
  void advance_shards();
  void after_shards(Row row);
  void advance_replicas();
  void after_data_axes(Row row);
  void finish(const Row& row);
  void store(size_t index, const Tensor& sum);

  ShardedState& state_;
  Communicator& shards_;
  Communicator& replicas_;
  int sources_;
  int terms_;  // of a gradient on this rank: one, or one for each source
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
