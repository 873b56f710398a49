// What can be known of a layout without starting its ranks.
#include "train/setup/layout.h"

#include <gmock/gmock.h>

#include <deque>

#include "parallel/pipeline/schedule.h"
#include "tests/train/tiny_training.h"

namespace lockstep::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;

TEST(Schedule, IdlesForTheShareThatItsFormulaGives) {
  for (const int ranks : {1, 2, 3, 4, 7}) {
    for (int chunks = 1; chunks <= (ranks > 1 ? 3 : 1); ++chunks) {
      for (int micro_steps = chunks == 1 ? 1 : ranks; micro_steps < 4 * ranks; ++micro_steps) {
        EXPECT_NEAR(bubble_fraction({ranks, chunks}, micro_steps),
                    (ranks - 1.0) / (chunks * micro_steps + ranks - 1), 1e-12)
            << ranks << " ranks, " << chunks << " chunks, " << micro_steps << " micro-steps";
      }
    }
  }
}

TEST(Schedule, KeepsNoMoreMicroBatchesAliveThanThereAreStagesLeft) {
  for (int rank = 0; rank < 4; ++rank) {
    int alive = 0;
    int most = 0;
    for (const Instruction& instruction : schedule_step({4, 1}, rank, 11, true)) {
      if (instruction.action) alive += instruction.action->kind == Action::forward ? 1 : -1;
      most = std::max(most, alive);
    }
    EXPECT_EQ(most, 4 - rank);
  }
}

// Plays a step as NCCL would at its strictest: a rank gets past an exchange only when each of its
// messages has met the other end, in the exchange at which that rank stands.
bool runs_to_the_end(PipelineShape shape, int64_t micro_steps, bool with_backward) {
  std::vector<std::deque<Instruction>> left;
  for (int rank = 0; rank < shape.ranks; ++rank) {
    const std::vector<Instruction> all = schedule_step(shape, rank, micro_steps, with_backward);
    left.emplace_back(all.begin(), all.end());
  }
  for (bool moved = true; std::exchange(moved, false);) {
    for (int rank = 0; rank < shape.ranks; ++rank) {
      if (left[rank].empty()) continue;
      Instruction& now = left[rank].front();
      moved |= std::erase_if(now.sends, [&](const Action& sent) {
                 const int stage =
                     sent.chunk * shape.ranks + rank + (sent.kind == Action::forward ? 1 : -1);
                 std::deque<Instruction>& peer = left[stage % shape.ranks];
                 const Action taken{sent.kind, sent.micro_step, stage / shape.ranks};
                 return !peer.empty() && std::erase(peer.front().receives, taken) == 1;
               }) > 0;
      if (!now.sends.empty() || !now.receives.empty()) continue;
      left[rank].pop_front();
      moved = true;
    }
  }
  return std::ranges::all_of(left, &std::deque<Instruction>::empty);
}

TEST(Schedule, NeverDeadlocksEvenIfEverySendWaitsForItsReceive) {
  for (const int ranks : {2, 3, 5}) {
    for (const int chunks : {1, 2, 3}) {
      for (int micro_steps = 0; micro_steps < 3 * ranks; ++micro_steps) {
        EXPECT_TRUE(runs_to_the_end({ranks, chunks}, micro_steps, true) &&
                    runs_to_the_end({ranks, chunks}, micro_steps, false))
            << ranks << " ranks, " << chunks << " chunks, " << micro_steps << " micro-steps";
      }
    }
  }
}

TEST(Stages, AreCutByCost) {
  EXPECT_THAT(balance_stages(std::vector<double>{1, 1, 1, 1, 1, 1, 3}, 3), ElementsAre(0, 3, 6, 7));
  EXPECT_THAT(balance_stages(std::vector<double>(5, 1), 2), ElementsAre(0, 2, 5));

  Config config = tiny_config();
  config.model.shape.num_hidden_layers = 8;
  config.parallel.pipeline = 2;
  const auto first_of_last_stage = [&] {
    return chunks_of_rank(config.model, config.train, config.parallel, config.data.seq_len, 1)[0]
        .first;
  };
  EXPECT_EQ(first_of_last_stage(), 5);
  config.model.shape.vocab_size = 2200;  // a head that costs as much as four blocks
  EXPECT_EQ(first_of_last_stage(), 7);
}

TEST(TensorSlices, CoverAParameterOnce) {
  for (const int axis : {0, 1}) {
    std::vector<int> seen(35);
    for (int rank = 0; rank < 3; ++rank) {
      Parameter matrix{.shape = {5, 7}};
      matrix.slice = split_slice(axis, matrix.shape[axis], 1, {rank, 3});
      for (const auto& [first, end] : {std::pair<int64_t, int64_t>{0, 3}, {3, matrix.size()}}) {
        for_each_run(matrix, first, end - first, [&](const ElementRun& run) {
          for (int64_t i = 0; i < run.count; ++i) ++seen.at(run.whole_first + i);
        });
      }
    }
    EXPECT_THAT(seen, ::testing::Each(1));
  }
}

