"""The backend of torch.compile(model, backend="einloom"). See docs/pytorch.md.

Dynamo's graph -> trace.py -> steps, each with a statement from rules.py -> program.py -> a Python function that
calls the text that source.py writes.
"""

import warnings
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from torch.fx import GraphModule

from .._native import Error
from .program import Options, Writer, assemble, partition
from .steps import Untraceable
from .trace import trace


def backend(
    graph: GraphModule, examples: list[Any], *, options: dict[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    chosen = _read_options(options or {}, mode)
    try:
        traced = trace(graph, examples)
        parts, missing = partition(traced)
        run = assemble(traced, parts, Writer(traced, chosen))
    except Untraceable as reason:
        _report(f"Einloom cannot trace {reason}", "PyTorch runs this graph", chosen)
        return graph.forward
    if missing:
        _report(f"Einloom cannot compile {', '.join(missing)}", "PyTorch runs that, and the rest is compiled", chosen)
    return run


def _read_options(options: dict[str, Any], mode: str | None) -> Options:
    known = [option.name for option in fields(Options)]
    if mode is not None:
        raise Error(f"error: the einloom backend has no mode {mode!r}\nhelp: its `options` are {', '.join(known)}")
    for name in options:
        if name not in known:
            raise Error(f"error: the einloom backend has no option {name!r}\nhelp: its options are {', '.join(known)}")
    return Options(**options)


def _report(problem: str, consequence: str, options: Options) -> None:
    if options.strict:
        raise Error(f'error: {problem}\nhelp: without "strict", {consequence}')
    warnings.warn(f"{problem}: {consequence}", RuntimeWarning, stacklevel=1)
