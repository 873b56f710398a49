#include "parallel/comm/transfer.h"

#include <utility>

namespace lockstep {
namespace {

class EventTransfer final : public Transfer {
 public:
  EventTransfer(Device& device, EventPtr event, std::vector<Tensor> held)
      : device_(device), event_(std::move(event)), held_(std::move(held)) {}
  void finish() override { device_.wait(Stream::compute, event_); }

 private:
  Device& device_;
  EventPtr event_;
  std::vector<Tensor> held_;
};

}  // namespace

void wait_for(TransferPtr& transfer) {
  if (transfer) transfer->finish();
  transfer = nullptr;
}

TransferPtr transfer_until(Device& device, EventPtr event, std::vector<Tensor> held) {
  return std::make_unique<EventTransfer>(device, std::move(event), std::move(held));
}

EventPtr copy_beside_compute(Device& device, const View& from, const View& to, Stream stream) {
  device.wait(stream, device.record(Stream::compute));
  device.copy(from, to, stream);
  return device.record(stream);
}

}  // namespace lockstep
