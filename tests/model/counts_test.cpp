#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "core/error.h"
#include "model/flops.h"
#include "model/lora.h"
#include "model/parameters.h"

namespace lockstep {
namespace {

ModelShape shape_of(int64_t vocabulary, int64_t hidden, int64_t inner, int64_t layers,
                    int64_t heads, int64_t kv_heads) {
  return {"llama", vocabulary, hidden, inner, layers, heads, kv_heads, hidden / heads};
}

TEST(Parameters, CountAsThePublishedModelsDo) {
  EXPECT_EQ(parameter_count(shape_of(128256, 8192, 28672, 80, 64, 8)), 70'553'706'496);  // Llama 3
  ModelShape smol = shape_of(49152, 576, 1536, 30, 9, 3);
  smol.tie_word_embeddings = true;
  EXPECT_EQ(parameter_count(smol), 134'515'008);
}

TEST(Parameters, OnlyMatricesDecay) {
  ModelShape shape = shape_of(11, 8, 12, 1, 2, 1);
  shape.attention_bias = shape.mlp_bias = true;
  int vectors = 0;
  for (const FlatParameter& group : flat_parameters(shape)) {
    for (const Parameter& parameter : group.parameters) {
      EXPECT_EQ(parameter.decays, parameter.shape.size() == 2) << parameter.name;
      vectors += parameter.decays ? 0 : 1;
    }
  }
  EXPECT_EQ(vectors, 3 + 7);
}

TEST(Flops, EqualACountByHandTiedOrNot) {
  ModelShape shape = shape_of(11, 8, 12, 3, 2, 1);
  // q and o are 8x8, k and v 4x8, the MLP's three 12x8, and the head 11x8.
  const int multiplies_a_token = 3 * (64 + 64 + 32 + 32 + 3 * 96) + 88;
  // Documents of 3 and 2 tokens have 6 + 3 pairs; each is a score and a value in 2 heads of 4.
  const int multiplies = 5 * multiplies_a_token + 3 * 9 * 2 * 2 * 4;
  EXPECT_EQ(training_flops({.shape = shape}, 5, {9, 9}).total(), 6 * multiplies);
  shape.tie_word_embeddings = true;
  EXPECT_EQ(training_flops({.shape = shape}, 5, {9, 9}).total(), 6 * multiplies);
}

TEST(Flops, KnowWindowsLatentsAndFrozenMatrices) {
  ModelOptions model{.shape = shape_of(11, 8, 12, 3, 2, 2)};
  ModelShape& shape = model.shape;
  shape.family = "qwen3";
  shape.sliding_window = 2;
  shape.max_window_layers = 1;
  const int32_t lengths[] = {4, 1};
  const AttentionPairs pairs = attention_pairs(shape, lengths);
  EXPECT_EQ(training_flops(model, 5, pairs).attention, 6 * (11 + 8 + 8) * 2 * (4 + 4));

  shape.family = "deepseek_v3";
  shape.sliding_window.reset();
  shape.kv_lora_rank = 5;
  shape.qk_nope_head_dim = 3;
  shape.v_head_dim = 6;
  // q is 14x8, kv_a 9x8, kv_b 18x5 and o 8x12.
  const int matrices = 3 * (112 + 72 + 90 + 96 + 3 * 96) + 88;
  EXPECT_EQ(forward_flops(shape, 5, pairs).total(), 2 * (5 * matrices + 3 * 11 * 2 * (7 + 6)));
  model.lora = {2, 2, {"kv_b_proj"}};
  EXPECT_EQ(training_flops(model, 5, pairs).rest, 5 * (4 * matrices + 6 * 3 * 2 * (18 + 5)));
  EXPECT_EQ(trained_parameter_count(model), 3 * 2 * (18 + 5));
}

TEST(Experts, OnlyTheChosenOnesCount) {
  ModelShape qwen = shape_of(151936, 2048, 6144, 48, 32, 4);  // Qwen3-30B-A3B
  qwen.family = "qwen3_moe";
  qwen.head_dim = 128;
  qwen.num_experts = 128;
  qwen.num_experts_per_tok = 8;
  qwen.moe_intermediate_size = 768;
  const int64_t active = 30'532'122'624 - int64_t{48} * 120 * 3 * 768 * 2048;
  EXPECT_EQ(active_parameter_count(qwen), active);
  // The embedding and the norms are in no product.
  const int64_t multiplied =
      active - int64_t{151936} * 2048 - int64_t{48} * 2 * (2048 + 128) - 2048;
  EXPECT_EQ(training_flops({.shape = qwen}, 1, {}).total(), 6 * multiplied);
}

TEST(Experts, TakeAdaptersOnlyByName) {
  ModelShape shape = shape_of(11, 8, 12, 1, 2, 1);
  shape.family = "qwen2_moe";
  shape.num_experts = 3;
  shape.shared_expert_intermediate_size = 5;
  using Names = std::vector<std::string>;
  EXPECT_EQ(resolve_lora_targets(shape, {}),
            (Names{"q_proj", "k_proj", "v_proj", "o_proj", "mlp.shared_expert.gate_proj",
                   "mlp.shared_expert.up_proj", "mlp.shared_expert.down_proj"}));
  const LoraOptions lora{2, 2, resolve_lora_targets(shape, {"up_proj"})};
  EXPECT_EQ(trained_parameter_count({.shape = shape, .lora = lora}), 2 * (3 * (8 + 12) + 8 + 5));
  EXPECT_THROW(resolve_lora_targets(shape, {"gate"}), InputError);
}

TEST(TensorSplit, KeepsHeadsWhole) {
  const ModelShape shape = shape_of(11, 48, 13, 1, 12, 3);
  for (const int ranks : {1, 3, 6}) EXPECT_FALSE(tensor_split_fault(shape, ranks)) << ranks;
  for (const int ranks : {2, 4, 5, 12}) EXPECT_TRUE(tensor_split_fault(shape, ranks)) << ranks;
}

}  // namespace
}  // namespace lockstep
