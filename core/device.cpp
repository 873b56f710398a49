#include "core/device.h"

namespace lockstep {
namespace {

View host_twin(const View& view, void* memory) {
  return {memory, view.dtype, view.rows, view.cols, view.cols, Place::host};
}

void copy_now(Device& device, const View& from, const View& to) {
  device.copy(from, to, Stream::compute);
  device.record(Stream::compute)->block_host();
}

}  // namespace

void upload_now(Device& device, const void* from, const View& to) {
  copy_now(device, host_twin(to, const_cast<void*>(from)), to);
}

void download_now(Device& device, const View& from, void* to) {
  copy_now(device, from, host_twin(from, to));
}

}  // namespace lockstep
