"""Runs selfcheck, the kernel tests, and Lockstep beside PyTorch on one GPU. Writes one report."""

import argparse
import os
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial

from bench.gpu import parts
from bench.gpu.parts import FAILED, NOT_RUN, PASSED, Outcome, Training
from bench.gpu.workloads import GPU_WORKLOADS, WARM_UP_STEPS
from bench.report import Record, make_parser, positive, print_table, progress, save
from scripts.jobs import IS_BUNDLE, ROOT

# The most of the whole time that one part may take. These add up to more than all of it, so that
# what one part leaves is of use to the next.
SELFCHECK_SHARE, TESTS_SHARE, LOCKSTEP_SHARE, TORCH_SHARE = 0.25, 0.15, 0.2, 0.35


class Schedule:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.end = time.monotonic() + seconds
        self.outcomes: dict[str, Outcome] = {}
        self.durations: dict[str, float] = {}
        self.obstacle = ""  # why no further part can run

    def run(self, name: str, share: float, part: Callable[[float], Outcome]) -> Outcome:
        start = time.monotonic()
        if self.obstacle or start >= self.end:
            outcome = Outcome(NOT_RUN, self.obstacle or "no time was left; see --seconds")
        else:
            try:
                outcome = part(min(start + share * self.seconds, self.end))
            except (OSError, ValueError) as error:
                outcome = Outcome(FAILED, str(error))
        self.outcomes[name], self.durations[name] = outcome, time.monotonic() - start
        progress(f"{name}: {outcome.verdict}")
        return outcome


def parse_arguments() -> argparse.Namespace:
    parser = make_parser("gpu", __doc__)
    if IS_BUNDLE:
        parser.prog = "./check"
    add = parser.add_argument
    add("--workloads", nargs="+", choices=GPU_WORKLOADS, default=["1.5B", "124M"], help="in order")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only tries this script")
    add("--torch", choices=["compile", "eager"], default="compile", help="how PyTorch runs")
    add("--micro-batch", type=positive, help="rows at once on both sides, for a smaller card")
    add("--steps", type=positive, default=6, help="timed steps a run")
    add("--peak-tflops", type=positive, help="what MFU is a share of, for an unknown card")
    add("--seconds", type=positive, default=465, help="the limit for all parts together")
    arguments = parser.parse_args()
    try:
        arguments.json.parent.mkdir(parents=True, exist_ok=True)
        arguments.json.open("a").close()
    except OSError as error:
        parser.error(f"cannot write the report: {error}")
    return arguments


def compare(name: str, schedule: Schedule, peak: float, arguments: argparse.Namespace) -> Record:
    workload = GPU_WORKLOADS[name].workload
    micro_batch = min(arguments.micro_batch or GPU_WORKLOADS[name].micro_batch, workload.rows)
    training = Training(name, arguments.device, micro_batch, WARM_UP_STEPS + arguments.steps)
    sides = (
        (f"Lockstep, {name}", LOCKSTEP_SHARE, partial(parts.train_lockstep, training)),
        (f"PyTorch, {name}", TORCH_SHARE, partial(parts.train_torch, training, arguments.torch)),
    )
    ours, theirs = (schedule.run(*side).data.get("median_tokens_per_s") for side in sides)
    flops = workload.flops_per_token(1)
    return {
        "model": name,
        "micro-batch": micro_batch,
        "tokens/s": ours,
        "MFU": ours * flops / peak if ours and peak else None,
        "PyTorch tokens/s": theirs,
        "PyTorch MFU": theirs * flops / peak if theirs and peak else None,
        "ratio": ours / theirs if ours and theirs else None,
    }


def print_speeds(speeds: list[Record]) -> None:
    records = [
        {
            "kernel": speed["name"],
            "type": speed["dtype"],
            "rate": speed["rate"] / (1e12 if speed["unit"] == "FLOP/s" else 1e9),
            "unit": "TFLOP/s" if speed["unit"] == "FLOP/s" else "GB/s",
            "of ceiling": speed["rate"] / speed["ceiling"] if speed["ceiling"] else None,
        }
        for speed in speeds
        if speed["dtype"] == "bf16" or speed["name"] == "copy ceiling"
    ]
    print_table(records, ["{}", "{}", "{:.4g}", "{}", "{:.0%}"])


def main() -> int:
    arguments = parse_arguments()
    # The parts run in sessions of their own, so only an orderly exit stops them.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(ROOT / ".cache" / "inductor"))
    schedule = Schedule(arguments.seconds)
    checked = schedule.run("selfcheck", SELFCHECK_SHARE, partial(parts.selfcheck, arguments.device))
    if checked.verdict == NOT_RUN:
        schedule.obstacle = "Lockstep can use no GPU"
    schedule.run("kernel tests", TESTS_SHARE, parts.kernel_tests)
    peak = 1e12 * (arguments.peak_tflops or 0) or checked.data.get("peak_bf16_flops", 0)
    results = [compare(name, schedule, peak, arguments) for name in arguments.workloads]

    named = (o.data["device"] for o in schedule.outcomes.values() if "device" in o.data)
    device = next(named, None)
    summary = [
        {"part": name, "verdict": o.verdict, "s": schedule.durations[name], "detail": o.detail}
        for name, o in schedule.outcomes.items()
    ]
    print_speeds(checked.data.get("speeds", []))
    print_table(summary, ["{}", "{}", "{:.0f}", "{}"])
    print_table(results, ["{}", "{}", "{:,.0f}", "{:.1%}", "{:,.0f}", "{:.1%}", "{:.2f}x"])
    basis = f"MFU is a share of {peak / 1e12:.4g} TFLOP/s" if peak else "MFU needs --peak-tflops"
    print(f"\nDevice: {device or 'unknown'}. {basis}. PyTorch's mode: {arguments.torch}.")
    passed = all(outcome.verdict == PASSED for outcome in schedule.outcomes.values())
    save(
        arguments.json,
        {
            "format": 1,
            "passed": passed,
            "device": device,
            "peak_flops": peak or None,
            "torch_mode": arguments.torch,
            "results": results,
            "parts": {name: asdict(outcome) for name, outcome in schedule.outcomes.items()},
        },
    )
    return 0 if passed else 1


if __name__ == "__main__":
    raise SystemExit(main())
