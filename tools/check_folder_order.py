"""Checks that a folder under src/ includes only those before it, and that python/ and examples/ include none."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ORDER = [
    "base",
    "ir",
    "grad",
    "syntax",
    "elaborate",
    "formats",
    "onnx",
    "target",
    "program",
    "cost",
    "graph_passes",
    "stage_passes",
    "schedule",
    "lower",
    "vector",
    "codegen",
    "device",
    "runtime",
    "compile",
    "export",
    "tune",
    "report",
    "api",
    "cli",
]
INCLUDE = re.compile(r'\s*#\s*include\s*["<](?:\.\./)*(?:src/)?(\w+)/')


def faults_in(folder: Path, allowed: list[str]) -> Iterator[str]:
    for path in sorted(folder.rglob("*.[ch]")):
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
            match = INCLUDE.match(line)
            if match and match[1] in ORDER and match[1] not in allowed:
                yield f"{path}:{number}: {folder}/ may not include src/{match[1]}/"


def faults() -> Iterator[str]:
    for folder in sorted(Path("src").iterdir()):
        if folder.name in ORDER:
            yield from faults_in(folder, ORDER[: ORDER.index(folder.name) + 1])
        else:
            yield f"{folder}: give this folder a place in {Path(__file__).name}"
    for name in ("include", "python", "examples"):
        yield from faults_in(Path(name), [])


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
