#include <gtest/gtest.h>

#include <filesystem>
#include <map>

#include "launch/config/load_config.h"
#include "model/parameters.h"

namespace lockstep {
namespace {

// The published models' counts; GPT-2 has 47 more rows of 768 in its embedding.
const std::map<std::string, int64_t> kParameters = {
    {"gpt2-124m", 124'475'904}, {"qwen2.5-1.5b", 1'543'714'304}, {"llama3-8b", 8'030'261'248}};

Config load(const std::string& model, int gpus) {
  const std::string name = model + "-" + std::to_string(gpus) + "gpu.yaml";
  return load_config(std::filesystem::path(LOCKSTEP_SOURCE_DIR) / "configs" / name);
}

TEST(GpuConfigs, HaveTheirModelsParameters) {
  for (const auto& [model, parameters] : kParameters) {
    for (const int gpus : {1, 8}) {
      const Config config = load(model, gpus);
      EXPECT_EQ(parameter_count(config.model.shape), parameters) << model;
      EXPECT_EQ(config.run.device, DeviceKind::cuda) << model;
      EXPECT_EQ(config.train.global_batch % (gpus * config.train.micro_batch), 0) << model;
    }
  }
}

TEST(GpuConfigs, OfSparseModelsHaveThePublishedCounts) {
  EXPECT_EQ(parameter_count(load("qwen3-30b-a3b", 8).model.shape), 30'532'122'624);
  EXPECT_EQ(parameter_count(load("qwen3-30b-a3b", 16).model.shape), 30'532'122'624);
  // Without the routers' 58 x 256 biases, which are buffers.
  EXPECT_EQ(parameter_count(load("deepseek-v3-671b", 256).model.shape), 671'026'404'352);
}

// So a run may move from one GPU to eight.
TEST(GpuConfigs, DifferOnlyInLayout) {
  for (const auto& [model, parameters] : kParameters) {
    const Config eight = load(model, 8);
    for (const auto& [key, value] : load(model, 1).values) {
      const bool is_layout = key == "run.dir" || key == "train.micro_batch" ||
                             key.starts_with("train.recompute") || key.starts_with("parallel.");
      EXPECT_TRUE(is_layout || eight.values.at(key) == value) << model << ": " << key;
    }
  }
}

}  // namespace
}  // namespace lockstep
