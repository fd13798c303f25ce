"""Compiled functions."""

import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from . import _native
from ._copies import on_copies
from ._explain import Explanation
from ._habits import Habits
from ._tuning import Tuning
from ._values import replace
from ._watch import Watch

Target = str | os.PathLike[str] | None


def target_name(target: Target) -> str | None:
    return None if target is None else os.fspath(target)


def is_traced() -> bool:
    """Whether torch.compile is reading the caller's code instead of running it."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling()


def graph_calls() -> Any:
    """Return the module for calls under torch.compile. It is loaded late because PyTorch is optional."""
    from . import _graph_calls

    return _graph_calls


_call = _native.Function.__call__
_Value = TypeVar("_Value")


class _cached(Generic[_Value]):
    """As functools.cached_property, but without the lock that a child forked from Python 3.11 could inherit."""

    def __init__(self, method: Callable[[Any], _Value]) -> None:
        self._method = method

    def __get__(self, instance: object, owner: type) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value: _Value = vars(instance).setdefault(self._method.__name__, self._method(instance))
        return value


class Function(_native.Function):
    """A function in the language. Call it with NumPy arrays or PyTorch tensors."""

    _order = 0  # How many times it was differentiated.
    _changeable: frozenset[int] = frozenset()  # Argument tensors that may be written before the backward pass.
    _thawed: tuple["Function", list[str], dict[str, Any]] | None = None  # Its origin, its parameters, what is frozen.

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_traced():  # The reason for this method: Dynamo cannot trace one that is written in C.
            return graph_calls().call_while_tracing(self, args, kwargs)
        return _call(self, *args, **kwargs)

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Describe the kernels, memory and writes of this call, without compiling or running it."""
        call, _ = self._linked()._bind(args, kwargs)
        return Explanation(call)

    def profile(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Make this call ten times, and explain it with the mean time of each kernel."""
        plain = self._linked()
        plain._bind(args, kwargs)  # For its errors about the arguments.

        def profile(*args: Any, **kwargs: Any) -> Explanation:
            call, _tensors = plain._bind(args, kwargs)
            call.profile(10)
            return Explanation(call)

        explanation: Explanation = on_copies(plain, profile, args, kwargs)
        return explanation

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
        """Return this call's kernels as C, or as CUDA or OpenCL."""
        call, _ = self._linked()._bind(args, kwargs)
        return call.report("source")

    def disassembly(self, /, *args: Any, **kwargs: Any) -> str:
        """Return this call's machine code, each kernel under the lines that it computes."""
        call, _ = self._linked()._bind(args, kwargs)
        return call.report("disassembly")

    def schedule(self, /, *args: Any, **kwargs: Any) -> str:
        """Return the schedules of this call's kernels, as text that `with_schedule` takes."""
        call, _ = self._linked()._bind(args, kwargs)
        return call.report("schedule")

    def with_schedule(self, schedule: str | os.PathLike[str]) -> "Function":
        """Return the same function with these schedules: text of several lines, a path, or a built-in one's name."""
        if isinstance(schedule, str) and "\n" in schedule:
            return self._vary(lambda plain: plain._with_schedule(schedule, b"<schedule>"))
        return self._vary(lambda plain: plain._with_schedule(None, os.fsencode(schedule)))

    def with_fast_math(self, fast_math: bool = True) -> "Function":
        """Return the same function, with or without the rewrites that change more than rounding."""
        return self._vary(lambda plain: plain._with_fast_math(fast_math))

    def with_dynamic(self, /, **arguments: int | Sequence[int] | Mapping[int, str] | str) -> "Function":
        """Return the same function, whose first compile already serves every value of these sizes.

        Give each argument an axis, several axes, or a dict from axes to names. An integer gets just a name.
        """
        sizes: list[tuple[str, int, str | None]] = []
        for argument, axes in arguments.items():
            if isinstance(axes, str | Mapping):
                sizes += [(argument, *item) for item in ({0: axes} if isinstance(axes, str) else axes).items()]
            else:
                sizes += [(argument, axis, None) for axis in ([axes] if isinstance(axes, int) else axes)]
        return self._vary(lambda plain: plain._with_dynamic(*sizes))

    def on(self, target: Target) -> "Function":
        """Return the same function for a target's name or file. "reference" is the interpreter."""
        name = target_name(target)
        by_target: dict[str | None, Function] = vars(self).setdefault("_by_target", {})
        if name not in by_target:
            by_target[name] = self._vary(lambda plain: plain._on(name))
        return by_target[name]

    def freeze(self, /, **arguments: Any) -> "Function":
        """Return the function of the remaining parameters. Work on the tensors given here alone is done once."""
        if torch := sys.modules.get("torch"):
            arguments = replace(torch.Tensor, torch.Tensor.detach, arguments)
        frozen = self._vary(lambda plain: plain._freeze(arguments), arguments)
        frozen._thawed = self, frozen._describe()[2], arguments
        return frozen

    def _vary(self, make: Callable[["Function"], "Function"], frozen: dict[str, Any] | None = None) -> "Function":
        variant = make(self._linked())
        variant._thawed = self._thawed
        if frozen or isinstance(self, Follower):
            variant.__class__ = _Variant
            assert isinstance(variant, _Variant)
            variant._parent, variant._make, variant._frozen = self, make, frozen or {}
            variant._remake()
        return variant

    def _linked(self) -> "Function":
        return self

    def _origin(self) -> "Function":
        """Return what has the definition that it is a variant of."""
        return self

    def _guard_graph(self) -> None:
        """Make the graph that Dynamo is tracing depend on the functions that this one calls."""

    def _call_on_copies(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
        return on_copies(self, functools.partial(_call, self), args, kwargs or {})

    @_cached
    def _habits(self) -> Habits:
        return Habits()

    @_cached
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


class Follower(Function):
    """Stands for one plain function after another, as what that is made from changes. `_linked` gives the latest."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not is_traced():
            return _call(self._linked(), *args, **kwargs)
        result = Function.__call__(self, *args, **kwargs)
        self._origin()._guard_graph()
        return result


class _Variant(Follower):
    """A function that is frozen, or made from a Follower."""

    _parent: Function
    _make: Callable[[Function], Function]
    _frozen: dict[str, Any]
    _state: tuple[Function, Watch | None, Function]  # The parent's plain function, and what has been made of that.

    def _linked(self) -> Function:
        base, watch, made = self._state
        if base is not self._parent._linked() or (watch is not None and watch.has_changed()):
            made = self._remake()
        return made

    def _remake(self) -> Function:
        base, watch = self._parent._linked(), Watch(self._frozen) if self._frozen else None
        made = self._make(base)
        made._changeable = base._changeable
        self._state = base, watch, made
        return made

    def _origin(self) -> Function:
        return self._parent._origin()
