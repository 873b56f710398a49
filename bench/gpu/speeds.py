"""Stages 2 and 3: how fast the card trains, where the time goes, and how PyTorch does."""

import json
import shutil
import statistics
import sys
from argparse import Namespace
from collections import Counter
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bench.gpu.journal import FAILED, NOT_NEEDED, NOT_RUN, PASSED, Journal, Outcome, Verdict, broken
from bench.gpu.limited import Limit
from bench.gpu.subject import Subject, Trained, is_number
from bench.gpu.workloads import LLMQ_TOKENS_PER_S, MODELS, SPARSE, WARM_UP_STEPS, Setting
from bench.report import Record, print_table

TORCH_SIDE = Path(__file__).with_name("torch_side.py")
KERNEL_LABEL = "kernel "
LONG_STEPS = 2  # timed ones, of half a million tokens
FP8_LOSS_TOLERANCE = 0.01  # against bf16's loss, at each of the first steps


def smaller(setting: Setting, arguments: Namespace) -> Setting:
    return replace(setting, micro_batch=min(arguments.micro_batch or 2**31, setting.micro_batch))


def median_rate(rates: list[float | None]) -> float | None:
    timed = [rate for rate in rates[WARM_UP_STEPS:] if rate is not None]
    return statistics.median(timed) if timed else None


def train_timed(
    subject: Subject,
    setting: Setting,
    arguments: Namespace,
    steps: int,
    trace: bool,
    limit: Limit,
    precision: str = "bf16",
) -> tuple[Trained, Outcome]:
    """A traced step is a little slower, so it comes after those that count."""
    counted = WARM_UP_STEPS + steps
    settings = {
        "train.precision": precision,
        "run.peak_tflops": arguments.peak_tflops or "auto",
        "monitor.trace_steps": [counted + 1] if trace else [],
    }
    trained = subject.train(limit, setting, counted + trace, settings, to_the_end=False)
    rate, mfu = (median_rate(trained.column(name)[:counted]) for name in ("tokens_per_s", "mfu"))
    data = {
        "micro_batch": setting.micro_batch,
        "median_tokens_per_s": rate,
        "mfu": mfu,
        "attention": trained.attention(),
        "steps": trained.steps,
    }
    detail = f"{rate:,.0f} tokens/s" + (f", MFU {mfu:.1%}" if mfu else "")
    on_cudnn = trained.attention().startswith("cuDNN") and "instead of cuDNN" not in trained.output
    if subject.kind != "cpu" and not on_cudnn:
        warnings = [line for line in trained.output.splitlines() if "instead of cuDNN" in line]
        reason = next(iter(warnings), trained.attention())
        return trained, Outcome(FAILED, f"{detail}, but not on cuDNN: {reason}", data)
    return trained, Outcome(PASSED, detail, data)


def time_by_kernel(trace: Path) -> list[Record]:
    spans = [span for span in json.loads(trace.read_text())["traceEvents"] if span["ph"] == "X"]
    step = max(span["dur"] for span in spans)
    calls: Counter[str] = Counter()
    microseconds: Counter[str] = Counter()
    for span in spans:
        if span["name"].startswith(KERNEL_LABEL):
            calls[span["name"].removeprefix(KERNEL_LABEL)] += 1
            microseconds[span["name"].removeprefix(KERNEL_LABEL)] += span["dur"]
    rest = ("between kernels", step - microseconds.total())
    return [
        {"kernel": name, "calls": calls.get(name), "ms": spent / 1e3, "of the step": spent / step}
        for name, spent in (*microseconds.most_common(), rest)
    ]


def profile(
    subject: Subject, setting: Setting, arguments: Namespace, kept: Path, limit: Limit
) -> Outcome:
    trained, outcome = train_timed(subject, setting, arguments, arguments.steps, True, limit)
    shutil.copyfile(trained.folder / "traces" / f"step-{len(trained.steps)}.json", kept)
    outcome.data["time_by_kernel"] = time_by_kernel(kept)
    choices = trained.folder / "kernel_choices.json"
    if choices.exists():
        outcome.data["kernel_choices"] = json.loads(choices.read_text())
    print_table(outcome.data["time_by_kernel"], ["{}", "{}", "{:.1f}", "{:.1%}"])
    return outcome


def kernels_alone(subject: Subject, limit: Limit) -> Outcome:
    if subject.kind == "emulator":
        return Outcome(NOT_NEEDED, "the emulator would take days over the large shapes")
    outcome = subject.selfcheck([], 1, limit)
    records = [
        {
            "kernel alone": speed["name"],
            "rate": speed["rate"] / (1e12 if speed["unit"] == "FLOP/s" else 1e9),
            "unit": "TFLOP/s" if speed["unit"] == "FLOP/s" else "GB/s",
            "of ceiling": speed["rate"] / speed["ceiling"] if speed["ceiling"] else None,
        }
        for speed in outcome.data.get("speeds", [])
        if speed["dtype"] == "bf16" or speed["name"] == "copy ceiling"
    ]
    print_table(records, ["{}", "{:.4g}", "{}", "{:.0%}"])
    return outcome


