#include "parallel/comm/mpi_communicator.h"

#include <algorithm>
#include <cstddef>
#include <vector>

#include "core/integers.h"
#include "job/mpi_world.h"

namespace lockstep {
namespace {

// MPI keeps the order of messages with one tag between two ranks, and ranks start a group's
// collectives in one order.
struct Channel {
  MpiWorld& world;
  RankGroup group;
  int tag;
  int64_t message_bytes;
};

class MpiTransfer final : public Transfer {
 public:
  MpiTransfer(const Channel& channel, std::vector<Tensor> held)
      : channel_(channel), world_(channel.world), held_(std::move(held)) {}
  ~MpiTransfer() override {
    for (Tensor& tensor : held_) world_.keep_alive(std::move(tensor));
  }
  MpiTransfer(const MpiTransfer&) = delete;
  MpiTransfer& operator=(const MpiTransfer&) = delete;

  void send(const View& row, int peer) { post(MPI_Isend, "MPI_Isend", row, peer); }
  void receive(const View& row, int peer) { post(MPI_Irecv, "MPI_Irecv", row, peer); }
  MPI_Request* new_request() { return &requests_.emplace_back(MPI_REQUEST_NULL); }

  void finish() override {
    world_.wait_for(requests_);
    held_.clear();
  }

 private:
  template <typename Call>
  void post(Call call, std::string_view name, const View& row, int peer) {
    for (int64_t first = 0; first < row.bytes(); first += channel_.message_bytes) {
      const int count = narrow<int>(std::min(channel_.message_bytes, row.bytes() - first));
      check_mpi(call(row.as<std::byte>() + first, count, MPI_BYTE, channel_.group.members[peer],
                     channel_.tag, world_.tensor_channel(), new_request()),
                name);
    }
  }

  const Channel& channel_;
  MpiWorld& world_;  // outlives the channel
  std::vector<Tensor> held_;
  std::vector<MPI_Request> requests_;
};

// Built from sends and receives: each completes in one step once both sides have posted, whereas
// the rounds of MPI's own non-blocking collectives advance only inside MPI calls.
class MpiCommunicator final : public Communicator {
 public:
  MpiCommunicator(MpiWorld& world, const RankGroup& group, int64_t message_bytes)
      : world_(world), channel_{world, group, world.new_tag(), message_bytes} {}

  int rank() const override { return channel_.group.own; }
  int size() const override { return narrow<int>(channel_.group.members.size()); }

  TransferPtr all_gather(const Tensor& rows, const EventPtr& /*ready*/) override {
    auto transfer = start({rows});
    for (int distance = 1; distance < size(); ++distance) {
      const int behind = (rank() + size() - distance) % size();
      transfer->receive(rows.row_range(behind, 1), behind);
      transfer->send(rows.row_range(rank(), 1), (rank() + distance) % size());
    }
    return transfer;
  }

  // MPI's own is slower than the all-to-all, and its sums change with the rank count.
  bool prefers_reduce_scatter() const override { return false; }
  TransferPtr reduce_scatter(const Tensor& /*rows*/, const EventPtr& /*ready*/) override {
    return nullptr;
  }

  TransferPtr all_reduce(const Tensor& values, const EventPtr& /*ready*/) override {
    require(size() == world_.size(), "only all ranks together can all-reduce");
    auto transfer = start({values});
    check_mpi(MPI_Iallreduce(MPI_IN_PLACE, values.data, narrow<int>(values.size()), MPI_INT64_T,
                             MPI_SUM, world_.tensor_channel(), transfer->new_request()),
              "MPI_Iallreduce");
    return transfer;
  }

  TransferPtr exchange(const std::vector<P2POp>& sends, const std::vector<P2POp>& receives,
                       const EventPtr& /*ready*/) override {
    auto transfer = start(tensors_of(sends, receives));
    for (const P2POp& op : receives) transfer->receive(op.values, op.peer);
    for (const P2POp& op : sends) transfer->send(op.values, op.peer);
    return transfer;
  }

  // Any MPI call advances every pending message.
  void progress() override { world_.heartbeat(); }
  void block_host(const EventPtr& event) override { event->block_host(); }

 private:
  std::unique_ptr<MpiTransfer> start(std::vector<Tensor> held) {
    return std::make_unique<MpiTransfer>(channel_, std::move(held));
  }

  MpiWorld& world_;
  Channel channel_;
};

}  // namespace

std::unique_ptr<Communicator> make_mpi_communicator(World& world, const RankGroup& group,
                                                    int64_t message_bytes) {
  return std::make_unique<MpiCommunicator>(dynamic_cast<MpiWorld&>(world), group, message_bytes);
}

}  // namespace lockstep
