# A small mixture of experts on the demo's text. A token goes to 2 of 16 experts, which together
# are as large as the dense model's MLP.
extends: demo-dense.yaml

model:
  family: mixtral
  intermediate_size: 96
  num_local_experts: 16
  num_experts_per_tok: 2
  rope_theta: 10000
  router_aux_loss_coef: 0.02
  router_aux_loss_scope: layer

train:
  micro_batch: auto
