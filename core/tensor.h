#pragma once

#include <memory>
#include <utility>

#include "core/view.h"

namespace lockstep {

// A View that keeps its memory alive. Copies and ranges share it.
class Tensor : public View {
 public:
  Tensor() = default;
  Tensor(const View& view, std::shared_ptr<void> storage)
      : View(view), storage_(std::move(storage)) {}

  Tensor row_range(int64_t first, int64_t count) const {
    return {View::row_range(first, count), storage_};
  }
  Tensor col_range(int64_t first, int64_t count) const {
    return {View::col_range(first, count), storage_};
  }
  Tensor reshaped(int64_t new_rows, int64_t new_cols) const {
    return {View::reshaped(new_rows, new_cols), storage_};
  }
  Tensor flat_range(int64_t first, int64_t count) const {
    return {View::flat_range(first, count), storage_};
  }

  // True when writing in place can surprise no other holder.
  bool sole_owner() const { return storage_.use_count() == 1; }

 private:
  std::shared_ptr<void> storage_;
};

}  // namespace lockstep
