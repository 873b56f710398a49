#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "core/tensor.h"
#include "kernels/kernels.h"

namespace lockstep {

class RowOverlay;

// Where an op puts a weight's gradient.
struct GradientTarget {
  View view;
  Write write = Write::overwrite;
};

// A group's flat weights and gradients, for as long as whoever shards them lends them out.
class WeightBuffer {
 public:
  // Ops then make no gradient for its weights.
  void freeze() { frozen_ = true; }

  void attach_values(Tensor values) { values_ = std::move(values); }
  void detach_values() { values_ = {}; }

  // fp32. With Write::overwrite each weight's first gradient replaces what was there, which saves
  // clearing the buffer.
  void attach_gradients(Tensor gradients, Write write);
  bool has_gradients() const { return static_cast<bool>(gradients_); }
  // Throws unless ops have given gradients to `expected` elements.
  Tensor detach_gradients(int64_t expected);

 private:
  friend class Weight;

  bool frozen_ = false;
  Tensor values_;
  Tensor gradients_;
  Write first_write_ = Write::overwrite;
  std::map<int64_t, int64_t> written_;  // offset to count
};

// A handle to a matrix in a WeightBuffer. Tapes save handles, so that a reclaimed buffer is free.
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
  // The caller must write to it as told.
  GradientTarget gradient() const;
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
