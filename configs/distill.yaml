# A small new model learns from a larger one. docs/post-training.md explains it.
# As it stands it takes the model that docs/guides/fine-tune.md downloads, and a few sample chats.
model:
  hidden_size: 256
  num_hidden_layers: 6
  num_attention_heads: 4
  tie_word_embeddings: true
  # Set vocab_size too if the teacher's is larger than its tokenizer's, as Qwen's is.

distill:
  teacher: HuggingFaceTB/SmolLM2-135M-Instruct   # or a folder, a run or a checkpoint
  direction: forward
  temperature: 2
  weight: 0.9        # the rest is the cross-entropy of the data's own tokens

data:
  train: [smollm2-chat/train.jsonl]
  tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct   # the teacher's
  seq_len: 512

train:
  objective: distill
  steps: 2000
  global_batch: 8

optim:
  lr: 1e-3
  warmup_steps: 100
