"""The names that a random program uses, defined with NumPy alone."""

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


def reduced(name, value, axes, counted, *indices):
    value, counted = np.broadcast_arrays(value, counted, *indices)[:2]
    if name in ("sum", "prod", "mean"):
        return getattr(np, name)(value, axes, value.dtype, keepdims=True, where=counted)
    if name in ("argmax", "argmin"):
        return getattr(np, name)(value, axes[0], keepdims=True)
    if name in ("max", "min"):
        harmless = value.min() if name == "max" else value.max()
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


def namespace():
    own = (data, computed, grids, read, reduced, defined, scatter, windows, pad)
    return {
        **DTYPES,
        **{name: getattr(np, name) for name in SAME_IN_NUMPY.split()},
        **{function.__name__: function for function in own},
        "np": np,
        "copy": computed,
        "concat": np.concatenate,
        "transpose": np.swapaxes,
        "permute": np.transpose,
        "diagonal": np.diagonal,
        "sum": lambda x, **options: np.sum(x, dtype=x.dtype, **options),
        "max": np.max,
        "min": np.min,
    }
