#include <gmock/gmock.h>

#include "checkpoint/catalog.h"
#include "checkpoint/manifest.h"
#include "launch/config/load_config.h"
#include "tests/support/scratch_folder.h"

namespace lockstep::testing {
namespace {

// A run folder as a stranger might send it.
class ForeignRun : public ::testing::Test {
 protected:
  ForeignRun() {
    scratch.write("run/more.yaml", "monitor: {alert_command: echo more}");
    scratch.write("run/config.yaml", R"(extends: more.yaml
run: {dir: /elsewhere/run}
model: {hidden_size: 8, num_hidden_layers: 1, num_attention_heads: 1}
data: {train: [a.txt], cache_dir: /elsewhere/cache, cache_max_gb: 1}
train: {steps: 2}
monitor: {alert_command: echo theirs}
)");
    write_identity(scratch / "run", {});
  }

  ScratchFolder scratch;
};

TEST_F(ForeignRun, GivesNoCommandAndNoPathToWriteTo) {
  const auto child = scratch.write("child.yaml", "extends: run/config.yaml\nrun: {dir: run}");
  for (const auto& path : {scratch / "run", scratch / "run/config.yaml", child}) {
    const Config config = load_config(path);
    EXPECT_EQ(config.monitor.alert_command, std::nullopt) << path;
    EXPECT_EQ(config.data.cache_dir, std::nullopt) << path;
    EXPECT_EQ(config.data.cache_max_gb, std::nullopt) << path;
    EXPECT_EQ(config.run.dir, scratch / "run") << path;
    EXPECT_THAT(config.model.notices,
                ::testing::Contains(::testing::StartsWith("monitor.alert_command is not taken")));
  }
}

TEST_F(ForeignRun, IsKnownThroughALinkAndByItsCheckpoints) {
  std::filesystem::create_symlink(scratch / "run/config.yaml", scratch / "link.yaml");
  EXPECT_EQ(load_config(scratch / "link.yaml").monitor.alert_command, std::nullopt);
  std::filesystem::remove(scratch / "run/run.json");
  std::filesystem::create_directories(Catalog(scratch / "run").path_of(1));
  EXPECT_EQ(load_config(scratch / "run/config.yaml").monitor.alert_command, std::nullopt);
}

TEST_F(ForeignRun, TakesThemFromTheCommandLine) {
  const std::vector<std::string> own = {"monitor.alert_command=echo mine", "data.cache_dir=/mine"};
  const Config config = load_config(scratch / "run", own);
  EXPECT_EQ(config.monitor.alert_command, "echo mine");
  EXPECT_EQ(config.data.cache_dir, "/mine");
}

TEST_F(ForeignRun, KeepsTheDefaultsOfItsRelease) {
  EXPECT_EQ(load_config(scratch / "run").data.defaults_version, 1);
  const std::vector<std::string> anew = {"run.dir=" + (scratch / "new").string()};
  EXPECT_EQ(load_config(scratch / "run", anew).data.defaults_version, kDefaultsVersion);
  const std::vector<std::string> newer = {"run.defaults_version=2"};
  EXPECT_THAT([&] { load_config(scratch / "run", newer); },
              ::testing::ThrowsMessage<InputError>(::testing::HasSubstr("began with 1")));
}

}  // namespace
}  // namespace lockstep::testing
