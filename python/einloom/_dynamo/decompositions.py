"""Operators in terms of others: ours, where PyTorch has none or has one that loses a view, and then PyTorch's."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, product
from math import log, pi
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._decomp import decomposition_table
from torch._decomp.decompositions import upsample_compute_output_size
from torch._prims_common import suggest_memory_format

from . import foreach
from .rules import COMPARISONS, ELEMENTWISE, WRITES

aten = torch.ops.aten
_BATCH_NORMS = ("native_batch_norm", "_native_batch_norm_legit", "_batch_norm_with_update")
_INTERPOLATIONS = ("aten::upsample_linear1d", "aten::upsample_bilinear2d", "aten::upsample_trilinear3d")


def _split_with_sizes(x: Tensor, sizes: list[int], dim: int = 0) -> list[Tensor]:
    return [aten.slice(x, dim, end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]


def _split(x: Tensor, size: int, dim: int = 0) -> list[Tensor]:
    count = max((x.shape[dim] + size - 1) // size, 1) if size else 1
    return [aten.slice(x, dim, n * size, (n + 1) * size) for n in range(count)]


def _unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return [x.select(dim, n) for n in range(x.shape[dim])]


def _crop_and_pad(x: Tensor, amounts: list[int], value: float = 0) -> Tensor:
    for axis, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        x = aten.slice(x, -1 - axis, max(-before, 0), x.shape[-1 - axis] + min(after, 0))
    return F.pad(x, [max(amount, 0) for amount in amounts], value=value) if amounts else x.clone()


def _roll(x: Tensor, shifts: list[int], dims: Sequence[int] = ()) -> Tensor:
    if not dims:
        return _roll(x.flatten(), shifts, [0]).view(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        cut = -shift % max(x.shape[dim], 1)
        x = torch.cat([aten.slice(x, dim, cut), aten.slice(x, dim, 0, cut)], dim)
    return x


def _broadcast_in_dim(x: Tensor, shape: list[int], kept: list[int]) -> Tensor:
    for axis in range(len(shape)):
        x = x if axis in kept else x.unsqueeze(axis)
    return x.expand(shape)


def _with_mean(spread: Any, x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    return spread(x, dim, correction=correction, keepdim=keepdim), x.mean(dim, keepdim)


def _index_fill(x: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    """A tensor's gradient counts a repeated index once, which it would not through index_copy."""
    if x.ndim == 0:
        return _index_fill(x[None], 0, index, value)[0]
    is_filled = x.new_zeros(x.shape[dim], dtype=torch.bool)
    is_filled[index.reshape(-1)] = True
    return x.masked_fill(is_filled.view(-1, *[1] * (x.ndim - 1 - dim % x.ndim)), value)


def _reduced_loss(loss: Tensor, reduction: int) -> Tensor:
    return (loss, loss.mean(), loss.sum())[reduction]


def _hinge(x: Tensor, counts: Tensor) -> Tensor:
    """A margin that is exactly met passes no gradient."""
    return torch.where(counts & (x > 0), x, 0)


def _multi_margin_loss(x: Tensor, target: Tensor, *options: Any) -> Tensor:
    p, margin, weight, reduction = options + (1, 1, None, 1)[len(options) :]
    rows, labels = torch.atleast_2d(x), target.reshape(-1, 1)
    is_other = torch.arange(rows.shape[1], device=x.device) != labels
    terms = _hinge(margin - rows.gather(1, labels) + rows, is_other) ** p
    loss = (terms if weight is None else terms * weight[labels]).mean(1)
    return _reduced_loss(loss.reshape(target.shape), reduction)


def _multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """A row's labels end at its first negative one."""
    rows, labels = torch.atleast_2d(x), torch.atleast_2d(target)
    is_listed = (labels < 0).cumsum(1) == 0
    labels = torch.where(is_listed, labels, 0)
    is_class = labels[..., None] == torch.arange(rows.shape[1], device=x.device)
    is_target = (is_class & is_listed[..., None]).any(1)
    terms = _hinge(1 - rows.gather(1, labels)[..., None] + rows[:, None], is_listed[..., None] & ~is_target[:, None])
    loss = (terms.sum((1, 2)) / rows.shape[1]).reshape(x.shape[:-1])
    return _reduced_loss(loss, reduction), is_target.to(x.dtype).reshape(target.shape)


