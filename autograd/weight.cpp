#include "autograd/weight.h"

#include <utility>

#include "core/error.h"

namespace lockstep {

void WeightBuffer::attach_gradients(Tensor gradients, Write write) {
  gradients_ = std::move(gradients);
  first_write_ = write;
  written_.clear();
}

Tensor WeightBuffer::detach_gradients(int64_t expected) {
  int64_t written = 0;
  for (const auto& [offset, count] : written_) written += count;
  require(written == expected, "{} of a group's {} weights got a gradient", written, expected);
  return std::exchange(gradients_, {});
}

View Weight::within(const View& flat) const {
  return flat.flat_range(offset_, rows_ * cols_).reshaped(rows_, cols_);
}

View Weight::value() const {
  if (buffer_ == nullptr) return {};
  require(static_cast<bool>(buffer_->values_), "a weight was read while not gathered");
  return within(buffer_->values_);
}

GradientTarget Weight::gradient() const {
  require(buffer_ != nullptr && buffer_->has_gradients(), "a weight has no room for its gradient");
  const bool first = buffer_->written_.emplace(offset_, rows_ * cols_).second;
  return {within(buffer_->gradients_), first ? buffer_->first_write_ : Write::accumulate};
}

}  // namespace lockstep
