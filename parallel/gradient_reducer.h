#pragma once

#include <cstdint>
#include <optional>

#include "parallel/sharded_state.h"

namespace lockstep {

// Sums a step's gradients into their owners' rows, one group behind the backward pass.
//
// Ranks take the step's micro-batches in rounds: in round r, rank k has number r * ranks + k, if
// there is one. Each owner adds what it receives in the order of those numbers, which no rank count
// changes. Unless the run is reproducible, ranks that keep whole sums add their own micro-batches
// up first and exchange once, and a communicator may use its own reduce-scatter.
class GradientReducer {
 public:
  GradientReducer(ShardedState& state, bool reproducible)
      : state_(state), reproducible_(reproducible) {}

  // The finished sums' squares will be added to `norm_bins`, each element by one rank.
  void begin_step(int64_t micro_batches, const View& norm_bins);
  // Lends the model room for the group's gradients, unless it has that already.
  void open(size_t index, int64_t round);
  // After the group's last use in the round. Ranks with no micro-batch call both too.
  void close(size_t index, int64_t round);
  // Orders the compute stream behind the finished sums.
  void end_step();

 private:
  struct Exchange {
    size_t index = 0;
    bool last = false;
    int senders = 0;
    Tensor outgoing;
    Tensor incoming;        // none if there is one rank, or after a reduce-scatter
    bool in_place = false;  // `outgoing` is the resident sums
    Tensor sum;             // this rank's row of those, or its stand-in on the device
    Write write = Write::overwrite;
    TransferPtr sum_arrival;
    TransferPtr transfer;
  };

  int active_ranks(int64_t round) const;
  bool is_active(int64_t round) const;
  bool sums_locally(const ShardedGroup& group) const;
  bool writes_in_place(const ShardedGroup& group, int64_t round) const;
  Tensor new_rows(const ShardedGroup& group, int64_t rows) const;
  void fetch_sum(Exchange& exchange) const;
  void send(Exchange& exchange) const;
  void add_received(Exchange& exchange) const;
  void complete_pending();

  ShardedState& state_;
  bool reproducible_;
  int64_t micro_batches_ = 0;
  View norm_bins_;
  std::optional<Exchange> pending_;
  TransferPtr download_;
  std::vector<TransferPtr> gathers_;
};

}  // namespace lockstep
