"""ATen's operators, in the language.

A rule is a template over the names in the operator's schema, or a function that returns one. `x` is the first
argument, and `shape` and `dtype` are the result's. A rule serves every overload of its operator, and the in-place and
out= forms too. It raises Unsupported to leave a call to a decomposition or to PyTorch. A function that is no built-in
comes from aten.ein or a file beside it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .steps import SEED, Operand, Unsupported, text


class Call(dict[str, Any]):
    """An operator's arguments, as attributes. Those that its overload lacks are None."""

    def __getattr__(self, name: str) -> Any:
        return self.get(name)

    def write(self, template: str) -> str:
        return template.format_map(_Texts(self))


class _Texts:
    def __init__(self, call: Call) -> None:
        self.call = call

    def __getitem__(self, name: str) -> str:
        return f"({SEED}, {self.call.number})" if name == SEED else text(self.call.get(name))


Rule = str | Callable[[Call], str]


def require(condition: Any) -> None:
    if not condition:
        raise Unsupported


def is_known(number: Any, constant: int) -> bool:
    return not isinstance(number, Operand) and number is not None and statically_known_true(number == constant)


def depending(expression: str, *sources: Operand) -> str:
    """Make an expression require grad if one of the sources does, as PyTorch's result would. They get zeros from it."""
    tracked = [source for source in sources if source.is_tracked]
    return f"depending({expression}, {text(tracked)})" if tracked else expression


def _axis(call: Call) -> int:
    return int(call.dim) % max(call.x.ndim, 1)


def _subscript(call: Call, subscript: str) -> str:
    return "{x}[" + ":, " * _axis(call) + subscript + "]"


# Elementwise. Tensors are first converted to the dtype of the computation.


def _scaled(symbol: str, logical: str = "") -> Rule:
    def rule(call: Call) -> str:
        if call.dtype == torch.bool:
            require(logical and (call.alpha is None or is_known(call.alpha, 1)))
            return f"{{x}} {logical} {{other}}"
        if call.alpha is None or is_known(call.alpha, 1):
            return f"{{x}} {symbol} {{other}}"
        if isinstance(call.other, int) and not call.x.dtype.is_floating_point:  # The product wraps too.
            return f"{{x}} {symbol} {text(converted(call.other * call.alpha, call.x.dtype))}"
        return f"narrowed({{x}} {symbol} widened({{other}}) * {{alpha}}, {{x}})"

    return rule


def _divide(call: Call) -> str:
    return {None: "{x} / {other}", "floor": "{x} // {other}", "trunc": "truncated_divide({x}, {other})"}[
        call.rounding_mode
    ]


def _round(call: Call) -> str:
    require(not call.decimals)
    return "round({x})"


def _untracked(template: str, *operands: Any) -> str:
    """PyTorch has no derivative by these operands. If one is wanted, it runs the operator and raises its own error."""
    require(not any(isinstance(operand, Operand) and operand.is_tracked for operand in operands))
    return template


_SAME_NAME = (
    "abs floor ceil sqrt rsqrt exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh atanh erf relu "
    "sigmoid silu mish hardsigmoid hardswish asinh acosh erfc erfinv lgamma digamma i0"
)

