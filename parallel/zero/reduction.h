#pragma once

#include <cstdint>
#include <memory>

#include "parallel/comm/communicator.h"
#include "parallel/zero/gradient_format.h"
#include "parallel/zero/node_spans.h"

// The routes by which each rank of a group gets the sum of every sender's row for it. Sums are
// always fp32, and a rank's own term is never packed.
namespace lockstep {

struct Terms {
  int senders = 0;  // the group's first ranks
  Tensor outgoing;  // fp32, by rank. Other ranks need pass none, and theirs may be overwritten.
  Tensor sum;       // one row, which may be this rank's own row of `outgoing`
  Write write = Write::overwrite;  // accumulate only for a sum that is no such row
  TransferPtr sum_arrival;         // if the sum so far is still on its way to the device
  // If each sender has several terms, one after another in `outgoing`: how many to add, of all the
  // senders' in order, and how many a sender has.
  int count = 0;
  int per_sender = 1;
};

// A reduction travels in hops. Its first begins when it is made, and each hop runs beside the
// compute until the next call of advance(). Every rank of the group makes those calls at the same
// places among its other collectives.
class Reduction {
 public:
  virtual ~Reduction() = default;
  // True once the compute stream has the sum, after which it is not called again.
  virtual bool advance() = 0;
};
using ReductionPtr = std::unique_ptr<Reduction>;

// One hop: the library's own reduce-scatter, in fp32 and in an order of its choosing.
ReductionPtr reduce_by_library(Communicator& peers, const GradientFormat& format, Terms terms);

// One hop: every row goes straight to its owner, which adds the terms in rank order.
ReductionPtr reduce_directly(Communicator& peers, const GradientFormat& format, Terms terms);

// The same for senders of several terms, which all travel, unpacked, and are added in order.
ReductionPtr reduce_term_by_term(Communicator& peers, const GradientFormat& format, Terms terms);

// Two hops: each node adds up its own terms, and sends each owner only that sum.
ReductionPtr reduce_node_first(Communicator& peers, const NodeSpans& nodes,
                               const GradientFormat& format, Terms terms);

// At most a hop for each node and one more: the sums so far pass from node to node, and each adds
// its own terms. That gives the bits of reduce_directly(). It cannot pack.
ReductionPtr reduce_along_chain(Communicator& peers, const NodeSpans& nodes,
                                const GradientFormat& format, Terms terms);

// Whether the chain sends fewer of these terms between nodes than the direct route does.
bool chain_crosses_less(const NodeSpans& nodes, const Terms& terms);

}  // namespace lockstep
