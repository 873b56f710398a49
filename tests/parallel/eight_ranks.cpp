#include "tests/parallel/eight_ranks.h"

#include <gmock/gmock.h>

#include "parallel/comm/mpi_communicator.h"

namespace lockstep::testing {
namespace {

constexpr int32_t kVocabulary = 67;

ModelShape shape_of(const std::string& family) {
  ModelShape shape{family, kVocabulary, 24, 37, 4, 4, 2, 6, 23};
  shape.initializer_range = 0.2;
  shape.attention_bias = family != "gpt2" && family != "mistral";
  shape.mlp_bias = family == "llama";
  if (family == "mistral") shape.sliding_window = 5;
  if (family == "qwen3") shape.num_key_value_heads = 1;
  if (family == "gpt2") {
    shape.num_key_value_heads = 4;
    shape.hidden_act = "gelu_new";
    shape.bias = shape.tie_word_embeddings = true;
  }
  if (family == "deepseek_v3") {
    shape.num_key_value_heads = 4;
    shape.q_lora_rank = 10;
    shape.kv_lora_rank = shape.v_head_dim = 8;
    shape.qk_rope_head_dim = 6;
    shape.qk_nope_head_dim = 4;
  }
  return shape;
}

}  // namespace

World& world() {
  static const std::unique_ptr<World> joined = join_world();
  return *joined;
}

Config config_of(const std::string& family) {
  Config config = tiny_config();
  config.model = {.shape = shape_of(family), .dropout = 0.1};
  config.data.seq_len = 23;
  config.train.micro_batch = 1;
  // Far above the rounding of a gradient near zero, which Adam would make a whole step of.
  config.optim.eps = 1e-3;
  return config;
}

StepBatch batch_of(int64_t count, uint64_t seed, const Mesh& mesh) {
  StepBatch batch{.total_micro_batches = count, .total_pairs = count};
  for (int64_t number = 0; number < count; ++number) {
    const auto tokens = narrow<int32_t>(23 - number % 4 * 5);
    batch.total_inputs = batch.total_targets += tokens;
    if (number % mesh.data_size() != mesh.data_rank()) continue;
    MicroBatch& micro = batch.micro_batches.emplace_back();
    for (int32_t token = 0; token < tokens; ++token) {
      const uint64_t key = random_bits(seed, number);
      micro.input_ids.push_back(narrow<int32_t>(random_bits(key, token) % kVocabulary));
      micro.targets.push_back(narrow<int32_t>(random_bits(key, token + 1) % kVocabulary));
      micro.places.push_back(narrow<int32_t>(number * 23 + token));
    }
    micro.document_lengths = {3, tokens - 3};
  }
  return batch;
}

Placement on_nodes(const Config& config, const std::vector<int>& nodes) {
  Placement placement = quiet_placement(config, world());
  placement.mesh = std::make_unique<Mesh>(
      lay_out(config, nodes), world().rank(), placement.backend->device(),
      [](const RankGroup& group) { return make_mpi_communicator(world(), group); });
  return placement;
}

}  // namespace lockstep::testing

int main(int argc, char** argv) {
  ::testing::InitGoogleTest(&argc, argv);
  lockstep::World& world = lockstep::testing::world();
  if (world.size() != 8) world.abort(1, "run this on eight ranks");
  // A rank that threw would leave the others waiting, so an exception ends the job.
  GTEST_FLAG_SET(catch_exceptions, false);
  const int status = RUN_ALL_TESTS();
  world.finish();
  return status;
}
