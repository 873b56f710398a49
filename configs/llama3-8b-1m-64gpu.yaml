# The same with rows of 1,048,576 tokens, on eight nodes of eight GPUs of 80 GB.
# `lockstep plan THIS_FILE --ranks 64` computes its memory.
extends: llama3-8b-128k-8gpu.yaml

model:
  max_position_embeddings: 1048576
  rope_scaling: {rope_type: yarn, factor: 128, original_max_position_embeddings: 8192}

data:
  seq_len: 1048576

train:
  global_batch: 4

parallel:
  tensor: 8  # divides the keys that a rank sends between nodes
  context: 8
  zero_stage: 1
