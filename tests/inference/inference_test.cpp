#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>

#include "tests/end_to_end/harness/tiny_project.h"

namespace lockstep::testing {
namespace {

using ::testing::HasSubstr;

// A run that has learnt two texts and one conversation by heart.
class Inference : public ::testing::Test {
 protected:
  Inference() {
    const std::string data = project.corpus(
        "known",
        {R"({"text": "día, noche; end"})", R"({"text": "one two three"})",
         R"({"messages": [{"role": "user", "content": "?"}, {"role": "assistant", "content": "yes"}]})"});
    project.train("run", {{"data.train", data},
                          {"data.valid", data},
                          {"data.seq_len", "64"},
                          {"data.chat_template", "chatml"},
                          {"train.global_batch", "2"},
                          {"train.steps", "120"},
                          {"optim.lr", "1e-2"}});
  }

  std::string path(const std::string& name) const { return project.folder() / name; }

  JobResult greedy(std::vector<std::string> flags, const std::string& model = "run") const {
    flags.insert(flags.begin(), {"generate", path(model), "--temperature", "0"});
    return run_lockstep(flags);
  }

  TinyProject project;
};

TEST_F(Inference, EvalGivesTheValidationLossOfAnyFormOfTheModel) {
  const double expected = project.record("run").metric("valid_loss").back();
  const std::vector<std::string> data = {"--data", path("known.jsonl")};
  const auto loss_of = [&](std::vector<std::string> words, const Launch& launch = {}) {
    words.insert(words.begin(), "eval");
    words.insert(words.end(), data.begin(), data.end());
    const JobResult result = run_lockstep(words, launch);
    EXPECT_EQ(result.status, 0) << result.err;
    return nlohmann::json::parse(result.out);
  };
  const nlohmann::json line = loss_of({path("run")});
  EXPECT_EQ(line["loss"], expected);
  EXPECT_DOUBLE_EQ(line["perplexity"], std::exp(expected));
  EXPECT_EQ(loss_of({path("run/checkpoints/step-120")}), line);
  EXPECT_NEAR(loss_of({path("run/model")})["loss"], expected, 1e-6);
  EXPECT_NEAR(loss_of({path("run"), "--set", "parallel.zero_stage=3"}, {.ranks = 3})["loss"],
              expected, 1e-6);

  const nlohmann::json two = loss_of({path("run"), "--data", path("train.jsonl")});
  EXPECT_EQ(two["by_source"][path("known.jsonl")], line);
  EXPECT_EQ(two["tokens"],
            line["tokens"].get<int>() + two["by_source"][path("train.jsonl")]["tokens"].get<int>());
}

TEST_F(Inference, GenerateRecitesWhatWasLearnt) {
  EXPECT_EQ(greedy({"--prompt", "d"}).out, "ía, noche; end\n");
  EXPECT_EQ(greedy({"--prompt", "one", "--max-tokens", "4", "--echo"}).out, "one two\n");
  EXPECT_EQ(greedy({"--prompt", "d", "--stop", "; e", "--stop", "nox"}).out, "ía, noche\n");
  for (const char* model : {"run", "run/model", "run/checkpoints/step-120"}) {
    EXPECT_EQ(greedy({"--prompt", "?", "--chat"}, model).out, "yes\n") << model;
  }
  EXPECT_EQ(greedy({"--prompt", "día, n", "--prompt", "one two thr"}).out,
            "=== prompt 1, sample 1\noche; end\n=== prompt 2, sample 1\nee\n");

  project.folder().write(
      "prompts.jsonl",
      "\xEF\xBB\xBF{\"prompt\": \"one two\"}\r\n\r\n{\"input_ids\": [111, 110]}\r\n"
      R"({"prompt": "d", "conversations": [{"from": "human", "value": "?"}]})");
  std::istringstream lines(greedy({"--prompts", path("prompts.jsonl"), "--json"}).out);
  std::vector<std::string> texts;
  for (std::string line; std::getline(lines, line);) {
    const auto sample = nlohmann::json::parse(line);
    EXPECT_EQ(sample["finish"], "stop");
    texts.push_back(sample["text"]);
  }
  EXPECT_THAT(texts, ::testing::ElementsAre(" three", "e two three", "yes"));
}

TEST_F(Inference, BadRequestsAreRefusedByName) {
  project.folder().write("broken.jsonl", "{\"prompt\": \"a\"}\n{\"prompt\": 3}\n");
  project.folder().write("ids.jsonl", "{\"input_ids\": [9999]}\n");
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases = {
      {{}, "--prompt"},
      {{"--prompt", "a", "--top-p", "1.5"}, "--top-p"},
      {{"--prompt", "a", "--max-tokens", "ten"}, "--max-tokens"},
      {{"--prompt", "\xFF"}, "UTF-8"},
      {{"--prompt", std::string(3000, 'a')}, "max_position_embeddings"},
      {{"--prompt", "a", "--set", "model.hidden_size=84"}, "model.hidden_size"},
      {{"--prompts", path("broken.jsonl")}, "broken.jsonl:2"},
      {{"--prompts", path("ids.jsonl")}, "9999"}};
  for (const auto& [flags, cause] : cases) {
    const JobResult result = greedy(flags);
    EXPECT_EQ(result.status, 2) << cause;
    EXPECT_THAT(result.err, HasSubstr(cause));
    EXPECT_EQ(result.out, "");
  }
  const JobResult absent = run_lockstep({"eval", path("run"), "--data", path("absent.jsonl")});
  EXPECT_EQ(absent.status, 2);
  EXPECT_THAT(absent.err, HasSubstr("absent.jsonl"));
}

}  // namespace
}  // namespace lockstep::testing
