// What a run keeps, so that it needs none of the files that it began with; and what a replay finds.
#include "checkpoint/kept_files.h"

#include "checkpoint/export_adapter.h"
#include "checkpoint/launches.h"
#include "checkpoint/run_start.h"
#include "checkpoint/stored_model.h"
#include "checkpoint/weights_hash.h"
#include "data/tokenizer/tokenizer_files.h"
#include "kernels/cpu/cpu_backend.h"
#include "model/lora.h"
#include "model/merged_weights.h"
#include "model_io/model_writer.h"
#include "tests/checkpoint/fake_run.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class KeptFiles : public FakeRun {
 protected:
  // Makes base_ a new model, and returns its hash.
  std::string write_base(uint64_t seed) const {
    InitialWeights weights(seed, 1);
    write_model_folder(base_, shape_, weights, DType::fp32, {});
    return weights_hash(shape_, weights);
  }

  static std::string hash_of(const fs::path& path) {
    const StoredModel model = open_model(path, [](std::string_view) {});
    return weights_hash(model.shape, *model.weights);
  }

  void use_lora(FakeJob& job) const {
    job.config.model.lora = {2, 4, resolve_lora_targets(shape_, {"q_proj", "down_proj"})};
  }

  const ModelShape shape_ = job_.config.model.shape;
  const fs::path base_ = scratch_ / "base";
};

TEST_F(KeptFiles, ACheckpointCarriesItsTokenizerWhereverItGoes) {
  const FileTexts files{{"tokenizer.json", "{1}"}, {"tokenizer_config.json", "{2}"}};
  for (const auto& [name, text] : files) scratch_.write(fs::path("origin") / name, text);
  job_.facts.tokens.origin = scratch_ / "origin";
  go(job_, 2, 2);
  remove_path(scratch_ / "origin");
  go(job_, 1, 4);
  fs::rename(checkpoint(4), scratch_ / "alone");
  EXPECT_EQ(open_model(scratch_ / "alone", {}).tokens.files, files);
  EXPECT_EQ(stored_model_origin(scratch_ / "alone"), scratch_ / "alone/tokenizer");

  go(job_, 1, 6);
  invert_last_byte(checkpoint(6) / "tokenizer/tokenizer.json");
  const FakeJob::Result result = job_.run(2, 6);
  EXPECT_EQ(result.start->counters.step, 4);
  EXPECT_THAT(result.notes, HasSubstr("tokenizer/tokenizer.json is missing or does not match"));
}

TEST_F(KeptFiles, TheKeptTokenizerServesOnlyWhereTheFirstIsNoLongerThere) {
  const std::string first = scratch_.write("origin/tokenizer.json", "{1}");
  job_.config.data.tokenizer = first;
  job_.facts.tokens.files = {{"tokenizer.json", "{ 1 }"}};
  go(job_, 1, 2);
  const fs::path kept = dir_ / "kept/tokenizer/tokenizer.json";
  EXPECT_EQ(kept_tokenizer_for(dir_, first, true), std::nullopt);
  scratch_.write("origin/tokenizer.json", "{2}");
  EXPECT_EQ(kept_tokenizer_for(dir_, first, true), kept);
  EXPECT_EQ(kept_tokenizer_for(dir_, first, false), std::nullopt);
  remove_path(first);
  EXPECT_EQ(kept_tokenizer_for(dir_, first, false), kept);
  EXPECT_EQ(contents_of(kept), "{ 1 }");
}

TEST_F(KeptFiles, TheReferenceStaysTheStartingModelThroughResumesAndForks) {
  const std::string first = write_base(1);
  job_.config.train.objective = ObjectiveKind::dpo;
  start_from(job_, "model.init_from", base_);
  EXPECT_EQ(job_.run(3, 2).start_hash, first);
  // Where the copy is lost, the first model serves for as long as it is the same.
  remove_path(dir_ / "kept/start/shard-00001.h5");
  EXPECT_EQ(job_.run(2, 3).start_hash, first);
  write_base(2);
  EXPECT_EQ(job_.run(1, 4).start_hash, first);

  FakeJob fork = fork_of(dir_);
  fork.config.train.objective = ObjectiveKind::dpo;
  EXPECT_EQ(fork.run(2, 5).start_hash, first);
  remove_path(dir_ / "kept");
  EXPECT_EQ(fork.run(1, 6).start_hash, first);
  EXPECT_THAT(refusal(job_), AllOf(HasSubstr("kept/start is missing"), HasSubstr("init_from")));
}

TEST_F(KeptFiles, AForkIntoPreferencesRefersToItsParentsWeights) {
  const std::string parent = job_.run(1, 2).weights_hash;
  FakeJob fork = fork_of(dir_);
  fork.config.train.objective = ObjectiveKind::dpo;
  EXPECT_EQ(fork.run(2, 3).start_hash, parent);
  remove_path(dir_);
  EXPECT_EQ(fork.run(1, 4).start_hash, parent);
}

