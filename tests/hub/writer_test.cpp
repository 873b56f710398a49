#include "tests/hub/hub_fixture.h"

namespace lockstep::testing {
namespace {

TEST_F(Hub, EveryDtypeReadsBackShardedOrNot) {
  for (const DType dtype : {DType::fp32, DType::bf16, DType::fp16}) {
    for (const int64_t shard_bytes : {int64_t{1500}, kModelShardBytes}) {
      write_waves(model, odd_shape(), dtype, {}, shard_bytes);
      EXPECT_EQ(read_model_shape(model), odd_shape());
      expect_waves(dtype);
    }
    EXPECT_THAT(names_in(model),
                ElementsAre("config.json", "generation_config.json", "model.safetensors"));
  }
  EXPECT_THAT(names_in(scratch.path()), ElementsAre("model"));
}

TEST_F(Hub, TheIndexDescribesShardsWithinTheLimit) {
  write_waves(model, odd_shape(), DType::bf16, {}, 1500);
  const json index = json_in(model / "model.safetensors.index.json");
  size_t total = 0;
  for (const auto& [name, file] : index["weight_map"].items()) {
    const RawFile shard(contents_of(model / file.get<std::string>()));
    EXPECT_LE(shard.data.size(), 1500);
    EXPECT_EQ(shard.header["__metadata__"]["format"], "pt");
    EXPECT_EQ(shard.header.at(name)["dtype"], "BF16");
    total += shard.values(name).size();
  }
  EXPECT_EQ(index["weight_map"].size(), 3 + 2 * 13);
  EXPECT_EQ(index["metadata"]["total_size"], total);
}

TEST_F(Hub, ConfigIsWrittenInTheFormThatBothVersionsRead) {
  write_waves(model, odd_shape(), DType::bf16, {.bos_id = 37, .eos_ids = {36, 256}});
  const json config = json_in(model / "config.json");
  EXPECT_EQ(config["rope_theta"], 500000);
  EXPECT_FALSE(config.contains("rope_parameters"));
  EXPECT_EQ(config["torch_dtype"], "bfloat16");
  EXPECT_TRUE(config.at("bos_token_id").is_null());
  EXPECT_TRUE(config.at("pad_token_id").is_null());
  EXPECT_EQ(config["eos_token_id"], 36);
  EXPECT_EQ(json_in(model / "generation_config.json")["eos_token_id"], 36);
}

TEST_F(Hub, TheOriginsTokenizerIsCarriedOverAndItsIdsOutlastIt) {
  scratch.write("origin/config.json",
                R"({"bos_token_id": 1, "eos_token_id": [2, 3], "pad_token_id": -1})");
  scratch.write("origin/generation_config.json", R"({"top_k": 5})");
  fs::create_symlink(scratch.write("blob", "words"), scratch / "origin/tokenizer.json");
  const TokenFacts tokens = read_token_facts(scratch / "origin");
  EXPECT_EQ(tokens.pad_id, std::nullopt);
  write_waves(model, odd_shape(), DType::fp32, tokens);
  EXPECT_EQ(contents_of(model / "tokenizer.json"), "words");
  EXPECT_FALSE(fs::is_symlink(model / "tokenizer.json"));
  EXPECT_EQ(json_in(model / "generation_config.json")["top_k"], 5);
  EXPECT_EQ(json_in(model / "config.json")["eos_token_id"], json({2, 3}));

  fs::remove_all(scratch / "origin");
  write_waves(scratch / "later", odd_shape(), DType::fp32, tokens);
  EXPECT_EQ(json_in(scratch / "later/config.json")["eos_token_id"], json({2, 3}));
}

TEST_F(Hub, OnlyAnEmptyFolderOrOurOwnModelIsReplaced) {
  scratch.write("notes/config.json", "mine");
  expect_refused([&] { write_waves(scratch / "notes"); }, {"notes", "left as it is"});
  expect_refused([&] { write_waves(scratch / "notes/config.json"); }, {"is a file"});
  expect_refused([&] { write_waves("."); }, {"working directory"});
  EXPECT_EQ(contents_of(scratch / "notes/config.json"), "mine");

  fs::create_directory(model);
  write_waves(model / "");
  scratch.write("model/card/README.md", "added");
  write_waves(model, odd_shape(), DType::bf16);
  expect_waves(DType::bf16);
  EXPECT_EQ(contents_of(model / "card/README.md"), "added");

  RawFile downloaded = raw();
  downloaded.header["__metadata__"].erase("writer");
  store(downloaded.bytes());
  expect_refused([&] { write_waves(model); }, {"left as it is"});
}

TEST_F(Hub, AddedFilesSurviveAWriterKilledBetweenItsRenames) {
  write_waves(model);
  scratch.write(model / "notes.txt", "mine");
  std::filesystem::create_directory(scratch / ".model.partial");
  std::filesystem::rename(model, scratch / ".model.partial/earlier");
  write_waves(model);
  EXPECT_TRUE(std::filesystem::exists(model / "notes.txt"));
}

TEST_F(Hub, AFailedWriteLeavesTheEarlierModelAndNothingElse) {
  write_waves(model);
  scratch.write(".model.partial/1/model.safetensors", "left by a killed writer");
  WaveWeights huge(1e6);
  expect_refused([&] { write_model_folder(model, odd_shape(), huge, DType::fp16, {}); },
                 {kEmbedding.name, "too large for fp16"});
  expect_waves();
  EXPECT_THAT(names_in(scratch.path()), ElementsAre("model"));
}

}  // namespace
}  // namespace lockstep::testing
