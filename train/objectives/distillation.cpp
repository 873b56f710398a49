#include "train/objectives/objective.h"

namespace lockstep {
namespace {

// The teacher leaves its last hidden states, from which one pass makes both models' logits a chunk
// at a time.
class Distillation final : public Objective {
 public:
  explicit Distillation(const DistillOptions& options)
      : divergence_{static_cast<float>(options.temperature),
                    options.direction == DistillOptions::Direction::reverse},
        // The KL's gradient shrinks with the square of the temperature.
        divergence_weight_(
            static_cast<float>(options.weight * options.temperature * options.temperature)),
        cross_entropy_weight_(static_cast<float>(1 - options.weight)) {}

  std::vector<std::string> metric_names() const override { return {"kl", "cross_entropy"}; }

  FrozenModel frozen_model() const override {
    return {.kind = FrozenModel::Kind::teacher, .shares_head = true};
  }

  HeadFunction frozen_head(const HeadInputs& /*inputs*/, FrozenOutput& output) const override {
    return [&output](Tape&, const Var& x, const Weight& head, const VocabularySplit& split) {
      output = {x.value, head, split.softcap};
      return Var{};
    };
  }

  Scoring score(const HeadInputs& inputs, const FrozenOutput& teacher,
                float gradient_scale) const override {
    const Tensor losses = inputs.by_token();
    const Tensor divergences = inputs.by_token();
    const Tensor cross_entropies = inputs.by_token();
    const DistillRequest request{.loss = {inputs.targets, losses, gradient_scale},
                                 .teacher_hidden = teacher.values,
                                 .teacher_head = teacher.head,
                                 .divergence = divergence_,
                                 .divergence_weight = divergence_weight_,
                                 .cross_entropy_weight = cross_entropy_weight_,
                                 .divergences = divergences,
                                 .cross_entropies = cross_entropies,
                                 .teacher_softcap = teacher.softcap};
    return {[request](Tape& tape, const Var& x, const Weight& head, const VocabularySplit& split) {
              return distill_loss(tape, x, head, request, split);
            },
            losses,
            {divergences, cross_entropies}};
  }

 private:
  Divergence divergence_;
  float divergence_weight_;
  float cross_entropy_weight_;
};

}  // namespace

std::unique_ptr<Objective> make_distillation(const DistillOptions& options) {
  return std::make_unique<Distillation>(options);
}

}  // namespace lockstep
