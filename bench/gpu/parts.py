"""The parts of the report. Each runs one program until a deadline, and says how it went."""

import json
import math
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bench.gpu.limited import Ended, run_limited
from bench.gpu.workloads import GPU_WORKLOADS, WARM_UP_STEPS
from bench.lockstep_side import write_project
from scripts.jobs import IS_BUNDLE, LOCKSTEP, ROOT, scratch_folder, train_command

PASSED, FAILED, NOT_RUN, INCOMPLETE = "passed", "FAILED", "not run", "incomplete"
KERNEL_TESTS = ROOT / ("bin" if IS_BUNDLE else "build/tests/cuda/suite") / "gpu_kernels_tests"
REFUSED_STATUS = 2
LOG_CHARACTERS = 20_000


@dataclass(frozen=True)
class Outcome:
    verdict: str
    detail: str
    data: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Training:
    workload: str
    device: str
    micro_batch: int
    steps: int  # with the warm-up


def log_of(ended: Ended) -> dict[str, str]:
    return {"log": (ended.output + ended.errors)[-LOG_CHARACTERS:]}


def broken(ended: Ended) -> Outcome:
    return Outcome(FAILED, ended.cause(), log_of(ended))


def tally(passed: int, failed: Sequence[str], skipped: Sequence[str]) -> str:
    counts = f"{passed} passed, {len(failed)} failed, {len(skipped)} skipped"
    names = failed or skipped
    return f"{counts}: {', '.join(names[:3])}{', ...' * (len(names) > 3)}" if names else counts


def selfcheck(device: str, deadline: float) -> Outcome:
    ended = run_limited([str(LOCKSTEP), "selfcheck", "--device", device, "--json"], deadline)
    if ended.status == REFUSED_STATUS:
        return Outcome(NOT_RUN, ended.errors.strip().removeprefix("lockstep: error: "))
    if ended.status is None or not ended.output.endswith("}\n"):
        return broken(ended)
    report = json.loads(ended.output.splitlines()[-1])["ranks"][0]
    names: dict[str, list[str]] = {"passed": [], "failed": [], "skipped": []}
    for check in report["checks"]:
        names[check["verdict"]].append("{group} {name} in {dtype}".format(**check))
    detail = tally(len(names["passed"]), names["failed"], names["skipped"])
    return Outcome(PASSED if ended.status == 0 else FAILED, detail, report)


def kernel_tests(deadline: float) -> Outcome:
    if not KERNEL_TESTS.exists():
        return Outcome(NOT_RUN, "this build has none; they need nvcc and NCCL's header")
    with scratch_folder() as folder:
        results = folder / "results.json"
        ended = run_limited([str(KERNEL_TESTS), f"--gtest_output=json:{results}"], deadline)
        if ended.status is None or not results.exists():
            return broken(ended)
        suites = json.loads(results.read_text(errors="replace"), strict=False)["testsuites"]
    tests = {f"{t['classname']}.{t['name']}": t for suite in suites for t in suite["testsuite"]}
    failed = [name for name, test in tests.items() if "failures" in test]
    skipped = [name for name, test in tests.items() if test["result"] == "SKIPPED"]
    detail = tally(len(tests.keys() - failed - set(skipped)), failed, skipped)
    if failed or ended.status != 0:
        return Outcome(FAILED, detail, {"failed": failed, **log_of(ended)})
    return Outcome(INCOMPLETE if skipped else PASSED, detail, {"skipped": skipped})


def timed(data: dict[str, Any], note: str = "") -> Outcome:
    """A run whose loss is not a number has not done the work, however fast it was."""
    if not all(loss is not None and math.isfinite(loss) for loss in data["losses"]):
        return Outcome(FAILED, f"the losses were {data['losses']}")
    rate = statistics.median(data["tokens_per_s"][WARM_UP_STEPS:])
    first, *_, last = data["losses"]
    detail = f"loss {first:.3f} to {last:.3f}{note}"
    return Outcome(PASSED, detail, {**data, "median_tokens_per_s": rate})


def whole_lines(path: Path) -> list[str]:
    return path.read_text().split("\n")[:-1] if path.exists() else []


def train_lockstep(training: Training, deadline: float) -> Outcome:
    settings = {
        "run.device": training.device,
        "run.threads": "auto",
        "train.precision": "bf16",
        "train.micro_batch": training.micro_batch,
        # It is stopped long before, and so never writes the gigabytes of a checkpoint.
        "train.steps": 10**6,
        "checkpoint.every": 0,
    }
    with scratch_folder() as folder:
        workload = GPU_WORKLOADS[training.workload].workload
        config = write_project(folder, workload, training.steps - 1, ranks=1)
        metrics = folder / "run" / "metrics.jsonl"
        ended = run_limited(
            train_command(config, metrics.parent, settings),
            deadline,
            lambda: len(whole_lines(metrics)) >= training.steps,
        )
        steps = [json.loads(line) for line in whole_lines(metrics)[: training.steps]]
    if len(steps) < training.steps:
        return broken(ended)
    if any(step["skipped"] for step in steps):
        return Outcome(FAILED, "a step was skipped, so its time means nothing", log_of(ended))
    data = {
        "tokens_per_s": [step["tokens_per_s"] for step in steps],
        "losses": [step["loss"] for step in steps],
    }
    without_cudnn = "instead of cuDNN" in ended.errors
    return timed({**data, **log_of(ended)}, ", without cuDNN" if without_cudnn else "")


def train_torch(training: Training, wrapper: str, deadline: float) -> Outcome:
    if find_spec("torch") is None:
        return Outcome(NOT_RUN, f"{sys.executable} has no PyTorch; set LOCKSTEP_PYTHON")
    command = [sys.executable, "-m", "bench.gpu.torch_side", training.workload, training.device]
    ended = run_limited(
        [*command, wrapper, str(training.micro_batch), str(training.steps)], deadline
    )
    if ended.status != 0:
        return broken(ended)
    result = json.loads(ended.output.splitlines()[-1])
    if "cannot_run" in result:
        return Outcome(NOT_RUN, result["cannot_run"])
    return timed(result, f", PyTorch {result['version']}")
