#include "model/decoder_block.h"

#include <utility>

#include "autograd/gelu_mlp.h"
#include "core/random.h"
#include "model/family.h"
#include "model/find_weight.h"
#include "model/lora.h"
#include "model/rope_table.h"

namespace lockstep {
namespace {

// transformers gives the latents' norms this, whatever the config says.
constexpr float kLatentEpsilon = 1e-6F;

Adapters find_adapters(const ShardedParameter& base, ShardedParameter& group,
                       const std::vector<std::string>& modules, const LoraOptions& lora) {
  const std::string down_kind(kLoraDown);
  Adapters adapters{.scale = static_cast<float>(lora.scale())};
  std::vector<std::string> downs;
  std::vector<std::vector<std::string>> ups;  // by A: GPT-2's q, k and v share theirs
  int64_t first_output = 0;
  for (const std::string& module : modules) {
    const Parameter* matrix = find_parameter(base, module + ".weight");
    if (matrix == nullptr) continue;
    if (const Parameter* down = find_parameter(group, module + down_kind)) {
      downs.push_back(module);
      ups.emplace_back();
      adapters.ups.push_back({.first_output = first_output, .site = named_key(0, down->name)});
      adapters.first_input = down->slice.first;
    }
    if (find_parameter(group, module + std::string(kLoraUp)) != nullptr)
      ups.back().push_back(module);
    first_output += matrix->held_shape().front();
  }
  adapters.down = find_weight({group}, downs, down_kind);
  for (size_t i = 0; i < ups.size(); ++i) {
    adapters.ups[i].weight = find_weight({group}, ups[i], std::string(kLoraUp));
  }
  return adapters;
}

}  // namespace

Var DecoderBlock::Projection::operator()(Tape& tape, const Var& x,
                                         const DecoderInputs& inputs) const {
  if (dropout == 0 || inputs.dropout.key == 0) return linear(tape, x, weight, bias, adapters);
  Adapters dropping = adapters;
  dropping.dropout = make_dropout(dropout, inputs.dropout.key, inputs.dropout.tokens);
  return linear(tape, x, weight, bias, dropping);
}

DecoderBlock::DecoderBlock(const ModelOptions& options, int64_t layer, const WeightGroups& weights,
                           TensorGroup peers)
    : layer_(layer),
      peers_(peers),
      scale_(attention_scale(options.shape)),
      window_(options.shape.window_of(layer)),
      interleaved_(options.shape.rope_interleave) {
  const ModelShape& shape = options.shape;
  const auto projection = [&](const std::vector<std::string>& modules) {
    return Projection{find_weight(weights, modules), find_weight(weights, modules, ".bias"),
                      weights.lora
                          ? find_adapters(weights.own, *weights.lora, modules, options.lora)
                          : Adapters{},
                      options.lora.dropout};
  };
  attention_norm_ = find_norm(weights, "input_layernorm", shape);
  out_ = projection({"o_proj"});
  out_bias_ = std::exchange(out_.bias, {});
  const int64_t queries = out_.weight.cols() / shape.v_head_size();
  heads_ = {queries, queries, shape.qk_head_size(), shape.v_head_size()};
  if (shape.has_latent_attention()) {
    latent_ = {.q_down = projection({"q_a_proj"}),
               .q_norm = {find_weight(weights, {"q_a_layernorm"}), kLatentEpsilon},
               .q_up = projection({shape.q_lora_rank ? "q_b_proj" : "q_proj"}),
               .kv_down = projection({"kv_a_proj_with_mqa"}),
               .kv_norm = {find_weight(weights, {"kv_a_layernorm"}), kLatentEpsilon},
               .kv_up = projection({"kv_b_proj"})};
  } else {
    qkv_ = projection({"q_proj", "k_proj", "v_proj"});
    q_norm_ = find_norm(weights, "q_norm", shape);
    k_norm_ = find_norm(weights, "k_norm", shape);
    heads_.keys = (qkv_.weight.rows() / heads_.qk_size - queries) / 2;
  }

  mlp_norm_ = find_norm(weights, "post_attention_layernorm", shape);
  if (!family_of(shape).gated_mlp)
    gelu_ = shape.hidden_act == "gelu" ? GeluForm::erf : GeluForm::tanh;
  up_ = gelu_ ? projection({"up_proj"}) : projection({"gate_proj", "up_proj"});
  down_ = projection({"down_proj"});
  down_bias_ = std::exchange(down_.bias, {});
}

Var DecoderBlock::run(Tape& tape, const Var& x, const DecoderInputs& inputs,
                      const RopeCache& angles) const {
  const auto branch = [&](const Var& term, const Weight& bias, int64_t site) {
    return Branch{peers_.reduce_scatter_sequence(tape, term), bias,
                  dropout_at(inputs.dropout, site, peers_)};
  };
  Var heads = attend(tape, peers_.all_gather_sequence(tape, norm(tape, x, attention_norm_)), inputs,
                     angles);
  const NormedSum stream = residual_norm(
      tape, x, branch(out_(tape, std::exchange(heads, {}), inputs), out_bias_, 2 * layer_ + 1),
      mlp_norm_);

  const Var outer = feed_forward(tape, peers_.all_gather_sequence(tape, stream.normed), inputs);
  return residual(tape, stream.sum, branch(outer, down_bias_, 2 * layer_ + 2));
}

Var DecoderBlock::attend(Tape& tape, const Var& x, const DecoderInputs& inputs,
                         const RopeCache& angles) const {
  if (latent_) return attend_through_latent(tape, x, inputs, angles);
  Var qkv = qkv_(tape, x, inputs);
  if (q_norm_.gain) qkv = head_norms(tape, qkv, heads_, q_norm_, k_norm_);
  if (angles.table && inputs.hook == nullptr) {
    return rotary_attention(tape, std::move(qkv), heads_, angles.rows, angles.table,
                            inputs.documents, scale_, window_);
  }
  if (angles.table) qkv = rope(tape, std::move(qkv), heads_, angles.rows, angles.table);
  if (inputs.hook != nullptr) {
    if (auto y = inputs.hook->attend(tape, layer_, qkv.value, heads_, scale_, window_)) return *y;
  }
  return attention(tape, qkv, heads_, inputs.documents, scale_, window_);
}

Var DecoderBlock::attend_through_latent(Tape& tape, const Var& x, const DecoderInputs& inputs,
                                        const RopeCache& angles) const {
  const Latent& w = latent_.value();
  const int64_t rank = w.kv_norm.gain.cols();
  const int64_t turned = angles.table.cols;
  const auto rotated = [&](Var values, int64_t heads, int64_t size) {
    return rope(tape, std::move(values), {heads, 0, size}, angles.rows, angles.table, interleaved_);
  };
  const Var q_input = w.q_down.weight ? norm(tape, w.q_down(tape, x, inputs), w.q_norm) : x;
  const Var q = rotated(w.q_up(tape, q_input, inputs), heads_.queries, heads_.qk_size);
  const Var narrow = w.kv_down(tape, x, inputs);
  const Var latent = norm(tape, columns(tape, narrow, 0, rank), w.kv_norm);
  const Var rope_key = rotated(columns(tape, narrow, rank, turned), 1, turned);
  if (inputs.hook != nullptr) {
    if (auto y = inputs.hook->attend_latent(tape, layer_, q.value, latent.value, rope_key.value,
                                            w.kv_up.weight, scale_)) {
      return *y;
    }
  }
  const Var qkv = join_latent_heads(tape, q, w.kv_up(tape, latent, inputs), rope_key, heads_);
  return attention(tape, qkv, heads_, inputs.documents, scale_, window_);
}

Var DecoderBlock::feed_forward(Tape& tape, Var x, const DecoderInputs& inputs) const {
  if (gelu_ && !up_.adapters.down && !down_.adapters.down) {
    return gelu_mlp(tape, x, up_.weight, up_.bias, *gelu_, down_.weight);
  }
  Var inner = up_(tape, std::exchange(x, {}), inputs);
  inner = gelu_ ? gelu(tape, inner, *gelu_) : swiglu(tape, inner);
  return down_(tape, inner, inputs);
}

}  // namespace lockstep
