// Layouts of eight ranks against one rank. Every rank runs every test, and its own reference.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>
#include <map>

#include "model/parameters.h"
#include "parallel/comm/mpi_communicator.h"
#include "parallel/expert/expert_parallel.h"
#include "tests/train/tiny_training.h"
#include "train/setup/layout.h"

namespace lockstep::testing {
namespace {

constexpr double kRounding = 1e-5;
constexpr int32_t kVocabulary = 67;

World& world() {
  static const std::unique_ptr<World> joined = join_world();
  return *joined;
}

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

Config config_of(const std::string& family = "llama") {
  Config config = tiny_config();
  config.model = {.shape = shape_of(family), .dropout = 0.1};
  config.data.seq_len = 23;
  config.train.micro_batch = 1;
  // Far above the rounding of a gradient near zero, which Adam would make a whole step of.
  config.optim.eps = 1e-3;
  return config;
}

// No degree divides its experts. It has shared ones, and balances by a loss or also by a bias.
Config sparse_config(const std::string& family) {
  Config config = config_of(family);
  ModelShape& shape = config.model.shape;
  shape.num_hidden_layers = 2;
  shape.num_experts = 9;
  shape.num_experts_per_tok = 2;
  shape.moe_intermediate_size = 11;
  shape.router_aux_loss_coef = 0.05;
  (family == "deepseek_v3" ? shape.n_shared_experts : shape.shared_expert_intermediate_size) = 3;
  return config;
}

// Micro-batches of two documents each, and of different lengths.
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

// By default ranks 0 to 3 pretend to be one node, and 4 to 7 another.
Placement on_nodes(const Config& config, const std::vector<int>& nodes = nodes_in_order(8, 4)) {
  Placement placement = quiet_placement(config, world());
  placement.mesh = std::make_unique<Mesh>(
      lay_out(config, nodes), world().rank(), placement.backend->device(),
      [](const RankGroup& group) { return make_mpi_communicator(world(), group); });
  return placement;
}

Placement alone(Config& config) {
  config.parallel = {};
  return quiet_placement(config, *make_single_world());
}

struct TrialOutcome {
  std::vector<StepResult> steps;
  double valid_loss = 0;
  // Those that this rank updates, by name and first index in the whole parameter.
  std::map<std::pair<std::string, int64_t>, std::vector<float>> masters;
  int64_t unique_elements = 0;
};

// Its second step leaves some data ranks, and whole replicas, without a micro-batch.
TrialOutcome train_on(const Config& config, const Placement& placement) {
  Trainer trainer(config, placement);
  InitialWeights start(7, 0.2);
  trainer.fill_from_starting_model(start);
  initialise(trainer);
  TrialOutcome outcome;
  for (const int64_t count : {7, 1, 5}) {
    outcome.steps.push_back(trainer.step(batch_of(count, count, *placement.mesh), 1e-2));
  }
  const StepBatch valid = batch_of(3, 0, *placement.mesh);
  outcome.valid_loss = trainer.evaluate(valid).loss;
  trainer.synchronize();
  for (const ParameterShard& shard : trainer.shards(ShardExtent::updated).masters) {
    for_each_run(*shard.parameter, shard.first, shard.values.size(), [&](const ElementRun& run) {
      const float* first = shard.values.as<float>() + run.done;
      outcome.masters[{shard.parameter->name, run.whole_first}].assign(first, first + run.count);
    });
  }
  for (const ParameterShard& shard : trainer.shards(ShardExtent::unique).masters) {
    outcome.unique_elements += shard.values.size();
  }
  return outcome;
}

TrialOutcome train_spread(const Config& config) { return train_on(config, on_nodes(config)); }

TrialOutcome train_alone(Config config) {
  const Placement placement = alone(config);
  return train_on(config, placement);
}

int64_t summed_over_ranks(int64_t mine) {
  int64_t sum = 0;
  for (const std::string& term : world().all_gather(std::to_string(mine))) sum += std::stoll(term);
  return sum;
}

void expect_near(const TrialOutcome& got, const TrialOutcome& wanted, double share) {
  for (size_t step = 0; step < wanted.steps.size(); ++step) {
    const auto& [ours, theirs] = std::tie(got.steps[step], wanted.steps[step]);
    EXPECT_NEAR(ours.loss, theirs.loss, share * theirs.loss) << "step " << step;
    EXPECT_NEAR(ours.grad_norm, theirs.grad_norm, share * theirs.grad_norm) << "step " << step;
    EXPECT_THAT(
        ours.unit_norms,
        ::testing::Pointwise(::testing::DoubleNear(share * theirs.grad_norm), theirs.unit_norms));
  }
  EXPECT_NEAR(got.valid_loss, wanted.valid_loss, share * wanted.valid_loss);
  double worst = 0;
  for (const auto& [place, values] : got.masters) {
    // One rank has the whole parameter, or else whole rows or matrices of a fused one.
    const auto& [start, whole] = *std::prev(wanted.masters.upper_bound(place));
    const float* theirs = &whole.at(place.second - start.second);
    for (const float value : values) worst = std::max<double>(worst, std::abs(value - *theirs++));
  }
  EXPECT_LE(worst, share);
  EXPECT_EQ(summed_over_ranks(got.unique_elements), wanted.unique_elements);
}

std::string name_of_layout(const ParallelOptions& layout) {
  return fmt::format("tensor {}, pipeline {} x {}, expert {}, shard group {}, stage {}, offload {}",
                     layout.tensor, layout.pipeline, layout.interleave, layout.expert,
                     layout.shard_group, layout.zero_stage, static_cast<int>(layout.offload));
}

void expect_to_match_one_rank(Config config, const std::vector<ParallelOptions>& layouts) {
  const TrialOutcome wanted = train_alone(config);
  int turn = 0;
  for (const ParallelOptions& layout : layouts) {
    SCOPED_TRACE(name_of_layout(layout));
    config.parallel = layout;
    config.train.recompute = static_cast<Recompute>(turn++ % 3);
    expect_near(train_spread(config), wanted, kRounding);
  }
}

TEST(Layouts, EveryStageAndOffloadComposesWithTensorAndPipeline) {
  std::vector<ParallelOptions> layouts;
  for (int stage = 0; stage < 4; ++stage) {
    layouts.push_back({.zero_stage = stage, .tensor = 2, .pipeline = 2});
    layouts.push_back({.zero_stage = stage,
                       .offload = Offload::all,
                       .tensor = 2,
                       .pipeline = 2,
                       .interleave = 2});
  }
  Config config = config_of();
  config.model.shape.tie_word_embeddings = true;
  expect_to_match_one_rank(config, layouts);
}

TEST(Layouts, ReplicasSumInTwoLevels) {
  Config config = config_of();
  config.model.shape.tie_word_embeddings = true;
  expect_to_match_one_rank(
      config, {{.zero_stage = 0, .shard_group = 2},
               {.zero_stage = 1, .shard_group = 1, .pipeline = 4},
               {.zero_stage = 2, .shard_group = kShardOverNode, .tensor = 2},
               {.zero_stage = 3, .offload = Offload::all, .shard_group = 2, .pipeline = 2},
               {.offload = Offload::optimizer, .shard_group = 1, .tensor = 2, .pipeline = 2}});
}

TEST(Layouts, EveryFamilySplits) {
  for (const char* family : {"mistral", "qwen2", "qwen3", "gpt2", "deepseek_v3"}) {
    SCOPED_TRACE(family);
    expect_to_match_one_rank(config_of(family), {{.zero_stage = 3, .tensor = 2, .pipeline = 2},
                                                 {.zero_stage = 1, .tensor = 4}});
  }
}

TEST(Layouts, FrozenWeightsAreShardedAndSplitToo) {
  Config config = config_of();
  config.train.objective = ObjectiveKind::dpo;
  config.model.dropout = 0;
  const std::vector<ParallelOptions> layouts = {
      {.zero_stage = 1, .tensor = 2, .pipeline = 2},
      {.zero_stage = 3, .offload = Offload::all, .pipeline = 4}};
  expect_to_match_one_rank(config, layouts);
  config.model.shape.tie_word_embeddings = true;
  config.model.lora = {3, 6, {"q_proj", "k_proj", "o_proj", "down_proj"}};
  expect_to_match_one_rank(config, layouts);
}

TEST(Experts, ComposeWithEveryOtherAxis) {
  expect_to_match_one_rank(
      sparse_config("deepseek_v3"),
      {{.zero_stage = 0, .expert = 2},
       {.zero_stage = 1, .shard_group = 4, .expert = 2},
       {.zero_stage = 2, .offload = Offload::optimizer, .expert = 8},
       {.zero_stage = 3, .offload = Offload::all, .shard_group = 2, .expert = 4},
       {.zero_stage = 3, .tensor = 2, .pipeline = 2, .expert = 2}});
  Config config = sparse_config("qwen2_moe");
  config.train.objective = ObjectiveKind::dpo;
  config.model.dropout = 0;
  expect_to_match_one_rank(config, {{.zero_stage = 3, .pipeline = 2, .expert = 2}});
  config.model.lora = {3, 6, {"q_proj", "up_proj", "down_proj"}};
  expect_to_match_one_rank(config, {{.zero_stage = 3, .tensor = 2, .expert = 2}});
}

void expect_same_bits(const TrialOutcome& got, const TrialOutcome& wanted) {
  for (size_t step = 0; step < wanted.steps.size(); ++step) {
    EXPECT_EQ(got.steps[step].loss, wanted.steps[step].loss);
    EXPECT_EQ(got.steps[step].unit_norms, wanted.steps[step].unit_norms);
    EXPECT_EQ(got.steps[step].gradient_hash, wanted.steps[step].gradient_hash);
  }
  EXPECT_NE(got.steps[0].gradient_hash, got.steps[1].gradient_hash);
  EXPECT_EQ(got.valid_loss, wanted.valid_loss);
}

TEST(Reproducible, OnlyTheTensorDegreeChangesABit) {
  for (const DType precision : {DType::fp32, DType::bf16}) {
    Config config = config_of();
    config.train.reproducible = true;
    config.train.precision = precision;
    const TrialOutcome one_rank = train_alone(config);
    config.parallel = {.zero_stage = 3, .pipeline = 4};
    expect_same_bits(train_spread(config), one_rank);
    config.parallel = {.zero_stage = 0, .pipeline = 2, .interleave = 2};
    expect_same_bits(train_spread(config), one_rank);

    config.parallel = {.zero_stage = 1, .tensor = 2};
    const TrialOutcome split = train_spread(config);
    config.parallel = {.zero_stage = 2, .tensor = 2, .pipeline = 4};
    expect_same_bits(train_spread(config), split);
  }
}

TEST(Experts, ChangeNoBitOfAReproducibleRunByTheirDegree) {
  Config config = sparse_config("deepseek_v3");
  config.train.reproducible = true;
  config.train.precision = DType::bf16;
  const TrialOutcome one_rank = train_alone(config);
  config.parallel = {.zero_stage = 3, .offload = Offload::all, .expert = 2};
  expect_same_bits(train_spread(config), one_rank);
  config.parallel = {.zero_stage = 0, .pipeline = 2, .expert = 4};
  expect_same_bits(train_spread(config), one_rank);

  config.parallel = {.zero_stage = 1, .tensor = 2};
  const TrialOutcome split = train_spread(config);
  config.parallel = {.zero_stage = 2, .tensor = 2, .expert = 4};
  expect_same_bits(train_spread(config), split);
}

// The nodes differ in size, and the launcher has dealt the ranks round them.
const std::vector<int> kRaggedNodes = {0, 1, 2, 0, 1, 0, 1, 0};

TEST(Reproducible, TheChainFromNodeToNodeKeepsTheBits) {
  Config config = config_of();
  config.train.reproducible = true;
  const auto trained = [](const Config& settings, const Placement& placement) {
    Trainer trainer(settings, placement);
    initialise(trainer);
    const Traffic before = placement.mesh->sent(Axis::shard);
    // Three micro-steps, the last with a sender on two of the nodes.
    const StepResult step = trainer.step(batch_of(21, 0, *placement.mesh), 1e-2);
    trainer.synchronize();
    return std::pair(step.gradient_hash, placement.mesh->sent(Axis::shard) - before);
  };
  const auto one_rank = trained(config, alone(config)).first;
  for (const Offload offload : {Offload::none, Offload::all}) {
    config.parallel = {.zero_stage = 2, .offload = offload};
    const auto [hash, sent] = trained(config, on_nodes(config, kRaggedNodes));
    EXPECT_EQ(hash, one_rank);
    config.parallel.chains_ordered_sums = false;
    const auto [direct_hash, direct] = trained(config, on_nodes(config, kRaggedNodes));
    EXPECT_EQ(direct_hash, one_rank);
    EXPECT_LT(summed_over_ranks(sent.between_nodes), summed_over_ranks(direct.between_nodes));
  }
}

// Some groups of an axis then lie inside a node and others across several.
TEST(Layouts, RaggedNodesMatchOneRank) {
  Config config = config_of();
  const TrialOutcome wanted = train_alone(config);
  for (const ParallelOptions& layout : {ParallelOptions{3, Offload::all},
                                        {.zero_stage = 0, .shard_group = 2},
                                        {.zero_stage = 2, .shard_group = 1, .pipeline = 2}}) {
    SCOPED_TRACE(name_of_layout(layout));
    config.parallel = layout;
    expect_near(train_on(config, on_nodes(config, kRaggedNodes)), wanted, kRounding);
  }
}

TEST(Evidence, TakesOnePassOverARanksGradientAStepUnlessAskedForAll) {
  Config config = config_of();
  const auto norms = [&](int64_t micro_batches, int64_t stage, RankNorms which) {
    config.parallel = {.zero_stage = stage, .rank_norms = which};
    const Placement placement = on_nodes(config);
    Trainer trainer(config, placement);
    initialise(trainer);
    StepBatch batch = batch_of(micro_batches, 0, *placement.mesh);
    batch.total_targets = 100;
    const StepResult step = trainer.step(batch, 1e-2);
    trainer.synchronize();
    return std::pair(step.rank_norms,
                     trainer.model().gradient_metrics().ranks_cover_all_micro_batches);
  };
  const auto [first_micro_batch, whole] = norms(8, 2, RankNorms::automatic);
  EXPECT_TRUE(whole);
  EXPECT_EQ(norms(16, 2, RankNorms::automatic), std::pair(first_micro_batch, false));
  const auto [both, covered] = norms(16, 2, RankNorms::all);
  EXPECT_TRUE(covered);
  EXPECT_THAT(both, ::testing::Pointwise(::testing::Gt(), first_micro_batch));
  EXPECT_TRUE(norms(16, 1, RankNorms::automatic).second);
  EXPECT_THAT(norms(8, 2, RankNorms::none).first, ::testing::IsEmpty());
}

TEST(Compression, KeepsEveryCopyOfAWeightAlikeAndCloseToTheExactOne) {
  Config config = config_of();
  const TrialOutcome exact = train_alone(config);
  for (const Compression compression : {Compression::bf16, Compression::int8}) {
    config.parallel = {.zero_stage = 0, .shard_group = 4, .gradient_compression = compression};
    const TrialOutcome packed = train_spread(config);
    EXPECT_NEAR(packed.steps[0].grad_norm, exact.steps[0].grad_norm,
                exact.steps[0].grad_norm / 256);
    EXPECT_NE(packed.steps[0].grad_norm, exact.steps[0].grad_norm);
    EXPECT_NEAR(packed.valid_loss, exact.valid_loss, exact.valid_loss / 256);
    std::string bits;
    for (const auto& [place, values] : packed.masters) {
      bits.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
    }
    EXPECT_TRUE(bits == world().from_root(bits));
  }
}

TEST(LossScaling, AnOverflowAnywhereSkipsTheStepEverywhereAndLeavesNoTrace) {
  Config config = config_of();
  config.train.precision = DType::fp16;
  config.parallel = {.zero_stage = 1, .tensor = 2, .pipeline = 2};
  config.parallel.gradient_compression = Compression::int8;
  const Placement placement = on_nodes(config);
  Trainer trainer(config, placement);
  trainer.initialise_weights();
  const StepBatch batch = batch_of(3, 0, *placement.mesh);
  trainer.start(Counters{.loss_scale = 0x1p30});
  EXPECT_EQ(trainer.step(batch, 1e-2).skip, Skip::not_finite);
  EXPECT_EQ(trainer.counters().loss_scale, 0x1p29);
  trainer.start(Counters{.loss_scale = 64});
  EXPECT_EQ(trainer.step(batch, 1e-2).skip, Skip::none);
  trainer.synchronize();
}

TEST(Evidence, NamesTheUnitAndTheRanksThatWentWrong) {
  Config config = config_of();
  config.parallel = {.zero_stage = 1, .tensor = 2, .pipeline = 2};
  const Placement placement = on_nodes(config);
  Trainer trainer(config, placement);
  trainer.initialise_weights();
  for (const ParameterShard& shard : trainer.shards(ShardExtent::updated).masters) {
    if (shard.parameter->name.starts_with("model.layers.2.mlp")) shard.values.as<float>()[0] = NAN;
  }
  trainer.start();
  // Only the first data rank has a micro-batch.
  const StepBatch batch = batch_of(1, 0, *placement.mesh);
  const auto finite = ::testing::Gt(0);
  const auto broken = ::testing::IsNan();
  EXPECT_THAT(trainer.output_norms(batch),
              ::testing::ElementsAre(finite, finite, finite, broken, broken, 0));
  EXPECT_THAT(trainer.step(batch, 1e-2).rank_norms,
              ::testing::ElementsAre(broken, broken, 0, 0, broken, broken, 0, 0));
  trainer.synchronize();
}

// Expert e multiplies its rows by e + 1, as does its gradient.
Tensor times_expert(Tape& tape, const View& rows, const ExpertRows& groups, int64_t first) {
  Tensor out = tape.context()
                   .backend.activations()
                   .empty(DType::fp32, groups.capacity, 1)
                   .row_range(0, rows.rows);
  const int32_t* offsets = groups.offsets.as<int32_t>();
  for (int64_t held = 0; held + 1 < groups.offsets.size(); ++held) {
    for (int32_t row = offsets[held]; row < offsets[held + 1]; ++row) {
      out.as<float>()[row] = rows.as<float>()[row] * static_cast<float>(first + held + 1);
    }
  }
  return out;
}

// Sends row r to expert_of(r), there and back again, and returns the activations' peak.
int64_t check_dispatch(bool reproducible, bool is_idle,
                       const std::function<int64_t(int64_t)>& expert_of) {
  constexpr int64_t kExperts = 19;
  constexpr int64_t kRows = 1900;
  const Placement placement = on_nodes(config_of());
  Backend& backend = *placement.backend;
  const int64_t first = experts_of(kExperts, {world().rank(), 8}).first;
  const RoutedExperts experts{
      kExperts, 1, 1, DType::fp32, [first](Tape& tape, const Var& x, const ExpertRows& groups) {
        return tape.record(times_expert(tape, x.value, groups, first),
                           [=, slot = x.gradient](Tape& t, const Tensor& dy) {
                             t.add_gradient(slot, times_expert(t, dy, groups, first));
                           });
      }};
  const auto numbered = [&](float sign) {
    if (is_idle) return Tensor();
    Tensor rows = backend.activations().empty(DType::fp32, kRows, 1);
    for (int row = 0; row < kRows; ++row)
      rows.as<float>()[row] = sign * static_cast<float>(row * 8 + world().rank());
    return rows;
  };
  const auto wrong_rows = [&](const Tensor& rows, float sign) {
    int wrong = 0;
    for (int row = 0; !is_idle && row < kRows; ++row) {
      wrong += rows.as<float>()[row] !=
               sign * static_cast<float>((row * 8 + world().rank()) * (expert_of(row) + 1));
    }
    return wrong;
  };
  const Tensor offsets = backend.allocator().zeros(DType::int32, 1, kExperts + 1);
  for (int row = 0; !is_idle && row < kRows; ++row) {
    std::fill(offsets.as<int32_t>() + expert_of(row) + 1, offsets.as<int32_t>() + kExperts + 1,
              row + 1);
  }
  const auto group = make_expert_group(placement.mesh->all(), reproducible);
  const TapeContext context{backend, kRows};
  Tape tape(context, Keep::everything);
  const Function layer = [&](Tape& t, Var rows) {
    rows.remake = [&](Tape&) { return numbered(1); };
    rows.never_kept = true;
    return group->run(t, experts, rows, offsets, {});
  };
  EXPECT_EQ(wrong_rows(tape.forward(layer, numbered(1)), 1), 0);
  EXPECT_EQ(wrong_rows(tape.backward(numbered(-1)), -1), 0);
  return backend.activations().peak_bytes(Place::device);
}

TEST(Experts, GetTheirRowsUnderAnyImbalanceInTheMemoryOfBalance) {
  for (const bool reproducible : {false, true}) {
    const int64_t balanced =
        check_dispatch(reproducible, false, [](int64_t row) { return row / 100; });
    EXPECT_LE(check_dispatch(reproducible, false, [](int64_t) { return 4; }), balanced);
    EXPECT_LE(check_dispatch(reproducible, world().rank() % 3 == 0,
                             [](int64_t row) { return row / 500; }),
              balanced);
    check_dispatch(reproducible, true, nullptr);
  }
}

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