def _soft_margin_gradient(dy: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    """NaN where the loss overflows, as in eager PyTorch, so that a check of the gradient skips the step."""
    odds = (-target * x).exp()
    return -target * odds / (1 + odds) * (dy / x.numel() if reduction == 1 else dy)


def _smooth_l1_gradient(dy: Tensor, x: Tensor, target: Tensor, reduction: int, beta: float) -> Tensor:
    """PyTorch's decomposition, unlike its kernel, takes the sign of a NaN and so loses it."""
    error = x - target
    slope = torch.where(error.abs() >= beta, error.sign(), error / beta)
    return slope * (dy / x.numel() if reduction == 1 else dy)


def _threshold_gradient(dy: Tensor, x: Tensor, threshold: float) -> Tensor:
    """As in the forward pass, the threshold is not rounded to f16 or bf16."""
    return torch.where(x.to(torch.promote_types(x.dtype, torch.float32)) <= threshold, 0, dy)


def _linspace(start: Any, end: Any, steps: int, *, dtype: torch.dtype | None = None, **options: Any) -> Any:
    """PyTorch's decomposition takes integers through f32."""
    if dtype is None or dtype.is_floating_point or dtype.is_complex:
        return torch._refs.linspace(start, end, steps, dtype=dtype, **options)
    ends = [x.to(dtype) if isinstance(x, Tensor) else torch.sym_int(x) for x in (start, end)]
    return torch._refs.linspace(ends[0], ends[1], steps, dtype=torch.float64, **options).to(dtype)


def _linear_taps(x: Tensor, axis: int, count: int, align_corners: bool, scale: float | None) -> Any:
    """Return the two places that each of `count` results reads along an axis, and the share of the second."""
    size = x.shape[axis]
    steps = torch.arange(count, device=x.device).view(-1, *[1] * (x.ndim - 1 - axis))
    if count == size:  # Whatever the scale.
        return (steps, steps), x.new_zeros(())
    if align_corners:
        source = steps.to(x.dtype) * ((size - 1.0) / (count - 1.0) if count > 1 else 0)
    else:
        source = ((steps.to(x.dtype) + 0.5) * (1 / scale if scale else size / count) - 0.5).clamp(min=0)
    first = source.long()
    return (first, (first + 1).clamp(max=size - 1)), (source - first).clamp(0, 1)


def _interpolate(x: Tensor, counts: list[int], align_corners: bool, *scales: float | None) -> Any:
    """Weighs both neighbours. PyTorch's decomposition subtracts them, which overflows, and is NaN at an infinity."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    given = (*scales, None, None, None)
    taps = [_linear_taps(wide, 2 + n, count, align_corners, given[n]) for n, count in enumerate(counts)]
    corners = [aten._unsafe_index(wide, [None, None, *at]) for at in product(*(places for places, _ in taps))]
    for _, share in reversed(taps):
        corners = [a * (1 - share) + b * share for a, b in zip(corners[::2], corners[1::2], strict=True)]
    y = corners[0] if x.is_floating_point() else corners[0].round()
    return y.to(x.dtype).contiguous(memory_format=suggest_memory_format(x))


def _interpolate_by_factors(x: Tensor, counts: Any, align_corners: bool, scales: Any) -> Any:
    return _interpolate(x, upsample_compute_output_size(x.shape, counts, scales), align_corners, *scales or ())


def _outside_autograd(decomposition: Callable[..., Any], x: Tensor, weight: Any, bias: Any, *rest: Any) -> Any:
    """Batch normalisation, where neither the running statistics nor the saved ones come to require grad."""
    running = [item for item in rest[:2] if isinstance(item, Tensor)]
    updated = [statistic.detach().clone() for statistic in running]
    y, *saved = decomposition(x, weight, bias, *updated, *rest[len(running) :])
    if rest[2] is not False:
        for statistic, new in zip(running, updated, strict=True):
            statistic.copy_(new.detach())
    return y, *(statistic.detach().clone() for statistic in saved)


def _laid_out_like(x: Tensor, y: Tensor) -> Tensor:
    return x.clone().copy_(y.view(x.shape))


def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return _laid_out_like(x, x.reshape(-1).index_put([index.reshape(-1)], source.reshape(-1), accumulate))


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Any:
    return torch.broadcast_tensors(x, mask)[0].clone().masked_scatter_(mask, source)


def _diagonal_scatter(x: Tensor, source: Tensor, *diagonal: int) -> Tensor:
    y = x.clone()
    y.diagonal(*diagonal).copy_(source)
    return y


def _added_products(x: Tensor, first: Tensor, second: Tensor, **factors: Any) -> Tensor:
    return torch.addmm(x, first.transpose(0, 1).flatten(1), second.flatten(0, 1), **factors)


def _multivariate_lgamma(x: Tensor, count: int) -> Tensor:
    return sum(((x - n / 2).lgamma() for n in range(1, count)), x.lgamma()) + count * (count - 1) * log(pi) / 4


def _triangular_solve(b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unit: bool = False) -> Any:
    x = torch.linalg.solve_triangular(a.mT if transpose else a, b, upper=upper != transpose, unitriangular=unit)
    return x, a.expand(*x.shape[:-2], -1, -1).mT.contiguous().mT


def _cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Any:
    lower = factor.mT if upper else factor
    return torch.linalg.solve_triangular(lower.mT, torch.linalg.solve_triangular(lower, b, upper=False), upper=True)


def _max_pool_gradient(dy: Tensor, x: Tensor, *rest: Any) -> Tensor:
    return x.flatten(-2).clone().zero_().scatter_add(-1, rest[-1].flatten(-2), dy.flatten(-2)).view(x.shape)


def _attend(inputs: tuple[Tensor, ...], heads: int, layers: list[Tensor], mask: Tensor | None, kind: int | None) -> Any:
    """Return multi-head attention's result, and what its weights are made from. `kind` 1 masks keys."""
    weight, bias, output_weight, output_bias = layers
    if inputs[0] is inputs[1] is inputs[2]:
        projected = F.linear(inputs[0], weight, bias).chunk(3, -1)
    else:
        projected = tuple(map(F.linear, inputs, weight.chunk(3), bias.chunk(3)))
    query, key, value = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in projected)
    if mask is not None:
        mask = mask == 0  # The fused operators take any mask as a boolean one.
        mask = mask[:, None, None] if kind == 1 else mask
    mixed = F.scaled_dot_product_attention(query, key, value, mask)
    return F.linear(mixed.transpose(1, 2).flatten(2), output_weight, output_bias), query, key, mask


