# The demo's model as a mixture of experts. A token goes to 2 of 8 experts, which together are as
# large as the demo's MLP.
extends: demo.yaml

model:
  family: mixtral
  intermediate_size: 192
  num_local_experts: 8
  num_experts_per_tok: 2
  rope_theta: 10000
  router_aux_loss_coef: 0.02
  router_aux_loss_scope: layer

train:
  micro_batch: auto
