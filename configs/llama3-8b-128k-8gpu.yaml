# Llama-3-8B's shape with rows of 131,072 tokens, on eight GPUs of 80 GB.
# `lockstep plan THIS_FILE --ranks 8` computes its memory. See docs/guides/long-context.md.
extends: llama3-8b-8gpu.yaml

model:
  max_position_embeddings: 131072
  rope_scaling: {rope_type: yarn, factor: 16, original_max_position_embeddings: 8192}

data:
  seq_len: 131072

train:
  steps: 1000
  global_batch: 32
  micro_batch: 1
  recompute: full

optim:
  lr: 2e-5
  min_lr: 2e-6
  warmup_steps: 50

parallel:
  context: 8
