#include "launch/command.h"

#include <gmock/gmock.h>

#include <chrono>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "core/error.h"
#include "data/cache/token_store.h"
#include "data/read_corpus.h"
#include "job/world.h"
#include "launch/command_line.h"
#include "tests/support/scratch_folder.h"

namespace lockstep::testing {
namespace {

using ::testing::HasSubstr;

class CacheCommand : public ::testing::Test {
 protected:
  Source cached(const std::string& name, size_t bytes) const {
    const DataOptions options{.train = {{scratch.write(name, std::string(bytes, 'a'))}},
                              .cache_dir = folder};
    return read_training_corpus(options, 257, [](std::string_view) {})[0];
  }

  static std::string output_of(std::vector<std::string> words) {
    words.insert(words.begin(), "cache");
    const std::vector commands = {cache_command()};
    const CommandLine line = parse_command_line(commands, words);
    const auto world = make_single_world();
    ::testing::internal::CaptureStdout();
    try {
      line.command->run({line.values, *world, std::chrono::steady_clock::now(), {}});
    } catch (const InputError& error) {
      return ::testing::internal::GetCapturedStdout() + "refused: " + error.what();
    }
    return ::testing::internal::GetCapturedStdout();
  }

  ScratchFolder scratch;
  std::string folder = scratch / "tokens";
};

TEST_F(CacheCommand, ListsEachStoreWithItsSourceAndUse) {
  const Source job = cached("held\x1B.txt", 10);
  const auto line = nlohmann::json::parse(output_of({"list", "--dir", folder, "--json"}));
  EXPECT_EQ(line.at("source"), job.path());
  EXPECT_EQ(line.at("bytes"), std::filesystem::file_size(job.store().name()));
  EXPECT_EQ(line.at("in_use"), true);
  cached("idle.txt", 20);
  const std::string table = output_of({"list", "--dir", folder});
  EXPECT_THAT(table, ::testing::ContainsRegex("no +[^ ]*idle.txt\n"));
  EXPECT_THAT(table, ::testing::EndsWith(" in 2 files\n"));
  EXPECT_THAT(table, ::testing::Not(HasSubstr("\x1B")));
}

TEST_F(CacheCommand, PrunesOnlyWhatNoJobUses) {
  const Source job = cached("held.txt", 10);
  const std::filesystem::path idle = cached("idle.txt", 20).store().name();
  EXPECT_THAT(output_of({"prune", "--dir", folder, "--dry-run"}), HasSubstr("in 1 file from"));
  EXPECT_THAT(output_of({"prune", "--dir", folder, "--max-size", "1MB"}), HasSubstr("in 0 files"));
  EXPECT_THAT(output_of({"prune", "--dir", folder, "--unused-days", "1"}), HasSubstr("in 0 files"));
  ASSERT_TRUE(std::filesystem::exists(idle));
  const std::string config =
      scratch.write("job.yaml",
                    "model: {hidden_size: 32, num_hidden_layers: 2, num_attention_heads: 4}\n"
                    "data: {train: held.txt, cache_dir: tokens}\ntrain: {steps: 1}\n");
  EXPECT_THAT(output_of({"prune", config}), HasSubstr("in 1 file (1 in use)"));
  EXPECT_FALSE(std::filesystem::exists(idle));
  EXPECT_TRUE(std::filesystem::exists(job.store().name()));
}

TEST_F(CacheCommand, RefusesWhatItWouldIgnore) {
  EXPECT_THAT(output_of({"clear"}), HasSubstr("refused: ACTION must be list or prune"));
  EXPECT_THAT(output_of({"list", "--dry-run"}), HasSubstr("refused: --dry-run is for"));
  EXPECT_THAT(output_of({"prune", "--set", "data.cache_dir=a"}), HasSubstr("refused: --set needs"));
  EXPECT_THAT(output_of({"prune", "--dir", folder}), HasSubstr("is not a folder"));
}

}  // namespace
}  // namespace lockstep::testing
