"""Counts a GPU step's launches, bytes and host waits on the emulator, and computes their floor."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from bench.report import Record, make_parser, positive, print_table
from scripts.jobs import ROOT, execute, write_json

PROGRAM = ROOT / "build/tests/cuda/training/count_step"
OWN_KINDS = {"call", "kernel", "memset"}

# An H100 SXM: its memory, and its tensor cores on dense bf16.
BYTES_PER_SECOND = 3.35e12
FLOPS_PER_SECOND = 989e12
CARD = {"LOCKSTEP_EMULATOR_CAPABILITY": "90", "LOCKSTEP_EMULATOR_MEMORY": str(80 << 30)}

SMALL_LLAMA = [
    "model.vocab_size=4096",
    "model.hidden_size=256",
    "model.intermediate_size=896",
    "model.num_hidden_layers=4",
    "model.num_attention_heads=4",
    "model.num_key_value_heads=1",
    "data.seq_len=256",
]
# Ranks, ZeRO stage, and micro-batches a rank.
LAYOUTS = [(1, 2, 1), (1, 2, 4), (2, 2, 1), (2, 2, 4), (2, 3, 1), (2, 3, 4)]
MODELS = {"llama3-8b-8gpu": 8, "gpt2-124m-1gpu": 1}


@dataclass(frozen=True)
class Job:
    """Calls of one name and size. A "call" is one of Kernels, and has the costs of its launches."""

    kind: str
    name: str
    calls: int
    read: int
    written: int
    flops: int

    @property
    def label(self) -> str:
        return self.name if self.kind in OWN_KINDS else f"{self.kind} {self.name}"

    @property
    def is_launch(self) -> bool:
        return self.kind in {"kernel", "cuBLASLt", "cuDNN"}

    @property
    def floor_seconds(self) -> float:
        """0 for collectives, which the links limit and which run beside the kernels."""
        if self.kind == "NCCL":
            return 0
        moving = (self.read + self.written) / BYTES_PER_SECOND
        return self.calls * max(moving, self.flops / FLOPS_PER_SECOND)


@dataclass(frozen=True)
class Step:
    jobs: list[Job]
    host_waits: int
    micro_batches: int


def count_step(config: Path, ranks: int, settings: Sequence[str] = ()) -> Step:
    counts = json.loads(execute([str(PROGRAM), str(config), *settings], ranks, CARD).output)
    if counts["warning"]:
        raise SystemExit(counts["warning"])
    jobs = [Job(**job) for job in counts["jobs"]]
    return Step(jobs, counts["host_waits"], counts["micro_batches"])


def small_step(ranks: int, stage: int, micro_batches: int) -> Step:
    layout = [f"parallel.zero_stage={stage}", f"train.global_batch={2 * ranks * micro_batches}"]
    return count_step(ROOT / "configs/llama3-8b-8gpu.yaml", ranks, SMALL_LLAMA + layout)


def figures_of(step: Step) -> Counter[str]:
    figures: Counter[str] = Counter({"host waits": step.host_waits})
    for job in step.jobs:
        if job.kind != "call":
            figures[job.label] += job.calls
        if job.kind == "NCCL":
            figures["KB sent by NCCL"] += job.calls * job.read
        elif job.kind in {"memset", "copy"}:
            figures[f"KB by {job.label}"] += job.calls * job.written
        elif job.kind == "call":
            figures["KB read by kernels and libraries"] += job.calls * job.read
            figures["KB written by kernels and libraries"] += job.calls * job.written
        if job.kind == "kernel":
            figures["all our kernels"] += job.calls
    return figures


def print_counts(steps: dict[str, Step]) -> None:
    columns = {name: figures_of(step) for name, step in steps.items()}
    jobs = [job for step in steps.values() for job in step.jobs]
    kernels = sorted({job.label for job in jobs if job.kind == "kernel"})
    others = sorted({job.label for job in jobs if job.kind not in {"kernel", "call"}})
    sizes = sorted({row for figures in columns.values() for row in figures if row.startswith("KB")})
    records = []
    for row in [*kernels, "all our kernels", *others, "host waits", *sizes]:
        unit = 1000 if row in sizes else 1
        cells = {name: figures[row] / unit or None for name, figures in columns.items()}
        records.append({"ranks, stage, micro-batches a rank": row, **cells})
    print_table(records, ["{}"] + ["{:,.0f}"] * len(columns))


def print_floors(step: Step) -> None:
    by_label = defaultdict(list)
    costed = [job for job in step.jobs if not job.is_launch]
    for job in costed:
        by_label[job.label].append(job)
    whole = sum(job.floor_seconds for job in costed)

    def record(label: str, jobs: list[Job]) -> Record:
        seconds = sum(job.floor_seconds for job in jobs)
        return {
            "job": label,
            "calls": sum(job.calls for job in jobs),
            "read, GB": sum(job.calls * job.read for job in jobs) / 1e9,
            "written, GB": sum(job.calls * job.written for job in jobs) / 1e9,
            "TFLOP": sum(job.calls * job.flops for job in jobs) / 1e12 or None,
            "computed floor, ms": 1e3 * seconds or None,
            "share": seconds / whole or None,
        }

    records = [record(label, jobs) for label, jobs in by_label.items()]
    records.sort(key=lambda each: -(each["share"] or 0))
    records.append(record("all but NCCL", [job for job in costed if job.kind != "NCCL"]))
    print_table(records, ["{}", "{:,}", "{:,.1f}", "{:,.1f}", "{:,.1f}", "{:,.1f}", "{:.1%}"])
    print(f"\nMicro-batches: {step.micro_batches}. Host waits: {step.host_waits}.")


def main() -> None:
    parser = make_parser("launches", __doc__)
    parser.add_argument("config", nargs="?", type=Path, help="count this, not the standard models")
    parser.add_argument("--ranks", type=positive, default=1, help="for the config")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    if not options.config and (options.set or options.ranks > 1):
        parser.error("--ranks and --set need a config")

    small = {}
    if options.config:
        models = {options.config.stem: count_step(options.config, options.ranks, options.set)}
    else:
        small = {", ".join(map(str, layout)): small_step(*layout) for layout in LAYOUTS}
        models = {
            name: count_step(ROOT / f"configs/{name}.yaml", ranks) for name, ranks in MODELS.items()
        }
    if small:
        print("\nsmall Llama, on rank 0")
        print_counts(small)
    for name, step in models.items():
        print(f"\n{name}, on rank 0")
        print_floors(step)
    options.json.parent.mkdir(parents=True, exist_ok=True)
    write_json(options.json, {name: asdict(step) for name, step in (small | models).items()})
    print(f"\nCounted on the emulator; times are computed, not measured. Written to {options.json}")


if __name__ == "__main__":
    main()
