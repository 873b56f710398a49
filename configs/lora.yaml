# Fine-tunes adapters on a Hugging Face model. docs/lora.md explains it.
# As it stands it takes the model that docs/guides/fine-tune.md downloads, and a few sample chats.
model:
  init_from: HuggingFaceTB/SmolLM2-135M-Instruct

lora:
  rank: 16
  alpha: 32

data:
  train: [smollm2-chat/train.jsonl]
  seq_len: 1024

train:
  epochs: 2
  global_batch: 8

optim:
  lr: 2e-4
  warmup_steps: 10
  weight_decay: 0
