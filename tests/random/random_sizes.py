"""Random programs that mean something at every size, and the check of one compiled function at many sizes."""

import random
from dataclasses import dataclass

import numpy as np

import einloom

# Either side of a vector and of a tile, on AVX2 and on AVX-512.
LENGTHS = (0, 1, 2, 3, 5, 7, 8, 9, 13, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65)
MOST_ELEMENTS = 100_000

# Each takes an x of three axes to another. The text is the same in the language and in NumPy.
STEPS = (
    "x = tanh(x) + x * x / 4",
    "x = flip(x, 0)",
    "x = x[1:]",
    "x = x[:-1] - x[1:]",
    "x = x[::2]",
    "x = x[-3:]",
    "x = x[:20] * 2",
    "x = x[len(x) // 2:]",
    "x = x + x[-1]",
    "x = concat([x, tanh(x)], 0)",
    "x = concat([x[:1], x, x[:2] * 2], 0)",
    "x = concat([x, broadcast_to(z.reshape((len(z),) + (1,) * (x.ndim - 1)), (len(z),) + x.shape[1:])], 0)",
    "x = padded(x)",
    "x = sum(windows(padded(x), 0, 3, 2), axis=-1)",
    "x = max(windows(x, 0, 2, 2), axis=-1)",
    "x = x - sum(x, axis=0, keepdims=True) / 16",
    "x = exp(x - max(x, axis=0, keepdims=True)) / 2",
    "x = x * cos(arange(len(x)).astype(x.dtype)).reshape((len(x),) + (1,) * (x.ndim - 1))",
    "x = tanh(x.reshape((x.shape[0] * x.shape[1],) + x.shape[2:]))[::-1].reshape(x.shape)",
    "x = tanh(x.reshape(-1)).reshape(x.shape[::-1])",
    "x = x.reshape((x.shape[0] * x.shape[1], 1) + x.shape[2:]) + x[:1, :2]",
    "x = broadcast_to(x[:, None], (len(x), 2) + x.shape[1:]).reshape((2 * len(x),) + x.shape[1:])",
    "x = x[:len(x) // 4 * 4].reshape((len(x) // 4, 4) + x.shape[1:])[:, 1]",
    "x = x[:int(len(x) * 0.75)]",
    "x = tanh(x @ transpose(x, -1, -2) / 8)",
    "x = tanh(x @ transpose(x, -1, -2) / 8) @ x / 8",
    "a, b, c = x.shape; x = (x.reshape(a * b, c) @ transpose(x, 1, 2)[0] / 8).reshape(a, b, b)",
    "x = copy(x); x[1::2] += x[:-1:2] * 2",
    "x = copy(x)\nfor t in range(1, len(x)):\n    x[t] += x[t - 1] / 2",
    "x = x * 2 if len(x) % 2 == 0 else x + 1",
)

HELPERS = """
def padded(x):
    return transpose(pad(transpose(x, 0, -1), (1, 2)), 0, -1)

def objective(x, z):
    y = program(x, z).reshape(-1)
    return sum(y * sin(arange(len(y)).astype(y.dtype)))

def gradient(x, z):
    return grad(objective(x, z), x, allow_unused=True)
"""

NUMPY = {name: getattr(np, name) for name in ("tanh", "exp", "sin", "cos", "flip", "sum", "max", "copy", "arange")} | {
    "concat": np.concatenate,
    "broadcast_to": np.broadcast_to,
    "transpose": np.swapaxes,
    "pad": lambda x, pair: np.pad(x, [(0, 0)] * (x.ndim - 1) + [pair]),
    "windows": lambda x, _, size, step: np.lib.stride_tricks.sliding_window_view(x, size, 0)[::step],
}


@dataclass(frozen=True)
class SizedProgram:
    seed: int
    text: str
    dtype: type
    order: tuple  # Of x's axes in memory.
    margin: int  # Elements after each of its rows.
    fixed: dict  # The lengths that never change.


def generate(seed):
    source = random.Random(seed)
    lines = []
    for _ in range(source.randint(2, 5)):
        lines += [f"x = transpose(x, 0, {source.randrange(3)})", *source.choice(STEPS).replace("; ", "\n").split("\n")]
    text = "def program(x, z):\n    " + "\n    ".join([*lines, "return copy(x)"]) + "\n" + HELPERS
    fixed = {axis: source.choice([4, 16, 24]) for axis in source.sample(range(3), source.randint(0, 1))}
    order = tuple(source.sample(range(3), 3)) if source.random() < 0.3 else (0, 1, 2)
    return SizedProgram(seed, text, source.choice([np.float32, np.float64]), order, source.choice([0, 0, 1]), fixed)


def calls(program, count):
    """The first has no short axis, so that later ones test code that was planned for other sizes."""
    source = np.random.default_rng(program.seed)
    for n in range(count):
        lengths = source.choice([x for x in LENGTHS if n or 5 <= x <= 33], 4, replace=n > 0)
        lengths[source.integers(3)] %= 10 if n else 100
        shape = [program.fixed.get(axis, int(lengths[axis])) for axis in program.order]
        memory = source.uniform(-1, 1, [*shape[:2], shape[2] + program.margin]).astype(program.dtype)
        x = memory[..., : shape[2]].transpose(np.argsort(program.order))
        yield x, source.uniform(-1, 1, lengths[3]).astype(program.dtype)


def fault(program, target, count=12):
    """Describes how the target disagrees with NumPy, or returns None."""
    module, names = einloom.compile(program.text), dict(NUMPY)
    exec(program.text, names)
    axes = [axis for axis in range(3) if axis not in program.fixed]
    function, gradient = (f.on(target).with_dynamic(x=axes, z=0) for f in (module.program, module.gradient))
    for x, z in calls(program, count):
        try:
            wanted = names["program"](x, z)
        except (ValueError, IndexError):
            continue
        if wanted.size > MOST_ELEMENTS:
            continue
        got, tolerance = function(x, z), (1e-3 if x.dtype == np.float32 else 1e-9) * (1 + abs(wanted).max(initial=0))
        if got.shape != wanted.shape or not np.allclose(got, wanted, rtol=0, atol=tolerance):
            return f"the result is wrong at {x.shape} and {z.shape}"
        if x.dtype == np.float64:
            direction = np.random.default_rng(0).normal(size=x.shape)
            slopes = gradient(x, z)
            ours, scale = (slopes * direction).sum(), 1 + np.linalg.norm(slopes)
            ends = [[names["objective"](x + s * direction, z) / (2 * s) for s in (h, -h)] for h in (1e-6, 1e-8)]
            if not any(abs(sum(pair) - ours) <= 1e-4 * scale for pair in ends):
                return f"the gradient is wrong at {x.shape} and {z.shape}"
    return None
