"""Reads a `def` from Python's source, and finds the names in it that are Python's.

What only Python understands is overwritten with spaces, so that errors give the file's own lines and columns.
"""

import ast
import inspect
import os
import re
from collections.abc import Callable, Iterator
from types import CellType
from typing import Any

from . import _native
from ._definition import Definition, Reference
from ._native import Error

_DTYPE = re.compile(r"(b?f|[iu])\d+")
_CONSTANT_TYPES = {"Sequence": "tuple", "Size": "tuple", "Mapping": "dict"} | {
    spelling: name
    for name in ("int", "float", "bool", "str", "tuple", "list", "dict")
    for spelling in (name, name.title())
    if spelling not in ("Int", "Float", "Bool")  # Those are jaxtyping's tensors.
}


class _Cell:
    """A closure's variable, as a scope of one name."""

    def __init__(self, cell: CellType) -> None:
        self._cell = cell

    def get(self, name: str, default: Any) -> Any:
        try:
            return self._cell.cell_contents
        except ValueError:  # It is not bound yet.
            return default


class _Text:
    """A function's lines, and their syntax tree. Columns count bytes."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = [line.encode() for line in lines]
        self.indent = lines[0][: len(lines[0]) - len(lines[0].lstrip())]
        tree = ast.parse("".join([self.indent and "if 1:", "\n", *lines])).body[0]
        self.tree = tree.body[0] if isinstance(tree, ast.If) else tree

    @staticmethod
    def row(node: Any) -> int:
        return int(node.lineno) - 2

    def overwrite(self, start: tuple[int, int], last: Any, text: str) -> None:
        """Replace all from a row and column to the end of a node."""
        new, end = text.encode(), last.end_lineno - 2
        for row in range(start[0], end + 1):
            line = self.lines[row]
            left = start[1] if row == start[0] else 0
            right = last.end_col_offset if row == end else len(line.rstrip(b"\r\n"))
            self.lines[row] = line[:left] + new.ljust(right - left) + line[right:]
            new = b""


def _path(node: ast.AST) -> list[str] | None:
    """Return the words of `a.b.c`."""
    if isinstance(node, ast.Attribute) and (start := _path(node.value)):
        return [*start, node.attr]
    return [node.id] if isinstance(node, ast.Name) else None


# Annotations.


def _unquoted(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        try:
            return ast.parse(node.value.strip(), mode="eval").body
        except SyntaxError:
            pass
    return node


def _items(subscript: ast.Subscript) -> list[ast.expr]:
    return subscript.slice.elts if isinstance(subscript.slice, ast.Tuple) else [subscript.slice]


def _options(annotation: ast.expr, variables: set[str]) -> list[str | None]:
    """Return the language's annotation for each member of a union, or None where it has none."""
    node = _unquoted(annotation)
    if isinstance(node, ast.BinOp):
        return _options(node.left, variables) + _options(node.right, variables)
    path = _path(node.value if isinstance(node, ast.Subscript) else node)
    if path is None:
        return [ast.unparse(node)] if isinstance(node, ast.List | ast.Constant) else [None]
    if path[0] in variables or _DTYPE.fullmatch(path[-1]):
        return [ast.unparse(node)]
    if isinstance(node, ast.Subscript) and path[-1] in ("Optional", "Union"):
        members = [option for item in _items(node) for option in _options(item, variables)]
        return members + ["None"] * (path[-1] == "Optional")
    if isinstance(node, ast.Subscript) and path[-1] == "Annotated":
        first, *notes = _items(node)
        shapes = [note for note in notes if isinstance(_unquoted(note), ast.List | ast.Subscript)]
        return _options((shapes or [first])[0], variables)
    if path == ["bool"]:
        return [ast.unparse(node)]
    return [_CONSTANT_TYPES.get(path[-1])]


def _translate_annotations(
    text: _Text, function: ast.FunctionDef, nodes: list[ast.AST], variables: set[str]
) -> list[ast.AST]:
    """Return the nodes that are left."""
    replaced: set[ast.AST] = set()
    pairs: list[tuple[Any, str, ast.expr | None]] = [(node, node.arg, node.annotation) for node in function.args.args]
    for node in nodes:
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name) and node.value is not None:
            pairs.append((node.target, node.target.id, node.annotation))
    for node, name, annotation in reversed(pairs):
        if annotation is None:
            continue
        options = _options(annotation, variables)
        known = [option for option in options if option is not None]
        start = text.row(node), node.col_offset + len(name.encode())
        new = " | ".join(known) if len(known) == len(options) else ""
        if new != ast.unparse(_unquoted(annotation)):
            text.overwrite(start, annotation, new and f": {new}")
            replaced.update(ast.walk(annotation))
    return [node for node in nodes if node not in replaced]


