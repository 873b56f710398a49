"""Checks one GPU in four stages, the most telling first. Each writes its results as it goes."""

import argparse
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

from bench.gpu.journal import Journal
from bench.gpu.results import check_ranks, check_results
from bench.gpu.speeds import compare_speed, measure_speed
from bench.gpu.subject import Subject
from bench.gpu.workloads import MODELS, SMALL
from bench.report import positive, print_table
from scripts.jobs import IS_BUNDLE

TITLES = {
    1: "selfcheck, training against the CPU, and compute-sanitizer",
    2: "speed on packed documents, with time by kernel",
    3: "speed beside PyTorch and llmq, and in FP8",
    4: "two ranks on one card against one rank",
}
STAGE_SECONDS = 540  # fits a command of ten minutes


def stage_number(text: str) -> int:
    if text not in map(str, TITLES):
        raise argparse.ArgumentTypeError(f"{text} is not one of 1 to {len(TITLES)}")
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="./check" if IS_BUNDLE else "./run bench gpu",
        description=__doc__,
        epilog="stages:\n" + "\n".join(f"  {number}  {title}" for number, title in TITLES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("stages", nargs="*", type=stage_number, metavar="STAGE", help="by default all, in order")
    add("--out", type=Path, default=Path("runs/check"), help="the results' folder; runs/check")
    add("--json", type=Path, help="a second place for the report")
    add("--seconds", type=positive, help=f"the limit for all; {STAGE_SECONDS} for each stage")
    devices = ["cuda", "cpu", *([] if IS_BUNDLE else ["emulator"])]
    add("--device", choices=devices, default="cuda", help="all but cuda only try the stages")
    add("--workloads", nargs="+", choices=MODELS, help="of stages 2 and 3; 1.5B on a card")
    add("--torch", choices=["compile", "eager"], help="how PyTorch runs; compile on a card")
    add("--micro-batch", type=positive, help="the most rows at once, for a smaller card")
    add("--steps", type=positive, default=6, help="timed steps a run; 6")
    add("--peak-tflops", type=positive, help="what MFU is a share of, for an unknown card")
    return parser


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_args()
    on_card = arguments.device == "cuda"
    arguments.workloads = arguments.workloads or ["1.5B" if on_card else "tiny"]
    arguments.torch = arguments.torch or ("compile" if on_card else "eager")
    numbers = list(dict.fromkeys(arguments.stages or TITLES))
    try:
        seconds = arguments.seconds or STAGE_SECONDS * len(numbers)
        journal = Journal(arguments.out, arguments.json, seconds)
    except (OSError, ValueError) as error:
        parser.error(f"cannot write the report: {error}")
    # The parts run in sessions of their own, so only an orderly exit stops them.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda received, _: sys.exit(128 + received))

    with tempfile.TemporaryDirectory(prefix="lockstep-check-") as scratch:
        subject = Subject(arguments.device, Path(scratch))
        compared = MODELS["tiny"].packed if arguments.workloads == ["tiny"] else SMALL
        stages = {
            1: partial(check_results, journal, subject, compared),
            2: partial(measure_speed, journal, subject, arguments),
            3: partial(compare_speed, journal, subject, arguments),
            4: partial(check_ranks, journal, subject, compared),
        }
        for number in numbers:
            journal.run_stage(number, TITLES[number], stages[number])

    done = {number: journal.report["stages"][str(number)] for number in numbers}
    summary = [
        {"stage": number, "part": name, "verdict": part["verdict"], "s": part["seconds"]}
        for number, stage in done.items()
        for name, part in stage["parts"].items()
    ]
    print_table(summary, ["{}", "{}", "{}", "{:.0f}"])
    print(f"\nThe report and the logs are in {arguments.out}")
    return 0 if all(stage["passed"] for stage in done.values()) else 1


if __name__ == "__main__":
    raise SystemExit(main())
