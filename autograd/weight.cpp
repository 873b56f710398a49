#include "autograd/weight.h"

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace lockstep {

void WeightBuffer::attach_gradients(Tensor gradients, Write write, int terms) {
  terms_ = terms;
  gradients_ = std::move(gradients);
  first_write_ = write;
  written_.clear();
}

std::vector<View> WeightBuffer::claim_idle_gradients(int64_t count) {
  std::vector<View> idle;
  for (int term = 0; term < terms_; ++term) {
    int64_t next = term * (gradients_.size() / terms_);
    for (const int64_t end = next + count; next < end;) {
      const auto following = written_.lower_bound(next);
      const int64_t gap =
          (following == written_.end() ? end : std::min(following->first, end)) - next;
      if (gap > 0) {
        written_.emplace(next, gap);
        if (first_write_ == Write::overwrite) idle.push_back(gradients_.flat_range(next, gap));
      }
      next += written_.at(next);
    }
  }
  return idle;
}

Tensor WeightBuffer::detach_gradients(int64_t expected) {
  int64_t written = 0;
  const int64_t size = gradients_.size() / terms_;
  // A stack of experts may reach into the padding.
  for (const auto& [offset, count] : written_) written += std::min(count, expected - offset % size);
  require(written == expected * terms_, "{} of a flat parameter's {} weights got a gradient",
          written, expected * terms_);
  return std::exchange(gradients_, {});
}

View Weight::within(const View& flat) const {
  return flat.flat_range(offset_, rows_ * cols_).reshaped(rows_, cols_);
}

View Weight::value() const {
  if (buffer_ == nullptr) return {};
  require(static_cast<bool>(buffer_->values_), "a weight was read while not gathered");
  require(!is_quantized(), "a 4-bit weight was read as a wide one");
  return within(buffer_->values_);
}

Nf4Matrix Weight::nf4() const {
  require(is_quantized(), "a weight was read as NF4, but is wide or not gathered");
  return {buffer_->values_.as<Nf4Block>(), offset_, rows_, cols_, cols_};
}

GradientTarget Weight::gradient(int term) const {
  require(buffer_ != nullptr && buffer_->has_gradients() && term < buffer_->terms_,
          "a weight has no room for its gradient");
  const int64_t size = buffer_->gradients_.size() / buffer_->terms_;
  const int64_t count = rows_ * cols_;
  const bool first = count == 0 || buffer_->written_.emplace(term * size + offset_, count).second;
  return {within(buffer_->gradients_.flat_range(term * size, size)),
          first ? buffer_->first_write_ : Write::accumulate};
}

}  // namespace lockstep
