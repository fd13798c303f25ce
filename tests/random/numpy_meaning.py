"""The names that a random program uses, defined with NumPy alone."""

from functools import partial

import numpy as np

DTYPES = {
    "i8": np.int8,
    "u8": np.uint8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
}
SAME_IN_NUMPY = "abs sqrt exp log sin cos tanh where maximum minimum flip broadcast_to zeros_like stack arange"


def data(seed, shape, dtype, limit):
    """Integers up to `limit` in magnitude, or without a limit, normal values."""
    source = np.random.default_rng(seed)
    return (source.integers(-limit, limit + 1, shape) if limit else source.normal(size=shape)).astype(dtype)


def extreme_data(seed, shape, dtype, limit):
    """For floats: small integers, with rows of zeros and of huge and tiny values, and a few infinities and NaN."""
    x, source = data(seed, shape, dtype, limit), np.random.default_rng([seed, 1])
    if x.dtype.kind != "f":
        return x
    top = np.finfo(dtype).maxexp
    scales = [1] * 6 + [0, 2.0 ** (top - 2), 2.0 ** (top - 30), 2.0 ** (30 - top), 2.0 ** (-12 - top)]
    axis = source.integers(x.ndim + 1)
    x *= source.choice(scales, [size if n == axis else 1 for n, size in enumerate(x.shape)]).astype(dtype)
    for _ in range(source.choice([0, 0, 1, 3])):
        x.flat[source.integers(x.size)] = source.choice([np.inf, -np.inf, np.nan, -0.0])
    return x


def depends_on_order(name, terms, **options):
    """Whether another order, or fused multiply-adds, might give another sum or product of these floats."""
    sizes = np.where(np.isfinite(terms), abs(terms), 0).astype(np.float64)
    if name == "prod":
        return np.any((sizes > 1000) | (sizes % 1 != 0), **options)
    limits, total = np.finfo(terms.dtype), np.sum(sizes, **options)
    quantum = np.maximum(np.ldexp(1.0, np.frexp(total)[1] - limits.nmant), limits.smallest_subnormal)
    rounds = np.any(sizes % quantum != 0, **options)
    # An infinite term may be a product that overflowed, which a fused multiply-add can bring back.
    rises, falls = np.any(terms == np.inf, **options), np.any(terms == -np.inf, **options)
    return rounds | (total >= limits.max * np.where(rises | falls, limits.eps, 1)) | (rises & falls)


def folded(name, terms, stand_in=None, **options):
    """With a stand-in, that replaces each result that depends on the order."""
    result = getattr(np, name)(terms, dtype=terms.dtype, **options)
    if stand_in is None:
        return result
    return np.where(depends_on_order(name, terms, **options), result.dtype.type(stand_in), result)


def computed(value):
    return np.array(value, order="C")


def grids(*extents):
    """Gives each index an axis of its own, so that an expression broadcasts over the indices that it uses."""
    return np.ix_(*map(np.arange, extents))


def read(tensor, *subscripts):
    """A subscript is out of bounds only where a guard or a range discards the value."""
    return tensor[tuple(np.clip(at, 0, size - 1) for at, size in zip(subscripts, tensor.shape, strict=True))]


def spread(value, *indices):
    return np.broadcast_arrays(value, *indices)[0]


def reduced(name, value, axes, counted, *indices, stand_in=None):
    value, counted = np.broadcast_arrays(value, counted, *indices)[:2]
    if name in ("sum", "prod", "mean"):
        return folded(name, value, stand_in, axis=axes, keepdims=True, where=counted)
    if name in ("argmax", "argmin"):
        return getattr(np, name)(value, axes[0], keepdims=True)
    if name in ("max", "min"):
        ends = (-np.inf, np.inf) if value.dtype.kind == "f" else (value.min(), value.max())
        harmless = ends[name == "min"]
        return getattr(np, name)(value, axes, keepdims=True, where=counted, initial=harmless)
    return getattr(np, name)(value, axes, keepdims=True, where=counted)


def defined(value, *indices):
    return computed(spread(value, *indices)).reshape([index.size for index in indices])


def scatter(tensor, operator, value, subscripts, *indices):
    value, *subscripts = (part.flatten() for part in np.broadcast_arrays(value, *subscripts, *indices))
    subscripts = tuple(subscripts[: tensor.ndim])
    if operator == "=":
        tensor[subscripts] = value
    else:
        {"+=": np.add, "-=": np.subtract}[operator].at(tensor, subscripts, value)


def windows(x, axis, size, step):
    return np.lib.stride_tricks.sliding_window_view(x, size, axis)[(slice(None),) * axis + (slice(None, None, step),)]


def pad(x, *pairs, value=0):
    return np.pad(x, [(0, 0)] * (x.ndim - len(pairs)) + list(pairs), constant_values=value)


def namespace(is_extreme=False, stand_in=None):
    own = (computed, grids, read, defined, scatter, windows, pad)
    return {
        **DTYPES,
        **{name: getattr(np, name) for name in SAME_IN_NUMPY.split()},
        **{function.__name__: function for function in own},
        "np": np,
        "data": extreme_data if is_extreme else data,
        "reduced": partial(reduced, stand_in=stand_in),
        "copy": computed,
        "concat": np.concatenate,
        "transpose": np.swapaxes,
        "permute": np.transpose,
        "diagonal": np.diagonal,
        "sum": partial(folded, "sum", stand_in=stand_in),
        "max": np.max,
        "min": np.min,
    }