ELEMENTWISE: dict[str, Rule] = {
    **{name: name + "({x})" for name in _SAME_NAME.split()},
    **{f"special_{name}": name + "({x})" for name in ("erfcx", "ndtri", "i0e", "i1", "i1e")},
    **{f"special_modified_bessel_{name}": name + "(stop_gradient({x}))" for name in ("i0", "i1")},
    "special_zeta": lambda call: _untracked("zeta({x}, {other})", call.x),
    "polygamma": "polygamma({n}, {self})",
    "add": _scaled("+", "|"),
    "sub": _scaled("-"),
    "rsub": lambda call: (
        "{other} - {x}" if is_known(call.alpha, 1) else "narrowed({other} - widened({x}) * {alpha}, {x})"
    ),
    "mul": _scaled("*", "&"),
    "div": _divide,
    "floor_divide": "{x} // {other}",
    "remainder": "{x} % {other}",
    "fmod": "truncated_remainder({x}, {other})",
    "pow": lambda call: "{x} ** {exponent}" if isinstance(call.x, Operand) else "({x}) ** {exponent}",
    "neg": "-{x}",
    "reciprocal": "1 / {x}",
    "round": _round,
    "trunc": "truncated({x})",
    **dict.fromkeys(["sign", "sgn"], "signum({x})"),
    "exp2": "2 ** {x}",
    "log2": "logarithm({x}, 2)",
    "log10": "logarithm({x}, 10)",
    "atan2": "atan2({x}, {other})",
    "hypot": "hypot({x}, {other})",
    "copysign": "with_sign_of({x}, {other})",
    "nextafter": lambda call: _untracked("next_after({x}, {other})", call.x, call.other),
    "angle": lambda call: depending("where({x} < 0, pi, where(isnan({x}), stop_gradient({x}), 0))", call.x),
    "fmax": "where(({x} >= {other}) | isnan({other}), {x}, {other})",
    "fmin": "where(({x} <= {other}) | isnan({other}), {x}, {other})",
    "maximum": "maximum({x}, {other})",
    "minimum": "minimum({x}, {other})",
    **dict.fromkeys(["clamp", "clamp_min", "clamp_max"], "clip({x}, {min}, {max})"),
    "bitwise_and": "{x} & {other}",
    "bitwise_or": "{x} | {other}",
    "bitwise_xor": "{x} ^ {other}",
    "bitwise_not": "~{x}",
    **dict.fromkeys(["bitwise_left_shift", "__lshift__"], "{x} << {other}"),
    **dict.fromkeys(["bitwise_right_shift", "__rshift__"], "{x} >> {other}"),
    "logical_and": "({x} != 0) & ({other} != 0)",
    "logical_or": "({x} != 0) | ({other} != 0)",
    "logical_xor": "({x} != 0) ^ ({other} != 0)",
    "logical_not": "{x} == 0",
    "gelu": "gelu({x}, {approximate})",
    "softplus": "softplus({x}, {beta}, {threshold})",
    "mish_backward": "mish_gradient({x}, {self})",
    "leaky_relu": "where({x} > 0, {x}, {x} * {negative_slope})",
    "hardtanh": lambda call: "hardtanh({x}, {min_val}, {max_val})" if call.dtype.is_floating_point else _decline(),
    "elu": lambda call: "elu({x}, {alpha})" if call.scale == call.input_scale == 1 else _decline(),
    "log_sigmoid": "-softplus(-{x})",
}

COMPARISONS: dict[str, Rule] = {
    name: f"{{x}} {symbol} {{other}}"
    for name, symbol in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items()
}


def _decline() -> str:
    raise Unsupported


def _where(condition: Any, chosen: Any, other: Any, dtype: torch.dtype) -> str:
    sides = [side.to(dtype) if isinstance(side, Operand) else _number(side, dtype) for side in (chosen, other)]
    choice = f"where({text(condition)}, {text(sides[0])}, {text(sides[1])})"
    return choice if any(isinstance(side, Operand) for side in sides) else choice + ".astype({dtype})"


def converted(number: Any, dtype: torch.dtype) -> Any:
    """Convert a number as PyTorch does, where the language would not: it is rounded to f16 or bf16, or it wraps."""
    if not isinstance(number, int | float | torch.SymInt | torch.SymFloat) or isinstance(number, bool):
        return number
    if dtype in (torch.float16, torch.bfloat16):
        return Operand(f"full((), {text(number)}, {text(dtype)})", (), dtype)
    if dtype.is_floating_point or dtype == torch.bool or isinstance(number, float | torch.SymFloat):
        return number
    limits = torch.iinfo(dtype)
    if isinstance(number, int) and dtype != torch.uint64:
        return (number - limits.min) % 2**limits.bits + limits.min
    if isinstance(number, int):
        number = (number + 2**63) % 2**64 - 2**63
    return number if dtype == torch.int64 else Operand(f"full((), {text(number)}, i64)", (), torch.int64).to(dtype)


def common_dtype(first: Any, second: Any) -> torch.dtype:
    """The dtype in which PyTorch combines two operands or numbers."""

    def stand_in(argument: Any) -> Any:
        if isinstance(argument, Operand):
            return torch.empty((1,) * min(argument.ndim, 1), dtype=argument.dtype)
        return 1.0 if isinstance(argument, float | torch.SymFloat) else isinstance(argument, bool) or 1

    return torch.result_type(stand_in(first), stand_in(second))


