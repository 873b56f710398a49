"""Runs a program under a time limit."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass


@dataclass(frozen=True)
class Ended:
    status: int | None  # None if it was stopped
    output: str
    errors: str

    def cause(self) -> str:
        how = "ran out of time" if self.status is None else f"ended with status {self.status}"
        last_words = self.errors.strip().splitlines()[-1:]
        return "; its last words: ".join([how, *last_words])


def run_limited(
    command: Sequence[str], deadline: float, enough: Callable[[], bool] = lambda: False
) -> Ended:
    """Stops it, with all that it started, at `deadline` (of time.monotonic) or once `enough()`."""
    with (
        tempfile.TemporaryFile("w+", errors="replace") as output,
        tempfile.TemporaryFile("w+", errors="replace") as errors,
    ):
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, start_new_session=True
        ) as process:
            try:
                while process.poll() is None and time.monotonic() < deadline and not enough():
                    time.sleep(0.1)
                status = process.poll()
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        errors.seek(0)
        return Ended(status, output.read(), errors.read())
