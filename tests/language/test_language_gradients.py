"""What `grad`, `stop_gradient` and `@gradient` mean in the language."""

import numpy as np
import pytest
from language_support import assert_same, floats, function

x, m = floats(6), floats(3, 4)

CASES = {
    "several, and collections": (
        "return grad(sum(x * x) + sum(m), x, {'m': m, 'none': None})",
        (2 * x, {"m": np.ones_like(m), "none": None}),
    ),
    "a view of the base's gradient": ("return grad(sum(x * x), x[::-2])", 2 * x[::-2]),
    "a tangent": ("return jvp(m * m, m, m + 1)", 2 * m * (m + 1)),
    "tangents of collections": (
        "return jvp({'y': x * sum(m), 'z': [2 * m, None]}, (x, m), (1, None))",
        {"y": np.full(6, m.sum()), "z": [np.zeros_like(m), None]},
    ),
    "the tangent of a view": ("return jvp(x * x, x[::-2], x[:3])", np.float32([0, x[2], 0, x[1], 0, x[0]]) * 2 * x),
    "of a view that repeats": ("return jvp(3 * x, broadcast_to(x, (2, 6)), 1)", np.full(6, 6)),
    "tangents that add up": ("y = 3 * x\nreturn jvp(y * y, (x, y), (1, 1))", 24 * x),
    "a tangent made from the result": ("h = 1\nfor t in range(2):\n    h = h * x\nreturn jvp(h, x, h)", 2 * x**3),
    "a tangent in a loop": ("y = 2 * x\nh = 0\nfor t in range(3):\n    h = h + jvp(t * y, x, 1)\nreturn h", x * 0 + 6),
    "tied maxima share a tangent": ("y = ones(2)\nreturn jvp(max(y), y, tensor([1.0, 3.0]))", 2),
    "no tangent from the other side": (
        "y[i] = sqrt(x[i]) if x[i] > 0 else 0\nreturn jvp(y, x, 1)",
        np.where(x > 0, 0.5 / np.sqrt(abs(x)), 0),
    ),
    "a tangent in f16": ("y = x.astype(f16)\nreturn jvp(sum(y * y), y[1:], 1)", 2 * x[1:].sum()),
    "a seed": ("return grad(m * m, m, seed=m + 1)", 2 * m * (m + 1)),
    "a gradient that equals its seed": ("g = grad(x + 1, x, seed=x)\nreturn grad(sum(g * x * 2), g)", 2 * x),
    "unused": ("return grad(sum(x), m, allow_unused=True)", np.zeros_like(m)),
    "cut": ("return grad(sum(x * stop_gradient(x)), x)", x),
    "the value at that point": ("y = copy(x)\ny *= 3\nreturn grad(sum(y * y), y, x)", (6 * x, 18 * x)),
    "through a write": ("y = copy(x)\ny[:2] = 0\nreturn grad(sum(y), x)", np.float32([0, 0, 1, 1, 1, 1])),
    "through a loop": ("h = 1\nfor t in range(3):\n    h = h * x\nreturn grad(sum(h), x)", 3 * x * x),
    "second order": ("return grad(sum(grad(sum(x ** 3), x)), x)", 6 * x),
    "of a literal": ("y = tensor([1.0, 2.0])\nreturn grad(y[0] * y[1], y)", np.float32([2, 1])),
    "descent in a loop": ("y = copy(x)\nfor t in range(2):\n    y -= 0.25 * grad(sum(y * y), y)\nreturn y", x / 4),
    "accumulated in a loop": (
        "total = 0\nfor t in range(3):\n    total = total + grad(sum(m[t] * x[:4]), x)\nreturn total",
        np.r_[m.sum(0), 0, 0],
    ),
    "a carry that is cut": (
        "h, g = ones(6), zeros(6)\nfor t in range(3):\n    h = stop_gradient(h) * x\n    g = grad(sum(h), x)\nreturn g",
        x * x,
    ),
    "no NaN from the other side": (
        "y[i] = sqrt(x[i]) if x[i] > 0 else 0\nreturn grad(sum(y), x)",
        np.where(x > 0, 0.5 / np.sqrt(abs(x)), 0),
    ),
    "nor from a reduction there": (
        "y[i, j] = sum(sqrt(x[i] * k) for k in range(1, 2)) if x[i] * (j + 1) > 0 else 0 * m[0, j]\n"
        "return grad(sum(y), x)",
        np.where(x > 0, 2 / np.sqrt(abs(x)), 0),
    ),
    "nor from whole tensors there": ("y = sqrt(x) if min(x) > 0 else x\nreturn grad(sum(y), x)", np.ones(6)),
    "a rule": ("return grad(sum(rounded(x, 2.0) * x), x)", np.round(x) + 2 * x),
    "a rule on scalars": (
        "y[i] = sum(step(m[i, k]) * x[k] for k in range(4))\nreturn y, grad(sum(y), m)",
        ((m > 0) @ x[:4], (abs(m) < 1) * x[:4]),
    ),
    "a rule in a loop": ("h = x\nfor t in range(2):\n    h = rounded(h, 3.0)\nreturn grad(sum(h), x)", np.full(6, 9)),
    "a rule with two results": ("a, b = both(x, m)\nreturn grad(sum(a), x, m)", (np.full(6, 5), np.zeros_like(m))),
}

RULES = """
def rounded(x, slope):
    return round(x)

@gradient(rounded)
def rounded_gradient(dy, result, x, slope):
    return dy * slope

def step(x):
    return 1.0 if x > 0 else 0.0

@gradient(step)
def step_gradient(dy, result, x):
    return dy if abs(x) < 1 else 0

def both(a, b):
    return a + 1, b + 1

@gradient(both)
def both_gradient(dy, result, a, b):
    return 5 * dy[0], None
"""


@pytest.mark.parametrize("name", CASES)
def test_gradient(name):
    body, expected = CASES[name]
    text = "def f(x, m):\n" + "".join(f"    {line}\n" for line in body.split("\n"))
    assert_same(function(text + RULES)(x, m), expected)
