"""PyTorch on a workload, with no other package. Prints its timings as JSON."""

import argparse
import json
import time
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from bench.gpu.workloads import GPU_WORKLOADS
from bench.workloads import Shape, Workload


def rotate(x: Any, turns: Any) -> Any:
    first, second = x.float().chunk(2, dim=-1)
    cos, sin = turns
    return torch.cat((first * cos - second * sin, second * cos + first * sin), dim=-1).type_as(x)


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width = shape.hidden_size
        self.heads = [shape.num_attention_heads, *[shape.num_key_value_heads] * 2]
        self.attention_norm = nn.RMSNorm(width, eps=1e-6)
        self.qkv = nn.Linear(width, width // self.heads[0] * sum(self.heads), bias=False)
        self.out = nn.Linear(width, width, bias=False)
        self.mlp_norm = nn.RMSNorm(width, eps=1e-6)
        self.gate_up = nn.Linear(width, 2 * shape.intermediate_size, bias=False)
        self.down = nn.Linear(shape.intermediate_size, width, bias=False)

    def forward(self, x: Any, turns: Any) -> Any:
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (sum(self.heads), -1))
        q, k, v = qkv.transpose(1, 2).split(self.heads, dim=1)
        attended = functional.scaled_dot_product_attention(
            rotate(q, turns), rotate(k, turns), v, is_causal=True, enable_gqa=True
        )
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        gate, up = self.gate_up(self.mlp_norm(x)).chunk(2, dim=-1)
        return x + self.down(functional.silu(gate) * up)


class Head(nn.Module):  # type: ignore[misc]
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(shape.hidden_size, eps=1e-6)

    def forward(self, x: Any, table: Any, targets: Any) -> Any:
        logits = functional.linear(self.norm(x), table)
        return functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())


class Llama(nn.Module):  # type: ignore[misc]
    """With a tied head. Returns the mean loss."""

    def __init__(self, shape: Shape, seq_len: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(shape.vocab_size, shape.hidden_size)
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.num_hidden_layers))
        self.head = Head(shape)
        for matrix in (p for p in self.parameters() if p.dim() == 2):
            nn.init.normal_(matrix, std=0.02)
        half = shape.hidden_size // shape.num_attention_heads // 2
        angles = torch.outer(torch.arange(seq_len), 10000 ** (-torch.arange(half) / half))
        self.turns = torch.stack((angles.cos(), angles.sin()))

    def forward(self, ids: Any) -> Any:
        # In bf16, as Lockstep's residual stream is.
        x = self.embedding(ids).bfloat16()
        for block in self.blocks:
            x = block(x, self.turns)
        targets = functional.pad(ids[:, 1:], (0, 1), value=-100)
        return self.head(x, self.embedding.weight, targets)


def train(model: Any, workload: Workload, micro_batch: int, steps: int, device: str) -> Any:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, betas=(0.9, 0.95), fused=True)
    rates, losses = [], []
    for batch in workload.batches(steps - 1):
        ids = torch.tensor([row[0] for row in batch], device=device)
        start = time.perf_counter()
        total = torch.zeros((), device=device)
        for rows in ids.split(micro_batch):
            with torch.autocast(device, torch.bfloat16):
                loss = model(rows) * (len(rows) / len(ids))
            loss.backward()
            total += loss.detach()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        # Reading the loss waits for the optimizer too.
        losses.append(total.item())
        rates.append(workload.tokens / (time.perf_counter() - start))
    return {"tokens_per_s": rates, "losses": losses}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=GPU_WORKLOADS)
    parser.add_argument("device", choices=["cuda", "cpu"])
    parser.add_argument("wrapper", choices=["compile", "eager"])
    parser.add_argument("micro_batch", type=int)
    parser.add_argument("steps", type=int)
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        print(json.dumps({"cannot_run": f"PyTorch {torch.__version__} can use no GPU"}))
        return

    workload = GPU_WORKLOADS[arguments.workload].workload
    torch.manual_seed(0)
    with torch.device(arguments.device):
        model = Llama(workload.shape, workload.seq_len)
    if arguments.wrapper == "compile":
        # The blocks share one compilation; the whole model's would take minutes.
        for module in (*model.blocks, model.head):
            module.compile(dynamic=False)
    result = train(model, workload, arguments.micro_batch, arguments.steps, arguments.device)
    result["parameters"] = sum(p.numel() for p in model.parameters())
    result["device"] = torch.cuda.get_device_name() if arguments.device == "cuda" else "cpu"
    print(json.dumps({**result, "version": torch.__version__}))


if __name__ == "__main__":
    main()
