# QLoRA of Llama-3-70B's shape, on one GPU of 48 GB.
extends: qlora-llama3-8b-1gpu.yaml

model:
  hidden_size: 8192
  intermediate_size: 28672
  num_hidden_layers: 80
  num_attention_heads: 64

data:
  seq_len: 1024

optim:
  lr: 1e-4

parallel:
  offload: optimizer
