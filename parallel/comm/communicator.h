#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "core/device.h"
#include "core/tensor.h"
#include "job/world.h"
#include "parallel/comm/transfer.h"

namespace lockstep {

// A contiguous tensor on its way to or from another rank.
struct P2POp {
  int peer = 0;
  Tensor values;
};

// What a transfer of these must hold.
std::vector<Tensor> tensors_of(const std::vector<P2POp>& sends, const std::vector<P2POp>& receives);

// Collectives on a device's tensors. Every rank starts the same ones in the same order. Each begins
// once the device has reached `ready`, and runs beside the compute stream.
// Calls on different communicators may overlap, but each may also have to wait for every earlier
// one: so all the job's calls must fit one order, of which each rank's is a part. A tensor "by
// rank" is contiguous and has size() rows.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // In place, by rank: row r of rank r reaches every rank.
  virtual TransferPtr all_gather(const Tensor& rows, const EventPtr& ready) = 0;

  // In place, by rank, in fp32: row r of rank r becomes the sum of every rank's row r, added in an
  // order of the library's choosing. Returns null, having done nothing, unless
  // prefers_reduce_scatter().
  virtual TransferPtr reduce_scatter(const Tensor& rows, const EventPtr& ready) = 0;
  // Whether that is faster than all_to_all and summing the rows.
  virtual bool prefers_reduce_scatter() const = 0;
  // Whether all_gather, reduce_scatter and all_reduce relay their rows round rings of the ranks.
  // Otherwise, and in the other calls, each row goes straight to its receiver.
  virtual bool uses_rings() const { return false; }

  // In place: the sum over ranks of int64 values. Only for a group of all the world's ranks.
  virtual TransferPtr all_reduce(const Tensor& values, const EventPtr& ready) = 0;

  // Batched sends and receives, which make an all-to-all with varying counts. Only for the ranks
  // involved. Between two ranks, sends meet receives in the order of posting, and have their size.
  // A send may wait for its receive, and holds up whatever follows it; those of one call advance
  // together.
  virtual TransferPtr exchange(const std::vector<P2POp>& sends, const std::vector<P2POp>& receives,
                               const EventPtr& ready) = 0;

  // An exchange with equal counts.
  // Both by rank: each rank s < senders sends its row r to row s of rank r. Nothing is sent to
  // oneself, and ranks from `senders` on may pass no `outgoing`.
  TransferPtr all_to_all(const Tensor& outgoing, const Tensor& incoming, int senders,
                         const EventPtr& ready);

  // Lets collectives advance where they need the host for that. Cheap: call it between kernels.
  virtual void progress() = 0;

  // Blocks the host until an event that may lie behind collectives, under the world's timeout.
  virtual void block_host(const EventPtr& event) = 0;
};

// Some of the world's ranks, in the order that their communicator numbers them.
struct RankGroup {
  std::vector<int> members;
  int own = 0;                        // this rank's place among them
  Stream stream = Stream::reduction;  // that its collectives run on, if the device has streams
};

// Makes a group's communicator. Collective over the world, each rank passing its own group.
using Connect = std::function<std::unique_ptr<Communicator>(const RankGroup&)>;

// One rank, on any device.
std::unique_ptr<Communicator> make_single_communicator(Device& device);

}  // namespace lockstep