def _number(number: Any, dtype: torch.dtype) -> Any:
    """Convert a number that is stored in a tensor."""
    if not isinstance(number, bool | int | float):
        return number
    return (
        bool(number)
        if dtype == torch.bool
        else float(number)
        if dtype.is_floating_point
        else converted(int(number), dtype)
    )


# Reductions.


def _along(call: Call) -> str:
    axes = [call.dim] if isinstance(call.dim, int) else call.dim
    if call.x.ndim == 0 or not axes:
        return ", keepdims=True" if call.keepdim else ""
    return f", axis={text(axes[0] if len(axes) == 1 else axes)}" + (", keepdims=True" if call.keepdim else "")


def _reduction(name: str) -> Callable[[Call], str]:
    def rule(call: Call) -> str:
        reduced = f"{name}({call.x.to(call.dtype)}{_along(call)})"
        is_widened = name in ("sum", "prod") and not call.dtype.is_floating_point and call.dtype.itemsize < 4
        return reduced + ".astype({dtype})" if is_widened else reduced

    return rule


def _product(call: Call) -> str:
    if call.x.ndim == 0:
        return f"copy({call.x.to(call.dtype)})"
    return _reduction("multiplied" if call.dtype.is_floating_point else "prod")(call)


def _logical_reduction(name: str) -> Rule:
    def rule(call: Call) -> str:
        require(call.dtype == torch.bool and call.dim != ())
        return f"{name}({call.x.to(torch.bool)}{_along(call)})"

    return rule


def _extreme(name: str) -> Rule:
    def rule(call: Call) -> str:
        if call.other is not None:
            return f"{name}({call.x.to(call.dtype)}, {call.other.to(call.dtype)})"
        if call.dim is None:
            return name + "({x})"
        require(call.x.ndim > 0)
        if not call.x.is_tracked:  # Only a gradient needs the value to come from its position.
            return ", ".join(f"{each}({{x}}, axis={{dim}}, keepdims={{keepdim}})" for each in (name, "arg" + name))
        return f"chosen({{x}}, {{dim}}, arg{name}({{x}}, axis={{dim}}, keepdims=True), {{keepdim}})"

    return rule


def _spread(is_root: bool) -> Rule:
    def rule(call: Call) -> str:
        require("correction" in call)
        correction = text(1 if call.correction is None else call.correction)
        return f"spread({{x}}, {correction}, {is_root}, {'f64' if call.device.type == 'cpu' else 'f32'}{_along(call)})"

    return rule


def _on_axis(template: str) -> Rule:
    """For an operator that takes a `dtype` to convert to, and treats a scalar as having one axis."""

    def rule(call: Call) -> str:
        operand = call.x.to(call.dtype)
        return template.replace("{x}", f"{operand}[None]") + "[0]" if operand.ndim == 0 else _with(template, operand)

    return rule


def _with(template: str, operand: Operand) -> str:
    return template.replace("{x}", operand.text)


def _needs_axis(template: str) -> Callable[[Call], str]:
    return lambda call: template if call.x.ndim > 0 else _decline()


def _median(skips_nan: bool) -> Rule:
    def rule(call: Call) -> str:
        if call.dim is None:
            return f"median_of_all({{x}}, {skips_nan})"
        return _needs_axis(f"lower_median({{x}}, {{dim}}, {{keepdim}}, {skips_nan})")(call)

    return rule


def _comparable(first: Any, second: Any) -> list[str]:
    """Return two tensors, or a tensor and a number, as tensors of the dtype that PyTorch compares them in."""
    dtype = common_dtype(first, second)
    return [
        side.to(dtype).text if isinstance(side, Operand) else f"full((), {text(_number(side, dtype))}, {text(dtype)})"
        for side in (first, second)
    ]


def _search(call: Call, sequence: Operand) -> str:
    ordered, values = _comparable(sequence, call.self)
    if call.sorter is not None:
        ordered = f"gathered({ordered}, -1, {{sorter}})"
    return f"bisected({ordered}, {values}, {bool(call.right or call.side == 'right')}).astype({{dtype}})"