# Names.


def _declared(text: _Text, nodes: list[ast.AST]) -> set[str]:
    """Remove each `i, j = declare()`, and return its names."""
    names = set()
    for node in nodes:
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call):
            path = _path(node.value.func)
            if path and path[-1] == "declare" and not node.value.args:
                names |= {name.id for name in ast.walk(node.targets[0]) if isinstance(name, ast.Name)}
                text.overwrite((text.row(node), node.col_offset), node, "pass")
    return names


def _bare_names(node: ast.AST) -> Iterator[str]:
    """Yield the names in an expression that could be indices: none in a slice, or that is subscripted or called."""
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, ast.Call):
        for argument in node.args:
            yield from _bare_names(argument)
    elif not isinstance(node, ast.Subscript | ast.Attribute | ast.Slice):
        for child in ast.iter_child_nodes(node):
            yield from _bare_names(child)


def _indices(nodes: list[ast.AST], free: set[str]) -> set[str]:
    """Return the names that stay indices whatever Python has: in `x[stride * p + r]`, all but `stride`."""
    indices = set()
    for node in nodes:
        for item in _items(node) if isinstance(node, ast.Subscript) else ():
            names = {name for name in _bare_names(item) if name in free and (name[0].islower() or name[0] > "\x7f")}
            indices |= {name for name in names if len(name) == 1 or len(names) == 1}
    return indices


def _mentions(nodes: list[ast.AST], free: set[str]) -> dict[tuple[str, ...], tuple[Any, bool]]:
    """Return each name with its attributes, its first mention, and whether it is only ever called."""
    inner = {id(node.value) for node in nodes if isinstance(node, ast.Attribute)}
    called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    found: dict[tuple[str, ...], tuple[Any, bool]] = {}
    for node in nodes:
        path = None if id(node) in inner else _path(node)
        if path and path[0] in free:
            first, is_only_called = found.get(tuple(path), (node, True))
            found[tuple(path)] = first, is_only_called and id(node) in called
    return found


def _scopes(python: Any, function: ast.FunctionDef) -> dict[str, Any]:
    """Return the scope of each name that is not global. Python has already evaluated the defaults."""
    scopes: dict[str, Any] = {
        node.id: {node.id: value}
        for node, value in zip(function.args.defaults, python.__defaults__ or (), strict=False)
        if isinstance(node, ast.Name) and python.__globals__.get(node.id, node) is not value
    }
    return scopes | dict(zip(python.__code__.co_freevars, map(_Cell, python.__closure__ or ()), strict=True))


def _read_lines(python: Callable[..., Any]) -> tuple[list[str], int]:
    name = getattr(python, "__name__", None)
    if not inspect.isfunction(python) or name == "<lambda>":
        raise Error(f"error: einloom.jit needs a function with a `def`, but is given {python!r}")
    try:
        return inspect.getsourcelines(python)
    except OSError:
        raise Error(
            f"error: Python has no source for `{name}`, as for all code from `python -c`, standard input or exec\n"
            "help: put the function in a file or a notebook's cell, or pass its text to einloom.compile"
        ) from None


def read_definition(python: Callable[..., Any]) -> Definition:
    python = inspect.unwrap(python)
    lines, first_line = _read_lines(python)
    text, path = _Text(lines), inspect.getfile(python)
    function = text.tree
    if not isinstance(function, ast.FunctionDef):
        raise Error(f"{path}:{first_line}: error: einloom.jit needs a plain `def`")
    text.lines[: text.row(function)] = [b"\n"] * text.row(function)  # The decorators.
    function.decorator_list, function.returns = [], None
    nodes = list(ast.walk(function))
    declared = _declared(text, nodes)
    nodes = _translate_annotations(
        text, function, nodes, set(python.__code__.co_varnames + python.__code__.co_cellvars)
    )

    source = "\n" * (first_line - 1) + b"".join(text.lines).decode()
    definition = Definition(_native.Module(source, os.fsencode(path)), function.name)
    definition.indent = text.indent
    free = set(definition.module.called()) - declared
    indices, scopes = _indices(nodes, free | declared), _scopes(python, function)
    mentions = _mentions(nodes, free)
    quoted = sorted(free.difference(words[0] for words in mentions))  # As in `x: "[2 * N]"`.
    references = [Reference(scopes.get(name, python.__globals__), [name]) for name in quoted]
    for words, (node, is_only_called) in mentions.items():
        is_index = len(words) == 1 and words[0] in indices
        place = "" if is_index else f"{path}:{first_line + text.row(node)}:{node.col_offset + 1}"
        scope = scopes.get(words[0], python.__globals__)
        references.append(Reference(scope, words, wants_function=is_index or is_only_called, place=place))
    definition.references = references
    return definition
