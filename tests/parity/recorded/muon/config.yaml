{
  "model": {
    "init_from": "model"
  },
  "data": {
    "train": [
      "train.jsonl"
    ],
    "valid": [
      "valid.jsonl"
    ],
    "seq_len": 33,
    "packing": "split",
    "shuffle": false
  },
  "train": {
    "steps": 10,
    "global_batch": 3,
    "precision": "fp32"
  },
  "optim": {
    "min_lr": 1e-05,
    "warmup_steps": 3,
    "schedule": "cosine",
    "betas": [
      0.9,
      0.95
    ],
    "eps": 1e-08,
    "weight_decay": 0.1,
    "grad_clip": 1.0,
    "lr": 0.003,
    "name": "muon",
    "muon": {}
  }
}
