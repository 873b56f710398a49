#pragma once

#include <gmock/gmock.h>

#include <cmath>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <string>

#include "core/error.h"
#include "core/file.h"
#include "model_io/model_writer.h"
#include "tests/support/scratch_folder.h"

namespace lockstep::testing {

// No value is a default, and no two sizes are alike.
inline ModelShape odd_shape() {
  return {.vocab_size = 37,
          .hidden_size = 12,
          .intermediate_size = 19,
          .num_hidden_layers = 2,
          .num_attention_heads = 3,
          .num_key_value_heads = 1,
          .head_dim = 6,
          .max_position_embeddings = 64,
          .attention_bias = true,
          .rms_norm_eps = 1e-5,
          .rope_theta = 500000,
          .initializer_range = 0.03};
}

class WaveWeights : public WeightSource {
 public:
  explicit WaveWeights(float amplitude = 1) : amplitude_(amplitude) {}

  float at(const std::string& name, int64_t index) const {
    const auto phase = static_cast<float>(std::hash<std::string>()(name) % 1000);
    return amplitude_ * std::sin(phase + static_cast<float>(index));
  }
  void read(const Parameter& parameter, int64_t first, std::span<float> values) override {
    for (float& value : values) value = at(parameter.name, first++);
  }

 private:
  float amplitude_;
};

inline void write_waves(const std::filesystem::path& folder, const ModelShape& shape = odd_shape(),
                        DType dtype = DType::fp32, const TokenFacts& tokens = {},
                        int64_t shard_bytes = kModelShardBytes) {
  WaveWeights weights;
  write_model_folder(folder, shape, weights, dtype, tokens, shard_bytes);
}

inline std::string contents_of(const std::filesystem::path& file) {
  return read_file(file, int64_t{1} << 30);
}

inline nlohmann::json json_in(const std::filesystem::path& file) {
  return nlohmann::json::parse(contents_of(file));
}

template <typename Action>
void expect_refused(const Action& action, std::initializer_list<std::string> message_parts) {
  try {
    action();
    ADD_FAILURE() << "not refused: " << ::testing::PrintToString(message_parts);
  } catch (const InputError& error) {
    for (const std::string& part : message_parts) {
      EXPECT_THAT(error.what(), ::testing::HasSubstr(part));
    }
  }
}

}  // namespace lockstep::testing
