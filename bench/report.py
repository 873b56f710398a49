"""What the benchmarks share on the command line and in their output."""

import argparse
import os
import platform
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from scripts.jobs import ROOT, write_json

Record = Mapping[str, Any]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not at least 1")
    return int(text)


def make_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="./run bench" if name == "speed" else f"./run bench {name}",
        description=description,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    default = ROOT / "runs" / f"bench-{name}.json"
    parser.add_argument("--json", type=Path, default=default, help="where the results go")
    return parser


def progress(message: str) -> None:
    print(f"  {message}", file=sys.stderr, flush=True)


def print_table(records: Sequence[Record], formats: Sequence[str]) -> None:
    """As Markdown, with the records' keys as headings and one format for each."""
    if not records:
        return
    rows = [list(records[0])]
    for record in records:
        cells = zip(formats, record.values(), strict=True)
        rows.append(["" if value is None else form.format(value) for form, value in cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    print()
    for row in rows:
        print("|", " | ".join(map(str.ljust, row, widths)), "|", flush=True)


def save(path: Path, results: Record) -> None:
    named = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    processor = named[1] if named else platform.machine()
    cores = len(os.sched_getaffinity(0))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(path, {"processor": processor, "cores": cores, **results})
    print(f"\nMeasured on {cores} cores of {processor}. Written to {path}")
