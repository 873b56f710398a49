# Llama-3-8B's shape, on eight GPUs of 80 GB.
# Computed, not measured: 18.1 GB of state and 36.5 GB of activations on each.
extends: llama3-8b-1gpu.yaml

train:
  micro_batch: 2

parallel:
  zero_stage: 3
  offload: none
