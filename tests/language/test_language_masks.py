"""A read through a mask has a length that comes from data, and means what it does in NumPy and PyTorch."""

import numpy as np
import pytest
import torch
from language_support import assert_same, floats, function

import einloom

SAME_NAMES = ["sum", "max", "argmax", "exp", "cumsum", "sort", "argsort", "ones", "arange", "any", "stack"]
NUMPY = {name: getattr(np, name) for name in SAME_NAMES} | {"concat": np.concatenate}
BODIES = [
    "return x[x > 0], m[m > 0], m[m[:, 0] > 0], m[:, m[0] > 0], t[:, m > 0], t[1, :, m[0] > 0], t[..., m[0] > 0]",
    "y = x[x > 0]\nreturn len(y), sum(y) / (len(y) + 1), y[1:], y[::-2], y[:2], y[y < 1], x[:len(y)], arange(len(y))",
    "k = m[:, 0] > 0\nreturn m[k] @ m.T, m[k].T @ exp(m[k]), m[k].reshape(-1), m[k][:, None] - m[k]",
    "y = x[x > 0]\nreturn y * x[-x < 0], concat([y, x, x[x < 0]]), cumsum(y), sort(y), argsort(-y), ones(y.shape)",
    "a, b = x[x > 0], stack([x[x > 0], (2 * x)[x > 0]])\nx[:3] = -x[:3]\nreturn a, b, x[x > 0]",
    "x[x > 0] = x[x > 0] * 2\nm[m < 0] += exp(m[m < 0])\nk = m[:, 0] > 0\nt[:, k] = m[k]\nreturn x[x > 1]",
    "y = x[x > 0]\ns = x[0] * 0\nif len(y) > 0:\n    s = max(y) + y[0] - y[-1] + argmax(y)\nreturn s",
    "s = x[0] * 0\nif any(x > 0):\n    s = max(x[x > 0])\nreturn s + sum(x[x > 0])",
    "y, s = x[x > 0], x[0] * 0\nfor n in range(len(y)):\n    s = s / 2 + y[n]\n    y = y + 1\nreturn s, y",
]


@pytest.mark.parametrize("target", ["reference", None])
@pytest.mark.parametrize("body", BODIES)
def test_like_numpy(body, target):
    text = "def f(x, m, t):\n" + "".join(f"    {line}\n" for line in body.split("\n"))
    scope, compiled = dict(NUMPY), function(text, target)
    exec(text, scope)
    for length, rows, shift in [(9, 3, 0), (9, 3, -99), (9, 3, 99), (21, 5, -1), (40, 7, -2)]:
        ours, theirs = (
            [floats(*shape) / 8 + shift / 8 for shape in [(length,), (rows, 4), (2, rows, 4)]] for _ in "ab"
        )
        assert_same(compiled(*ours), scope["f"](*theirs))
        assert_same(ours, theirs)


def test_index_notation_takes_the_length():
    f = function("def f(x, m):\n    y = m[x > 0]\n    d[i, j] = sum((y[i, k] - y[j, k]) ** 2)\n    return d", None)
    x, m = floats(9), floats(9, 3)
    assert_same(f(x, m), ((m[x > 0, None] - m[x > 0]) ** 2).sum(-1))


GRADIENTS = """
def f(x, w):
    keep = x[:, 0] > 0
    y = tanh(x[keep] @ w)
    z = copy(x)
    z[keep] = x[keep] * mean(y)
    return y, softmax(y[y > 0], axis=0), z
"""


def plain(x, w):
    keep = x[:, 0] > 0
    y = torch.tanh(x[keep] @ w)
    return y, torch.softmax(y[y > 0], 0), x.index_put((keep,), x[keep] * y.mean())


@pytest.mark.parametrize("target", ["reference", None])
def test_gradients(target):
    def derivatives(f):
        x, w = (torch.tensor(floats(*shape, dtype=np.float64) / 5, requires_grad=True) for shape in [(7, 3), (3, 4)])
        results = f(x, w)
        loss = sum((y * y.sin()).sum() for y in results)
        first = torch.autograd.grad(loss, (x, w), retain_graph=True)
        second = torch.autograd.grad(torch.autograd.grad(loss, x, create_graph=True)[0].square().sum(), (x, w))
        return [y.detach().numpy() for y in (*results, *first, *second)]

    assert_same(derivatives(function(GRADIENTS, target)), derivatives(plain))


def test_tangents_and_grad_inside():
    x = torch.tensor(floats(9))
    with torch.autograd.forward_ad.dual_level():
        y = function("def f(x):\n    return x[x > 0] ** 2")(torch.autograd.forward_ad.make_dual(x, x + 1))
        assert_same(torch.autograd.forward_ad.unpack_dual(y).tangent, (2 * x * (x + 1))[x > 0])
    inside = function("def f(x):\n    return grad(mean(x[x > 0] ** 2), x)", None)
    assert_same(inside(x), torch.where(x > 0, 2 * x / (x > 0).sum(), 0))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return x[x > 0] + x[x < 0]", "the shapes do not agree: a length that comes from data is"),
        ("x[x > 0] = x[:2]", "the shapes do not agree"),
        ("return x[x > 0][7]", "reads position 7 of axis 0, whose length is 4"),
        ("return max(x[x > 99])", "reduces over an empty axis"),
        ("y = x[x > 0]\n    assert len(y) > 5, f'only {len(y)}'", "only 4"),
        ("for n in range(9):\n        x[n] = sum(x[x > 0])", "inside a loop"),
        ("return x[x > 0].reshape(2, -1)", "needs to know a length that comes from data"),
    ],
)
def test_errors(body, message):
    with pytest.raises(einloom.Error, match=message):
        function(f"def f(x):\n    {body}", None)(floats(9))
