#include <gmock/gmock.h>

#include <cmath>

#include "tests/end_to_end/harness/tiny_project.h"

namespace lockstep::testing {
namespace {

using ::testing::HasSubstr;

Settings in_fp8(const Settings& changes = {}) {
  return with({{"train.precision", "fp8"},
               {"train.reproducible", "true"},
               {"model.hidden_size", "32"},
               {"model.intermediate_size", "64"},
               {"model.num_attention_heads", "2"},
               {"model.attention_bias", "true"}},
              changes);
}

void expect_close(const RunRecord& run, const RunRecord& reference) {
  for (const auto& [field, tolerance] : {std::pair{"loss", 0.003}, {"grad_norm", 0.05}}) {
    const std::vector<double> found = run.metric(field);
    const std::vector<double> expected = reference.metric(field);
    ASSERT_EQ(found.size(), 3);
    for (size_t i = 0; i < 3; ++i) EXPECT_NEAR(found[i] / expected.at(i), 1, tolerance) << field;
  }
}

// The first run keeps its weights' casts through a step, and stage 3 makes them for each use.
TEST(Fp8Training, FollowsBf16AndKeepsItsBitsUnderAnyLayout) {
  const TinyProject project;
  const RunRecord one = project.train("one", in_fp8());
  const RunRecord bf16 = project.train("bf16", in_fp8({{"train.precision", "bf16"}}));
  expect_close(one, bf16);
  EXPECT_NE(one.weights_hash(), bf16.weights_hash());
  const Settings sharded = {{"parallel.zero_stage", "3"}, {"train.recompute", "full"}};
  EXPECT_EQ(project.train("sharded", in_fp8(sharded), {.ranks = 3}).weights_hash(),
            one.weights_hash());
  const Settings piped = {
      {"parallel.pipeline", "2"}, {"parallel.zero_stage", "1"}, {"train.recompute", "selective"}};
  EXPECT_EQ(project.train("piped", in_fp8(piped), {.ranks = 2}).weights_hash(), one.weights_hash());
  expect_close(project.train("split", in_fp8({{"parallel.tensor", "2"}}), {.ranks = 2}), one);
}

// The ranks' shares of the MLP are 17 and 16 features, of which FP8 could take one.
TEST(Fp8Training, SaysHowManyMatricesStayInBf16) {
  const JobResult result = TinyProject().try_train(
      "uneven", in_fp8({{"model.intermediate_size", "33"}, {"parallel.tensor", "2"}}),
      {.ranks = 2});
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.err, HasSubstr("FP8 takes 8 of the blocks' 14 matrices; 6 stay in bf16"));
}

}  // namespace
}  // namespace lockstep::testing
