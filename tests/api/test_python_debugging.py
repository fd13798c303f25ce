"""What a user sees of a function at work: its prints, its first NaN, its tables and its progress."""

import html
import sys
import types

import numpy as np
import pytest
import torch

import einloom

TARGETS = pytest.mark.parametrize("target", [None, "reference"])
PRINTS = """
def f(x, n):
    print("x:", x.shape, x.dtype, {"n": n})
    for t in range(n):
        x = x * -1.5
        if x[0, 1] > 0:
            print(f"step {t}: {x}", sum(x[i, j]), x[0] > 0)
    return x

def whole(x):
    print(x @ x)
"""


@TARGETS
def test_print_shows_each_calls_values(target, capsys):
    ops = einloom.compile(PRINTS, target=target)
    x = torch.tensor([[0.0, 1], [2, 4]], requires_grad=True)
    for _ in range(2):
        ops.f(x, 3).sum().backward()
        shown = "x: (2, 2) f32 {'n': 3}\nstep 1: [[0, 2.25],\n [4.5, 9]] 15.75 [False, True]\n"
        assert capsys.readouterr().out == shown
    ops.f(np.ones((1, 3), np.float32), 0)
    assert capsys.readouterr().out == "x: (1, 3) f32 {'n': 0}\n"


def test_print_shortens_a_large_tensor(capsys):
    einloom.compile(PRINTS).whole(np.diag(-np.arange(200.0)) - np.eye(200, k=199) / 4)
    lines = capsys.readouterr().out.splitlines()
    assert (lines[0], lines[3], lines[6:]) == (
        "[[0, 0, 0, ..., 0, 0, 49.75],",
        " ...,",
        [" [0, 0, 0, ..., 0, 0, 39601]]"],
    )


FAULTS = """def f(x, w):
    h = x * w
    for t in range(2):
        h = exp(h)
    y = log(h - 2)
    z = sqrt(x)
    return sum(y + z)

def attend(x, mask):
    scores[i, j] = x[i] * x[j] if j <= i else -inf
    h = softmax(scores + mask, axis=1) @ sigmoid(-1000 * x)
    return sum(cumsum(h, 0) + max(x))
"""


@TARGETS
@pytest.mark.parametrize(
    "x, w, message",
    [
        (1, 100, ":4:.* this statement .* an infinity"),
        (1, -9, ":5:.* this statement .* a NaN"),
        (np.nan, 1, ":2:.* a NaN"),
        (0, 1, ":6:.* the gradient of this statement .* an infinity"),
    ],
)
def test_finite_checks_name_the_first_line(target, x, w, message):
    f = einloom.compile(FAULTS, target=target).f
    x = torch.tensor([1.0, x], requires_grad=True)
    f(x, float(w)).backward()
    with pytest.raises(einloom.Error, match=message):
        f.with_finite_checks()(x, float(w)).backward()


def test_finite_checks_let_masks_pass(monkeypatch):
    x, mask = torch.tensor([1.0, 2, 3], requires_grad=True), torch.tensor([0, -torch.inf, 0])
    plain = einloom.compile(FAULTS).attend
    monkeypatch.setenv("EINLOOM_CHECK_FINITE", "1")
    checked = einloom.compile(FAULTS).attend
    torch.testing.assert_close(*[torch.autograd.grad(f(x, mask), x) for f in (checked, plain)])
    with pytest.raises(einloom.Error, match=":11:"):
        checked(x, -mask)


def test_a_notebook_shows_tables():
    f, x = einloom.compile("def less(x): return (x < 1) @ x").less, np.ones((8, 8), np.float32)
    explanation = f.explain(x)
    assert "<table" in explanation.html() and html.escape(explanation.html()) in explanation._repr_html_()
    report = '{"sites": [{"pass": "schedule", "summary": "x < 1", "speedup": 1.5}]}'
    tuning = einloom.Tuning(types.SimpleNamespace(report={"table": "3 trials\n", "json": report}.get))
    tuning.stop()
    assert "<th>speedup</th></tr><tr><td>schedule</td><td>x &lt; 1</td><td>1.50</td>" in tuning._repr_html_()


def test_a_long_compile_shows_progress(monkeypatch, capsys, tmp_path):
    monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    monkeypatch.setenv("EINLOOM_CACHE", str(tmp_path))
    monkeypatch.setenv("EINLOOM_PROGRESS", "0")
    f = einloom.compile("def f(x): return x + 1").f
    f(np.ones(2))
    shown = capsys.readouterr().err
    assert "\reinloom: compiling" in shown and "schedule_kernels" in shown and shown.count("\n") == 1
    f(np.ones(2))
    assert capsys.readouterr().err == ""
