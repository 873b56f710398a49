#pragma once

#include <cstdint>
#include <utility>

#include "model/layers/module.h"
#include "model/options.h"

namespace lockstep::nn {

// Where a micro-batch's tokens find their RoPE angles.
struct RopeCache {
  View rows;
  View table;
};

class RotaryEmbedding {
 public:
  explicit RotaryEmbedding(RopeSettings settings) : settings_(std::move(settings)) {}

  const RopeSettings& settings() const { return settings_; }
  void make_table(int64_t positions, Backend& backend);
  RopeCache cache(const Pass& pass) const;

 private:
  RopeSettings settings_;
  Tensor table_;
};

}  // namespace lockstep::nn
