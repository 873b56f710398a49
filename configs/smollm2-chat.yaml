# Fine-tunes SmolLM2-135M-Instruct on a few conversations; see docs/guides/fine-tune.md.
model:
  init_from: HuggingFaceTB/SmolLM2-135M-Instruct   # with its tokenizer and chat template

data:
  train: [smollm2-chat/train.jsonl]
  valid: [smollm2-chat/valid.jsonl]
  seq_len: 256   # as long as the longest conversation, or longer

train:
  epochs: 4
  global_batch: 2

optim:
  lr: 2e-4
  warmup_steps: 2
  weight_decay: 0

eval:
  every: 6

checkpoint:
  every: 0   # only by time, and at the end