// `plan` takes the first rank of a tensor group for its largest.
TEST(TensorSlices, OfTheFirstRankAreTheLargest) {
  EXPECT_EQ(split_slice(0, 257, 1, {0, 4}).count, 65);
  EXPECT_EQ(split_slice(0, 257, 1, {3, 4}).count, 64);
}

TEST(MeshLayout, KeepsTensorAndShardGroupsInsideNodesHoweverRanksAreDealt) {
  Config config = tiny_config();
  config.parallel = {.shard_group = kShardOverNode, .tensor = 2};
  const MeshLayout layout = lay_out(config, {0, 1, 0, 1, 0, 1, 0, 1});
  EXPECT_THAT(layout.ranks_along(Axis::tensor, 3), ElementsAre(1, 3));
  EXPECT_THAT(layout.ranks_along(Axis::shard, 3), ElementsAre(3, 7));
  EXPECT_THAT(layout.ranks_along(Axis::replica, 3), ElementsAre(2, 3));
  EXPECT_THAT(layout.model_parts(), ElementsAre(0, 0, 1, 1, 0, 0, 1, 1));
}

class Refusal : public ::testing::Test {
 protected:
  std::string of(const ParallelOptions& options, int ranks, int ranks_per_node = 8) {
    config_.parallel = options;
    try {
      lay_out(config_, nodes_in_order(ranks, ranks_per_node));
    } catch (const InputError& error) {
      return error.what();
    }
    return "";
  }

  Config config_ = tiny_config();  // 6 heads, 2 of them for keys, and 3 layers
};

TEST_F(Refusal, NamesTheCauseAndTheNearestLayout) {
  EXPECT_THAT(of({.tensor = 2}, 1),
              AllOf(HasSubstr("multiple of 2 ranks"), EndsWith(": --set parallel.tensor=1")));
  EXPECT_THAT(of({.tensor = 4}, 4),
              AllOf(HasSubstr("num_attention_heads"), EndsWith(": --set parallel.tensor=2")));
  EXPECT_THAT(of({.tensor = 3}, 6),
              AllOf(HasSubstr("num_key_value_heads"), EndsWith(": --set parallel.tensor=2")));
  EXPECT_THAT(of({.tensor = 6}, 12, 4),
              AllOf(HasSubstr("inside a node"), EndsWith(": --set parallel.tensor=2")));
  EXPECT_THAT(of({.pipeline = 4}, 12),
              AllOf(HasSubstr("num_hidden_layers"), EndsWith(": --set parallel.pipeline=3")));
  EXPECT_THAT(of({.pipeline = 2, .interleave = 2}, 2), EndsWith(": --set parallel.interleave=1"));
  EXPECT_THAT(of({.shard_group = 5, .tensor = 2}, 8), EndsWith(": --set parallel.shard_group=4"));
  EXPECT_EQ(of({.shard_group = 2, .tensor = 6, .pipeline = 3}, 72, 6), "");
}

TEST_F(Refusal, CoversExpertDegrees) {
  EXPECT_THAT(of({.expert = 2}, 2),
              AllOf(HasSubstr("has no experts"), EndsWith(": --set parallel.expert=1")));
  config_.model.shape.num_experts = 5;
  EXPECT_THAT(of({.expert = 8}, 8),
              AllOf(HasSubstr("only 5 experts"), EndsWith(": --set parallel.expert=4")));
  EXPECT_THAT(of({.expert = 4}, 6),
              AllOf(HasSubstr("does not divide the 6"), EndsWith(": --set parallel.expert=3")));
  EXPECT_EQ(of({.shard_group = 2, .expert = 3}, 6), "");
}

TEST_F(Refusal, CoversWhatCannotKeepTheSameBits) {
  config_.train.reproducible = true;
  EXPECT_THAT(of({.shard_group = 2}, 4), EndsWith(": --set parallel.shard_group=all"));
  EXPECT_THAT(of({.shard_group = kShardOverNode}, 16), HasSubstr("train.reproducible"));
  EXPECT_EQ(of({.shard_group = kShardOverNode}, 8), "");
  EXPECT_THAT(of({.gradient_compression = Compression::bf16}, 2),
              EndsWith(": --set parallel.gradient_compression=none"));
  EXPECT_EQ(of({.pipeline = 2}, 2), "");
  config_.model.shape.tie_word_embeddings = true;
  EXPECT_THAT(of({.pipeline = 2}, 2),
              AllOf(HasSubstr("tie_word_embeddings"), EndsWith(": --set parallel.pipeline=1")));
}

}  // namespace
}  // namespace lockstep::testing
