"""Starts Lockstep and other programs for the benchmarks and the parity check."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
IS_BUNDLE = (ROOT / "libexec").is_dir()
LOCKSTEP = ROOT / ("bin" if IS_BUNDLE else "build") / "lockstep"

Settings = Mapping[str, object]
Environment = Mapping[str, str]


@dataclass(frozen=True)
class Finished:
    output: str
    errors: str
    peak_resident_bytes: int  # of the largest process


@dataclass(frozen=True)
class Run:
    metrics: list[dict[str, Any]]
    summary: dict[str, Any]
    peak_resident_bytes: int

    def column(self, field: str) -> list[float]:
        return [line[field] for line in self.metrics]


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Under .cache/, since /tmp is often memory and checkpoints are large."""
    (ROOT / ".cache").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=ROOT / ".cache") as name:
        yield Path(name)


def on_ranks(command: Sequence[str], ranks: int) -> list[str]:
    flags = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    return ["mpirun", *flags, "-np", str(ranks), *command] if ranks > 1 else list(command)


def execute(command: Sequence[str], ranks: int, environment: Environment | None = None) -> Finished:
    """Runs `command` to its end on unbound ranks. Its progress is shown only if it fails."""
    command = on_ranks(command, ranks)
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        with subprocess.Popen(
            command,
            env={**os.environ, **(environment or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
        ) as process:
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode != 0:
            ending = f"{' '.join(command)}\nended with status {process.returncode}"
            raise SystemExit(f"{errors.read()}\n{ending}")
        return Finished(output.read(), errors.read(), usage.ru_maxrss * 1024)


def train_command(config: Path, folder: Path, settings: Settings) -> list[str]:
    command = [str(LOCKSTEP), "train", str(config)]
    for key, value in {"run.dir": str(folder), "run.device": "cpu", **settings}.items():
        command += ["--set", f"{key}={json.dumps(value, ensure_ascii=False)}"]
    return command


def train(
    config: Path,
    folder: Path,
    settings: Settings,
    ranks: int = 1,
    environment: Environment | None = None,
) -> Run:
    finished = execute(train_command(config, folder, settings), ranks, environment)
    return Run(
        [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()],
        json.loads((folder / "summary.json").read_text()),
        finished.peak_resident_bytes,
    )


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")


def write_json_lines(path: Path, records: Sequence[object]) -> None:
    path.write_text("".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records))