def _is_in(call: Call) -> str:
    members = call.test_element if call.test_elements is None else call.test_elements
    return f"{'~' if call.invert else ''}is_among({', '.join(_comparable(call.x, members))})"


# Layers.


def _convolution(call: Call) -> str:
    rank = call.weight.ndim - 2
    if not call.transposed:
        return f"conv{rank}d({{x}}, {{weight}}, {{bias}}, {{stride}}, {{padding}}, {{dilation}}, {{groups}})"
    options = "{stride}, {padding}, {output_padding}, {groups}, {dilation}"
    return f"conv_transpose{rank}d({{x}}, {{weight}}, {{bias}}, {options})"


def _pool(name: str, rest: str) -> Rule:
    return lambda call: f"{name}({{x}}, {{kernel_size}}, {text(call.stride or None)}, {{padding}}, {rest})"


def _adaptive_pool(name: str, rest: str = "") -> Rule:
    return lambda call: f"{name}({{x}}, {text(call.shape[-len(call.output_size) :])}{rest})"


def _antialiased(is_cubic: bool) -> Rule:
    def rule(call: Call) -> str:
        require(call.dtype.is_floating_point)
        factors = text(call.scale_factors or (call.scales_h, call.scales_w))
        return f"antialiased({{x}}, {text(call.shape[-2:])}, {{align_corners}}, {factors}, {is_cubic})"

    return rule


def _attention(call: Call) -> str:
    require(is_known(call.dropout_p, 0))
    pair = "shared_heads({key}, {x}), shared_heads({value}, {x})" if call.enable_gqa else "{key}, {value}"
    return f"attention({{x}}, {pair}, {{attn_mask}}, {{is_causal}}, {{scale}})"


def _dropout(call: Call) -> str:
    require(call.train and not is_known(call.p, 0))  # Otherwise the result is the argument itself.
    return "dropout({x}, {p}, {seed})"


def _cross_entropy(call: Call) -> str:
    require(isinstance(call.label_smoothing, float))
    reduction = text(("none", "mean", "sum")[call.reduction])
    return f"cross_entropy({{x}}, {{target}}, {{weight}}, {{ignore_index}}, {reduction}, {{label_smoothing}})"


def _embedding(call: Call) -> str:
    require(not call.sparse)
    padding = text(None if call.padding_idx < 0 else call.padding_idx)
    return f"embedding({{indices}}, {{x}}, {padding}, scale_grad_by_freq={{scale_grad_by_freq}})"


def _embedding_bag(call: Call) -> str:
    require(not call.x.is_tracked or not call.sparse and not call.scale_grad_by_freq)
    require(call.indices.ndim == 1)
    mode = text(("sum", "mean", "max")[call.mode])
    options = "{per_sample_weights}, {include_last_offset}, {padding_idx}"
    return f"embedding_bag({{indices}}, {{x}}, {{offsets}}, {mode}, {options})"


def _added_product(first: str, second: str) -> Rule:
    def rule(call: Call) -> str:
        require(call.dtype.is_floating_point)
        alpha = "None" if is_known(call.alpha, 1) else "{alpha}"
        addend = "None, None" if is_known(call.beta, 0) else "{x}, None" if is_known(call.beta, 1) else "{x}, {beta}"
        return f"added_product({{{first}}}, {{{second}}}, {alpha}, {addend})"

    return rule


def _einsum(call: Call) -> str:
    """Two operands with explicit letters and no broadcasting. PyTorch turns the rest into products of pairs."""
    inputs, arrow, output = call.x.replace(" ", "").partition("->")
    require(arrow and output and "." not in call.x and len(call.tensors) == 2)
    sizes: dict[str, Any] = {}
    factors = []
    for letters, operand in zip(inputs.split(","), call.tensors, strict=True):
        require(letters and operand.dtype == call.dtype)
        for letter, size in zip(letters, operand.shape, strict=True):
            require(statically_known_true(sizes.setdefault(letter, size) == size))
        factors.append(f"{operand}{_indices(letters)}")
    product = " * ".join(factors)
    return f"{_indices(output)} = " + (f"sum({product})" if len(sizes) > len(output) else product)


