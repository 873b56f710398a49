// Models whose count of rows is not that of the tokens.
#include "tests/fine_tuning/tuning_project.h"

namespace lockstep::testing {
namespace {

class RowsAndTokens : public FineTuning {
 protected:
  Settings with_new_token() const {
    write_base({.more_tokens = R"(, {"content": "<tide>"})"});
    const std::string text = project_.corpus("tide", {R"({"text": "a <tide> b"})"});
    return {{"data.train", text}, {"data.valid", text}};
  }
  Settings taught_by(const std::string& teacher) const {
    return {{"train.objective", "distill"}, {"distill.teacher", path(teacher)}, {"optim.lr", "0"}};
  }
};

TEST_F(RowsAndTokens, AnAddedTokenGetsTheMeanRowInBothTables) {
  const Settings settings = with(with_new_token(), {{"optim.lr", "0"}});
  project_.train("grown", with(settings, {{"parallel.tensor", "2"}}), {.ranks = 2});
  EXPECT_EQ(read_model_shape(path("grown/model")).vocab_size, kChatTokens + 1);
  for (const char* table : {kEmbeddingTable, kHeadTable}) {
    const std::vector<float> before = tensor_of("base", {table, {kChatTokens, kTunedWidth}});
    std::vector<float> expected = before;
    expected.resize(before.size() + kTunedWidth);
    for (size_t i = 0; i < before.size(); ++i) {
      expected[before.size() + i % kTunedWidth] += before[i] / kChatTokens;
    }
    EXPECT_THAT(tensor_of("grown/model", {table, {kChatTokens + 1, kTunedWidth}}),
                ::testing::Pointwise(::testing::FloatNear(1e-6), expected));
  }

  project_.train("padded", with(settings, {{"model.vocab_size", "320"}}));
  EXPECT_EQ(read_model_shape(path("padded/model")).vocab_size, 320);
  expect_refusal(with(settings, {{"model.vocab_size", "259"}}), "but the model of");
}

TEST_F(RowsAndTokens, LoraTrainsNewRowsAndItsAdapterBringsThem) {
  const RunRecord run = project_.train("run", with(with_new_token(), {{"lora.rank", "2"}}));
  const json config = run.json("adapter/adapter_config.json");
  EXPECT_EQ(config["trainable_token_indices"]["lm_head"], json({kChatTokens}));
  EXPECT_EQ(config["base_model_name_or_path"], path("base"));
  EXPECT_NEAR(evaluate("run/adapter", "tide.jsonl")["loss"], run.metric("valid_loss").back(), 1e-5);

  fs::remove_all(path("run/kept/start"));
  EXPECT_NEAR(evaluate("run", "tide.jsonl")["loss"], run.metric("valid_loss").back(), 1e-5);
}

// As in gemma-3-1b, whose adapters would otherwise not fit it, and whose larger kin have spare
// rows.
TEST_F(RowsAndTokens, AnImagePlaceholderNeedsNoRow) {
  const std::string placeholder = R"(, {"content": "<image_soft_token>", "special": true})";
  write_base({.more_tokens = placeholder});
  write_base({.vocab_size = 272, .more_tokens = placeholder}, "teacher");
  const RunRecord run = project_.train("run", {{"lora.rank", "2"}});
  EXPECT_EQ(read_model_shape(path("run/model")).vocab_size, kChatTokens);
  EXPECT_FALSE(run.json("adapter/adapter_config.json").contains("trainable_token_indices"));
  project_.train("student", taught_by("teacher"));
  EXPECT_EQ(read_model_shape(path("student/model")).vocab_size, kChatTokens);
}

// The three have the same weights, but for their spare rows.
TEST_F(RowsAndTokens, ATeacherMayDifferInSpareRows) {
  write_base({.vocab_size = 264});
  write_base({.vocab_size = 272}, "longer");
  write_base({}, "shorter");
  EXPECT_THAT(project_.train("cut", taught_by("longer")).metric("kl"),
              ::testing::Each(::testing::DoubleNear(0, 1e-6)));

  const Settings shorter = with(taught_by("shorter"), {{"distill.direction", "reverse"}});
  const RunRecord run = project_.train("filled", shorter);
  EXPECT_GT(run.metric("kl").front(), 1e-4);
  EXPECT_LT(run.metric("kl").front(), 0.1);
  expect_matches(project_.train("split", with(shorter, {{"parallel.tensor", "2"}}), {.ranks = 2}),
                 run);
}

TEST_F(RowsAndTokens, AStudentNeedsRowsForItsTeachersTokens) {
  write_base({});
  write_base({.vocab_size = 272, .more_tokens = R"(, {"content": "<tide>"})"}, "teacher");
  expect_refusal(taught_by("teacher"), "there are 261 tokens");

  project_.train("grown", with(taught_by("teacher"), {{"data.tokenizer", path("teacher")}}));
  EXPECT_EQ(read_model_shape(path("grown/model")).vocab_size, 261);
}

}  // namespace
}  // namespace lockstep::testing
