#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "config/train_options.h"
#include "data/rows.h"
#include "model/decoder_inputs.h"

namespace lockstep {

// One micro-batch on the device, as a head takes it.
struct HeadInputs {
  Backend& backend;
  int64_t token_capacity = 0;
  View targets;           // int32 [1, T]
  View offsets;           // int32: where documents begin, the filler's included
  int64_t documents = 0;  // without the filler's
  // Under context parallelism those two are of the whole micro-batch, and this compares its pairs.
  std::function<void(const Preferences&)> compare_pairs;

  // fp32 [count, 1], with room for a full micro-batch so that all reuse the first one's memory.
  Tensor numbers(int64_t count) const {
    return backend.activations()
        .empty(DType::fp32, std::max(token_capacity, count), 1)
        .row_range(0, count);
  }
  Tensor by_token() const { return numbers(targets.size()); }
};

// What the frozen model leaves of one micro-batch for the trained model's head.
struct FrozenOutput {
  Tensor values;
  Weight head;
  float softcap = 0;  // of the head's logits
};

// How one micro-batch is scored. The head fills the tensors.
struct Scoring {
  HeadFunction head;
  Tensor losses;                // one for each token, or for each pair
  std::vector<Tensor> metrics;  // the terms of Objective::metric_names()
};

// The model that runs forward, and is never changed, before the trained one.
struct FrozenModel {
  enum class Kind : uint8_t { none, teacher, start };

  Kind kind = Kind::none;
  bool shares_head = false;  // the trained model's head reads FrozenOutput::head
};

// What a step minimises: the mean of one loss for each target, or for each pair of documents.
class Objective {
 public:
  virtual ~Objective() = default;

  virtual bool scores_pairs() const { return false; }
  // Means over the same terms, logged beside the loss.
  virtual std::vector<std::string> metric_names() const { return {}; }

  virtual FrozenModel frozen_model() const { return {}; }
  // The frozen model's head, which fills `output`. Asked for only if there is such a model.
  virtual HeadFunction frozen_head(const HeadInputs& /*inputs*/, FrozenOutput& /*output*/) const {
    return {};
  }

  // `gradient_scale` is the derivative of the step's objective by each loss.
  virtual Scoring score(const HeadInputs& inputs, const FrozenOutput& frozen,
                        float gradient_scale) const = 0;

  int64_t terms_of(const StepBatch& batch) const {
    return scores_pairs() ? batch.total_pairs : batch.total_targets;
  }
};

// Each has a file of its own.
std::unique_ptr<Objective> make_language_modelling();
std::unique_ptr<Objective> make_distillation(const DistillOptions& options);
std::unique_ptr<Objective> make_preference(const DpoOptions& options);

}  // namespace lockstep