def _indices(letters: str) -> str:
    return f"[{', '.join(letter if letter.islower() else letter.lower() * 2 for letter in letters)}]"


# Making, joining and subscripting.


def _filled(call: Call, value: Any) -> str:
    return f"full({{shape}}, {text(_number(value, call.dtype))}, {{dtype}})"


def _arange(call: Call) -> str:
    start, step = (default if call[name] is None else call[name] for name, default in (("start", 0), ("step", 1)))
    return f"({text(start)} + {text(step)} * arange({text(call.shape[0])}){_real(start, step)}).astype({{dtype}})"


def _real(*numbers: Any) -> str:
    return ".astype(f64)" if any(isinstance(number, float | torch.SymFloat) for number in numbers) else ""


def _concatenate(call: Call) -> str:
    parts = [part.to(call.dtype) for part in call.x if part.ndim == len(call.shape)]  # Shape (0,) joins anything.
    return f"concat({text(parts)}, axis={{dim}})"


def _pad(call: Call) -> str:
    pairs = list(zip(call.pad[::2], call.pad[1::2], strict=True))[::-1]
    require(pairs and all(amount >= 0 for amount in call.pad))
    return f"pad({{x}}, {', '.join(map(text, pairs))}, value={text(_number(call.value, call.dtype))})"


def _indexed(call: Call) -> str:
    require(all(index is None or index.dtype in (torch.int32, torch.int64) for index in call.indices))
    return "{x}[" + ", ".join(":" if index is None else index.text for index in call.indices) + "]"


def _random(template: str) -> Rule:
    """`wide` is the dtype to compute in."""

    def rule(call: Call) -> str:
        require(call.generator is None and not isinstance(call.mean, Operand) and not isinstance(call.std, Operand))
        wide = "f64" if call.dtype == torch.float64 else "f32"
        return f"({template}).astype({{dtype}})".replace("{wide}", wide)

    return rule


def _bernoulli(call: Call) -> str:
    require(call.generator is None)
    chance = call.x if call.p is None else call.p
    # 24 bits would make a chance of 1e-9 sixty times too likely.
    is_fine = (
        chance.dtype == torch.float64 if isinstance(chance, Operand) else isinstance(chance, float) and chance < 1e-4
    )
    return f"(uniform({{shape}}, {{seed}}, {'f64' if is_fine else 'f32'}) < {text(chance)}).astype({{dtype}})"


_UNIFORM = "uniform({shape}, {seed}, {wide})"
_NORMAL = "normal({shape}, {seed}, {wide})"

