#include <gtest/gtest.h>

#include "model/flops.h"
#include "model/parameters.h"
#include "model/part.h"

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
  for (const FlatParameter& group : parameter_groups(shape)) {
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

TEST(TensorSplit, KeepsHeadsWhole) {
  const ModelShape shape = shape_of(11, 48, 13, 1, 12, 3);
  for (const int ranks : {1, 3, 6}) EXPECT_FALSE(tensor_split_fault(shape, ranks)) << ranks;
  for (const int ranks : {2, 4, 5, 12}) EXPECT_TRUE(tensor_split_fault(shape, ranks)) << ranks;
}

}  // namespace
}  // namespace lockstep
