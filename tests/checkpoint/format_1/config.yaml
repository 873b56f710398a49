# The run in run/ was stopped after step 4 on two ranks. It must never be written anew.
run: {dir: run, device: cpu, threads: 1, peak_tflops: 0.1, seed: 7}
model:
  vocab_size: 257
  hidden_size: 6
  intermediate_size: 7
  num_hidden_layers: 1
  num_attention_heads: 3
  num_key_value_heads: 1
  tie_word_embeddings: true
  dropout: 0.1
data: {train: [train.jsonl], seq_len: 13}
train: {steps: 8, global_batch: 5, precision: fp32, reproducible: true}
optim: {lr: 3e-2, eps: 1e-5, warmup_steps: 2, total_steps: 8}
