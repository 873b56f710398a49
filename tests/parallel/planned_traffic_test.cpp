// What the planner counts and chooses for models of real sizes.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <set>

#include "model/parameters.h"
#include "plan/choices.h"
#include "plan/counting_device.h"
#include "train/setup/layout.h"

namespace lockstep::testing {
namespace {

constexpr int64_t kGigabyte = 1'000'000'000;

// The width of Qwen2.5-1.5B, in fewer layers.
Config wide_config() {
  Config config;
  config.model.shape = {"llama", 32'000, 1536, 8960, 4, 12, 2, 128, 1024};
  config.data.seq_len = 1024;
  config.train = {.global_batch = 128, .precision = DType::bf16};
  return config;
}

Cluster gpus(int ranks, int ranks_per_node = 8) { return {ranks, ranks_per_node, assumed_gpu()}; }

Traffic gradients_and_weights(const Plan& plan) {
  const auto& sent = plan.stages.front().sent;
  return sent[static_cast<size_t>(Axis::shard)] + sent[static_cast<size_t>(Axis::replica)];
}

// Bytes for each parameter that leave a node of 8 ranks in a step.
double out_of_a_node(const Config& config, int ranks) {
  return 8 *
         static_cast<double>(gradients_and_weights(make_plan(config, gpus(ranks))).between_nodes) /
         static_cast<double>(parameter_count(config.model.shape));
}

TEST(PlannedTraffic, ARingLeavesEachNodeOnceAndPackedGradientsLeaveItAsOneSum) {
  Config config = wide_config();
  config.parallel.zero_stage = 1;
  const double weights = 2.0 * 31 / 32;
  EXPECT_NEAR(out_of_a_node(config, 32), weights + 4.0 * 31 / 32, 0.01);
  config.parallel.gradient_compression = Compression::bf16;
  EXPECT_NEAR(out_of_a_node(config, 32), weights + 2.0 * 3 / 4, 0.01);
  config.parallel.gradient_compression = Compression::int8;
  EXPECT_NEAR(out_of_a_node(config, 32), weights + 132.0 / 128 * 3 / 4, 0.01);
}

TEST(PlannedTraffic, NoCompressionSendsMoreThanNoneInsideOrBetweenNodes) {
  Config config = wide_config();
  config.model.shape.num_hidden_layers = 2;
  config.train.global_batch = 64;
  for (const Cluster& cluster : {gpus(8), gpus(32), gpus(12, 6), gpus(8, 1)}) {
    for (const ParallelOptions& layout : {ParallelOptions{.zero_stage = 0},
                                          {.zero_stage = 2},
                                          {.zero_stage = 3, .shard_group = kShardOverNode},
                                          {.zero_stage = 1, .shard_group = 2},
                                          {.zero_stage = 1, .shard_group = 1}}) {
      SCOPED_TRACE(fmt::format("{} ranks, stage {}, group {}", cluster.ranks, layout.zero_stage,
                               layout.shard_group));
      config.parallel = layout;
      const Traffic plain = gradients_and_weights(make_plan(config, cluster));
      for (const Compression compression : {Compression::bf16, Compression::int8}) {
        config.parallel.gradient_compression = compression;
        const Traffic packed = gradients_and_weights(make_plan(config, cluster));
        EXPECT_LT(packed.bytes, plain.bytes);
        EXPECT_LE(packed.between_nodes, plain.between_nodes);
        EXPECT_LE(packed.bytes - packed.between_nodes, plain.bytes - plain.between_nodes);
      }
    }
  }
}

TEST(PlannedTraffic, OrderedSumsLeaveANodeOnceForEachMicroStep) {
  Config config = wide_config();
  config.train.reproducible = true;
  const double weights = 2.0 * 31 / 32;
  // In the last three of four micro-steps the second node also sends its quarter to the first.
  EXPECT_NEAR(out_of_a_node(config, 32), weights + 4 * (4 + 3.0 / 4), 0.03);
  config.parallel.chains_ordered_sums = false;
  EXPECT_NEAR(out_of_a_node(config, 32), weights + 4 * 4 * 8 * 3.0 / 4, 0.15);
}

TEST(Streams, GathersReductionsTensorAndPipelineTrafficEachHaveTheirOwn) {
  const Hardware hardware = assumed_gpu();
  Work work;
  const auto device = make_counting_device(hardware, kNoMemoryLimit, work);
  std::multiset<std::pair<Stream, int>> made;
  const Mesh mesh({.tensor = 2, .shard = 3, .replica = 5, .pipeline = 7}, 0, *device,
                  [&](const RankGroup& group) {
                    made.emplace(group.stream, group.members.size());
                    return make_single_communicator(*device);
                  });
  using ::testing::Pair;
  EXPECT_THAT(made, ::testing::UnorderedElementsAre(
                        Pair(Stream::tensor, 2), Pair(Stream::gather, 3), Pair(Stream::pipeline, 7),
                        Pair(Stream::reduction, 3), Pair(Stream::reduction, 5),
                        Pair(Stream::reduction, 210)));
}

class Auto : public ::testing::Test {
 protected:
  Auto() { config_.train.chooses_micro_batch = config_.parallel.chooses_zero_stage = true; }

  Config chosen(int ranks, int64_t memory) const {
    return resolve_auto_keys(config_, layout_on(config_, gpus(ranks)), assumed_gpu(), memory);
  }
  static int64_t peak_of(const Config& config, int ranks) {
    return make_plan(config, gpus(ranks)).largest().memory.peak;
  }
  int64_t peak_at_stage(int64_t stage, int ranks) const {
    Config config = config_;
    config.parallel.zero_stage = stage;
    return peak_of(config, ranks);
  }

  Config config_ = wide_config();
};

TEST_F(Auto, FillsAGpuWithAsManyRowsAsItsMemoryAllows) {
  const Config roomy = chosen(1, 77 * kGigabyte);
  EXPECT_GE(roomy.train.micro_batch, 8);
  EXPECT_EQ(roomy.values.at("train.micro_batch"), std::to_string(roomy.train.micro_batch));
  const int64_t less = peak_of(roomy, 1);
  const Config tight = chosen(1, less);
  EXPECT_THAT(tight.train.micro_batch,
              ::testing::AllOf(::testing::Gt(1), ::testing::Lt(roomy.train.micro_batch)));
  EXPECT_LT(peak_of(tight, 1), less);
  EXPECT_EQ(chosen(1, 1000).train.micro_batch, 1);
}

TEST_F(Auto, LeavesNoRankIdleAndKeepsAPipelineFull) {
  config_.train.global_batch = 24;
  EXPECT_EQ(chosen(8, 77 * kGigabyte).train.micro_batch, 3);
  config_.parallel.pipeline = 4;
  EXPECT_LE(chosen(4, 77 * kGigabyte).train.micro_batch, 2);
}

TEST_F(Auto, TakesTheStageThatSendsLeastOfThoseThatFit) {
  config_.train.chooses_micro_batch = false;
  config_.model.shape.num_hidden_layers = 16;
  const Config roomy = chosen(8, 77 * kGigabyte);
  EXPECT_EQ(roomy.parallel.zero_stage, 1);
  EXPECT_EQ(chosen(8, peak_at_stage(2, 8)).parallel.zero_stage, 2);
  EXPECT_EQ(chosen(8, peak_at_stage(2, 8) - 1).parallel.zero_stage, 3);

  // However many micro-batches a step has.
  config_.train.global_batch *= 2;
  EXPECT_EQ(gradients_and_weights(make_plan(chosen(8, 77 * kGigabyte), gpus(8))),
            gradients_and_weights(make_plan(roomy, gpus(8))));
}

TEST_F(Auto, ChangesNoNumberThatTheUserGave) {
  config_.train.chooses_micro_batch = config_.parallel.chooses_zero_stage = false;
  config_.train.micro_batch = 3;
  const Config same = chosen(8, 77 * kGigabyte);
  EXPECT_EQ(same.train.micro_batch, 3);
  EXPECT_EQ(same.parallel.zero_stage, 2);
}

TEST_F(Auto, KeepsOneRowForAReproducibleRunAndChainsItsSumsWhereTheyFit) {
  config_.train.reproducible = true;
  config_.parallel = {.zero_stage = 3};
  const Config roomy = chosen(32, 77 * kGigabyte);
  EXPECT_EQ(roomy.values.at("train.micro_batch"), "1");
  EXPECT_TRUE(roomy.parallel.chains_ordered_sums);
  const int64_t less = peak_of(roomy, 32) - 1;
  const Config tight = chosen(32, less);
  EXPECT_FALSE(tight.parallel.chains_ordered_sums);
  EXPECT_LE(peak_of(tight, 32), less);
}

TEST_F(Auto, MeasuresNoRankIfNoSpikeIsLookedFor) {
  EXPECT_EQ(chosen(1, 0).parallel.rank_norms, RankNorms::automatic);
  config_.monitor.loss_threshold = config_.monitor.norm_threshold = std::nullopt;
  EXPECT_EQ(chosen(1, 0).parallel.rank_norms, RankNorms::none);
}

}  // namespace
}  // namespace lockstep::testing
