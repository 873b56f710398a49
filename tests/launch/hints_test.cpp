#include <gmock/gmock.h>

#include "config/key_hints.h"
#include "config/keys.h"

namespace lockstep::testing {
namespace {

TEST(KeyHints, OtherTrainersKeysLeadToTheOneThatMeansTheSame) {
  const std::vector<std::string> names = key_names();
  const std::pair<const char*, const char*> cases[] = {
      {"lora.r", "lora.rank"},
      {"lora_r", "lora.rank"},
      {"lora_alpha", "lora.alpha"},
      {"lora.lora_dropout", "lora.dropout"},
      {"lora.target_modules", "lora.targets"},
      {"base_model", "model.init_from"},
      {"sequence_len", "data.seq_len"},
      {"data.max_length", "data.seq_len"},
      {"val_set_size", "data.valid_fraction"},
      {"train.per_device_train_batch_size", "train.micro_batch"},
      {"micro_batch_size", "train.micro_batch"},
      {"warmup_ratio", "optim.warmup_ratio"},
      {"eval.steps", "eval.every"},
      {"train.eval_steps", "eval.every"},
      {"train.save_steps", "checkpoint.every"},
      {"beta", "dpo.beta"},
      {"optim.beta", "optim.betas"}};
  for (const auto& [typed, meant] : cases) {
    EXPECT_EQ(likeliest_key(typed, names), meant) << typed;
    EXPECT_THAT(names, ::testing::Contains(meant));
  }
}

TEST(KeyHints, AKeyWithNoCounterpartGetsNone) {
  const std::vector<std::string> names = key_names();
  for (const char* typed : {"gradient_accumulation_steps",
                            "train.gradient_accumulation_steps",
                            "logging_steps",
                            "train.logging_steps",
                            "train_on_inputs",
                            "data.train_on_inputs",
                            "tokenizer_type",
                            "rl",
                            "adapter",
                            "optimizer",
                            "model_type",
                            "eval_strategy",
                            "eval.evals_per_epoch",
                            "tf32",
                            "per_device_eval_batch_size",
                            "max_prompt_length",
                            "pad_to_sequence_len",
                            "lora.bias",
                            "load_in_4bit",
                            "packing_strategy",
                            "loss_type",
                            "dropout",
                            "every",
                            "eval.batch_size",
                            "train.max_tokens",
                            "max_tokens",
                            "min_lr_ratio"}) {
    EXPECT_EQ(likeliest_key(typed, names), std::nullopt) << typed;
  }
}

}  // namespace
}  // namespace lockstep::testing
