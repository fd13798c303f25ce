"""Compiled functions."""

import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from . import _native
from ._callers import holds_functions, name_arguments, without_functions, write_caller
from ._copies import on_copies
from ._definition import Definition, Linkage, Step, instantiate, take_step
from ._explain import Explanation
from ._habits import Habits
from ._native import Error
from ._tuning import Tuning
from ._values import Indirect, collect, replace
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


def _is_transformed(arguments: Any) -> bool:
    if not (torch := sys.modules.get("torch")):
        return False
    from ._tensors import is_transformed

    return is_transformed(collect(torch.Tensor, arguments))


_MOST_CALLERS = 64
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

    _definition: Definition | None = None  # None for one that is made inside Einloom, such as a derivative.
    _steps: tuple[Step, ...] = ()  # What has made it from that.
    _is_indirect = False  # It reads tensors from Python's variables, or has a function frozen. See _direct.
    _order = 0  # How many times it was differentiated.
    _changeable: frozenset[int] = frozenset()  # Argument tensors that may be written before the backward pass.
    _thawed: tuple["Function", list[str], dict[str, Any]] | None = None  # Its origin, its parameters, what is frozen.

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_traced():  # The reason for this method: Dynamo cannot trace one that is written in C.
            return graph_calls().call_while_tracing(self, args, kwargs)
        try:
            return _call(self, *args, **kwargs)
        except Indirect as error:
            refusal = error.with_traceback(None)
        return self._call_indirectly(args, kwargs, refusal)

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Describe the kernels, memory and writes of this call, without compiling or running it."""
        return Explanation(self._bound(args, kwargs))

    def profile(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Make this call ten times, and explain it with the mean time of each kernel."""
        direct, args, kwargs = self._direct(args, kwargs)
        plain = direct._linked()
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
        tuning = Tuning(self._bound(args, kwargs).tune(options))
        if "background" not in options:
            try:
                tuning.wait(progress=progress)
            finally:
                tuning.stop()
        return tuning

    def source(self, /, *args: Any, **kwargs: Any) -> str:
        """Return this call's kernels as C, or as CUDA or OpenCL."""
        return self._bound(args, kwargs).report("source")

    def disassembly(self, /, *args: Any, **kwargs: Any) -> str:
        """Return this call's machine code, each kernel under the lines that it computes."""
        return self._bound(args, kwargs).report("disassembly")

    def schedule(self, /, *args: Any, **kwargs: Any) -> str:
        """Return the schedules of this call's kernels, as text that `with_schedule` takes."""
        return self._bound(args, kwargs).report("schedule")

    def with_schedule(self, schedule: str | os.PathLike[str]) -> "Function":
        """Return the same function with these schedules: text of several lines, a path, or a built-in one's name."""
        if isinstance(schedule, str) and "\n" in schedule:
            return self._vary("_with_schedule", schedule, "<schedule>")
        path = os.fsdecode(schedule)
        if not (os.path.isfile(path) and (os.sep in path or "." in path)):  # No built-in one's name has either.
            return self._vary("_with_schedule", None, path)
        with open(path, encoding="utf-8", errors="replace") as file:  # The text is kept, so that a pickle has it.
            return self._vary("_with_schedule", file.read(), path)

    def with_fast_math(self, fast_math: bool = True) -> "Function":
        """Return the same function, with or without the rewrites that change more than rounding."""
        return self._vary("_with_fast_math", bool(fast_math))

    def with_finite_checks(self, checks: bool = True) -> "Function":
        """Return the same function, which raises Error at the first statement that gives a NaN or an infinity."""
        return self._vary("_with_finite_checks", bool(checks))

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
        return self._vary("_with_dynamic", *sizes)

    def on(self, target: Target) -> "Function":
        """Return the same function for a target's name or file. "reference" is the interpreter."""
        name = target_name(target)
        by_target: dict[str | None, Function] = vars(self).setdefault("_by_target", {})
        if name not in by_target:
            by_target[name] = self._vary("_on", name)
        return by_target[name]

    def freeze(self, /, **arguments: Any) -> "Function":
        """Return the function of the remaining parameters. Work on the tensors given here alone is done once."""
        if torch := sys.modules.get("torch"):
            arguments = replace(torch.Tensor, torch.Tensor.detach, arguments)
        return self._vary("_freeze", arguments)

    def _vary(self, *step: Any) -> "Function":
        variant = _take_step(self._linked(), step)
        variant._definition, variant._steps, variant._thawed = self._definition, (*self._steps, step), self._thawed
        if step[0] == "_freeze":
            variant._thawed = self, variant._describe()[2], step[1]
        if step[0] == "_freeze" or isinstance(self, Follower):
            variant.__class__ = _Variant
            assert isinstance(variant, _Variant)
            variant._parent = self
            variant._remake()
        return variant

    def _linked(self) -> "Function":
        return self

    def _origin(self) -> "Function":
        """Return what has the definition that it is a variant of."""
        return self

    def _guard_graph(self) -> None:
        """Make the graph that Dynamo is tracing depend on the values that this function reads."""

    def _bound(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _native.Call:
        direct, args, kwargs = self._direct(args, kwargs)
        return direct._linked()._bind(args, kwargs)[0]

    def _named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        name, _, parameters = self._describe()
        return name_arguments(name, parameters, args, kwargs)

    def _frozen(self) -> dict[str, Any]:
        return {name: value for step in self._steps if step[0] == "_freeze" for name, value in step[1].items()}

    def _direct(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple["Function", Any, dict[str, Any]]:
        """Return this call as the extension takes it: with no function as an argument, and every tensor as one."""
        if self._definition is None or not (self._linked()._is_indirect or holds_functions((args, kwargs))):
            return self, args, kwargs
        named = self._named(args, kwargs)
        constants = self._origin()._constant_parameters()
        text, functions = write_caller(self.__name__, named | self._frozen(), constants)
        key = text, *functions.values()
        callers: dict[Any, Function] = vars(self).setdefault("_callers", {})
        caller = callers.get(key)
        if caller is None:
            if len(callers) >= _MOST_CALLERS:
                callers.clear()
            definition = Definition.of_caller(self.__name__, text, functions | {"_callee": self._definition})
            caller = callers[key] = restore(definition, self._steps)
        origin = caller._origin()
        assert isinstance(origin, Linked)
        return caller, (), without_functions(named) | {"_captured": origin._current().tensors()}

    def _opened(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple["Function", dict[str, Any]]:
        """The same, with all arguments by name, and frozen ones among them."""
        direct, args, kwargs = self._unfrozen._direct((), self._named(args, kwargs) | self._frozen())
        return direct, kwargs

    def _call_indirectly(self, args: tuple[Any, ...], kwargs: dict[str, Any], refusal: Indirect | None = None) -> Any:
        direct, given, named = self._direct(args, kwargs)
        if self._definition is not None and _is_transformed((given, named)):
            from . import _transforms

            return _transforms.call(self, args, kwargs)
        if direct is self and refusal:
            raise Error(*refusal.args)
        return _call(direct._linked(), *given, **named)

    def _call_on_copies(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
        return on_copies(self, functools.partial(_call, self), args, kwargs or {})

    @_cached
    def _habits(self) -> Habits:
        return Habits()

    @_cached
    def _unfrozen(self) -> "Function":
        kept = tuple(step for step in self._steps if step[0] != "_freeze")
        return self if self._definition is None or len(kept) == len(self._steps) else restore(self._definition, kept)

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

    def __reduce__(self) -> tuple[Any, ...]:
        if self._definition is None:
            raise TypeError(f"{self!r} is a part of something else, and cannot be pickled alone")
        return restore, (self._definition, self._steps)


def first_steps(target: str | None, fast_math: bool) -> tuple[Step, ...]:
    return (("_on", target),) * (target is not None) + (("_with_fast_math", True),) * fast_math


def _take_step(plain: Function, step: Step) -> Function:
    is_freeze = step[0] == "_freeze"
    made = plain._freeze(without_functions(step[1])) if is_freeze else take_step(plain, step)
    made._is_indirect = plain._is_indirect or (is_freeze and holds_functions(step[1]))
    return made


def restore(definition: Definition, steps: tuple[Step, ...]) -> Function:
    """Pickles name this function."""
    function = Linked.make(definition) if definition.references else Function(definition.module, definition.name, None)
    function._definition = definition
    for step in steps:
        function = function._vary(*step)
    function.__doc__ = function._describe()[1]
    return function


class Follower(Function):
    """Stands for one plain function after another, as what that is made from changes. `_linked` gives the latest."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_traced():
            result = Function.__call__(self, *args, **kwargs)
            self._origin()._guard_graph()
            return result
        plain, refusal = self._linked(), None
        if not plain._is_indirect:
            try:
                return _call(plain, *args, **kwargs)
            except Indirect as error:
                refusal = error.with_traceback(None)
        return self._call_indirectly(args, kwargs, refusal)


class Linked(Follower):
    """As in Python, the names that it does not define are looked up at each call, so they may be defined again."""

    __wrapped__: Callable[..., Any]
    _definition: Definition
    _state: tuple[Linkage, Function] | None = None

    @classmethod
    def make(cls, definition: Definition, fast_math: bool = False) -> "Linked":
        self = cls(definition.module, definition.name, None)
        self._definition, self._steps = definition, first_steps(None, fast_math)
        return self

    def _linked(self) -> Function:
        state = self._state
        if state is None or not state[0].is_current():
            linkage = Linkage(self._definition)
            linked = instantiate(linkage.units, Function, fast_math=bool(self._steps))
            linked._is_indirect = linkage.has_tensors
            state = self._state = linkage, linked
        return state[1]

    def _current(self) -> Linkage:
        self._linked()
        assert self._state is not None
        return self._state[0]

    def _guard_graph(self) -> None:
        if self._state is not None:
            self._state[0].guard_graph()


class _Variant(Follower):
    """A function that is frozen, or made from a Follower."""

    _parent: Function
    _state: tuple[Function, Watch | None, Function]  # The parent's plain function, and what has been made of that.

    def _linked(self) -> Function:
        base, watch, made = self._state
        if base is not self._parent._linked() or (watch is not None and watch.has_changed()):
            made = self._remake()
        return made

    def _remake(self) -> Function:
        step = self._steps[-1]
        base, watch = self._parent._linked(), Watch(step[1]) if step[0] == "_freeze" else None
        made = _take_step(base, step)
        made._changeable = base._changeable
        self._state = base, watch, made
        return made

    def _origin(self) -> Function:
        return self._parent._origin()
