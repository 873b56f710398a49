"""Sets the speeds that `lockstep plan` estimates beside other trainers' published H100 runs."""

import argparse
import json
from typing import NamedTuple

from scripts.jobs import LOCKSTEP, ROOT, execute

Settings = dict[str, object]


class Published(NamedTuple):
    name: str
    config: str
    gpus: int
    tokens_per_second: int  # of one GPU
    settings: Settings


def batch(rows: int, micro_batch: int, length: int, precision: str = "bf16") -> Settings:
    return {
        "train.global_batch": rows,
        "train.micro_batch": micro_batch,
        "train.precision": precision,
        "data.seq_len": length,
    }


QWEN = "qwen2.5-1.5b-1gpu"
QWEN_7B: Settings = {
    "model.vocab_size": 152064,
    "model.hidden_size": 3584,
    "model.intermediate_size": 18944,
    "model.num_attention_heads": 28,
    "model.num_key_value_heads": 4,
    "model.tie_word_embeddings": False,
}
LLAMA = "llama3-8b-8gpu"
LONG = "llama3-8b-128k-8gpu"
LARGE = "llama3-70b-64gpu"
SELECTIVE: Settings = {"train.recompute": "selective"}
FSDP_AND_TENSOR: Settings = {
    "train.recompute": "full",
    "parallel.pipeline": 1,
    "parallel.zero_stage": 3,
}
PIPELINED: Settings = {"parallel.tensor": 4, "parallel.pipeline": 8, "parallel.interleave": 5}
SPARSE = "qwen3-30b-a3b-8gpu"
EXPERTS: Settings = {"train.recompute": "none", "parallel.expert": 16, "parallel.zero_stage": 1}

RUNS = [
    # IST-DASLab/llmq at 0b0c3cd, README.md.
    Published("llmq, Qwen2.5 1.5B", QWEN, 1, 58_000, batch(512, 16, 1024)),
    Published("llmq, Qwen2.5 1.5B, FP8", QWEN, 1, 68_000, batch(512, 16, 1024, "fp8")),
    Published("llmq, Qwen2.5 7B", QWEN, 1, 14_000, batch(256, 4, 1024) | QWEN_7B),
    # pytorch/torchtitan, benchmarks/llama3_h100_202412_torchtitan.md, with torch.compile. These
    # GPUs were held to 500 W, and its selective recomputation also repeats some matmuls.
    Published("torchtitan, Llama 3 8B", LLAMA, 8, 6667, batch(16, 2, 8192) | SELECTIVE),
    Published("torchtitan, Llama 3 8B", LLAMA, 128, 6514, batch(256, 2, 8192) | SELECTIVE),
    Published(
        "torchtitan, Llama 3 8B, FP8, rows of 128k",
        LONG,
        8,
        1071,
        batch(2, 1, 131072, "fp8") | {"parallel.context": 4},
    ),
    # The same folder's asyncTP_llama3_h100_2025-06_torchtitan.md, with async tensor parallelism.
    Published("torchtitan, Llama 3 70B", LARGE, 256, 652, batch(512, 16, 8192) | FSDP_AND_TENSOR),
    # NVIDIA-NeMo/Megatron-Bridge, performance-summary-archive.md: containers 25.11 and 26.04.
    Published("Megatron, Llama 3 8B, FP8", LLAMA, 8, 14_451, batch(128, 1, 8192, "fp8")),
    Published(
        "Megatron, Llama 3 70B, FP8", LARGE, 64, 1633, batch(256, 1, 8192, "fp8") | PIPELINED
    ),
    Published(
        "Megatron, Qwen3 30B-A3B, FP8", SPARSE, 16, 8901, batch(1024, 1, 4096, "fp8") | EXPERTS
    ),
]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| run | GPUs | published | planned | error |\n|---|---|---|---|---|")
    outside = []
    for run in RUNS:
        command = [str(LOCKSTEP), "plan", str(ROOT / f"configs/{run.config}.yaml"), "--json"]
        for key, value in run.settings.items():
            command += ["--set", f"{key}={json.dumps(value)}"]
        plan = json.loads(execute([*command, "--ranks", str(run.gpus)], 1).output)
        tokens = plan["tokens_per_step"] / run.gpus
        planned = tokens / plan["estimated_step_seconds"]
        print(
            f"| {run.name} | {run.gpus} | {run.tokens_per_second:,} | {planned:,.0f} "
            f"| {planned / run.tokens_per_second - 1:+.0%} |",
            flush=True,
        )
        shortest, longest = plan["step_seconds_range"]
        if not shortest <= tokens / run.tokens_per_second <= longest:
            outside.append(run.name)
    if outside:
        print(f"Outside the range that plan gives: {'; '.join(outside)}")


if __name__ == "__main__":
    main()
