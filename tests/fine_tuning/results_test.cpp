// What a fine-tuning run leaves, and what the commands make of it.
#include <cmath>

#include "tests/fine_tuning/tuning_project.h"

namespace lockstep::testing {
namespace {

class TunedModel : public FineTuning {
 protected:
  json type_of(const std::string& model) const {
    return json_in(path(model) + "/config.json")["torch_dtype"];
  }
  std::string base_of(const std::string& adapter) const {
    return json_in(path(adapter) + "/adapter_config.json")["base_model_name_or_path"];
  }
};

TEST_F(TunedModel, ASmallUpdateIsNotRoundedAway) {
  write_base({.dtype = DType::bf16});
  const double before = loss_of("base");
  for (const char* rank : {"0", "4"}) {
    SCOPED_TRACE(rank);
    const Settings settings = {{"lora.rank", rank}, {"optim.lr", "2e-5"}};
    const std::string run = std::string("bf16-") + rank;
    const double gain = before - project_.train(rank, settings).metric("valid_loss").back();
    project_.train(run, with(settings, {{"train.precision", "bf16"}}));
    EXPECT_EQ(type_of(run + "/model"), "float32");
    EXPECT_NEAR(before - loss_of(run + "/model"), gain, 0.05 * gain);

    output_of({"export", path(run), path("usual")});
    output_of({"export", path(run), path("rounded"), "--dtype", "bf16"});
    EXPECT_EQ(type_of("usual"), "float32");
    EXPECT_LT(before - loss_of("rounded"), 0.8 * gain);
  }
  EXPECT_NEAR(loss_of("bf16-4"), loss_of("bf16-4/model"), 1e-6);
}

TEST_F(TunedModel, ALargeUpdateIsExportedInTheTrainingPrecision) {
  write_base({.dtype = DType::bf16});
  project_.train("run", {{"train.precision", "bf16"}, {"optim.lr", "0.05"}});
  EXPECT_EQ(type_of("run/model"), "bfloat16");

  // With the start gone, nothing shows how large the update is.
  fs::remove_all(path("base"));
  output_of({"export", path("run"), path("later")});
  EXPECT_EQ(type_of("later"), "float32");
}

TEST_F(TunedModel, AnAdapterServesAsAModelAndAlwaysHasItsBase) {
  write_base({.tied = true, .dtype = DType::bf16});
  const Settings lora = {{"lora", "{rank: 2, modules_to_save: [lm_head, norm]}"}};
  const double first = project_.train("first", lora).metric("valid_loss").back();
  EXPECT_EQ(base_of("first/adapter"), path("base"));
  EXPECT_NEAR(loss_of("first/adapter"), first, 1e-5);

  // No folder holds this one's base, which has the first adapter merged in.
  const RunRecord second =
      project_.train("second", with(lora, {{"model.init_from", path("first/adapter")}}));
  EXPECT_NEAR(second.metric("loss").front(), first, 1e-5);
  EXPECT_TRUE(fs::equivalent(base_of("second/adapter"), path("second/adapter/base_model")));
  fs::rename(path("second/adapter"), path("moved"));
  EXPECT_NEAR(loss_of("moved"), second.metric("valid_loss").back(), 1e-5);

  project_.train("fork", with(lora, {{"run.fork_from", path("first")},
                                     {"model.init_from", "null"},
                                     {"train.steps", "4"}}));
  EXPECT_EQ(base_of("fork/adapter"), path("base"));

  write_base({.tied = true, .zero_rows = {200}});
  for (int time = 0; time < 2; ++time)
    output_of({"export", path("first"), path("late"), "--adapter"});
  EXPECT_EQ(type_of("late/base_model"), "bfloat16");
  EXPECT_NEAR(loss_of("late"), first, 1e-5);

  fs::remove_all(path("base"));
  expect_refusal({{"model.init_from", path("first/adapter")}}, "base_model_name_or_path");
}

TEST_F(TunedModel, AnotherWeightOfTheAuxiliaryLossMakesNoOtherBase) {
  write_base({.sparse = true});
  project_.train("run", {{"lora.rank", "2"}, {"model.router_aux_loss_coef", "0.01"}});
  EXPECT_EQ(base_of("run/adapter"), path("base"));
}

TEST_F(TunedModel, AForkMovesRoutersBiasesAsItsParentDid) {
  write_base({.sparse = true});
  for (const std::string rate : {"auto", "0.05"}) {
    SCOPED_TRACE(rate);
    const Settings tuning = {{"model.router_bias_update_rate", rate},
                             {"optim.schedule", "constant"}};
    project_.train(rate + "-parent", with(tuning, {{"train.steps", "1"}}));
    const Settings fork = {{"run.fork_from", path(rate + "-parent")},
                           {"model.init_from", "null"},
                           {"optim.schedule", "constant"}};
    project_.train(rate + "-fork", with(fork, {{"train.steps", "2"}}));
    fs::remove_all(path(rate + "-parent"));
    EXPECT_EQ(project_.train(rate + "-fork", fork).weights_hash(),
              project_.train(rate, tuning).weights_hash());
  }
}

TEST_F(TunedModel, EvalScoresPairs) {
  write_base({});
  const RunRecord run = project_.train("run", with(preferring(), {{"train.steps", "8"}}));
  const json line = evaluate("run", "pairs.jsonl", {.ranks = 2});
  EXPECT_EQ(line["pairs"], 3);
  EXPECT_NEAR(line["dpo_loss"], run.metric("valid_loss").back(), 1e-5);
  for (const std::string figure : {"reward_margin", "reward_accuracy", "reward_chosen"}) {
    EXPECT_NEAR(line[figure], run.metric("valid_" + figure).back(), 1e-5) << figure;
  }

  // A plain model has no reference. Its loss is that of the chosen replies.
  project_.corpus("one", {R"({"prompt": "ef", "chosen": "b", "rejected": "ccc"})"});
  project_.corpus("chosen", {R"({"prompt": "ef", "completion": "b"})"});
  project_.corpus("rejected", {R"({"prompt": "ef", "completion": "ccc"})"});
  const json all = output_of({"eval", path("run/model"), "--data", path("one.jsonl"), "--data",
                              path("chosen.jsonl"), "--data", path("rejected.jsonl")});
  const json& sources = all["by_source"];
  const json& pair = sources[path("one.jsonl")];
  const double chosen = sources[path("chosen.jsonl")]["loss"];
  const double rejected = sources[path("rejected.jsonl")]["loss"];
  EXPECT_NEAR(pair["loss"], chosen, 1e-5);
  EXPECT_NEAR(pair["log_probability_margin"], 4 * rejected - 2 * chosen, 1e-4);
  EXPECT_EQ(pair["accuracy"], 1);
  EXPECT_FALSE(pair.contains("dpo_loss"));
}

TEST_F(TunedModel, PairsWhoseRepliesAreCutAwayCountForNothing) {
  write_base({});
  const std::string whole = R"({"prompt": "ef", "chosen": "b", "rejected": "c"})";
  const std::string cut =
      R"({"prompt": ")" + std::string(40, 'p') + R"(", "chosen": "b", "rejected": "c"})";
  const auto train_on = [&](const std::string& name, const std::vector<std::string>& pairs) {
    const std::string data = project_.corpus(name, pairs);
    return project_.train(name, {{"train.objective", "dpo"},
                                 {"data.train", data},
                                 {"data.valid", data},
                                 {"data.overlong", "truncate"}});
  };
  const RunRecord mixed = train_on("mixed", {cut, whole, cut});
  const RunRecord alone = train_on("alone", {whole});
  EXPECT_EQ(mixed.metric("valid_reward_accuracy").back(), 1);
  EXPECT_NEAR(mixed.metric("valid_loss").back(), alone.metric("valid_loss").back(), 1e-5);
  EXPECT_NEAR(mixed.metric("loss").back(), alone.metric("loss").back(), 1e-5);
}

}  // namespace
}  // namespace lockstep::testing
