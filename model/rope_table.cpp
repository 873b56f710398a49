#include "model/rope_table.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

namespace lockstep {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

double yarn_gain(double factor, double mscale) { return 0.1 * mscale * std::log(factor) + 1; }

// How much of a pair's frequency is divided by the factor: none if it turns often within the
// original context, all if it turns seldom.
float yarn_share(const RopeSettings& rope, const RopeScaling& scaling, int64_t pair) {
  const auto size = static_cast<double>(rope.size);
  const auto pair_turning = [&](double turns) {
    return size * std::log(scaling.original_max_position_embeddings.value_or(1) / (turns * kTurn)) /
           (2 * std::log(rope.theta));
  };
  const double fast = pair_turning(scaling.beta_fast.value_or(32));
  const double slow = pair_turning(scaling.beta_slow.value_or(1));
  const double low = std::max(scaling.truncate ? std::floor(fast) : fast, 0.0);
  const double high = std::min(scaling.truncate ? std::ceil(slow) : slow, size - 1);
  const double width = high == low ? 0.001 : high - low;
  return static_cast<float>(std::clamp((static_cast<double>(pair) - low) / width, 0.0, 1.0));
}

float llama3_share(const RopeScaling& scaling, float frequency) {
  const double turns = scaling.original_max_position_embeddings.value_or(1) * frequency / kTurn;
  const double low = scaling.low_freq_factor.value_or(1);
  const double high = scaling.high_freq_factor.value_or(4);
  return static_cast<float>(std::clamp((high - turns) / (high - low), 0.0, 1.0));
}

// In fp32, as in transformers: imported models were trained on these rounded angles.
std::vector<float> frequencies(const RopeSettings& rope, int64_t length) {
  const auto base = static_cast<float>(rope_base(rope, length));
  std::vector<float> all(rope.size / 2);
  for (int64_t pair = 0; pair < std::ssize(all); ++pair) {
    const float exponent = static_cast<float>(2 * pair) / static_cast<float>(rope.size);
    const float plain = 1 / std::pow(base, exponent);
    all[pair] = plain;
    if (!rope.scaling) continue;
    const RopeScaling& scaling = *rope.scaling;
    if (scaling.type == "longrope") {
      const auto& factors =
          length > rope.longest_plain ? scaling.long_factor : scaling.short_factor;
      all[pair] = 1 / (static_cast<float>(factors[pair]) * std::pow(base, exponent));
      continue;
    }
    float share = scaling.type == "linear" ? 1 : 0;
    if (scaling.type == "yarn") share = yarn_share(rope, scaling, pair);
    if (scaling.type == "llama3") share = llama3_share(scaling, plain);
    all[pair] =
        share * plain / static_cast<float>(scaling.factor.value_or(1)) + (1 - share) * plain;
  }
  return all;
}

// YaRN and LongRoPE sharpen attention by lengthening what they rotate.
float amplitude_of(const RopeSettings& rope) {
  if (!rope.scaling) return 1;
  const RopeScaling& scaling = *rope.scaling;
  const double factor = scaling.factor.value_or(1);
  if (scaling.type == "longrope") {
    const double original = std::max(static_cast<double>(rope.longest_plain), 2.0);
    return static_cast<float>(
        scaling.attention_factor.value_or(std::sqrt(1 + std::log(factor) / std::log(original))));
  }
  if (scaling.type != "yarn") return 1;
  const double mscale = scaling.mscale.value_or(0);
  const double all_dim = scaling.mscale_all_dim.value_or(0);
  const double usual = mscale != 0 && all_dim != 0
                           ? yarn_gain(factor, mscale) / yarn_gain(factor, all_dim)
                           : yarn_gain(factor, 1);
  return static_cast<float>(scaling.attention_factor.value_or(usual));
}

void append_row(const std::vector<float>& frequencies, int64_t position, float amplitude,
                std::vector<float>& table) {
  const size_t first = table.size();
  table.resize(first + 2 * frequencies.size());
  for (size_t pair = 0; pair < frequencies.size(); ++pair) {
    const float angle = frequencies[pair] * static_cast<float>(position);
    table[first + pair] = std::cos(angle) * amplitude;
    table[first + frequencies.size() + pair] = std::sin(angle) * amplitude;
  }
}

}  // namespace

double rope_base(const RopeSettings& rope, int64_t length) {
  if (!rope.scaling) return rope.theta;
  const double factor = rope.scaling->factor.value_or(1);
  double stretch = rope.scaling->type == "ntk" ? factor : 1;
  if (rope.scaling->type == "dynamic" && length > rope.longest_plain) {
    const double share = static_cast<double>(length) / static_cast<double>(rope.longest_plain);
    stretch = factor * share - (factor - 1);
  }
  const auto size = static_cast<double>(rope.size);
  return stretch == 1 ? rope.theta : rope.theta * std::pow(stretch, size / (size - 2));
}

float attention_scale(const ModelShape& shape) {
  const float plain =
      1 / std::sqrt(static_cast<float>(shape.query_pre_attn_scalar.value_or(shape.qk_head_size())));
  if (!shape.has_latent_attention() || !shape.rope_scaling) return plain;
  const double gain = yarn_gain(shape.rope_scaling->factor.value_or(1),
                                shape.rope_scaling->mscale_all_dim.value_or(0));
  return static_cast<float>(plain * gain * gain);
}

Tensor make_rope_table(const RopeSettings& rope, int64_t positions, Backend& backend) {
  Tensor table = backend.allocator().empty(DType::fp32, positions, rope.size);
  if (backend.device().only_counts()) return table;
  const float amplitude = amplitude_of(rope);
  std::vector<float> now = frequencies(rope, 0);
  std::vector<float> values;
  values.reserve(table.size());
  for (int64_t position = 0; position < positions; ++position) {
    if (position >= rope.longest_plain) {
      now = frequencies(rope, position + 1);
    }
    append_row(now, position, amplitude, values);
  }
  upload_now(backend.device(), values.data(), table);
  return table;
}

void fill_rope_table(const RopeSettings& rope, std::span<const int32_t> lengths, const View& table,
                     Device& device, std::span<const int32_t> first_positions, int step) {
  if (device.only_counts()) return;
  const float amplitude = amplitude_of(rope);
  std::vector<float> values;
  values.reserve(table.size());
  for (size_t document = 0; document < lengths.size(); ++document) {
    const std::vector<float> own = frequencies(rope, lengths[document]);
    const bool striped = document < first_positions.size();
    for (int64_t position = striped ? first_positions[document] : 0; position < lengths[document];
         position += striped ? step : 1) {
      append_row(own, position, amplitude, values);
    }
  }
  values.resize(table.size());
  upload_now(device, values.data(), table);
}

}  // namespace lockstep
