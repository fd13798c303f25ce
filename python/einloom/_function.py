"""Compiled functions, and the decorator that makes one from Python source."""

import functools
import inspect
import os
import re
import sys
import threading
from collections.abc import Callable
from typing import Any, overload

from . import _native
from ._explain import Explanation
from ._native import Error
from ._tuning import Tuning
from ._values import replace

Target = str | os.PathLike[str] | None


def target_name(target: Target) -> str | None:
    return None if target is None else os.fspath(target)


def is_traced() -> bool:
    """Whether torch.compile is reading the caller's code instead of running it."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling()


# The language takes `@jit` without its options, which are Python's.
_JIT_OPTIONS = re.compile(r"(?P<name>\A\s*@[\w.]+)(?P<options> *\((?s:.*?)\))(?=\s*(#.*\s*)*(@|def\s))")

_call = _native.Function.__call__


class Function(_native.Function):
    """A function in the language. Call it with NumPy arrays or PyTorch tensors."""

    _order = 0  # How many times it was differentiated.
    _thawed: tuple["Function", list[str], dict[str, Any]] | None = None  # Its origin, its parameters, what is frozen.

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_traced():  # The reason for this method: Dynamo cannot trace one that is written in C.
            from ._dynamo.calls import call_while_tracing

            return call_while_tracing(self, args, kwargs)
        return _call(self, *args, **kwargs)

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Describe the kernels, memory and writes of this call, without compiling or running it."""
        call, _ = self._linked()._bind(args, kwargs)
        return Explanation(call)

    def profile(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Make this call ten times, and explain it with the mean time of each kernel."""
        call, _tensors = self._linked()._bind(args, kwargs)
        call.profile(10)
        return Explanation(call)

    def tune(self, /, *args: Any, progress: bool = True, **kwargs: Any) -> Tuning:
        """Search for faster kernels for calls like this one. No tensor is read or written.

        Keywords that are no parameter of the function are options, such as `seconds`. With `background`, the share
        of the machine that the search may take, it returns at once. docs/tuning.md lists them all.
        """
        parameters = self._describe()[2]
        options = {name: kwargs.pop(name) for name in list(kwargs) if name not in parameters[len(args) :]}
        call, _ = self._linked()._bind(args, kwargs)
        tuning = Tuning(call.tune(options))
        if "background" not in options:
            try:
                tuning.wait(progress=progress)
            finally:
                tuning.stop()
        return tuning

    def source(self, /, *args: Any, **kwargs: Any) -> str:
        """Return the code that is generated for this call."""
        call, _ = self._linked()._bind(args, kwargs)
        return call.report("source")

    def schedule(self, /, *args: Any, **kwargs: Any) -> str:
        """Return the schedules of this call's kernels, as text that `with_schedule` takes."""
        call, _ = self._linked()._bind(args, kwargs)
        return call.report("schedule")

    def with_schedule(self, schedule: str | os.PathLike[str]) -> "Function":
        """Return the same function with these schedules: text of several lines, a path, or a built-in one's name."""
        if isinstance(schedule, str) and "\n" in schedule:
            scheduled = self._linked()._with_schedule(schedule, b"<schedule>")
        else:
            scheduled = self._linked()._with_schedule(None, os.fsencode(schedule))
        scheduled._thawed = self._thawed
        return scheduled

    def with_fast_math(self, fast_math: bool = True) -> "Function":
        """Return the same function, with or without the rewrites that change more than rounding."""
        variant = self._linked()._with_fast_math(fast_math)
        variant._thawed = self._thawed
        return variant

    def on(self, target: Target) -> "Function":
        """Return the same function for a target's name or file. "reference" is the interpreter."""
        name = target_name(target)
        if name not in self._by_target:
            self._by_target[name] = self._linked()._on(name)
            self._by_target[name]._thawed = self._thawed
        return self._by_target[name]

    def freeze(self, /, **arguments: Any) -> "Function":
        """Return the function of the remaining parameters. The tensors given here must never change."""
        if torch := sys.modules.get("torch"):
            arguments = replace(torch.Tensor, torch.Tensor.detach, arguments)
        frozen = self._linked()._freeze(arguments)
        frozen._thawed = self, frozen._describe()[2], arguments
        return frozen

    def _linked(self) -> "Function":
        return self

    @functools.cached_property
    def _by_target(self) -> dict[str | None, "Function"]:
        return {}

    @functools.cached_property
    def _derivative(self) -> "Function":
        derivative = self._differentiate()
        derivative._order = self._order + 1
        return derivative

    @property
    def __name__(self) -> str:
        return self._describe()[0]

    def __repr__(self) -> str:
        name, _, parameters = self._describe()
        return f"<einloom.Function {name}({', '.join(parameters)})>"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Function":
        return self


class _Unlinked(Function):
    """What `jit` returns. The functions that it calls may be defined later, so they are looked up at its first use.

    It then becomes a plain Function.
    """

    _module: _native.Module
    __wrapped__: Callable[..., Any]
    _linking = threading.Lock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return Function.__call__(self if is_traced() else self._linked(), *args, **kwargs)

    def _linked(self) -> Function:
        with _Unlinked._linking:
            reached = [self] if isinstance(self, _Unlinked) else []
            for caller in reached:
                for name, callee in _callees(caller).items():
                    caller._module.link(name, callee)
                    if isinstance(callee, _Unlinked) and callee not in reached:
                        reached.append(callee)
            for function in reached:
                function.__class__ = Function  # type: ignore[assignment]
        return self


def _callees(function: _Unlinked) -> dict[str, Function]:
    python = function.__wrapped__
    scope = dict(python.__globals__)
    for name, cell in zip(python.__code__.co_freevars, python.__closure__ or (), strict=True):
        try:
            scope[name] = cell.cell_contents
        except ValueError:  # It is not bound yet.
            scope.pop(name, None)
    return {name: scope[name] for name in function._module.called() if isinstance(scope.get(name), Function)}


@overload
def jit(function: Callable[..., Any], *, fast_math: bool = False) -> Function: ...
@overload
def jit(*, fast_math: bool = False) -> Callable[[Callable[..., Any]], Function]: ...
def jit(function: Callable[..., Any] | None = None, *, fast_math: bool = False) -> Any:
    """Compile a function that is written in the language, in a Python file. Python never runs its body."""
    if function is None:
        return functools.partial(jit, fast_math=fast_math)
    try:
        lines, first_line = inspect.getsourcelines(function)
    except (OSError, TypeError) as error:
        raise Error(
            f"error: the source of {function!r} cannot be read: {error}\nhelp: pass its text to einloom.compile"
        ) from None
    text = "\n" * (first_line - 1) + "".join(lines)  # So that errors give the file's own line numbers.
    text = _JIT_OPTIONS.sub(lambda found: found["name"] + "\n" * found["options"].count("\n"), text, count=1)
    module = _native.Module(text, os.fsencode(inspect.getfile(function)))
    compiled = _Unlinked(module, None, None, fast_math)
    vars(compiled).update(_module=module, __wrapped__=function, __doc__=function.__doc__)
    return compiled
