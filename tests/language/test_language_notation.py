"""Index notation, against the same computation in NumPy."""

import numpy as np
import pytest
from language_support import assert_same, floats, function, integers

x, w, m, t, ids = floats(7), floats(3), floats(3, 4), floats(2, 3, 4), integers(2, 0, 2)


def scattered(combine, values):
    result = x.copy()
    combine.at(result, ids, values)
    return result


# Each body leaves its result in y. The number n is 2.
CASES = {
    "transpose": ("y[j, i] = m[i, j]", m.T),
    "product": ("y[b, i, j] = sum(t[b, i, k] * m[j, k])", t @ m.T),
    "convolution": ("y[p] = sum(x[2*p + r] * w[r])", np.correlate(x, w)[::2]),
    "difference": ("y[i] = x[i + 1] - x[i]", np.diff(x)),
    "reversal": ("y[i] = x[len(x) - 1 - i]", x[::-1]),
    "quotient": ("y[i] = w[i // 2]", np.repeat(w, 2)),
    "scaled quotient": ("y[i] = w[(3*i + 1) // 4]", w[(3 * np.arange(4) + 1) // 4]),
    "remainder in a later round": ("y[i, c] = m[i // 2, 2*c + i % 2]", m.reshape(3, 2, 2).swapaxes(1, 2).reshape(6, 2)),
    "stride of one is not bare": ("step = 1\ny[i] = x[step*i] * w[i]", x[:3] * w),
    "diagonal": ("y[i] = m[:, :3][i, i]", m.diagonal()),
    "chained subscripts": ("y[i, j] = m[i][j]", m),
    "constant counts from the end": ("y[i] = m[i, -1] + x[-2]", m[:, -1] + x[-2]),
    "index as a value": ("y[i] = w[i] * i + i / 2", w * np.arange(3) + np.arange(3) / 2),
    "stated shape": ("y: [2, 5]\ny[i, j] = x[j] + w[i]", x[:5] + w[:2, None]),
    "stated shape alone": ("y: f64[2, 3]\ny[i, j] = 0.1", np.full((2, 3), 0.1)),
    "partly stated shape": ("y: [_, 2]\ny[i, j] = m[i, j]", m[:, :2]),
    "empty axis": ("none = m[:, :0]\ny[i] = sum(none[i, k])", np.zeros(3)),
    "ellipsis": ("y[..., j] = sum(t[..., k] * m[j, k])", t @ m.T),
    "ellipsis reduced": ("y[k] = sum(t[..., k])", t.sum((0, 1))),
    "ellipsis of nothing": ("y[...] = sum(x[..., k])", x.sum()),
    "no left side": ("y = sum(m[i, j] * m[i, j]) + 1", (m * m).sum() + 1),
    "nested reductions": ("y = sum(w[i] * max(m[i, j]))", w @ m.max(1)),
    "siblings share a name": ("y = sum(x[k]) - mean(w[k])", x.sum() - w.mean()),
    "every reduction": (
        "y = prod(w[i]), min(m[i, j]), any(x[i] > 0), all(x[i] > 0), argmax(m[i, j]), argmin(x[i])",
        (w.prod(), m.min(), True, False, m.argmax(), x.argmin()),
    ),
    "generator": ("y[p] = max(x[2*p + r] for r in range(3))", [x[p : p + 3].max() for p in (0, 2, 4)]),
    "generator with a step": ("y = sum(x[k] * k for k in range(5, 0, -2))", 5 * x[5] + 3 * x[3] + x[1]),
    "two ranges": ("y = sum(m[i, j] for i in range(3) for j in range(i + 1))", np.tril(m).sum()),
    "triangle": ("y: [7]\ny[i] = mean(x[k] for k in range(i + 1))", x.cumsum() / np.arange(1, 8)),
    "empty range reads nothing": ("y[i] = x[i] * sum(x[i - 1] for k in range(i))", x * np.arange(7) * np.roll(x, 1)),
    "filter": ("y = mean(x[k] for k in range(7) if x[k] > 0)", x[x > 0].mean()),
    "run-time range": ("y[j] = sum(m[k, j] for k in range(n))", m[:2].sum(0)),
    "range from data": ("y[i] = sum(m[i, k] for k in range(ids[i]))", [m[0, :2].sum(), 0, m[2, :2].sum()]),
    "reduction inside a run-time range": ("y = sum(w[k] * max(m[k, j]) for k in range(n))", w[:2] @ m[:2].max(1)),
    "generator over a collection": ("y[i] = sum(v[i] for v in (w, ids))", w + ids),
    "gather": ("y[i, j] = m[ids[i], j]", m[ids]),
    "run-time subscript": ("y[j] = m[n, j] + x[n + j]", m[2] + x[2:6]),
    "guard": ("y[i] = x[i] - (x[i - 1] if i > 0 else 0)", np.diff(x, prepend=0)),
    "chained guard": ("y: [5]\ny[i] = w[i - 1] if 0 <= i - 1 < 3 else 9", [9, *w, 9]),
    "guard by and": ("y[i] = x[i] > 0 and i > 0 and x[i - 1] > 0", (x > 0) & (np.r_[0, x[:-1]] > 0)),
    "guard by or": ("y[i] = ids[i] == 0 or 4 // ids[i] == 1", [False, True, False]),
    "compared index": ("y[i] = x[i] + (w[i] if i < 3 else 0)", x + np.r_[w, 0, 0, 0, 0]),
    "guard on data": ("y[i] = w[2 * ids[i]] if ids[i] < 2 else 0", [0, w[0], 0]),
    "reduction under a guard": (
        "y[i] = w[i] + (sum(m[i - 1, k] for k in range(4)) if i > 0 else 0)",
        w + np.r_[0, m[:2].sum(1)],
    ),
    "calls receive scalars": (
        "y[i] = relu(w[i]) + sigmoid(w[i]) + twice(w[i])",
        np.maximum(w, 0) + 1 / (1 + np.exp(-w)) + 2 * w,
    ),
    "two definitions": ("a[i], b[i] = w[i] + 1, w[i] * 2\ny = a, b", (w + 1, w * 2)),
    "a write reads first": ("y = copy(x)\ny[i + 1] = y[i]", np.r_[x[0], x[:-1]]),
    "a write through a view": ("y = copy(m)\nv = y.T[1:]\nv[j, i] *= w[i]", m * np.c_[np.ones(3), w, w, w]),
    "a write of a diagonal": ("y = zeros((3, 3))\ny[i, i] = w[i]", np.diag(w)),
    "a write with an ellipsis": ("y = zeros(2)\ny[...] = sum(t[..., i, j])", t.sum((1, 2))),
    "adding accumulates": ("y = copy(x)\ny[ids[i]] += w[i]", scattered(np.add, w)),
    "subtracting accumulates": ("y = copy(x)\ny[ids] -= w", scattered(np.subtract, w)),
    "multiplying accumulates": ("y = copy(x)\ny[ids[i]] *= w[i]", scattered(np.multiply, w)),
    "maxima accumulate": ("y = copy(x)\ny[ids[i]] = max(y[ids[i]], -w[i])", scattered(np.maximum, -w)),
    "minima accumulate": ("y = copy(x)\ny[ids] = min(w, y[ids])", scattered(np.minimum, w)),
    "halves accumulate in f32": ("y = full(1, 2048, f16)\ny[0 * ids[i]] += 1 + (i == 0)", [2052]),
    "overlapping subscripts accumulate": (
        "y = zeros(6)\ny[i + j] += m[i, j]",
        [np.fliplr(m).trace(3 - k) for k in range(6)],
    ),
    "the last write wins": ("y = zeros(3)\ny[ids[i]] = w[i]", [w[1], 0, w[2]]),
}

HELPERS = """
def twice(value):
    total = 0
    for _ in range(2):
        total += value
    return total
"""


def check(name, target):
    body, expected = CASES[name]
    text = "def f(x, w, m, t, ids, n):\n" + "".join(f"    {line}\n" for line in [*body.split("\n"), "return y"])
    actual = function(text + HELPERS, target)(x, w, m, t, ids, 2)
    assert_same(actual, expected if isinstance(expected, tuple) else np.asarray(expected))


@pytest.mark.parametrize("name", CASES)
def test_meaning(name):
    check(name, "reference")


@pytest.mark.parametrize("name", list(CASES)[::4])
def test_meaning_compiled(name):
    check(name, None)


def test_an_index_is_i64_and_a_float_beside_it_is_f32():
    f = function("def f(x):\n    a[i], b[i], c[i] = x[i] + i, x[i] + 1, i * 0.5\n    return a, b, c")
    assert [y.dtype for y in f(np.ones(2, np.int8))] == [np.int64, np.int8, np.float32]


def test_an_index_can_be_part_of_a_seed():
    f = function("def f(n):\n    y: [3]\n    y[i] = uniform((), (n, i))\n    return y, uniform((), (n, 2))")
    each, last = f(7)
    assert each[2] == last != each[1]
