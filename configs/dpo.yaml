# A chat model learns which of two replies is better. docs/post-training.md explains it.
# As it stands it takes the model that docs/guides/fine-tune.md downloads, and a few sample pairs.
model:
  init_from: HuggingFaceTB/SmolLM2-135M-Instruct   # also the reference

dpo:
  beta: 0.1

data:
  train: [smollm2-chat/pairs.jsonl]
  seq_len: 1024      # a row holds the prompt twice, and both replies

train:
  objective: dpo
  epochs: 1
  global_batch: 8

optim:
  lr: 1e-6
  weight_decay: 0