def measure_speed(journal: Journal, subject: Subject, arguments: Namespace) -> None:
    settings = {name: MODELS[name].packed for name in arguments.workloads}
    if "1.5B" in settings:
        settings["experts"] = SPARSE
    for name, setting in settings.items():
        kept = journal.folder / f"{name}.trace.json"
        part = partial(profile, subject, smaller(setting, arguments), arguments, kept)
        journal.run(f"{name} on packed documents", 200, part)
    journal.run("selfcheck, with large shapes and timing", 400, partial(kernels_alone, subject))


def train_torch(
    name: str, micro_batch: int, ours: dict[str, Any], arguments: Namespace, limit: Limit
) -> Outcome:
    if find_spec("torch") is None:
        return Outcome(NOT_RUN, f"{sys.executable} has no PyTorch; set LOCKSTEP_PYTHON")
    words = [name, "cuda" if arguments.device == "cuda" else "cpu", arguments.torch]
    counts = [str(micro_batch), str(WARM_UP_STEPS + arguments.steps)]
    ended = limit.run([sys.executable, "-u", str(TORCH_SIDE), *words, *counts])
    lines = [line for line in ended.output.splitlines() if line.startswith('{"')]
    if ended.status != 0 or not lines:
        raise broken(ended)
    data = json.loads(lines[-1])
    if "cannot_run" in data:
        return Outcome(NOT_RUN, data["cannot_run"])
    if not all(map(is_number, data["losses"])):
        return Outcome(FAILED, f"the losses were {data['losses']}")
    if ours and data["targets"] != [step["tokens"] for step in ours["steps"]]:
        return Outcome(FAILED, "the two sides' steps had different numbers of targets", data)
    rate = data["median_tokens_per_s"] = median_rate(data["tokens_per_s"])
    detail = f"{rate:,.0f} tokens/s with PyTorch {data['version']}, {arguments.torch}"
    if ours:
        data["ratio"] = ours["median_tokens_per_s"] / rate
        data["mfu"] = ours["mfu"] and ours["mfu"] / data["ratio"]
        detail += f"; Lockstep is {data['ratio']:.2f} times as fast"
    return Outcome(PASSED, detail, data)


def train_fp8(
    subject: Subject, setting: Setting, bf16: dict[str, Any], arguments: Namespace, limit: Limit
) -> Outcome:
    try:
        trained, outcome = train_timed(subject, setting, arguments, LONG_STEPS, False, limit, "fp8")
    except Verdict as verdict:
        if "sm_89" not in verdict.outcome.detail:
            raise
        return Outcome(NOT_NEEDED, "this card has no FP8")
    if not bf16:
        return outcome
    ratio = outcome.data["median_tokens_per_s"] / bf16["median_tokens_per_s"]
    pairs = zip(trained.steps, bf16["steps"], strict=True)
    gap = max(abs(ours["loss"] / theirs["loss"] - 1) for ours, theirs in pairs)
    return Outcome(
        outcome.verdict if gap <= FP8_LOSS_TOLERANCE else FAILED,
        f"{outcome.detail}; {ratio:.2f} times as fast as bf16, with losses within {gap:.2%}",
        outcome.data | {"ratio": ratio, "loss_gap": gap},
    )


def compare_speed(journal: Journal, subject: Subject, arguments: Namespace) -> None:
    def timed(setting: Setting, steps: int, limit: Limit) -> Outcome:
        return train_timed(subject, setting, arguments, steps, False, limit)[1]

    def like_llmq(name: str, limit: Limit) -> Outcome:
        outcome = timed(smaller(MODELS[name].whole_rows, arguments), LONG_STEPS, limit)
        if name != "1.5B":
            return outcome
        share = outcome.data["median_tokens_per_s"] / LLMQ_TOKENS_PER_S
        return replace(outcome, detail=f"{outcome.detail}; {share:.2f} times llmq's on an H100")

    for name in arguments.workloads:
        model = MODELS[name]
        setting = smaller(replace(model.packed, micro_batch=model.torch_micro_batch), arguments)
        ours = journal.run(f"{name}, Lockstep", 120, partial(timed, setting, arguments.steps))
        part = partial(train_torch, name, setting.micro_batch, ours.data, arguments)
        journal.run(f"{name}, PyTorch on the same rows", 270, part)
        bf16 = journal.run(f"{name}, as llmq trains it", 150, partial(like_llmq, name))
        whole_rows = smaller(model.whole_rows, arguments)
        part = partial(train_fp8, subject, whole_rows, bf16.data, arguments)
        journal.run(f"{name}, the same in FP8", 120, part)