# Each gives a new tensor, never a view. One that starts with `[` is a definition in index notation.
EXPRESSIONS: dict[str, Rule] = {
    "clone": "copy({x})",
    "_to_copy": lambda call: "copy({x})" if call.dtype == call.x.dtype else call.x.to(call.dtype).text,
    "flip": lambda call: "copy(flip({x}, {dims}))" if call.x.ndim else "copy({x})",
    "where": lambda call: _where(call.x, call.self, call.other, call.dtype),
    "masked_fill": lambda call: _where(call.mask, call.value, call.x, call.dtype),
    "isnan": "isnan({x})",
    "isinf": "isinf({x})",
    "signbit": lambda call: "bits_of({x}) < 0" if call.x.dtype.is_floating_point else "{x} < 0",
    "frexp": "fraction_and_exponent({x})",
    **{name: _reduction(name) for name in ("sum", "mean")},
    "prod": _product,
    **{name: _logical_reduction(name) for name in ("any", "all")},
    **{name: _extreme(name) for name in ("max", "min")},
    "amax": _reduction("max"),
    "amin": _reduction("min"),
    "argmax": lambda call: f"argmax({{x}}{_along(call)})",
    "argmin": lambda call: f"argmin({{x}}{_along(call)})",
    "var": _spread(is_root=False),
    "std": _spread(is_root=True),
    "linalg_vector_norm": lambda call: f"vector_norm({call.x.to(call.dtype)}, {text(float(call.ord))}{_along(call)})",
    "cumsum": _on_axis("cumsum({x}, {dim}).astype({dtype})"),
    "cumprod": _on_axis("cumprod({x}, {dim}).astype({dtype})"),
    "logcumsumexp": _on_axis("running_logsumexp({x}, {dim})"),
    **{name: _needs_axis(name + "({x}, {dim})") for name in ("cummax", "cummin")},
    **dict.fromkeys(["softmax", "_softmax"], _on_axis("softmax({x}, {dim})")),
    **dict.fromkeys(["log_softmax", "_log_softmax"], _on_axis("log_softmax({x}, {dim})")),
    "_safe_softmax": _on_axis("safe_softmax({x}, {dim})"),
    "sort": _needs_axis("chosen({x}, {dim}, argsort({x}, {dim}, {descending}), True)"),
    "topk": _needs_axis("topk({x}, {k}, {dim}, {largest})"),
    "median": _median(skips_nan=False),
    "nanmedian": _median(skips_nan=True),
    "searchsorted": lambda call: _search(call, call.x),
    "bucketize": lambda call: _search(call, call.boundaries),
    "isin": _is_in,
    "histc": lambda call: "histogram({x}, {bins}, {min}, {max})" if call.dtype.is_floating_point else _decline(),
    "matmul": "{x} @ {other}",
    **dict.fromkeys(["mm", "bmm"], "{x} @ {mat2}"),
    "mv": "{x} @ {vec}",
    "dot": "{x} @ {tensor}",
    "addmm": _added_product("mat1", "mat2"),
    "baddbmm": _added_product("batch1", "batch2"),
    "einsum": _einsum,
    "cdist": lambda call: f"distances({{x}}, {{x2}}, {text(float(call.p))})",
    "_pdist_forward": lambda call: f"pair_distances({{x}}, {text(float(call.p))})",
    "linalg_solve_triangular": "solve_triangular({x}, {B}, {upper}, {left}, {unitriangular})",
    "bilinear": "bilinear({x}, {input2}, {weight}, {bias})",
    "linear": "linear({x}, {weight}, {bias})",
    **dict.fromkeys(["conv1d", "conv2d", "conv3d", "convolution"], _convolution),
    **dict.fromkeys(
        ["grid_sampler_2d", "grid_sampler_3d"],
        "grid_sample({x}, {grid}, {interpolation_mode}, {padding_mode}, {align_corners})",
    ),
    "_upsample_bilinear2d_aa": _antialiased(is_cubic=False),
    "_upsample_bicubic2d_aa": _antialiased(is_cubic=True),
    "im2col": "columns({x}, {kernel_size}, {dilation}, {padding}, {stride})",
    **{name: _pool(name, "{dilation}, {ceil_mode}") for name in ("max_pool2d", "max_pool3d")},
    **{f"{name}_with_indices": _pool(name, "{dilation}, {ceil_mode}, True") for name in ("max_pool2d", "max_pool3d")},
    **{
        name: _pool(name, "{ceil_mode}, {count_include_pad}, {divisor_override}")
        for name in ("avg_pool2d", "avg_pool3d")
    },
    **{
        name: _adaptive_pool(name.lstrip("_"))
        for name in ("adaptive_avg_pool2d", "_adaptive_avg_pool2d", "adaptive_avg_pool3d", "_adaptive_avg_pool3d")
    },
    **{name: _adaptive_pool(name, ", True") for name in ("adaptive_max_pool2d", "adaptive_max_pool3d")},
    "batch_norm": "batch_norm({x}, {running_mean}, {running_var}, {weight}, {bias}, {training}, {momentum}, {eps})",
    "layer_norm": "layer_norm({x}, {normalized_shape}, {weight}, {bias}, {eps})",
    "rms_norm": "rms_norm({x}, {normalized_shape}, {weight}, {eps})",
    "group_norm": "group_norm({x}, {num_groups}, {weight}, {bias}, {eps})",
    "scaled_dot_product_attention": _attention,
    "dropout": _dropout,
    "cross_entropy_loss": _cross_entropy,
    "embedding": _embedding,
    "embedding_bag": _embedding_bag,
    "one_hot": lambda call: "one_hot({x}, {num_classes})" if not is_known(call.num_classes, -1) else _decline(),
    **dict.fromkeys(
        ["zeros", "zeros_like", "new_zeros", "empty", "empty_like", "new_empty"], "zeros({shape}, {dtype})"
    ),
    **dict.fromkeys(["empty_strided", "empty_permuted", "new_empty_strided"], "zeros({shape}, {dtype})"),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], "ones({shape}, {dtype})"),
    **dict.fromkeys(["full", "full_like", "new_full"], lambda call: _filled(call, call.fill_value)),
    "scalar_tensor": lambda call: _filled(call, call.x),
    "fill": lambda call: depending(_filled(call, call.value), call.x),
    "zero": lambda call: depending("zeros({shape}, {dtype})", call.x),
    "arange": lambda call: _arange(Call({"start": None, "step": None, **call})),
    **dict.fromkeys(["rand", "rand_like"], _random("uniform({shape}, {seed}, {dtype})")),
    **dict.fromkeys(["randn", "randn_like"], _random(_NORMAL)),
    "uniform": _random(f"between({_UNIFORM}, {{from}}, {{to}}, {{dtype}})"),
    "exponential": _random(f"exponential({_UNIFORM}, {{lambd}}, {{dtype}})"),
    "geometric": _random(f"floor(log1p(-{_UNIFORM}) / log1p(-{{p}})) + 1"),
    "cauchy": _random(f"{{median}} + {{sigma}} * tan(pi * ({_UNIFORM} - 0.5))"),
    "log_normal": _random(f"exp({{mean}} + {{std}} * {_NORMAL})"),
    "normal": _random("{mean} + {std} * " + _NORMAL),
    "bernoulli": _bernoulli,
    "cat": _concatenate,
    "stack": lambda call: f"stack({text([part.to(call.dtype) for part in call.x])}, axis={{dim}})",
    "constant_pad_nd": _pad,
    **dict.fromkeys(["index", "_unsafe_index"], _indexed),
    "nonzero_static": _needs_axis("first_nonzero({x}, {size}, {fill_value})"),
    "repeat_interleave": lambda call: (
        "repeated_positions({x}, {output_size})" if "self" not in call and call.output_size is not None else _decline()
    ),
    "index_select": _needs_axis("selected({x}, {dim}, {index}.reshape(-1))"),
    "gather": lambda call: "gathered({x}, {dim}, {index})" if call.x.ndim == call.index.ndim > 0 else _decline(),
}

