# Qwen3-30B-A3B's shape, on eight GPUs of 80 GB.
# `lockstep plan THIS_FILE --ranks 8` computes its memory.
extends: pretraining.yaml

model:
  family: qwen3_moe
  vocab_size: 151936
  hidden_size: 2048
  num_hidden_layers: 48
  num_attention_heads: 32
  num_key_value_heads: 4
  head_dim: 128
  max_position_embeddings: 40960
  rope_theta: 1e6
  num_experts: 128
  num_experts_per_tok: 8
  moe_intermediate_size: 768
  norm_topk_prob: true
  # Balancing each row by itself spares a forward pass that counts the step's loads.
  router_aux_loss_scope: row

data:
  seq_len: 4096

train:
  micro_batch: 1
  recompute: full

parallel:
  expert: 8
  zero_stage: 3