TEST_F(KeptFiles, AdaptersAreSavedAloneAndOpenMergedWithTheirBase) {
  const std::string first = write_base(1);
  use_lora(job_);
  start_from(job_, "model.init_from", base_);
  job_.tensor = 2;
  go(job_, 2, 2);
  CheckpointReader adapters(checkpoint(2));
  for (const ShardPart& part : adapters.manifest().shards[0].parts) {
    EXPECT_THAT(part.tensor, HasSubstr(".lora_"));
  }
  InitialWeights base(1, 1);
  MergedWeights merged(base, adapters, shape_, job_.config.model.lora);
  const std::string expected = weights_hash(shape_, merged);
  ASSERT_NE(expected, first);

  fs::copy(checkpoint(2), scratch_ / "alone", fs::copy_options::recursive);
  EXPECT_EQ(hash_of(scratch_ / "alone"), expected);
  write_base(2);
  EXPECT_EQ(hash_of(dir_), expected);
  EXPECT_THAT([&] { hash_of(scratch_ / "alone"); },
              ThrowsMessage<InputError>(HasSubstr("needs the frozen weights")));
  export_adapter(*open_checkpoint(scratch_ / "alone", {}), scratch_ / "adapter", DType::fp32);
  EXPECT_THAT(names_in(scratch_ / "adapter"), Contains("adapter_model.safetensors"));

  FakeJob fork = fork_of(dir_);
  EXPECT_THAT(refusal(fork), HasSubstr("lora.* must be as in"));
  use_lora(fork);
  EXPECT_EQ(fork.run(1, 3).start_hash, first);
}

TEST_F(KeptFiles, AnAdapterNamesItsBaseAlsoInAFork) {
  write_base(1);
  FakeJob fork = fork_of(dir_);
  for (FakeJob* job : {&job_, &fork}) {
    use_lora(*job);
    start_from(*job, "model.init_from", base_);
    go(*job, 1, job == &fork ? 2 : 1);
    export_adapter(*open_checkpoint(job->config.run.dir, {}), scratch_ / "adapter", DType::fp32);
    EXPECT_THAT(contents_of(scratch_ / "adapter/adapter_config.json"), HasSubstr(base_.string()));
  }
}

TEST_F(KeptFiles, RanksWhoseCopiesOfTheStartingModelDifferAreRefused) {
  for (const int rank : {0, 1}) {
    InitialWeights weights(rank, 1);
    write_model_folder(scratch_ / std::to_string(rank), shape_, weights, DType::fp32, {});
  }
  const auto errors = on_threads(2, [&](World& world) {
    Config config = job_.config;
    config.model.init_from = scratch_ / std::to_string(world.rank());
    const RunFolder folder(dir_, world);
    find_start(folder, config, job_.facts, {}, world, make_cpu_backend(1)->device(), {});
  });
  EXPECT_THAT(errors, ::testing::Each(HasSubstr("reads differently on rank 1")));
}

TEST_F(KeptFiles, AReplayBeginsAtTheLastGoodCheckpointBeforeItsStepAndChangesNothing) {
  const std::string first = write_base(1);
  start_from(job_, "model.init_from", base_);
  go(job_, 2, 6);
  invert_last_byte(checkpoint(4) / shard_name(1));
  const auto before = snapshot(dir_);
  job_.tensor = 3;
  EXPECT_EQ(job_.replay(3, 7).start->counters.step, 6);
  EXPECT_EQ(job_.replay(3, 6).start->counters.step, 2);
  EXPECT_EQ(job_.replay(3, 2).weights_hash, first);
  EXPECT_TRUE(snapshot(dir_) == before);
  write_base(2);
  EXPECT_THAT(job_.replay(3, 2).error, HasSubstr("model.init_from no longer holds the weights"));
}

TEST_F(KeptFiles, AForkReplaysFromWhereItLeftAParentThatHasGoneOn) {
  go(job_, 1, 2);
  const FakeJob fork = fork_of(dir_);
  go(fork, 1, 4);
  go(job_, 1, 4);
  const FakeJob::Result result = fork.replay(2, 4);
  EXPECT_EQ(result.start->counters.step, 2);
  EXPECT_TRUE(result.start->forked);
}

TEST_F(KeptFiles, TheSettingsOfEachStepOutliveItsCheckpoints) {
  job_.config.checkpoint.keep = 1;
  for (const auto& [stop, rate] : {std::pair{3, "0.1"}, {5, "0.1"}, {7, "0.2"}}) {
    job_.stop_at = stop;
    job_.config.values["optim.lr"] = rate;
    go(job_, 1, stop < 7 ? 9 : 12);
  }
  EXPECT_EQ(read_identity(dir_).launches.size(), 2);
  EXPECT_EQ(settings_at(dir_, 5)->last_step, 9);
  EXPECT_THAT(overrides_of(*settings_at(dir_, 5)), Contains("optim.lr=0.1"));
  EXPECT_EQ(settings_at(dir_, 6)->last_step, 12);
  EXPECT_THAT(overrides_of(*settings_at(dir_, 6)), Contains("optim.lr=0.2"));
}

}  // namespace
}  // namespace lockstep::testing
