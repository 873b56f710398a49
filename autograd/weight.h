#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "core/tensor.h"
#include "kernels/kernels.h"

namespace lockstep {

class RowOverlay;

// Where an op puts a weight's gradient.
struct GradientTarget {
  View view;
  Write write = Write::overwrite;
};

// A flat parameter's weights and gradients, for as long as whoever shards them has them attached.
class WeightBuffer {
 public:
  // Ops then make no gradient for its weights.
  void freeze() { frozen_ = true; }

  void attach_values(Tensor values) { values_ = std::move(values); }
  void detach_values() { values_ = {}; }

  // fp32. With Write::overwrite each weight's first gradient replaces what was there, which saves
  // clearing the buffer. It holds `terms` gradients of the same size, which are summed later.
  void attach_gradients(Tensor gradients, Write write, int terms = 1);
  bool has_gradients() const { return static_cast<bool>(gradients_); }
  // For weights that may be idle: the parts of each term's first `count` elements that no op has
  // written and that the caller must set to zero. They then count as written.
  std::vector<View> claim_idle_gradients(int64_t count);
  // Throws unless `expected` elements of each term have been written.
  Tensor detach_gradients(int64_t expected);

 private:
  friend class Weight;

  bool frozen_ = false;
  Tensor values_;
  Tensor gradients_;
  int terms_ = 1;
  Write first_write_ = Write::overwrite;
  std::map<int64_t, int64_t> written_;  // offset to count
};

// A handle to a matrix in a WeightBuffer. Tapes save handles, so that a detached buffer is free.
// A default Weight stands for "none", and its value is no view.
class Weight {
 public:
  Weight() = default;
  Weight(WeightBuffer& buffer, int64_t offset, int64_t rows, int64_t cols)
      : buffer_(&buffer), offset_(offset), rows_(rows), cols_(cols) {}

  explicit operator bool() const { return buffer_ != nullptr; }
  int64_t rows() const { return rows_; }
  int64_t cols() const { return cols_; }

  // Also true of "none".
  bool frozen() const { return buffer_ == nullptr || buffer_->frozen_; }

  View value() const;
  // Of a gathered weight: whether it is held in 4 bits, and so has nf4() in place of value().
  bool is_quantized() const { return buffer_ != nullptr && buffer_->values_.dtype == DType::byte; }
  Nf4Matrix nf4() const;
  // The caller must write to it as told.
  GradientTarget gradient(int term = 0) const;
  // No view if the weight is frozen.
  GradientTarget gradient_if_trained() const { return frozen() ? GradientTarget{} : gradient(); }

  // Only the embedding and the heads take a weight that has one.
  const RowOverlay* overlay() const { return overlay_.get(); }
  void set_overlay(std::shared_ptr<const RowOverlay> overlay) { overlay_ = std::move(overlay); }

 private:
  View within(const View& flat) const;

  WeightBuffer* buffer_ = nullptr;
  int64_t offset_ = 0;
  int64_t rows_ = 0;
  int64_t cols_ = 0;
  std::shared_ptr<const RowOverlay> overlay_;
};

}  // namespace lockstep
