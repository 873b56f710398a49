"""Checks the links of Markdown pages, and the pages that other files name. Run it in the root."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

# What an installation and the bundle hold. Links from these must stay among them.
SHIPPED = ("README.md", "CHANGELOG.md", "docs")


def is_shipped(path: Path) -> bool:
    return any(path.resolve().is_relative_to(Path(name).resolve()) for name in SHIPPED)


def prose_lines(page: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines outside fenced code."""
    in_code = False
    for number, line in enumerate(page.read_text(encoding="utf-8").splitlines(), 1):
        if line.lstrip().startswith("```"):
            in_code = not in_code
        elif not in_code:
            yield number, line


def anchors_of(page: Path) -> set[str]:
    """As GitHub makes them: a repeated heading gets -1, -2 and so on."""
    counts = Counter(
        re.sub(r"[^\w\- ]", "", heading[1].strip().lower()).replace(" ", "-")
        for _, line in prose_lines(page)
        if (heading := re.match(r"#+ (.*)", line))
    )
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def fault_of(page: Path, link: str) -> str | None:
    parts = urlsplit(link)
    if parts.scheme:
        return None
    target = page.parent / unquote(parts.path) if parts.path else page
    if not target.exists():
        return "there is no such file"
    if is_shipped(page) and not is_shipped(target):
        return "that file is not installed with the docs; name it without a link"
    if parts.fragment and target.suffix == ".md" and parts.fragment not in anchors_of(target):
        return "there is no such heading"
    return None


def faults_in(file: Path) -> Iterator[str]:
    if file.suffix == ".md":
        for number, line in prose_lines(file):
            for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", line)):
                if fault := fault_of(file, link):
                    yield f"{file}:{number}: {link}: {fault}"
        return
    for name in re.findall(r"(?<![\w/])docs/[\w/-]+\.md", file.read_text(errors="replace")):
        if not Path(name).exists():
            yield f"{file}: {name}: there is no such page"


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit("no file to check")
    sys.exit("\n".join(fault for name in sys.argv[1:] for fault in faults_in(Path(name))) or None)


if __name__ == "__main__":
    main()
