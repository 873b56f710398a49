#include "kernels/cuda/attention_choice.h"

#include <fmt/core.h>

#include <exception>
#include <utility>

#include "kernels/cuda/cudnn_trial.h"
#include "kernels/cuda/staging.h"

namespace lockstep::cuda {

AttentionChoice::AttentionChoice(std::shared_ptr<Device> device, int capability, bool wants_cudnn,
                                 Notify warn)
    : device_(std::move(device)),
      capability_(capability),
      wants_cudnn_(wants_cudnn),
      warn_(std::move(warn)) {}

void AttentionChoice::forward(const LaunchContext& context, const Attention& args) {
  const auto run = [&](CudnnAttention& cudnn) { cudnn.forward(context, args); };
  if (!ran_on_cudnn(context, args, run)) attention_forward(context, args);
}

void AttentionChoice::backward(const LaunchContext& context, const Attention& args,
                               const AttentionGradients& gradients) {
  const auto run = [&](CudnnAttention& cudnn) { cudnn.backward(context, args, gradients); };
  if (!has_aligned_rows(gradients.dout) || !ran_on_cudnn(context, args, run)) {
    attention_backward(context, args, gradients);
  }
}

bool AttentionChoice::ran_on_cudnn(const LaunchContext& context, const Attention& args,
                                   const std::function<void(CudnnAttention&)>& run) {
  if (!wants_cudnn_ || !suits_cudnn(args, capability_)) return false;
  try {
    if (!cudnn_) cudnn_.emplace(load_cudnn(context.stream), capability_);
    const AttentionShape shape = packed_layout(args, capability_).shape;
    if (!trusted_.contains(shape)) {
      try_cudnn(device_, context, *cudnn_, shape);
      trusted_.insert(shape);
    }
    run(*cudnn_);
    return true;
  } catch (const std::exception& error) {
    // The plans stay, as the stream may still be running them.
    wants_cudnn_ = false;
    warn_(
        fmt::format("using Lockstep's own attention kernels instead of cuDNN's: {}", error.what()));
    return false;
  }
}

}  // namespace lockstep::cuda