# Operators whose further results are only for PyTorch's own derivative. PyTorch runs a graph that reads one.
FIRST_RESULT_ONLY = ("embedding_bag",)

# Operators that write arguments without saying so in their schemas.
UNDECLARED_WRITES = dict.fromkeys(["batch_norm", "native_batch_norm"], ("running_mean", "running_var"))


# Views.


def _slice(call: Call) -> str:
    start = "" if call.start is None or is_known(call.start, 0) else "{start}"
    end = "" if call.end is None or is_known(call.end, 2**63 - 1) else "{end}"
    return _subscript(call, f"{start}:{end}" + ("" if is_known(call.step, 1) else ":{step}"))


def _squeeze(call: Call) -> str:
    wanted = range(call.x.ndim) if call.dim is None else [call.dim] if isinstance(call.dim, int) else call.dim
    axes = [axis for axis in wanted if call.x.ndim and call.x.shape[axis] == 1]
    return f"squeeze({{x}}, {text(axes)})" if axes else "{x}"


def _expand(call: Call) -> str:
    """A broadcast cannot be written through, so one that repeats nothing is left out."""
    extra = len(call.shape) - call.x.ndim
    if all(statically_known_true(a == b) for a, b in zip(call.shape, (1,) * extra + call.x.shape, strict=True)):
        return "{x}[" + "None, " * extra + "...]" if extra else "{x}"
    return "broadcast_to({x}, {shape})"


RESHAPES = ("view", "_unsafe_view", "_reshape_alias")

VIEWS: dict[str, Rule] = {
    **dict.fromkeys(RESHAPES, lambda call: "{x}.reshape({shape})" if call.dtype == call.x.dtype else _decline()),
    **dict.fromkeys(["alias", "detach"], "{x}"),
    "t": "{x}.T",
    "transpose": lambda call: "transpose({x}, {dim0}, {dim1})" if call.x.ndim else "{x}",
    "permute": "permute({x}, {dims})",
    "squeeze": _squeeze,
    "unsqueeze": "unsqueeze({x}, {dim})",
    "expand": _expand,
    "select": lambda call: _subscript(call, "{index}") if call.x.ndim > 1 else "{x}[{index}, ...]",
    "slice": _slice,
    "diagonal": "diagonal({x}, {offset}, {dim1}, {dim2})",
    "unfold": lambda call: "windows({x}, {dimension}, {size}, {step})" if call.x.ndim else "{x}[None][:{size}]",
}


