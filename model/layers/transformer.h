#pragma once

#include <functional>
#include <memory>

#include "model/family.h"
#include "model/layers/attention.h"
#include "model/layers/block.h"
#include "model/layers/feed_forward.h"
#include "model/layers/latent_attention.h"
#include "model/layers/mixture_of_experts.h"

// All that a family's file needs to build a decoder-only transformer.
namespace lockstep::nn {

struct TransformerOptions {
  bool learned_positions = false;
  bool scaled_embedding = false;  // by the root of the hidden size
  NormOptions final_norm;
};

// Adds the units: the embedding, a block for each layer, and the final norm with the head.
void add_transformer(Model& model, const std::function<BlockLayers(const Scope& block)>& layers,
                     const TransformerOptions& options = {});

// Llama's arrangement, with its names: a norm before attention, and one before the MLP.
BlockLayers pre_norms(const Scope& block, const NormOptions& options = {});

// Where a family's block differs from Llama's.
struct LlamaOptions {
  bool unbiased_output = false;  // attention_bias leaves out o
  QkNorm qk_norm = QkNorm::none;
  MixtureOptions mixture;
};

void add_llama_like(Model& model, const LlamaOptions& options);

// A mixture of experts if the shape makes this layer sparse, and else a plain gated MLP.
std::unique_ptr<Sublayer> sparse_or_dense(const Scope& mlp, const MixtureOptions& options = {});

}  // namespace lockstep::nn
