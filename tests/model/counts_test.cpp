#include <gtest/gtest.h>

#include "model/flops.h"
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
  for (const ParameterGroup& group : parameter_groups(shape)) {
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
  EXPECT_EQ(training_flops(shape, 5, 9), 6 * multiplies);
  shape.tie_word_embeddings = true;
  EXPECT_EQ(training_flops(shape, 5, 9), 6 * multiplies);
}

}  // namespace
}  // namespace lockstep
