# What the GPU configs share. It has no model, so it does not run by itself.
run:
  device: cuda

data:
  # Records of `input_ids` from your tokenizer; `text` records would be read as bytes.
  # Name yours with --set 'data.train=[/data/*.jsonl]'.
  train: [corpus/*.jsonl]
  seq_len: 1024

train:
  steps: 20_000
  global_batch: 512
  precision: bf16

optim:
  warmup_steps: 700

checkpoint:
  every: 1000
