# The same run on two nodes. Tokens go to experts only inside a node.
extends: qwen3-30b-a3b-8gpu.yaml

train:
  recompute_layers: 8

parallel:
  zero_stage: 2