# Writes to `x` that are more than `x[...] = e`. The forms that are not in place write to a copy.


def _copy(call: Call) -> str:
    source = call.src.to(call.dtype).text
    return "{x}[...] = " + (source if call.src.is_tracked else depending(source, call.self))


def _index_put(call: Call) -> str:
    operator, values = "+=" if call.accumulate else "=", call["values"].to(call.dtype)
    if len(call.indices) == 1 and (mask := call.indices[0]).dtype == torch.bool:
        if values.ndim == 0:
            return f"{{x}}[{mask}] {operator} {values}"
        rest = call.x.ndim - mask.ndim
        require(values.ndim <= rest)  # Otherwise their number must match the mask's.
        new = f"{{x}} {'|' if call.dtype == torch.bool else '+'} {values}" if call.accumulate else values
        return f"{{x}}[...] = where({mask}[...{', None' * rest}], {new}, {{x}})"
    place = _indexed(call)
    if call.accumulate or not call["values"].is_tracked:
        return f"{place} {operator} {values}"
    return f"{place} = stop_gradient({values})\n    {place} += only_gradient({values})"


def _index_add(call: Call) -> str:
    require(call.x.ndim > 0)
    alpha = call.alpha if call.dtype.is_floating_point else converted(call.alpha, call.dtype)
    return f"add_at({{x}}, {{dim}}, {{index}}.reshape(-1), {{source}} * {text(alpha)})"


def _scatter(how: str | None) -> Rule:
    def rule(call: Call) -> str:
        require(call.x.ndim == call.index.ndim > 0)
        reduction = how or {"add": "sum", "multiply": "prod"}.get(call.reduce)
        source = call.src or f"full({text(call.index.shape)}, {text(_number(call.value, call.dtype))}, {{dtype}})"
        if reduction is None and call.src and call.src.is_tracked:
            reduction = "set"
        return f"scatter({{x}}, {{dim}}, {{index}}, {source}, {text(reduction)})"

    return rule


def _identity(reduction: str, dtype: torch.dtype) -> Any:
    if reduction not in ("amax", "amin") or dtype == torch.bool:
        return _number(reduction in ("prod", "amin"), dtype)
    if dtype.is_floating_point:
        return -torch.inf if reduction == "amax" else torch.inf
    return torch.iinfo(dtype).min if reduction == "amax" else torch.iinfo(dtype).max


def _reduce_at(call: Call, index: str, source: Operand) -> str:
    reduction = {"max": "amax", "min": "amin"}.get(call.reduce, call.reduce)
    require(call.x.ndim == source.ndim > 0 and reduction in ("sum", "prod", "mean", "amax", "amin"))
    require(reduction != "mean" or call.dtype != torch.bool)
    identity = None if call.include_self else _identity(reduction, call.dtype)
    return f"scatter_reduce({{x}}, {{dim}}, {index}, {source}, {text(reduction)}, {text(identity)})"


WRITES: dict[str, Rule] = {
    "copy": _copy,
    "index_put": _index_put,
    "index_add": _index_add,
    "index_reduce": lambda call: _reduce_at(call, "spread_along({index}, {dim}, {source})", call.source),
    "scatter": _scatter(None),
    "scatter_add": _scatter("sum"),
    "scatter_reduce": lambda call: (
        _reduce_at(call, "{index}", call.src) if call.index.ndim == call.x.ndim else _decline()
    ),
    "masked_scatter": "masked_scatter({x}, {mask}, {source})",
}

# Operators that treat a tensor with no axes as one of length 1. Their rules need that axis.
TAKE_AN_AXIS = frozenset(
    "max min sort topk median nanmedian cummax cummin gather index_select "  # noqa: SIM905
    "index_add index_reduce scatter scatter_add scatter_reduce".split()
)
