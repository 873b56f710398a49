// Bounds on the launches, copies, collectives and host waits of a step on a GPU.
#include <gmock/gmock.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "tests/end_to_end/harness/tiny_project.h"

namespace lockstep::testing {
namespace {

using Counts = std::map<std::string, int64_t>;

constexpr int64_t kWidth = 256;
constexpr int64_t kMlpWidth = 512;
constexpr int64_t kIds = 512;
constexpr int64_t kRowTokens = 256;

struct StepShape {
  int64_t layers;
  int64_t micro_batches;  // of a rank
  int ranks = 1;
  int stage = 2;

  int64_t layer_passes() const { return layers * micro_batches; }
  // The embedding, the blocks and the head.
  int64_t units() const { return layers + 2; }
};

class StepCounts : public ::testing::Test {
 protected:
  static Settings settings_of(const StepShape& shape) {
    return {{"model.hidden_size", std::to_string(kWidth)},
            {"model.intermediate_size", std::to_string(kMlpWidth)},
            {"model.vocab_size", std::to_string(kIds)},
            {"model.num_hidden_layers", std::to_string(shape.layers)},
            {"model.num_attention_heads", "4"},
            {"model.num_key_value_heads", "2"},
            {"data.seq_len", std::to_string(kRowTokens)},
            {"train.precision", "bf16"},
            {"train.micro_batch", "1"},
            {"train.global_batch", std::to_string(shape.ranks * shape.micro_batches)},
            {"parallel.zero_stage", std::to_string(shape.stage)}};
  }

  nlohmann::json counted(const Settings& settings, int ranks = 1) const {
    std::vector<std::string> arguments = {project_.config()};
    for (const auto& [key, value] : settings) arguments.push_back(fmt::format("{}={}", key, value));
    const JobResult result =
        run_lockstep(arguments, {.ranks = ranks,
                                 .environment = {{"LOCKSTEP_EMULATOR_CAPABILITY", "90"}},
                                 .binary = LOCKSTEP_COUNT_STEP});
    require(result.status == 0, "count_step failed: {}", result.err);
    return nlohmann::json::parse(result.out);
  }

  // By kind and name: the calls or, if a field is named, its total.
  static Counts totals(const nlohmann::json& step, const char* field = nullptr) {
    Counts counts;
    for (const auto& job : step.at("jobs")) {
      counts[job.at("kind").get<std::string>() + ' ' + job.at("name").get<std::string>()] +=
          job.at("calls").get<int64_t>() * (field != nullptr ? job.at(field).get<int64_t>() : 1);
    }
    return counts;
  }

  // A block may take `block_launches` for both of its passes over a micro-batch.
  void expect_within_bounds(const StepShape& shape, int64_t block_launches,
                            const Settings& changes = {}) const {
    SCOPED_TRACE(fmt::format("{} layers, {} micro-batches, {} ranks, stage {}", shape.layers,
                             shape.micro_batches, shape.ranks, shape.stage));
    const nlohmann::json step = counted(with(settings_of(shape), changes), shape.ranks);
    const auto calls_of = [&](std::initializer_list<std::string_view> kinds) {
      int64_t sum = 0;
      for (const auto& [name, count] : totals(step)) {
        for (const std::string_view kind : kinds) sum += name.starts_with(kind) ? count : 0;
      }
      return sum;
    };
    const int64_t batches = shape.micro_batches;
    const int64_t launches = calls_of({"kernel", "cuBLASLt", "cuDNN"});
    // No step can do without three products for each of a block's four linear layers.
    EXPECT_GE(launches, 12 * shape.layer_passes());
    // The embedding and the head take 12, and a unit's reduction, norms and update 2 and 4 more.
    EXPECT_LE(launches, block_launches * shape.layer_passes() + 12 * batches +
                            shape.units() * (2 * batches + 4));
    // Routers add one wait for the step's loads, and clear their counts in each pass.
    const bool sparse = changes.contains("model.num_local_experts");
    EXPECT_EQ(step.at("host_waits"), sparse ? 2 : 1);
    EXPECT_LE(calls_of({"copy host to device", "copy device to host", "memset"}),
              3 * batches + 5 + (sparse ? 2 * shape.layer_passes() + 4 : 0));
    // Stage 3 gathers every unit forward, and the blocks again backward.
    const int64_t reductions = shape.units() * batches;
    const int64_t gathers = shape.stage == 3 ? reductions + shape.layer_passes() : shape.units();
    EXPECT_LE(calls_of({"NCCL"}), shape.ranks > 1 ? reductions + gathers + 2 : 0);
  }

