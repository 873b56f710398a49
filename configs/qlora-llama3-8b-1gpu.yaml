# QLoRA of Llama-3-8B's shape, on one GPU of 12 GB. docs/quantization.md explains it.
# Name the weights with --set model.init_from=FOLDER, and the data with --set 'data.train=[FILE]'.
extends: llama3-8b-1gpu.yaml

model:
  quantize: nf4

lora:
  rank: 16

data:
  seq_len: 2048

train:
  steps: 1000
  global_batch: 16
  recompute: full

optim:
  lr: 2e-4
  min_lr: 0
  warmup_steps: 30
  weight_decay: 0

parallel:
  offload: none

checkpoint:
  every: 100
