// Chunked MLPs, offloaded inputs and overlapped tensor traffic, against runs without them.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include "tests/end_to_end/harness/tiny_project.h"

namespace lockstep::testing {
namespace {

class LongRows : public ::testing::Test {
 protected:
  struct Case {
    int ranks;
    Settings settings;
  };

  RunRecord train(const Case& one, const Settings& changes = {}) {
    return project_.train(std::to_string(runs_++), with(one.settings, changes),
                          {.ranks = one.ranks});
  }

  TinyProject project_;
  int runs_ = 0;
};

TEST_F(LongRows, OverlapAndOffloadChangeNoBit) {
  const Settings plain = {{"parallel.tensor_overlap", "false"}};
  const Settings changed = {{"train.recompute_offload", "true"}};
  const Case cases[] = {
      {3, {{"parallel.tensor", "3"}, {"train.precision", "bf16"}, {"model.family", "qwen2"}}},
      {3,
       {{"parallel.tensor", "3"},
        {"train.recompute", "selective"},
        {"model.family", "gpt2"},
        {"model.num_key_value_heads", "3"}}},
      {3, {{"parallel.tensor", "3"}, {"train.recompute", "full"}, {"lora.rank", "2"}}},
      {4,
       {{"parallel.pipeline", "2"}, {"train.recompute", "full"}, {"model.num_hidden_layers", "5"}}},
  };
  for (const Case& one : cases) {
    EXPECT_EQ(train(one, changed).weights_hash(), train(one, plain).weights_hash())
        << fmt::format("{}", one.settings);
  }
}

// Gemma 2 has a norm after the MLP, so that a recomputed block needs the MLP's output.
TEST_F(LongRows, ChunksMatchTheWholeRow) {
  const Case cases[] = {
      {1, {{"model.dropout", "0.1"}, {"model.mlp_bias", "true"}}},
      {1, {{"train.recompute", "full"}, {"model.family", "gemma2"}}},
      {2, {{"train.recompute", "selective"}, {"lora.rank", "2"}, {"parallel.context", "2"}}},
      {3, {{"train.recompute", "full"}, {"parallel.tensor", "3"}}},
  };
  for (const Case& one : cases) {
    SCOPED_TRACE(fmt::format("{}", one.settings));
    expect_matches(train(one, {{"train.mlp_chunk_tokens", "8"}}), train(one));
  }
}

TEST_F(LongRows, ChunksAreReproducibleOnAnyRanks) {
  const Settings chunked = {{"train.mlp_chunk_tokens", "8"}, {"train.reproducible", "true"}};
  EXPECT_EQ(train({2, chunked}, {{"train.recompute", "full"}, {"parallel.zero_stage", "3"}})
                .weights_hash(),
            train({1, chunked}).weights_hash());
}

TEST_F(LongRows, ChunksAndOffloadEachSaveMemory) {
  const Case deep{1,
                  {{"train.recompute", "full"},
                   {"train.steps", "1"},
                   {"model.num_hidden_layers", "8"},
                   {"model.intermediate_size", "512"}}};
  const auto bytes = [&](const Settings& changes) {
    return train(deep, changes).summary_number("activation_bytes");
  };
  const double plain = bytes({});
  EXPECT_LT(bytes({{"train.mlp_chunk_tokens", "4"}}), 0.7 * plain);
  constexpr double kInputBytes = 29 * 42 * 4;
  EXPECT_LT(bytes({{"train.recompute_offload", "true"}}), plain - 5 * kInputBytes);
}

TEST_F(LongRows, ChunksAreRefusedWhereTheyCannotWork) {
  const std::pair<Settings, const char*> cases[] = {
      {{{"lora.rank", "2"}, {"lora.dropout", "0.1"}}, "cannot be combined with lora.dropout"},
      {{{"model.family", "mixtral"}, {"model.num_experts", "2"}}, "no dense MLP"},
  };
  for (const auto& [settings, words] : cases) {
    const JobResult result =
        project_.try_train("refused", with(settings, {{"train.mlp_chunk_tokens", "8"}}));
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.err, ::testing::HasSubstr(words));
  }
}

}  // namespace
}  // namespace lockstep::testing
