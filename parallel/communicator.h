#pragma once

#include <memory>

#include "core/device.h"
#include "core/tensor.h"
#include "parallel/transfer.h"
#include "parallel/world.h"

namespace lockstep {

// Collectives on a device's tensors. Every rank starts the same ones in the same order. Each begins
// once the device has reached `ready`, and runs beside the compute stream.
// A tensor "by rank" is contiguous and has size() rows.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // In place, by rank: row r of rank r reaches every rank.
  virtual TransferPtr all_gather(const Tensor& rows, const EventPtr& ready) = 0;

  // Both by rank: each rank s < senders sends its row r to row s of rank r. Nothing is sent to
  // oneself, and ranks from `senders` on may pass no `outgoing`.
  virtual TransferPtr all_to_all(const Tensor& outgoing, const Tensor& incoming, int senders,
                                 const EventPtr& ready) = 0;

  // In place, by rank, in fp32: row r of rank r becomes the sum of every rank's row r, added in an
  // order of the library's choosing. Returns null, having done nothing, unless
  // prefers_reduce_scatter().
  virtual TransferPtr reduce_scatter(const Tensor& rows, const EventPtr& ready) = 0;
  // Whether that is faster than all_to_all and summing the rows.
  virtual bool prefers_reduce_scatter() const = 0;

  // In place: the sum over ranks of int64 values.
  virtual TransferPtr all_reduce(const Tensor& values, const EventPtr& ready) = 0;

  // Lets collectives advance where they need the host for that. Cheap: call it between kernels.
  virtual void progress() = 0;

  // Blocks the host until an event that may lie behind collectives, under the world's timeout.
  virtual void block_host(const EventPtr& event) = 0;
};

// For a CPU device: over the world's MPI, or trivial for one rank, which suits any device.
std::unique_ptr<Communicator> make_host_communicator(World& world, Device& device);

}  // namespace lockstep
