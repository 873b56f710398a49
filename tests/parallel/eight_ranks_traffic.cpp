// The bytes that a step sends along each axis.
#include <gmock/gmock.h>

#include "model/parameters.h"
#include "tests/parallel/eight_ranks.h"

namespace lockstep::testing {
namespace {

// Wide enough that the padding of shards is small beside them.
class SentBytes : public ::testing::Test {
 protected:
  static constexpr int64_t kMicroSteps = 2;

  SentBytes() { config_.model.shape = {"llama", 512, 128, 256, 2, 4, 4, 32, 23}; }

  // In one step, along one axis.
  Traffic of(const ParallelOptions& layout, Axis axis) {
    config_.parallel = layout;
    const Placement placement = on_nodes(config_);
    const Mesh& mesh = *placement.mesh;
    Trainer trainer(config_, placement);
    initialise(trainer);
    const Traffic before = mesh.sent(axis);
    trainer.step(batch_of(kMicroSteps * mesh.data_size(), 0, mesh), 1e-3);
    trainer.synchronize();
    return {mesh.sent(axis).bytes - before.bytes,
            mesh.sent(axis).between_nodes - before.between_nodes};
  }

  // In whole fp32 models.
  double models(int64_t bytes) const {
    return static_cast<double>(bytes) / 4 /
           static_cast<double>(parameter_count(config_.model.shape));
  }

  Config config_ = config_of();
};

TEST_F(SentBytes, FollowTheTableOfStages) {
  // Stage 3 does not gather the embedding for the backward pass, nor the head a second time.
  const double passes[] = {2, 2, kMicroSteps + 1,
                           kMicroSteps * (3 - 2 * models(int64_t{4} * 512 * 128))};
  for (int stage = 0; stage < 4; ++stage) {
    const Traffic sent = of({.zero_stage = stage}, Axis::shard);
    EXPECT_NEAR(models(sent.bytes), passes[stage] * 7 / 8, 0.01 * passes[stage]) << stage;
    // Of a model's eighths, a reduction sends one to the other node, and a gather four.
    const double reductions = stage < 2 ? 1 : kMicroSteps;
    EXPECT_NEAR(models(sent.between_nodes), (reductions + 4 * (passes[stage] - reductions)) / 8,
                0.01 * passes[stage]);
  }
}

TEST_F(SentBytes, CrossNodesOnlyOnceAStepWithAShardGroupOfOneNode) {
  ParallelOptions layout{.zero_stage = 3, .shard_group = kShardOverNode};
  EXPECT_EQ(of(layout, Axis::shard).between_nodes, 0);
  const int64_t plain = of(layout, Axis::replica).between_nodes;
  EXPECT_NEAR(models(plain), 2.0 / 4 / 2, 0.005);
  layout.gradient_compression = Compression::bf16;
  EXPECT_EQ(of(layout, Axis::replica).between_nodes * 2, plain);
  layout.gradient_compression = Compression::int8;
  EXPECT_EQ(of(layout, Axis::replica).between_nodes * 512, plain * 132);
}

TEST_F(SentBytes, BetweenStagesAreOneSliceOfTheActivationsAMicroBatch) {
  // 23 tokens are filled up to 24, of which a tensor rank has half.
  const int64_t bytes = kMicroSteps * 12 * 128 * 4;
  EXPECT_EQ(of({.tensor = 2, .pipeline = 2}, Axis::pipeline), (Traffic{bytes, bytes}));
}

}  // namespace
}  // namespace lockstep::testing