def _multi_head_attention(query: Tensor, key: Tensor, value: Tensor, _width: int, heads: int, *rest: Any) -> Any:
    layers, given = list(rest[:4]), rest[4:]
    mask, need_weights, average, kind = given + (None, True, True, None)[len(given) :]
    result, query, key, mask = _attend((query, key, value), heads, layers, mask, kind)
    if not need_weights:
        return result, None
    score = query @ key.mT / query.shape[-1] ** 0.5
    weights = (score if mask is None else score.masked_fill(~mask, -torch.inf)).softmax(-1)
    return result, weights.mean(1) if average else weights


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    attention, (use_gelu, norm_first, eps), norms, dense = list(rest[:4]), rest[4:7], rest[7:11], rest[11:15]
    mask, kind = (*rest[15:], None, None)[:2]

    def attend(y: Tensor) -> Any:
        return _attend((y, y, y), heads, attention, mask, kind)[0]

    def feed_forward(y: Tensor) -> Any:
        hidden = F.linear(y, *dense[:2])
        return F.linear(F.gelu(hidden) if use_gelu else hidden.relu(), *dense[2:])

    for block, (gain, bias) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norm_first:
            x = x + block(F.layer_norm(x, (width,), gain, bias, eps))
        else:
            x = F.layer_norm(x + block(x), (width,), gain, bias, eps)
    return x


