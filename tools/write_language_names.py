"""Writes python/einloom/language.py from the library and the tables of built-ins. Run it after changing either."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
OUTPUT = ROOT / "python/einloom/language.py"
DTYPES = ["bf16", "f16", "f32", "f64", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"]
HEADER = '''"""The names that a `jit` function can use without defining them, for editors and linters.

Import them to keep a linter quiet, or to pass one as an argument. Python cannot call them.
"""

# Written by tools/write_language_names.py.
# ruff: noqa: E501
# fmt: off

from math import inf as inf
from math import nan as nan
from math import pi as pi
from typing import Any

from ._native import Error as _Error


def _refuse(name: str) -> Any:
    raise _Error(f"error: Python cannot call the language's `{name}`\\nhelp: call it in a function with @einloom.jit")


def declare() -> Any:
    """`y, i, j = declare()` tells a linter of indices, and of tensors that are defined by their elements."""
    return _refuse("declare")
'''


def function(name: str, parameters: list[str], docstring: str | None) -> str:
    lines = [f"def {name}({', '.join(parameters)}) -> Any:", *([f'"""{docstring}"""'] if docstring else [])]
    return "\n    ".join([*lines, f'return _refuse("{name}")']) + "\n"


def built_ins() -> Iterator[tuple[str, str]]:
    text = "".join((ROOT / f"src/elaborate/builtins/{name}.c").read_text() for name in ("builtins", "making", "views"))
    rows = re.findall(r'^    \{"(\w+)", "([^"]*)", \w+,', text, re.MULTILINE)
    for macro, words in re.findall(r'#define (\w+)\(name.*\n\s*\{ name, "([^"]*)"', text):
        rows += [(name, words) for name in re.findall(rf'{macro}\("(\w+)"', text)]
    spellings = {"*": "*more: Any"}
    for name, words in rows:
        parameters = [
            spellings.get(word, word.rstrip("=") + ": Any" + " = ..." * ("=" in word)) for word in words.split()
        ]
        yield name, function(name, parameters, None)


def library() -> Iterator[tuple[str, str]]:
    for path in sorted(ROOT.glob("library/*.ein")):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.FunctionDef) and not node.name.startswith("_") and not node.decorator_list:
                defaults = [f" = {ast.unparse(default)}" for default in node.args.defaults]
                defaults = [""] * (len(node.args.args) - len(defaults)) + defaults
                parameters = [f"{x.arg}: Any{default}" for x, default in zip(node.args.args, defaults, strict=True)]
                yield node.name, function(node.name, parameters, ast.get_docstring(node, clean=False))


def text() -> str:
    dtypes = [f'class {name}:\n    """A dtype."""\n' for name in DTYPES]
    functions = dict([*library(), *built_ins()])
    return "\n\n".join([HEADER, *dtypes, *(functions[name] for name in sorted(functions))])


if __name__ == "__main__":
    OUTPUT.write_text(text())
