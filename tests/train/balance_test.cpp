// Load balancing on one rank. The parity cases hold the default loss to transformers'.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <span>

#include "launch/config/load_config.h"
#include "tests/support/scratch_folder.h"
#include "tests/train/tiny_training.h"

namespace lockstep::testing {
namespace {

constexpr int32_t kRowTokens = 20;  // so every micro-batch has filler, which must not count

// A trainer with a step of four rows.
class SparseRun {
 public:
  explicit SparseRun(const std::vector<std::string>& settings)
      : config_(load_config(scratch_.write("sparse.yaml", kConfig), settings, ConfigUse::planning)),
        placement_(quiet_placement(config_, *world_)),
        trainer(config_, placement_),
        batch(random_batch(4, kRowTokens, *world_)) {
    initialise(trainer);
    if (config_.train.micro_batch == 4) join_rows();
  }

  std::map<std::string, double> compute() {
    result = trainer.compute(batch);
    std::map<std::string, double> figures(result.metrics.begin(), result.metrics.end());
    figures["loss"] = result.loss;
    figures["grad_norm"] = result.grad_norm;
    return figures;
  }

  std::span<float> values(const std::string& name, Tensor ShardedParameter::*kind) const {
    const ShardedState& state = trainer.model().state();
    std::vector<ParameterShard> shards;
    for (const ShardedParameter& flat : state.flats()) {
      state.add_shards(flat, flat.*kind, ShardExtent::updated, shards);
    }
    for (const ParameterShard& shard : shards) {
      if (shard.parameter->name != name) continue;
      return {shard.values.as<float>(), narrow<size_t>(shard.values.size())};
    }
    fail("there is no {}", name);
  }

 private:
  static constexpr const char* kConfig = R"(
run: {device: cpu, threads: 1}
model: {family: qwen3_moe, vocab_size: 257, hidden_size: 16, num_hidden_layers: 2,
        num_attention_heads: 2, num_experts_per_tok: 2, moe_intermediate_size: 8,
        initializer_range: 0.2, router_aux_loss_coef: 3, router_z_loss_coef: 0.2}
data: {seq_len: 20}
train: {global_batch: 4, micro_batch: 1, precision: fp32}
)";

  void join_rows() {
    MicroBatch all;
    for (const MicroBatch& row : batch.micro_batches) {
      for (const auto list : {&MicroBatch::input_ids, &MicroBatch::targets, &MicroBatch::places,
                              &MicroBatch::document_lengths}) {
        (all.*list).insert((all.*list).end(), (row.*list).begin(), (row.*list).end());
      }
    }
    batch.micro_batches = {all};
    batch.total_micro_batches = 1;
  }

  ScratchFolder scratch_;
  std::unique_ptr<World> world_ = make_single_world();
  Config config_;
  Placement placement_;

 public:
  Trainer trainer;
  StepBatch batch;
  StepResult result;
};

std::vector<std::string> in_scope(const std::string& scope, std::vector<std::string> more = {}) {
  more.insert(more.end(), {"model.num_experts=6", "model.router_aux_loss_scope=" + scope});
  return more;
}

TEST(Balance, DoesNotDependOnMicroBatchesOrRecompute) {
  std::map<std::string, double> by_scope;
  for (const char* scope : {"batch", "layer", "row"}) {
    SparseRun whole(in_scope(scope, {"model.dropout=0.2", "train.micro_batch=4"}));
    SparseRun cut(in_scope(scope, {"model.dropout=0.2", "train.recompute=full"}));
    const std::map<std::string, double> expected = whole.compute();
    for (const auto& [name, value] : cut.compute()) {
      EXPECT_NEAR(value, expected.at(name), 1e-5 * value) << scope << ": " << name;
    }
    const std::vector<int64_t>& loads = cut.result.expert_load.at(1).tokens;
    EXPECT_EQ(loads, whole.result.expert_load.at(1).tokens) << scope;
    EXPECT_EQ(std::reduce(loads.begin(), loads.end()), 4 * kRowTokens * 2) << scope;
    by_scope[scope] = expected.at("router_balance_loss");
  }
  // An imbalance that pooling hides shows in a narrower scope.
  EXPECT_LT(by_scope["batch"], by_scope["layer"]);
  EXPECT_LT(by_scope["layer"], by_scope["row"]);
}

TEST(Balance, TheGradientIsThatOfTheLossPlusAuxLoss) {
  const std::string router = "model.layers.1.mlp.gate.weight";
  for (const char* scope : {"batch", "layer", "row"}) {
    SparseRun run(in_scope(scope));
    run.compute();
    const std::span<float> computed = run.values(router, &ShardedParameter::gradients);
    const std::vector<float> gradient(computed.begin(), computed.end());
    const auto after_moving = [&](float distance) {
      const std::span<float> weights = run.values(router, &ShardedParameter::masters);
      for (size_t i = 0; i < weights.size(); ++i) weights[i] += distance * gradient[i];
      const std::map<std::string, double> figures = run.compute();
      return figures.at("loss") + figures.at("aux_loss");
    };
    // Short enough to change no token's experts.
    constexpr float kDistance = 2e-4F;
    const double ahead = after_moving(kDistance);
    const double slope = (ahead - after_moving(-2 * kDistance)) / (2 * kDistance);
    const double squares =
        std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0);
    EXPECT_NEAR(slope, squares, 0.005 * squares) << scope;
  }
}

TEST(Balance, RoutersThatPreferNoExpertHaveKnownLosses) {
  SparseRun run(in_scope("batch"));
  for (const char* name : {"model.layers.0.mlp.gate.weight", "model.layers.1.mlp.gate.weight"}) {
    std::ranges::fill(run.values(name, &ShardedParameter::masters), 0.0F);
  }
  const double uniform = std::log(6.0);
  EXPECT_NEAR(run.compute().at("aux_loss"), 3 * 2 + 0.2 * uniform * uniform, 1e-5);
  EXPECT_NEAR(run.result.expert_load.at(0).entropy, uniform, 1e-6);
}

TEST(Balance, TheBiasMovesAgainstTheLoadOnlyWithAnUpdate) {
  SparseRun run({"model.family=deepseek_v3", "model.n_routed_experts=8", "model.n_group=2",
                 "model.topk_group=1", "model.first_k_dense_replace=1", "model.kv_lora_rank=8",
                 "model.qk_nope_head_dim=4", "model.qk_rope_head_dim=4", "model.v_head_dim=4"});
  run.compute();
  run.trainer.discard();
  run.compute();
  run.trainer.apply(1e-2);
  const std::span<float> bias =
      run.values("model.layers.1.mlp.gate.e_score_correction_bias", &ShardedParameter::masters);
  ASSERT_EQ(bias.size(), 8);
  constexpr int64_t kMeanLoad = 4 * kRowTokens * 2 / 8;
  for (size_t expert = 0; expert < bias.size(); ++expert) {
    const int64_t load = run.result.expert_load.at(0).tokens.at(expert);
    EXPECT_EQ(bias[expert], load == kMeanLoad ? 0 : load < kMeanLoad ? 1e-3F : -1e-3F) << expert;
  }
  EXPECT_THROW(SparseRun(in_scope("row", {"model.router_bias_update_rate=0.1"})), InputError);
}

}  // namespace
}  // namespace lockstep::testing
