"""Copies a compilation database, keeping for each source the one command that clang can follow."""

import json
import sys
from pathlib import Path


def main() -> None:
    source, target = map(Path, sys.argv[1:])
    chosen: dict[str, object] = {}
    for entry in json.loads(source.read_text()):
        # CUDA kernels are checked as the emulator compiles them.
        if " -x cu " not in entry["command"] and "--param=asan" not in entry["command"]:
            chosen.setdefault(entry["file"], entry)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(json.dumps(list(chosen.values()), indent=1))


if __name__ == "__main__":
    main()
