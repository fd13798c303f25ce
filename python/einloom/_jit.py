"""The decorators that make functions from Python source."""

import functools
from collections.abc import Callable
from typing import Any, overload

from ._definition import Definition, Reference
from ._function import Function, Linked
from ._native import Error


@overload
def jit(function: Callable[..., Any], *, fast_math: bool = False) -> Function: ...
@overload
def jit(*, fast_math: bool = False) -> Callable[[Callable[..., Any]], Function]: ...
def jit(function: Callable[..., Any] | None = None, *, fast_math: bool = False) -> Any:
    """Compile a function that is written in the language, in a Python file. Python never runs its body."""
    if function is None:
        return functools.partial(jit, fast_math=fast_math)
    from ._python_source import read_definition

    definition = read_definition(function)
    rules: dict[str, Definition] = {}
    definition.references = [*definition.references, Reference(rules, ["_rule"])]
    made = Linked.make(definition, fast_math)
    made.__wrapped__, made.__doc__ = function, function.__doc__
    vars(made)["_rules"] = rules
    return made


def gradient(function: Function) -> Callable[[Callable[..., Any]], Function]:
    """Decorate the rule that replaces the derivative of a `jit` function.

    The rule is written in the language too. It takes the result's gradient, the result and the function's parameters,
    and returns a gradient or None for each tensor.
    """
    if "_rules" not in getattr(function, "__dict__", ()):
        raise Error(
            f"error: einloom.gradient needs what @einloom.jit has made, but is given {function!r}\n"
            "help: in a .ein file, write the rule in that file, under @gradient(f)"
        )

    def attach(python: Callable[..., Any]) -> Function:
        rule = python if isinstance(python, Function) else jit(python)
        (name, _, parameters), (rule_name, _, taken) = function._describe(), rule._describe()
        if len(taken) != len(parameters) + 2:
            raise Error(
                f"error: the gradient of `{name}` must take dy, the result and the {len(parameters)} parameters of"
                f" `{name}`, but `{rule_name}` has {len(taken)} parameters"
            )
        assert function._definition is not None
        listed = ", ".join(taken)
        function._definition.forwarder = f"@gradient({name})\ndef {name}_gradient({listed}): return _rule({listed})"
        vars(function)["_rules"]["_rule"] = rule
        return rule

    return attach
