// The binary against what PyTorch and transformers gave. `./run parity --record` writes the cases.
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "tests/end_to_end/harness/job.h"
#include "tests/end_to_end/harness/run_record.h"

namespace lockstep::testing {
namespace {

constexpr double kTolerance = 1e-4;

void expect_parity(const std::string& name, int ranks) {
  SCOPED_TRACE(std::to_string(ranks) + " ranks");
  const std::filesystem::path inputs = std::filesystem::path(RECORDED_CASES) / name;
  const ScratchFolder scratch;
  const RunRecord run(scratch / "run");
  const JobResult result =
      run_lockstep({"train", inputs / "config.yaml", "--set", "run.dir=" + run.folder().string(),
                    "--set", "run.device=cpu", "--set", "parallel.zero_stage=3"},
                   {.ranks = ranks});
  ASSERT_EQ(result.status, 0) << result.err;

  const nlohmann::json expected = RunRecord(inputs).json("expected.json");
  for (const char* field : {"loss", "grad_norm"}) {
    const std::vector<double> wanted = expected.at(field);
    const std::vector<double> got = run.metric(field);
    ASSERT_EQ(got.size(), wanted.size());
    const double tolerance = expected.value(field + std::string("_tolerance"), kTolerance);
    for (size_t i = 0; i < wanted.size(); ++i) {
      EXPECT_NEAR(got[i], wanted[i], tolerance * wanted[i]) << field << " at step " << i + 1;
    }
  }
  const double valid_loss = expected.at("valid_loss");
  EXPECT_NEAR(run.metric("valid_loss").back(), valid_loss, kTolerance * valid_loss);
}

TEST(PyTorchParity, GroupedQueriesWithBiasesFromShardedBf16) {
  for (const int ranks : {1, 3}) expect_parity("gqa-biases-bf16-sharded", ranks);
}

TEST(PyTorchParity, OneKeyValueHeadAndATiedHeadFromFp16) {
  for (const int ranks : {1, 2}) expect_parity("mqa-tied-fp16", ranks);
}

TEST(PyTorchParity, Muon) { expect_parity("muon", 3); }

TEST(PyTorchParity, Gpt2) { expect_parity("gpt2", 1); }

TEST(PyTorchParity, HeadNormsAWindowAndLlama3Scaling) { expect_parity("qwen3-window-llama3", 1); }

TEST(PyTorchParity, LatentAttentionWithYarn) { expect_parity("latent-yarn", 1); }

}  // namespace
}  // namespace lockstep::testing