_OURS: dict[str, Callable[..., Any]] = {
    "aten::split": _split,
    "aten::unsafe_split": _split,
    "aten::split_with_sizes": _split_with_sizes,
    "aten::unsafe_split_with_sizes": _split_with_sizes,
    "aten::unbind": _unbind,
    "aten::constant_pad_nd": _crop_and_pad,
    "aten::roll": _roll,
    "aten::var_mean": partial(_with_mean, aten.var.correction),
    "aten::std_mean": partial(_with_mean, aten.std.correction),
    "aten::softshrink": lambda x, limit=0.5: torch.where(x.abs() <= limit, 0, x - x.sign() * limit),
    "aten::soft_margin_loss_backward": _soft_margin_gradient,
    "aten::smooth_l1_loss_backward": _smooth_l1_gradient,
    "aten::threshold_backward": _threshold_gradient,
    "aten::linspace": _linspace,
    **dict.fromkeys(_INTERPOLATIONS, _interpolate),
    "aten::index_fill": _index_fill,
    "aten::multi_margin_loss": _multi_margin_loss,
    "aten::multilabel_margin_loss_forward": _multilabel_margin_loss,
    "aten::take": lambda x, index: aten.index(x.reshape(-1), [index]),
    "aten::put": _put,
    "aten::masked_scatter": _masked_scatter,
    "aten::diagonal_scatter": _diagonal_scatter,
    "aten::addbmm": _added_products,
    "aten::mvlgamma": _multivariate_lgamma,
    "aten::special_spherical_bessel_j0": lambda x: torch.where(
        x.isinf(), 0, torch.where(x == 0, 1, x.sin() / x)
    ).detach(),
    "aten::triangular_solve": _triangular_solve,
    "aten::cholesky_solve": _cholesky_solve,
    "aten::max_pool2d_with_indices_backward": _max_pool_gradient,
    "aten::_native_multi_head_attention": _multi_head_attention,
    "aten::_transformer_encoder_layer_fwd": _encoder_layer,
    # The primitives that PyTorch's decompositions end in.
    "prims::convert_element_type": lambda x, dtype: x.to(dtype, copy=True),
    "prims::broadcast_in_dim": _broadcast_in_dim,
    "prims::view_of": aten.alias,
    "prims::transpose": aten.permute,
    "prims::squeeze": aten.squeeze,
    "prims::div": lambda a, b: torch.div(
        a, b, rounding_mode=None if torch.result_type(a, b).is_floating_point else "trunc"
    ),
    "prims::rev": aten.flip,
    "prims::copy_to": aten.copy_,
    "prims::split_dim": lambda x, axis, outer: x.unflatten(axis, (outer, x.shape[axis] // outer)),
    "prims::collapse_view": torch.flatten,
    "prims::iota": lambda length, *, start, step, dtype, **_: torch.arange(length, dtype=dtype) * step + start,
    "prims::sum": lambda x, axes, output_dtype=None: x.sum(axes, dtype=output_dtype or x.dtype) if axes else x.clone(),
    "prims::var": lambda x, axes, correction=1, **_: aten.var.correction(x, axes, correction=correction),
    **{f"prims::{name}": getattr(aten, name) for name in ("where", "cat", "clone", "fill", "isfinite")},
}


def is_composite(operator: Any) -> bool:
    """Whether eager PyTorch itself runs the operator by calling others."""
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), "CompositeImplicitAutograd"))


def of_composite(operator: Any) -> Any:
    return _interpolate_by_factors if operator._schema.name in _INTERPOLATIONS else operator.decompose


def find(operator: Any) -> Callable[..., Any] | None:
    namespace, _, name = operator._schema.name.partition("::")
    if ours := _OURS.get(operator._schema.name):
        return ours
    if operator._schema.name.startswith(foreach.PREFIX):
        return foreach.decomposition(operator)
    if namespace == "prims":
        return getattr(aten, name) if name in ELEMENTWISE or name in COMPARISONS else None
    if namespace == "aten" and name in WRITES:
        return lambda x, *args, **kwargs: getattr(aten, name + "_")(x.clone(), *args, **kwargs)
    found: Callable[..., Any] | None = decomposition_table.get(operator)
    return partial(_outside_autograd, found) if found and name in _BATCH_NORMS else found
