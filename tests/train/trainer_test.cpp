#include <gmock/gmock.h>

#include <cmath>

#include "checkpoint/weights_hash.h"
#include "monitor/logs/console.h"
#include "tests/train/tiny_training.h"
#include "train/loop/stop_request.h"

namespace lockstep::testing {
namespace {

class OneRank : public ::testing::Test {
 protected:
  int64_t activation_bytes(Recompute mode, std::optional<int64_t> layers = {}) {
    config_.train.recompute = mode;
    config_.train.recompute_layers = layers;
    const Placement placement = quiet_placement(config_, *world_);
    Trainer trainer(config_, placement);
    initialise(trainer);
    trainer.step(random_batch(1, 50, *world_), 1e-3);
    return trainer.memory().activations;
  }

  std::unique_ptr<World> world_ = make_single_world();
  Config config_ = tiny_config();
};

TEST_F(OneRank, EachKindOfRecomputeKeepsLess) {
  const int64_t full = activation_bytes(Recompute::full);
  const int64_t first_only = activation_bytes(Recompute::full, 1);
  const int64_t none = activation_bytes(Recompute::none);
  EXPECT_LT(full, first_only);
  EXPECT_LT(first_only, none);
  EXPECT_LT(activation_bytes(Recompute::selective), none);
}

TEST_F(OneRank, DropoutChangesWithTheStepAndSparesEvaluation) {
  config_.model.dropout = 0.5;
  const Placement placement = quiet_placement(config_, *world_);
  Trainer trainer(config_, placement);
  initialise(trainer);
  const StepBatch batch = random_batch(1, 50, *world_);
  const double evaluated = trainer.evaluate(batch).loss;
  const double first = trainer.step(batch, 0).loss;
  EXPECT_NE(first, evaluated / 50);
  EXPECT_NE(trainer.step(batch, 0).loss, first);
  EXPECT_EQ(trainer.evaluate(batch).loss, evaluated);
}

TEST_F(OneRank, TheHashSeesOneBitAndOneSwap) {
  const Placement placement = quiet_placement(config_, *world_);
  Trainer trainer(config_, placement);
  initialise(trainer);
  const std::vector<ParameterShard> masters = trainer.shards(ShardExtent::unique).masters;
  const auto hash = [&] { return weights_hash(masters, placement.backend->device(), *world_); };
  auto* values = masters[1].values.as<float>();
  const std::string before = hash();
  std::swap(values[0], values[1]);
  EXPECT_NE(hash(), before);
  std::swap(values[0], values[1]);
  EXPECT_EQ(hash(), before);
  values[0] = std::nextafter(values[0], 1.0F);
  EXPECT_NE(hash(), before);
}

TEST(ProgressText, ShowsWhatIsKnown) {
  StepMetrics metrics{.step = 120,
                      .loss = 2.314,
                      .grad_norm = 0.8123,
                      .lr = 2.5e-4,
                      .tokens_per_s = 41250.2,
                      .mfu = 0.61};
  const std::string start = "step 120/300  loss 2.3140  grad_norm 0.812  lr 2.50e-04";
  EXPECT_EQ(progress_text(metrics, 300, 3725),
            start + "  41,250 tokens/s  MFU 61.0%  1:02:05 left");
  EXPECT_EQ(progress_text(metrics, 300, 3725, 79), start + "  1:02:05 left");
  EXPECT_EQ(progress_text(metrics, 300, 3725, 12), "step 120/300");
  metrics.mfu = INFINITY;
  metrics.valid_loss = 2.5;
  metrics.more = {{"reward_accuracy", 0.625}, {"valid_reward_accuracy", 0.5}};
  EXPECT_EQ(progress_text(metrics, 300, NAN),
            "step 120/300  loss 2.3140  accuracy 62.5%  valid_loss 2.5000  valid_accuracy 50.0%  "
            "grad_norm 0.812  lr 2.50e-04  41,250 tokens/s");
}

}  // namespace
}  // namespace lockstep::testing
