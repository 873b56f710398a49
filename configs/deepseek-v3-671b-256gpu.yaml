# DeepSeek-V3's shape, without its multi-token prediction, on 32 nodes of eight GPUs of 80 GB.
# `lockstep plan THIS_FILE --ranks 256` computes its memory.
extends: pretraining.yaml

model:
  family: deepseek_v3
  vocab_size: 129280
  hidden_size: 7168
  intermediate_size: 18432
  num_hidden_layers: 61
  num_attention_heads: 128
  max_position_embeddings: 4096
  initializer_range: 0.006
  q_lora_rank: 1536
  kv_lora_rank: 512
  qk_nope_head_dim: 128
  qk_rope_head_dim: 64
  v_head_dim: 128
  first_k_dense_replace: 3
  n_routed_experts: 256
  n_shared_experts: 1
  num_experts_per_tok: 8
  moe_intermediate_size: 2048
  n_group: 8
  topk_group: 4
  norm_topk_prob: true
  routed_scaling_factor: 2.5
  # The bias does the balancing. The paper's 1e-4 on each layer's sequences is this much on
  # transformers' scale, which averages the 58 layers and is 8 at balance.
  router_bias_update_rate: 1e-3
  router_aux_loss_coef: 7.25e-4
  router_aux_loss_scope: row

data:
  seq_len: 4096

train:
  global_batch: 3072
  micro_batch: 1
  recompute: full

optim:
  lr: 2.2e-4
  min_lr: 2.2e-5
  warmup_steps: 2000

parallel:
  pipeline: 8
  expert: 32
  zero_stage: 1
