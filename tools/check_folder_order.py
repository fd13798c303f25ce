"""Checks the order of dependencies.

A folder under src/ includes only those before it, and python/ and examples/ include none. The Python package has no
cycle of imports, counting those inside functions and those for type checkers.
"""

import ast
import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ORDER = [
    "base",
    "scalar",
    "image",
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
# What runs an image includes no folder of the compiler.
RUNTIME = ["base", "scalar", "image", "device", "runtime"]
INCLUDE = re.compile(r'\s*#\s*include\s*["<](?:\.\./)*(?:src/)?(\w+)/')


def faults_in(folder: Path, allowed: list[str]) -> Iterator[str]:
    for path in sorted(folder.rglob("*.[ch]")):
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
            match = INCLUDE.match(line)
            if match and match[1] in ORDER and match[1] not in allowed:
                yield f"{path}:{number}: {folder}/ may not include src/{match[1]}/"


def imported_by(path: Path) -> Iterator[Path]:
    """Yield the package's files that a module imports, with the __init__.py of each subpackage that it enters."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            for name in node.names:
                place = path.parents[node.level - 1]
                for part in [*filter(None, (node.module or "").split(".")), name.name]:
                    place /= part
                    yield from filter(Path.exists, [place.with_suffix(".py"), place / "__init__.py"])


def import_cycles(package: Path) -> Iterator[str]:
    try:
        graphlib.TopologicalSorter({path: set(imported_by(path)) for path in package.rglob("*.py")}).prepare()
    except graphlib.CycleError as error:
        yield "a cycle of imports: " + " imports ".join(map(str, reversed(error.args[1])))


def faults() -> Iterator[str]:
    for folder in sorted(Path("src").iterdir()):
        if folder.name in ORDER:
            order = RUNTIME if folder.name in RUNTIME else ORDER
            yield from faults_in(folder, order[: order.index(folder.name) + 1])
        else:
            yield f"{folder}: give this folder a place in {Path(__file__).name}"
    for name in ("include", "python", "examples"):
        yield from faults_in(Path(name), [])
    yield from import_cycles(Path("python/einloom"))


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
