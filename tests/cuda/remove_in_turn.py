"""Turns off each barrier or wait of the product in turn, and reports those that no test misses.

Needs a built tree. The emulator ignores the site that LOCKSTEP_EMULATOR_IGNORE names, so nothing
is compiled again.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import cache
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build" / "tests" / "cuda"
EMULATED = BUILD / "training" / "lockstep_emulated"
TESTS = {
    "barriers": (BUILD / "suite" / "emulated_kernels_tests", "*"),
    "waits": (BUILD / "training" / "cuda_training_tests", "*Matches*:*Moves*:*Reproducible*"),
}
# These only pass a wait on: its site is the first caller that is none of them.
RELAYS = re.compile(
    r"CudaDevice::|Transfer::finish|lockstep::settle\(|copy_beside_compute|::block_host"
    r"|MpiWorld::(wait_until|poll_for)|Communicator::run<|(copy|upload|download)_now"
)


def run(program: Path, pattern: str, **emulator: str) -> bool:
    environment = os.environ | {f"LOCKSTEP_EMULATOR_{k}": v for k, v in emulator.items()}
    command = [str(program), f"--gtest_filter={pattern}", "--gtest_break_on_failure"]
    return subprocess.run(command, env=environment, capture_output=True, check=False).returncode == 0


def test_names(program: Path, pattern: str) -> list[str]:
    listing = subprocess.check_output(
        [program, f"--gtest_filter={pattern}", "--gtest_list_tests"], text=True
    )
    names, suite = [], ""
    for line in listing.splitlines():
        if line.startswith("  "):
            names.append(suite + line.split()[0])
        else:
            suite = line.split()[0]
    return names


@cache
def function_at(return_address: str) -> str:
    call = hex(int(return_address, 16) - 1)
    return subprocess.check_output(["addr2line", "-fCe", EMULATED, call], text=True).split("\n")[0]


def shortened(calls: str) -> str:
    frames = calls.split("/")[:-1]
    depth = next(i for i, frame in enumerate(frames) if not RELAYS.search(function_at(frame)))
    return "/".join(frames[: depth + 1]) + "/"


def label(site: str) -> str:
    if ":" in site:
        return site
    names = [function_at(frame).replace("(anonymous namespace)::", "") for frame in site.split("/")[:-1]]
    return " < ".join(name.split("(")[0].replace("lockstep::", "") for name in names) + f" at {site}"


def tests_by_site(kind: str) -> dict[str, list[str]]:
    program, pattern = TESTS[kind]
    reached = defaultdict(list)
    for test in test_names(program, pattern):
        with tempfile.TemporaryDirectory() as folder:
            if not run(program, test, REPORT=folder):
                sys.exit(f"{test} fails with nothing removed")
            reports = [json.loads(path.read_text()) for path in Path(folder).iterdir()]
        sites = {site for report in reports for site in report["sites"]}
        if kind == "barriers":
            sites = {site for site in sites if ":" in site}
        else:
            sites = {shortened(site) for site in sites if ":" not in site}
        for site in sites:
            reached[site].append(test)
    return reached


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=TESTS)
    parser.add_argument("--only", default="", help="a regular expression for the sites to try")
    arguments = parser.parse_args()
    program = TESTS[arguments.kind][0]
    tried = missed = 0
    for site, tests in sorted(tests_by_site(arguments.kind).items()):
        if not re.search(arguments.only, label(site)):
            continue
        witness = next((test for test in tests if not run(program, test, IGNORE=site)), None)
        tried += 1
        missed += witness is None
        print(label(site), "->", witness or "NO TEST FAILS", flush=True)
    print(f"{tried} {arguments.kind} removed, {tried - missed} made a test fail")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
