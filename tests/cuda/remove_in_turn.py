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
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build" / "tests" / "cuda"
EMULATED = BUILD / "training" / "lockstep_emulated"
TESTS = {
    "barriers": (BUILD / "suite" / "emulated_kernels_tests", "*"),
    "waits": (BUILD / "training" / "cuda_training_tests", "*Matches*:*Resumes*:*Reproducible*"),
}
# These only pass a wait on: its site is the first caller that is none of them.
RELAYS = re.compile(
    r"CudaDevice::|Transfer::finish|lockstep::settle\(|copy_beside_compute|::block_host"
    r"|MpiWorld::(wait_until|poll_for)|Communicator::run<|(copy|upload|download)_now"
)


def run(program: Path, pattern: str, **emulator: str) -> bool:
    environment = os.environ | {f"LOCKSTEP_EMULATOR_{k}": v for k, v in emulator.items()}
    command = [str(program), f"--gtest_filter={pattern}", "--gtest_break_on_failure"]
    return (
        subprocess.run(command, env=environment, capture_output=True, check=False).returncode == 0
    )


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
    names = [
        function_at(frame).replace("(anonymous namespace)::", "") for frame in site.split("/")[:-1]
    ]
    return (
        " < ".join(name.split("(")[0].replace("lockstep::", "") for name in names) + f" at {site}"
    )


def sites_of(kind: str, test: str) -> set[str]:
    with tempfile.TemporaryDirectory() as folder:
        if not run(TESTS[kind][0], test, REPORT=folder):
            sys.exit(f"{test} fails with nothing removed")
        reports = [json.loads(path.read_text()) for path in Path(folder).iterdir()]
    sites = {site for report in reports for site in report["sites"]}
    if kind == "barriers":
        return {site for site in sites if ":" in site}
    return {shortened(site) for site in sites if ":" not in site}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=TESTS)
    parser.add_argument("--only", default="", help="a regular expression for the sites to try")
    parser.add_argument("--tests", help="a GoogleTest filter for the tests to run")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    program, usual_tests = TESTS[arguments.kind]
    # The quicker ones are listed last.
    tests = test_names(program, arguments.tests or usual_tests)[::-1]

    def is_missed(site: str) -> bool:
        reaching = (test for test in tests if site in reached[test])
        witness = next((test for test in reaching if not run(program, test, IGNORE=site)), None)
        print(f"{label(site)} -> {witness or 'NO TEST FAILS'}", flush=True)
        return witness is not None

    with ThreadPoolExecutor(arguments.jobs) as pool:
        reached = dict(zip(tests, pool.map(partial(sites_of, arguments.kind), tests), strict=True))
        every_site = {site for sites in reached.values() for site in sites}
        chosen = [site for site in sorted(every_site) if re.search(arguments.only, label(site))]
        print(f"{len(chosen)} sites:", *map(label, chosen), sep="\n  ", flush=True)
        missed = sum(pool.map(is_missed, chosen))
    print(f"{len(chosen)} {arguments.kind} removed, {missed} made a test fail")
    return 0 if missed == len(chosen) else 1


if __name__ == "__main__":
    sys.exit(main())
