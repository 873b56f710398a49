#include "model/decoder.h"

#include "core/error.h"
#include "model/family.h"
#include "model/layers/model.h"

namespace lockstep {

Decoder::Decoder(const ModelOptions& options, TensorGroup tensor)
    : model_(std::make_unique<nn::Model>(options, TensorPart{tensor.rank(), tensor.size()})),
      tensor_(tensor) {}

Decoder::~Decoder() = default;

std::vector<FlatParameter> Decoder::flats(bool frozen) const {
  std::vector<FlatParameter> all = model_->flats();
  for (FlatParameter& flat : all) flat.frozen |= frozen;
  return all;
}

const std::vector<Unit>& Decoder::units() const { return model_->units(); }

std::optional<int64_t> Decoder::layer_of(size_t unit) const { return model_->layer_of(unit); }

void Decoder::bind(std::span<WeightBuffer* const> buffers, int64_t longest, Backend& backend) {
  const ModelShape& shape = model_->options().shape;
  if (family_of(shape).learned_positions && longest > shape.max_position_embeddings) {
    refuse("this {} model has learned {} positions, and {} are needed", shape.family,
           shape.max_position_embeddings, longest);
  }
  model_->bind(buffers, longest, backend);
}

Function Decoder::function(size_t unit, const DecoderInputs& inputs) const {
  return [this, unit, &inputs](Tape& tape, const Var& x) {
    return model_->module(unit).forward({tape, inputs, tensor_}, x);
  };
}

}  // namespace lockstep
