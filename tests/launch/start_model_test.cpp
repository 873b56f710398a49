#include "tests/launch/config_fixture.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFineTune =
    "run: {dir: run}\n"
    "model: {init_from: base}\n"
    "data: {train: a.jsonl, seq_len: 16}\n"
    "train: {steps: 1}\n";

class StartModel : public ConfigTest {
 protected:
  StartModel() { write_waves(scratch / "base"); }
};

TEST_F(StartModel, ItsShapeIsTheDefault) {
  EXPECT_EQ(load(kFineTune).model.shape, odd_shape());
  ModelShape longer = odd_shape();
  longer.rope_theta = 1e6;
  longer.max_position_embeddings = 128;
  EXPECT_EQ(load(kFineTune, {"model={hidden_size: 12, rope_theta: 1e6}", "data.seq_len=128",
                             "model.max_position_embeddings=128"})
                .model.shape,
            longer);
  expect_refused([&] { load(kFineTune, {"data.seq_len=128"}); }, {"max_position_embeddings (64)"});
}

TEST_F(StartModel, AKeyThatContradictsItsTensorsIsRefused) {
  for (const std::string set : {"model.vocab_size=38", "model.num_key_value_heads=3",
                                "model.tie_word_embeddings=true", "model.attention_bias=false"}) {
    expect_refused([&] { load(kFineTune, {set}); }, {set, "but the model of", "base"});
  }
}

TEST_F(StartModel, ItsTokenizerIsTheDefault) {
  EXPECT_EQ(load(kFineTune).data.tokenizer, "bytes");
  const fs::path tokenizer = scratch.write("base/tokenizer.json", "{}");
  EXPECT_EQ(load(kFineTune).data.tokenizer, tokenizer);
  EXPECT_EQ(load(kFineTune, {"data.tokenizer=bytes"}).data.tokenizer, "bytes");
}

TEST_F(StartModel, OnlyANewRunNeedsItsFolder) {
  scratch.write("base/tokenizer.json", "{}");
  const Config first = load(kFineTune);
  fs::remove_all(scratch / "base");
  expect_bad_file(kFineTune, {"job.yaml:2: model.init_from", "does not exist"});

  const fs::path resolved = scratch.write("run/config.yaml", first.yaml);
  EXPECT_EQ(load_config(resolved).yaml, first.yaml);
  EXPECT_EQ(load(kFineTune).yaml, first.yaml);
}

}  // namespace
}  // namespace lockstep::testing
