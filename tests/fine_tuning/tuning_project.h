#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "model/token_tables.h"
#include "model_io/model_folder.h"
#include "tests/end_to_end/harness/tiny_project.h"
#include "tests/hub/model_fixture.h"
#include "tests/tokenizer/made_tokenizers.h"

namespace lockstep::testing {

namespace fs = std::filesystem;
using nlohmann::json;
using ::testing::HasSubstr;

// After <s>, </s> and the bytes.
constexpr int64_t kImStart = 258;
constexpr int64_t kImEnd = 259;
constexpr int64_t kChatTokens = 260;
constexpr int64_t kTunedWidth = 32;

struct BaseModel {
  int64_t vocab_size = kChatTokens;
  bool tied = false;
  std::set<int64_t> zero_rows;  // of the embedding and the head
  std::set<int64_t> equal_rows;
  std::string more_tokens;  // added after the markers, each starting with a comma
  DType dtype = DType::fp32;
  bool sparse = false;
};

class BaseWeights final : public WeightSource {
 public:
  explicit BaseWeights(const BaseModel& base) : base_(base) {}

  void read(const Parameter& parameter, int64_t first, std::span<float> values) override {
    drawn_.read(parameter, first, values);
    if (!is_token_table(parameter)) return;
    for (int64_t i = first; i < first + std::ssize(values); ++i) {
      if (base_.zero_rows.contains(i / kTunedWidth)) values[i - first] = 0;
      if (base_.equal_rows.contains(i / kTunedWidth)) values[i - first] = i % 2 ? 0.2F : -0.2F;
    }
  }

 private:
  const BaseModel& base_;
  InitialWeights drawn_{7, 0.2};
};

// Fine-tunes a small model, whose tokenizer has ChatML's markers, on a chat.
class FineTuning : public ::testing::Test {
 protected:
  FineTuning() {
    project_.folder().write(project_.config().filename(),
                            "run: {device: cpu, threads: 1, peak_tflops: 0.1}\n"
                            "model: {init_from: base}\n"
                            "data: {train: [chat.jsonl], valid: [chat.jsonl], seq_len: 32}\n"
                            "train: {steps: 3, global_batch: 3, precision: fp32}\n"
                            "optim: {lr: 1e-2, eps: 1e-5}\n");
    project_.corpus("chat", {R"({"messages": [{"role": "user", "content": "Hi"},)"
                             R"( {"role": "assistant", "content": "Ho"}]})"});
  }

  std::string path(const std::string& name) const { return project_.folder() / name; }

  void write_base(const BaseModel& base, const std::string& name = "base") const {
    TokenizerParts parts = byte_level_parts();
    parts.added_tokens = R"(, {"content": "<|im_start|>", "special": true},)"
                         R"({"content": "<|im_end|>", "special": true})" +
                         base.more_tokens;
    parts.companions["chat_template.jinja"] =
        "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}"
        "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}";
    ModelShape shape{.vocab_size = base.vocab_size,
                     .hidden_size = kTunedWidth,
                     .intermediate_size = 45,
                     .num_hidden_layers = 2,
                     .num_attention_heads = 4,
                     .num_key_value_heads = 2,
                     .head_dim = 8,
                     .max_position_embeddings = 64,
                     .tie_word_embeddings = base.tied};
    if (base.sparse) {
      shape.family = "deepseek_v3";
      shape.num_key_value_heads = 4;
      shape.kv_lora_rank = shape.qk_nope_head_dim = shape.qk_rope_head_dim = shape.v_head_dim = 8;
      shape.moe_intermediate_size = 11;
      shape.n_shared_experts = 1;
      shape.num_experts = 3;
      shape.num_experts_per_tok = 2;
      shape.norm_topk_prob = true;
    }
    BaseWeights weights(base);
    write_model_folder(path(name), shape, weights, base.dtype,
                       {.eos_ids = {1}, .files = parts.files().texts});
  }

  Settings preferring() const {
    const std::string pairs = project_.corpus(
        "pairs", {R"({"prompt": "<|im_start|>a", "chosen": "b<|im_end|>", "rejected": "cc"})",
                  R"({"prompt": "d", "chosen": "bb", "rejected": "<|im_start|>c"})",
                  R"({"prompt": "ef", "chosen": "b", "rejected": "c"})"});
    return {{"train.objective", "dpo"},
            {"data.train", pairs},
            {"data.valid", pairs},
            {"data.parse_special_tokens", "true"}};
  }

  static json output_of(const std::vector<std::string>& words, const Launch& launch = {}) {
    const JobResult result = run_lockstep(words, launch);
    require(result.status == 0, "status {}:\n{}", result.status, result.err);
    return result.out.empty() ? json() : json::parse(result.out);
  }
  json evaluate(const std::string& model, const std::string& data = "chat.jsonl",
                const Launch& launch = {}) const {
    return output_of({"eval", path(model), "--data", path(data)}, launch);
  }
  double loss_of(const std::string& model) const { return evaluate(model).at("loss"); }
  json reply_of(const std::string& model) const {
    return output_of({"generate", path(model), "--chat", "--prompt", "Hi", "--temperature", "0",
                      "--max-tokens", "8", "--json"});
  }

  std::vector<float> tensor_of(const std::string& model, const Parameter& parameter) const {
    std::vector<float> values(parameter.size());
    open_model_weights(path(model))->read(parameter, 0, values);
    return values;
  }
  std::vector<float> row_of(const std::string& model, const char* table, int64_t id) const {
    std::vector<float> row(kTunedWidth);
    const Parameter whole{table, {read_model_shape(path(model)).vocab_size, kTunedWidth}};
    open_model_weights(path(model))->read(whole, id * kTunedWidth, row);
    return row;
  }

  void expect_refusal(const Settings& settings, const std::string& cause) const {
    const JobResult result = project_.try_train("refused", settings);
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.err, HasSubstr(cause));
  }

  TinyProject project_;
};

}  // namespace lockstep::testing
