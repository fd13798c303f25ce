"""`vmap` gives what a loop over the examples does, with its gradients."""

import numpy as np
import pytest

import einloom

TEXT = """
def layer(x, w):
    y[j] = tanh(sum(x[k] * w[j, k]))
    return y

def recurrence(x, w):
    h, out = zeros_like(x), zeros((3, 4), x.dtype)
    for t in range(3):
        h = tanh(w @ h + x)
        out[t] = h
    return out

def lookup(x, w):
    ids = argsort(x)
    y = zeros_like(x)
    y[ids[i]] += w[ids[0], i] * x[i]
    return y

def ragged(x, w):
    last = argmax(x)
    y[j] = sum(w[j, k] * x[k] for k in range(last + 1))
    return y

def counted(x, w):
    h = x
    for t in range(argmax(x)):
        h = sin(h @ w) + t
    return h

def until(x, w):
    h = abs(x) + 0.1
    while sum(h) < 20:
        for t in range(argmin(x) + 1):
            h = h * 1.3 + w[t] ** 2
    return h

def chosen(x, w):
    y = x
    if x[0] > 0:
        for t in range(2):
            y = y * sqrt(x[0]) + w[t]
    return y

def rounded(x, w):
    return round(x) * w[0]

@gradient(rounded)
def rule(dy, result, x, w):
    return 3 * dy * w[0], dy * x * ones_like(w)

def ruled(x, w):
    h = x
    for t in range(argmax(x)):
        h = rounded(h, w) + x
    return h

def inner_gradient(x, w):
    return grad(sum(layer(x, w)), w)

def scaled(v, x):
    return v * x

def nested(x, w):
    return vmap(scaled, w, x, in_axes=(1, None))

def one(f, x, w):
    y = f(x, w)
    return (y, *grad(sum(sin(y)), x, w))

def all_at_once(f, x, w):
    y = vmap(f, x, w, in_axes=(0, None))
    return (y, *grad(sum(sin(y)), x, w))
"""
OPS = einloom.compile(TEXT)
NAMES = ["layer", "recurrence", "lookup", "ragged", "counted", "until", "chosen", "ruled", "inner_gradient", "nested"]
X, W = np.random.default_rng(3).standard_normal((2, 5, 4))
W = W[:4]


@pytest.mark.parametrize("target", [None, "reference"])
@pytest.mark.parametrize("name", NAMES)
def test_it_agrees_with_each_example_alone(name, target):
    f = getattr(OPS, name)
    ys, dxs, dws = zip(*(OPS.one.on("reference")(f, x, W) for x in X), strict=True)
    for found, wanted in zip(OPS.all_at_once.on(target)(f, X, W), (ys, dxs, sum(dws)), strict=True):
        assert np.isfinite(found).all()
        np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-12)


def test_the_batch_is_one_more_index():
    ops = einloom.compile(TEXT + "def mapped(x, w): return vmap(layer, x, w, in_axes=(0, None))")
    (kernel,) = ops.mapped.explain(X, W).kernels
    assert (kernel.launches, kernel.loop_depth) == (1, 0)
    for count in (5, 3, 1, 0):
        np.testing.assert_allclose(ops.mapped(X[:count], W), np.tanh(X[:count] @ W.T))


@pytest.mark.parametrize(
    "body, call, message",
    [
        ("x[0] = 1", "vmap(f, x)", "cannot write to an argument"),
        ("return x[y]", "vmap(f, x, tensor([0, 1, 7, 9, 2]))", "position 7 of axis 0"),
        ("return x", "vmap(f, x, x[1:])", "must have one length, but they have 5 and 4"),
        ("return x", "vmap(f, x, in_axes=(0, 0))", "in_axes has a tuple of 2"),
        ("return x", "vmap(f, x, in_axes=None)", "an axis to map over"),
    ],
)
def test_errors(body, call, message):
    with pytest.raises(einloom.Error, match=message):
        einloom.compile(f"def f(x, y=0): {body}\ndef g(x): return {call}").g(X.copy())
