"""What a trace is made of: values, the steps between them, and their text."""

import re
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, guard_scalar, statically_known_true
from torch.utils._sympy.printers import PythonPrinter

from .._tensors import Symbolic as Symbolic
from .._tensors import dtypes
from .._values import leaves as leaves

DTYPE_NAMES = dict(zip(dtypes, "bool i8 i16 i32 i64 u8 u16 u32 u64 f16 bf16 f32 f64".split(), strict=True))  # noqa: SIM905
_WRAPS_FROM = dict.fromkeys([torch.int8, torch.uint8, torch.int16, torch.uint16], torch.int32)
_WRAPS_FROM[torch.uint32] = torch.int64
SEED = "seed"
# PyTorch's prefixes for symbols, and ours, since `u8` is a dtype here. No value is named like these.
_PREFIXES = {"s": "size", "u": "integer", "zf": "real", "zuf": "real_item"}
_SYMBOL = re.compile(rf"\b(?:(?:{'|'.join(_PREFIXES.values())})\d+|{SEED})\b")


class Unsupported(Exception):
    """The language cannot say this, so PyTorch must run it."""


class Untraceable(Exception):
    """PyTorch must run the whole graph, because of the operator or feature that this names."""


# What fake tensors raise when a shape or a branch depends on their values.
DATA_DEPENDENT = (DataDependentOutputException, DynamicOutputShapeException, GuardOnDataDependentSymNode)
DEVICES = ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",)


def _traced_value(number: Any, unknown: int) -> int:
    """Return what a size or a stride is in the call being traced, with no guard, or `unknown` if data decides it."""
    value = number.node.hint if isinstance(number, torch.SymInt) else number
    return unknown if value is None else int(value)


class Value:
    """A tensor. A root owns its memory; any other is a view, and is made again from its root wherever it is needed."""

    def __init__(self, name: str, example: torch.Tensor, view: "Step | None" = None) -> None:
        self.name = name
        self.shape: tuple[Any, ...] = tuple(example.shape)
        self.ndim = example.ndim
        self.dtype = example.dtype
        self.device = example.device
        is_dense = example.layout == torch.strided and not example.is_nested
        self.is_supported = is_dense and example.device.type in DEVICES and example.dtype in DTYPE_NAMES
        self.strides: tuple[Any, ...] = example.stride() if is_dense else ()
        self.view = view
        self.root: Value = view.operands[0].root if view else self
        self.cut: Value | None = view.operands[0].cut if view else None  # The last view that left autograd.
        self.has_own_gradient = False  # Of a cut: a write made it require grad, apart from its root.
        # Whether it was reached through `.data`, so that a write to it leaves the root's version as it is.
        self.is_unversioned: bool = view is not None and view.operands[0].is_unversioned
        # Of a root:
        self.requires_grad = False
        self.is_weight = False
        self.is_written = False
        self.is_saved_by_pytorch = False  # Known for an input: eager PyTorch's backward pass would need it unchanged.
        self.is_reshaped = False

    @property
    def is_detached(self) -> bool:
        return self.cut is not None

    @property
    def is_tracked(self) -> bool:
        return self.root.requires_grad and not self.is_detached

    @property
    def is_empty(self) -> bool:
        return any(statically_known_true(size == 0) for size in self.shape)

    @property
    def repeated_axes(self) -> list[int]:
        """The axes along which every element is the same one, as after `expand`."""
        pairs = enumerate(zip(self.shape, self.strides, strict=False))
        return [axis for axis, (size, stride) in pairs if _traced_value(stride, 1) == 0 and _traced_value(size, 2) > 1]

    def operand(self) -> "Operand":
        return Operand(self.name, self.shape, self.dtype)

    def memory_order(self) -> tuple[int, ...] | None:
        """Return the axes from outermost to innermost in PyTorch's layout, or None if that is row-major."""
        long = [axis for axis, size in enumerate(self.shape) if _traced_value(size, 2) > 1]
        ordered = sorted(long, key=lambda axis: -_traced_value(self.strides[axis], 2**62))
        return None if ordered == long else (*[axis for axis in range(self.ndim) if axis not in long], *ordered)


@dataclass(eq=False)
class Step:
    """One call of an operator. Its arguments and its result hold a Value for each tensor."""

    operator: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    operands: list[Value]
    is_grad_enabled: bool
    result: Any = None
    written: list[Value] = field(default_factory=list)
    is_write_counted: bool = True  # Whether PyTorch gives what is written a new version.
    statement: str | None = None  # In the language. None if PyTorch runs the step.
    definitions: dict[str, Any] = field(default_factory=dict)  # The text or the Function of names that it calls.
    # For a call that was not traced, and so has its casts still to make: the dtype on each kind of device.
    autocast: dict[str, torch.dtype] | None = None

    @property
    def results(self) -> list[Value]:
        return [item for item in leaves(self.result) if isinstance(item, Value)]


def python_expression(number: Any) -> str:
    return _printed(number.node.expr)


def _printed(expression: Any) -> str:
    printed = PythonPrinter().doprint(expression)
    return re.sub(rf"\b({'|'.join(_PREFIXES)})(?=\d)", lambda prefix: _PREFIXES[prefix[0]], printed)


def symbol_of(number: Any) -> str | None:
    """Return the name of a number that is one bare symbol."""
    return python_expression(number) if isinstance(number, Symbolic) and number.node.expr.is_Symbol else None


def names_of(number: Any) -> list[str]:
    """Return the symbols that are this number. Tracing may have replaced one that earlier statements still use."""
    forms = (number.node.expr, number.node._expr) if isinstance(number, Symbolic) else ()
    return [_printed(form) for form in forms if form.is_Symbol]


def symbols_in(source: str) -> list[str]:
    return list(dict.fromkeys(_SYMBOL.findall(source)))


def text(value: Any) -> str:
    """Write an argument in the language."""
    if isinstance(value, Symbolic):
        expression = python_expression(value).replace("math.trunc(", "int(")
        if not isinstance(value, torch.SymInt) or _PREFIXES["zf"] not in expression:  # A size must be a constant.
            expression = expression.replace("torch.sym_float(", "float(")
        if "math." in expression or "torch." in expression:
            return text(guard_scalar(value))
        return expression if expression.isalnum() else f"({expression})"
    if isinstance(value, tuple | list):
        return f"({', '.join(map(text, value))}{',' * (len(value) == 1)})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, torch.dtype) and value in DTYPE_NAMES:
        return DTYPE_NAMES[value]
    if isinstance(value, bool | int | float | str | None):
        return repr(value)
    if isinstance(value, Operand):
        return value.text
    raise Unsupported


@dataclass(frozen=True)
class Operand:
    """A tensor as a rule sees it. It prints as an expression that needs no parentheses."""

    text: str
    shape: tuple[Any, ...]
    dtype: torch.dtype
    is_tracked: bool = False  # Whether a gradient may flow into it.

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def to(self, dtype: torch.dtype) -> "Operand":
        if dtype == self.dtype:
            return self
        # PyTorch converts a float to a narrow integer by way of a wide one, so -3.0 wraps to 253 in u8.
        route = _WRAPS_FROM.get(dtype) if self.dtype.is_floating_point else None
        return Operand(f"{self.to(route or self.dtype)}.astype({text(dtype)})", self.shape, dtype)

    def __str__(self) -> str:
        return self.text
