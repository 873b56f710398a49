#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>

#include "core/device.h"
#include "core/text.h"
#include "kernels/cuda/cudnn_attention.h"

namespace lockstep::cuda {

// Attention by cuDNN where it suits, once it has passed a trial for that shape, and by our own
// kernels otherwise. After cuDNN's first failure of any kind, it warns and keeps to ours.
class AttentionChoice {
 public:
  AttentionChoice(std::shared_ptr<Device> device, int capability, bool wants_cudnn, Notify warn);

  void forward(const LaunchContext& context, const Attention& args);
  void backward(const LaunchContext& context, const Attention& args,
                const AttentionGradients& gradients);

 private:
  bool ran_on_cudnn(const LaunchContext& context, const Attention& args,
                    const std::function<void(CudnnAttention&)>& run);

  std::shared_ptr<Device> device_;
  int capability_;
  bool wants_cudnn_;
  Notify warn_;
  std::optional<CudnnAttention> cudnn_;
  std::set<AttentionShape> trusted_;
};

}  // namespace lockstep::cuda
