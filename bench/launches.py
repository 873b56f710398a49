"""Counts a GPU step's launches, bytes and host waits on the emulator, and computes their floor."""

import json
from collections import defaultdict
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

MODELS = {ROOT / "configs/llama3-8b-8gpu.yaml": 8, ROOT / "configs/gpt2-124m-1gpu.yaml": 1}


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


def count_step(config: Path, ranks: int, settings: Sequence[str]) -> Step:
    counts = json.loads(execute([str(PROGRAM), str(config), *settings], ranks, CARD).output)
    if counts["warning"]:
        raise SystemExit(counts["warning"])
    jobs = [Job(**job) for job in counts["jobs"]]
    return Step(jobs, counts["host_waits"], counts["micro_batches"])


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
    launches = sum(job.calls for job in step.jobs if job.is_launch)
    print(f"\n{step.micro_batches} micro-batches, {launches:,} launches, {step.host_waits} waits")


def main() -> None:
    parser = make_parser("launches", __doc__)
    parser.add_argument("config", nargs="?", type=Path, help="count this, not the standard models")
    parser.add_argument("--ranks", type=positive, default=1, help="for the config")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    if not options.config and (options.set or options.ranks > 1):
        parser.error("--ranks and --set need a config")

    configs = {options.config: options.ranks} if options.config else MODELS
    models = {path.stem: count_step(path, ranks, options.set) for path, ranks in configs.items()}
    for name, step in models.items():
        print(f"\n{name}, on rank 0")
        print_floors(step)
    options.json.parent.mkdir(parents=True, exist_ok=True)
    write_json(options.json, {name: asdict(step) for name, step in models.items()})
    print(f"\nCounted on the emulator; times are computed, not measured. Written to {options.json}")


if __name__ == "__main__":
    main()
