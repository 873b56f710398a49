# Llama-3-70B's shape, on eight nodes of eight GPUs of 80 GB. See docs/guides/scale-out.md.
extends: llama3-8b-1gpu.yaml

model:
  hidden_size: 8192
  intermediate_size: 28672
  num_hidden_layers: 80
  num_attention_heads: 64

train:
  global_batch: 1024

optim:
  lr: 1.5e-4
  min_lr: 1.5e-5

parallel:
  tensor: 8
  pipeline: 4
  zero_stage: 1
  offload: none
