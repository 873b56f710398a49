#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/layers/model.h"

namespace lockstep::nn {

// Tensor ranks divide the outputs of a column-parallel layer, and the inputs of a row-parallel one.
enum class Split : uint8_t { none, column_parallel, row_parallel };

struct LinearOptions {
  bool bias = false;
  Split split = Split::none;
  int64_t granule = 1;  // what a split keeps together: a head's features
};

// Of the module that has this scope, with an adapter of its own if lora.targets chooses it.
Projection describe_projection(const Scope& scope, int64_t outputs, int64_t inputs, Reach reach);
// The factors of its adapter, given what this rank has of the projection's columns or rows.
Parameter lora_down(const Projection& projection, int64_t rank, const TensorSlice& columns);
Parameter lora_up(const Projection& projection, int64_t rank, const TensorSlice& rows);

// One or more projections of the same input, computed as one matrix. Those that lora.targets names
// get adapters.
class Linear {
 public:
  struct Output {
    std::string name;  // within the parent's scope
    int64_t size = 0;
  };

  Linear(const Scope& parent, const std::vector<Output>& outputs, int64_t inputs,
         const LinearOptions& options);

  // A row-parallel layer leaves out its bias, which is added after the sum over ranks.
  Var operator()(const Pass& pass, const Var& x) const;
  // For a column-parallel layer: from this rank's tokens to its outputs for all tokens.
  Var after_all_gather(const Pass& pass, Var x) const;
  // For a row-parallel layer: from its inputs for all tokens to the sum for this rank's tokens.
  Var with_reduce_scatter(const Pass& pass, Var x) const;
  // Whether those two send the tokens beside the products.
  bool overlaps(const Pass& pass) const;

  const Handle& weight() const { return weight_; }
  const Handle& bias() const { return bias_; }
  Split split() const { return options_.split; }
  bool is_adapted(const Pass& pass) const { return static_cast<bool>(pass[down_]); }
  // None if this pass leaves its products wide.
  Fp8Projection* fp8(const Pass& pass) const;

  // Which of one projection's outputs this rank has.
  const TensorSlice& slice_of(size_t output) const { return slices_[output]; }
  ProjectionShape held_shape() const;

 private:
  struct Up {
    Handle weight;
    int64_t first_output = 0;
    uint64_t site = 0;
  };

  void declare_adapters(const Scope& parent, const std::vector<Projection>& projections);
  TensorSlice slice_on(Split side, int64_t extent, TensorPart part) const;
  bool suits_fp8(const std::vector<Output>& outputs, int64_t inputs, int ranks) const;
  Adapters adapters(const Pass& pass) const;

  LinearOptions options_;
  TensorSlice input_slice_;          // with its count, even if that is all
  std::vector<TensorSlice> slices_;  // likewise
  Handle weight_;
  Handle bias_;
  bool suits_fp8_ = false;

  Handle down_;  // every adapter's A, stacked
  std::vector<Up> ups_;
  float lora_scale_;
  double lora_dropout_;
};

}  // namespace lockstep::nn
