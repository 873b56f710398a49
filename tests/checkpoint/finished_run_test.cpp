// Launching a run that has no step left.
#include "tests/checkpoint/real_run.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

class FinishedRun : public RealRun {
 protected:
  FinishedRun() { base_["train.steps"] = "2"; }

  void expect_refused(const Settings& changes) const {
    const auto before = snapshot(run_.folder());
    const JobResult result = try_train(1, changes);
    EXPECT_EQ(result.status, 2) << result.err;
    for (const auto& change : changes) EXPECT_THAT(result.err, HasSubstr(change.first + " was "));
    EXPECT_TRUE(snapshot(run_.folder()) == before);
  }

  void expect_left_alone(const Settings& changes, int ranks = 1) const {
    const auto before = snapshot(run_.folder());
    const JobResult result = try_train(ranks, changes);
    EXPECT_EQ(result.status, 0);
    EXPECT_THAT(result.err, HasSubstr("already finished"));
    EXPECT_TRUE(snapshot(run_.folder()) == before);
  }

  void expect_written_again(const std::string& folder, const std::function<void()>& damage,
                            int ranks = 1) const {
    const auto whole = snapshot(run_.folder() / folder);
    const std::string summary = contents_of(run_.folder() / "summary.json");
    damage();
    const JobResult result = try_train(ranks);
    ASSERT_EQ(result.status, 0) << result.err;
    EXPECT_THAT(result.err, AllOf(HasSubstr("writing it again"), Not(HasSubstr("already"))));
    EXPECT_TRUE(snapshot(run_.folder() / folder) == whole);
    EXPECT_EQ(contents_of(run_.folder() / "summary.json"), summary);
  }

  static void cut_short(const fs::path& file) { fs::resize_file(file, fs::file_size(file) / 2); }

  const fs::path model_ = run_.folder() / "model";
};

TEST_F(FinishedRun, RefusesOtherSettingsNamingEach) {
  base_["train.precision"] = "fp16";  // which auto is on no processor
  base_["optim.loss_scale.initial"] = "1024";
  train(1);
  expect_refused({{"optim.lr", "1e-2"}, {"optim.warmup_ratio", "0.5"}});
  expect_refused(steps(1));
  expect_refused({{"train.precision", "auto"}});
  // Killed before its summary, it has no step left either.
  fs::rename(run_.folder() / "summary.json", project_.folder() / "summary.json");
  expect_refused({{"optim.lr", "1e-2"}});
  fs::rename(project_.folder() / "summary.json", run_.folder() / "summary.json");
  fs::remove_all(checkpoints_);
  expect_refused({{"optim.lr", "1e-2"}});
  expect_left_alone({});
}

TEST_F(FinishedRun, TakesAnotherLayoutOrMachineForTheSameRun) {
  base_["train.precision"] = "auto";
  train(1);
  replace_text(run_.folder() / "run.json", R"("train.precision": ")", R"("train.precision": "x)");
  expect_left_alone({{"train.micro_batch", "2"}, {"parallel.zero_stage", "3"}});
}

TEST_F(FinishedRun, GoesOnWithOtherSettingsIfItIsExtended) {
  train(1);
  const Settings longer = with(steps(3), {{"optim.lr", "1e-2"}});
  train(1, longer);
  EXPECT_GT(run_.metric("lr").at(2), 9e-3);
  expect_left_alone(longer);
}

TEST_F(FinishedRun, WritesAModelAgainThatIsGoneOrCutShort) {
  train(1);
  expect_written_again(
      "model", [&] { fs::remove_all(model_); }, 2);
  expect_written_again("model", [&] { cut_short(model_ / "model.safetensors"); });
  expect_written_again("model", [&] { fs::remove(model_ / "model.safetensors"); });
  expect_written_again("model", [&] { cut_short(model_ / "config.json"); });
  expect_written_again("model", [&] { fs::remove(model_ / "tokenizer.json"); });
}

TEST_F(FinishedRun, WritesItsAdaptersAgainToo) {
  base_["lora.rank"] = "2";
  base_["model.init_from"] = project_.train("base", steps(1)).folder() / "checkpoints/step-1";
  train(1);
  expect_left_alone({});
  for (const char* file : {"adapter_model.safetensors", "base_model/model.safetensors"}) {
    expect_written_again("adapter", [&] { cut_short(run_.folder() / "adapter" / file); });
  }
}

TEST_F(FinishedRun, KeepsWhatTheUserDidToItsModel) {
  train(1);
  project_.folder().write(model_ / "generation_config.json", "{}");
  project_.folder().write(model_ / "notes.json", "mine");
  expect_left_alone({});
  cut_short(model_ / "model.safetensors");
  train(1, steps(3));
  EXPECT_EQ(contents_of(run_.folder() / "damaged-model/notes.json"), "mine");
  EXPECT_FALSE(run_.weights().empty());
}

TEST_F(FinishedRun, SaysSoIfNothingIsLeftToWriteTheModelFrom) {
  train(1);
  for (const fs::path& folder : {model_, checkpoints_}) fs::remove_all(folder);
  const JobResult result = try_train(1);
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.err, HasSubstr("no checkpoint left"));
}

}  // namespace
}  // namespace lockstep::testing
