#pragma once

#include "inference/generation/kv_cache.h"
#include "model/decoder_inputs.h"

namespace lockstep {

// Where one pass's tokens go in the cache, and what they see of it. All int32, on the device.
struct CachePlaces {
  View slots;        // [1, T]
  View block_table;  // [T, blocks]; none in a prefill, whose tokens see only each other
  View lengths;      // [1, T]
};

// Writes each layer's keys and values to the cache and, when decoding, attends to it.
class CachedAttention final : public AttentionHook {
 public:
  CachedAttention(const ModelShape& shape, const KvCache& cache, const CachePlaces& places)
      : shape_(shape), cache_(cache), places_(places) {}

  std::optional<Var> attend(Tape& tape, size_t layer, const Tensor& qkv, const Heads& heads,
                            const Scores& scores) override;
  std::optional<Var> attend_latent(Tape& tape, size_t layer, const Tensor& q, const View& latent,
                                   const View& rope_key, const Weight& kv_b, float scale) override;

 private:
  // Fills in the places and the output.
  Tensor attend_to_cache(Tape& tape, PagedAttention args) const;

  const ModelShape& shape_;
  const KvCache& cache_;
  CachePlaces places_;
};

}  // namespace lockstep