  TinyProject project_;
};

constexpr StepShape kOneRank[] = {{1, 2}, {6, 1}};

TEST_F(StepCounts, OfLlamaOnOneRank) {
  for (const StepShape& shape : kOneRank) expect_within_bounds(shape, 28);
}

TEST_F(StepCounts, OfLlamaOnTwoRanksAtStages2And3) {
  for (const StepShape& shape : {StepShape{1, 2, 2, 2}, {3, 1, 2, 2}, {1, 2, 2, 3}, {3, 1, 2, 3}}) {
    expect_within_bounds(shape, 28);
  }
}

TEST_F(StepCounts, OfAReproducibleLlama) {
  for (const StepShape& shape : kOneRank) {
    expect_within_bounds(shape, 29, {{"train.reproducible", "true"}});
  }
}

TEST_F(StepCounts, OfGpt2) {
  for (const StepShape& shape : kOneRank) {
    expect_within_bounds(shape, 35, {{"model.family", "gpt2"}, {"model.num_key_value_heads", "4"}});
  }
}

// A launch for each expert, or a wait for each layer, would be far out of bounds.
TEST_F(StepCounts, OfAMixtureOfExperts) {
  for (const StepShape& shape : kOneRank) {
    expect_within_bounds(shape, 54,
                         {{"model.family", "mixtral"},
                          {"model.num_local_experts", "64"},
                          {"model.router_aux_loss_scope", "row"}});
  }
}

TEST_F(StepCounts, BytesAndFlopsFollowFromTheShapes) {
  const nlohmann::json step = counted(settings_of({1, 1}));
  const int64_t matrices = kWidth * (3 * kWidth + 3 * kMlpWidth + kIds);
  const int64_t parameters = matrices + kWidth * (kIds + 3);
  const Counts read = totals(step, "read");
  const Counts written = totals(step, "written");
  const Counts flops = totals(step, "flops");
  EXPECT_EQ(flops.at("call matmul"), 6 * kRowTokens * matrices);
  EXPECT_EQ(flops.at("call rotary_attention_backward"), 5 * kRowTokens * (kRowTokens + 1) * kWidth);
  EXPECT_EQ(read.at("call adamw"), 16 * parameters);
  EXPECT_EQ(written.at("call adamw"), 14 * parameters);
  EXPECT_EQ(read.at("call whole_cross_entropy"), kRowTokens * 2 * kIds);
  EXPECT_EQ(written.at("call swiglu_backward"), 2 * kRowTokens * kMlpWidth * 2);
}

TEST_F(StepCounts, AWholeRunLaunchesWhatWasCounted) {
  const Settings settings = {{"run.device", "cuda"},
                             {"train.precision", "bf16"},
                             {"train.global_batch", "2"},
                             {"model.num_attention_heads", "2"},
                             {"model.head_dim", "16"}};
  const auto launches_in = [&](const std::string& steps) {
    const ScratchFolder reports;
    project_.train(steps, with(settings, {{"train.steps", steps}}),
                   {.environment = {{"LOCKSTEP_EMULATOR_CAPABILITY", "90"},
                                    {"LOCKSTEP_EMULATOR_REPORT", reports.path()}},
                    .binary = LOCKSTEP_EMULATED_BINARY});
    std::ifstream report(std::filesystem::directory_iterator(reports.path())->path());
    return nlohmann::json::parse(report).at("launches").get<int64_t>();
  };
  int64_t expected = 0;
  for (const auto& [name, count] : totals(counted(settings))) {
    if (name.starts_with("kernel") || name.starts_with("cuBLASLt")) expected += count;
  }
  EXPECT_EQ(launches_in("2") - launches_in("1"), expected);
}

}  // namespace
}  // namespace lockstep::testing
