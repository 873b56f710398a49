#pragma once

#include <gmock/gmock.h>

#include <memory>
#include <vector>

#include "core/error.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/cuda_device.h"
#include "tests/emulator/control.h"

namespace lockstep {

inline auto fails_with(const std::string& text) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(text));
}

class EmulatedGpu : public testing::Test {
 protected:
  template <typename T>
  Tensor upload(const std::vector<T>& values, DType dtype = DType::fp32) {
    Tensor tensor = allocator_.empty(dtype, 1, static_cast<int64_t>(values.size()));
    upload_now(device_, values.data(), tensor);
    return tensor;
  }

  template <typename T = float>
  std::vector<T> download(const View& view) {
    std::vector<T> values(view.size());
    download_now(device_, view, values.data());
    return values;
  }

  cudaStream_t native(Stream stream = Stream::compute) {
    return dynamic_cast<cuda::CudaDevice&>(device_).native(stream);
  }

  emulator::SavedSettings saved_settings_;
  emulator::Settings& settings_ = emulator::settings();
  emulator::Counters& counters_ = emulator::counters();
  std::unique_ptr<Backend> backend_ = make_cuda_backend(find_gpu(0));
  Device& device_ = backend_->device();
  Allocator& allocator_ = backend_->allocator();
};

}  // namespace lockstep
