"""Sets `lockstep plan` beside what CPU runs measure, and times the plan of a 70B model."""

import argparse
import itertools
import json
import random
import resource
import time
from pathlib import Path
from typing import Any

from scripts.jobs import (
    LOCKSTEP,
    ROOT,
    Settings,
    execute,
    scratch_folder,
    train,
    train_command,
    write_json,
    write_json_lines,
)

TOLERANCE = 0.03
CONFIG = {
    "run": {"threads": 1, "peak_tflops": 0.1},
    "model": {
        "hidden_size": 64,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
    },
    "data": {"train": ["text.jsonl"], "seq_len": 48},
    "train": {"steps": 2, "global_batch": 26, "micro_batch": 2},
}
LATENT = {
    "model.family": "deepseek_v3",
    "model.num_key_value_heads": 4,
    "model.kv_lora_rank": 24,
    "model.q_lora_rank": 32,
    "model.qk_nope_head_dim": 16,
    "model.qk_rope_head_dim": 8,
    "model.v_head_dim": 16,
}
SPARSE = {
    "model.family": "mixtral",
    "model.num_local_experts": 6,
    "model.num_experts_per_tok": 2,
}

Case = tuple[int, Settings]


def basic_cases() -> list[Case]:
    choices = itertools.product(
        (1, 2, 3), range(4), ("fp32", "bf16", "fp16"), ("none", "selective", "full")
    )
    return [
        (ranks, {"parallel.zero_stage": stage, "train.precision": kind, "train.recompute": mode})
        for ranks, stage, kind, mode in choices
    ]


def further_cases(folder: Path) -> list[Case]:
    model = str(folder / "start/model")
    long_step = {"train.global_batch": 90, "train.micro_batch": 1}
    pairs = {"train.objective": "dpo", "data.train": [str(folder / "pairs.jsonl")]}
    distill = {"train.objective": "distill", "distill.teacher": model}
    return [
        (1, {"data.valid": [str(folder / "text.jsonl")], "model.dropout": 0.1}),
        (2, {"model.tie_word_embeddings": True, "parallel.zero_stage": 3, **long_step}),
        (2, {"model.family": "gpt2", "model.num_key_value_heads": 4}),
        (2, LATENT),
        (1, {**SPARSE, "train.recompute": "full"}),
        (2, {**SPARSE, "parallel.expert": 2, "model.router_aux_loss_scope": "row"}),
        (3, {**SPARSE, "parallel.expert": 3, "parallel.zero_stage": 3, **long_step}),
        (4, {**SPARSE, "parallel.expert": 2, "parallel.pipeline": 2}),
        (2, {"parallel.offload": "optimizer", "train.precision": "bf16"}),
        (3, {"parallel.offload": "all", "parallel.zero_stage": 3}),
        (3, {"train.reproducible": True, "parallel.zero_stage": 1}),
        (2, {"parallel.gradient_compression": "int8"}),
        (4, {"parallel.shard_group": 2, "parallel.zero_stage": 3}),
        (2, {"parallel.tensor": 2}),
        (4, {"parallel.pipeline": 4, **long_step}),
        (4, {"parallel.pipeline": 2, "parallel.interleave": 2, **long_step}),
        (8, {"parallel.tensor": 2, "parallel.pipeline": 2, "model.tie_word_embeddings": True}),
        (2, {"model.init_from": model, "lora.rank": 4, "parallel.zero_stage": 3}),
        (2, {**distill, "parallel.zero_stage": 3, **long_step}),
        (2, {**distill, "parallel.pipeline": 2}),
        (2, {**pairs, "model.init_from": model}),
        (1, {**pairs, "model.init_from": model, "lora.rank": 4}),
    ]


def write_project(folder: Path) -> Path:
    draw = random.Random(0)

    def text(length: int) -> str:
        return "".join(draw.choices("etaoin ", k=length))

    write_json_lines(
        folder / "text.jsonl", [{"text": text(draw.randrange(5, 90))} for _ in range(300)]
    )
    pair = {"prompt": 10, "chosen": 14, "rejected": 14}
    write_json_lines(
        folder / "pairs.jsonl", [{key: text(size) for key, size in pair.items()} for _ in range(99)]
    )
    write_json(folder / "config.yaml", CONFIG)
    train(folder / "config.yaml", folder / "start", {})
    return folder / "config.yaml"


def plan(config: Path, settings: Settings, ranks: int) -> Any:
    command = train_command(config, config.parent / "unused", settings)
    command[1] = "plan"
    return json.loads(execute([*command, "--ranks", str(ranks), "--json"], 1).output)


def compare(every: int) -> bool:
    worst = dict.fromkeys(("peak_bytes", "state_bytes", "bytes_sent"), 0.0)
    with scratch_folder() as folder:
        config = write_project(folder)
        cases = basic_cases()[::every] + further_cases(folder)
        for number, (ranks, settings) in enumerate(cases):
            measured = train(config, folder / str(number), settings, ranks).summary
            planned = plan(config, settings, ranks)
            apart = {
                key: abs(planned[key] - measured[key]) / max(measured[key], 1) for key in worst
            }
            worst = {key: max(worst[key], apart[key]) for key in worst}
            if any(apart.values()):
                print(f"{ranks} ranks, {settings}: {apart}", flush=True)
    print(f"Largest relative differences over {len(cases)} runs: {worst}")
    return max(worst.values()) <= TOLERANCE


def time_large_plans() -> None:
    config = ROOT / "configs/llama3-70b-512gpu.yaml"
    for flags in ([], ["--memory", "80GB"], ["--memory", "80GB", "--any-layout"]):
        began, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
        execute([str(LOCKSTEP), "plan", str(config), "--ranks", "512", *flags], 1)
        seconds, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
        busy = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        print(f"70B on 512 ranks {' '.join(flags)}: {seconds:.2f} s, {busy:.2f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="take every Nth of the basic cases")
    parser.add_argument("--only", choices=["accuracy", "time"])
    arguments = parser.parse_args()
    if arguments.only != "accuracy":
        time_large_plans()
    if arguments.only != "time" and not compare(arguments.every):
        raise SystemExit(f"A plan is more than {TOLERANCE:.0%} from its run.")


if __name__ == "__main__":
    main()
