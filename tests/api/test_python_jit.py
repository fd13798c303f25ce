"""A `jit` function behaves as Python's own do: it reads variables, takes functions, and pickles."""

import dataclasses
import inspect
import io
import math
import multiprocessing
import pickle
import runpy
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Optional

import numpy as np
import pytest
import torch

import einloom
import einloom.language as el
from einloom.language import declare, relu, sum

ROOT = Path(__file__).parents[2]
X = np.arange(6.0) - 2
SCALE = 2.0
k = 3  # An index of that name stays one.


@dataclasses.dataclass
class Config:
    shift: float


@einloom.jit
def scaled(x: torch.Tensor) -> torch.Tensor:
    return SCALE * x + math.pi


@einloom.jit
def apply(f: Callable[[torch.Tensor], torch.Tensor], x: np.ndarray, times: int = 1):
    return x if times == 0 else apply(f, f(x), times - 1)


def equal(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=1e-6)


def test_globals_are_read_at_each_call(monkeypatch):
    compiled = torch.compile(lambda x: scaled(x), backend="einloom", fullgraph=True)
    for scale in (2.0, -math.inf, 3):
        monkeypatch.setitem(globals(), "SCALE", scale)
        equal(scaled(X + 3), scale * (X + 3) + math.pi)
        equal(compiled(torch.tensor(X + 3)), scale * (X + 3) + math.pi)


def test_closures_attributes_and_collections():
    stride, config, taps, n = 2, Config(0.5), [1, 2], 2

    @einloom.jit
    def pooled(x, gain=n):
        y, p, k = declare()
        w = el.tensor(taps, np.float64)
        y[p] = el.sum(x[stride * p + k] * w[k]) + config.shift
        return gain * y[:n] * math.sqrt(4)

    equal(pooled(X), [-14, 10])
    config.shift, taps[0] = 0, 0
    equal(pooled(X), [-8, 8])


def test_a_global_does_not_take_an_indexs_place():
    @einloom.jit
    def total(x):
        return sum(x[2 * k])

    assert total(X) == 0


def test_tensors_in_variables_get_gradients():
    layer = torch.nn.Linear(6, 2)

    @einloom.jit
    def linear(x):
        return layer.weight @ x + layer.bias

    @einloom.jit
    def loss(x):
        return sum(linear(x))

    x = torch.tensor(X, dtype=torch.float32)
    loss(x).backward()
    equal(layer.weight.grad, [X, X])
    plans = einloom.stats()["plans_made"]
    layer = torch.nn.Linear(6, 2)
    torch.testing.assert_close(loss(x), layer(x).sum())
    assert einloom.stats()["plans_made"] == plans
    assert loss.explain(x).function == "loss"
    torch.testing.assert_close(torch.compile(lambda x: linear(x) + 1, backend="eager")(x), layer(x) + 1)
    torch.testing.assert_close(torch.func.jacrev(linear)(x), layer.weight)


def test_functions_as_arguments():
    ops = einloom.compile(
        "def chain(x, steps):\n for f, w in steps: x = f(x) * w\n return x\ndef half(x): return x / 2"
    )
    equal(apply(relu, X), np.maximum(X, 0))
    equal(apply(ops.half, X, times=2), X / 4)
    equal(apply.on("reference").freeze(f=scaled)(X), 2 * X + math.pi)
    equal(ops.chain(X, [(relu, 2.0), (ops.half, X)]), np.maximum(X, 0) * X)
    with pytest.raises(einloom.Error, match="is a Python function\nhelp: .*einloom.jit"):
        apply(lambda x: x, X)


def test_annotations():
    @einloom.jit
    def f(x: Annotated[torch.Tensor, "[N]"], shape: Optional[tuple[int, ...]], bias: "torch.Tensor | None" = None):  # noqa: UP045
        y: torch.Tensor = x.astype(torch.float32).reshape(shape)
        return y if bias is None else y + bias

    assert (f(X, (2, 3)).shape, f(X, (3, 2), 1.0).dtype) == ((2, 3), np.float32)
    with pytest.raises(einloom.Error, match=r"must have shape \[N\]"):
        f(X[None], (6,))


def test_a_custom_gradient():
    slope = 3.0

    @einloom.jit
    def quantize(x, step):
        return el.round(x / step) * step

    x = torch.tensor([0.3, 0.9], requires_grad=True)
    assert torch.autograd.grad(quantize(x, 0.5).sum(), x)[0].tolist() == [0, 0]

    @einloom.gradient(quantize)
    def straight_through(dy, result, x, step):
        return slope * dy, None

    for f in (quantize, pickle.loads(pickle.dumps(quantize))):
        assert torch.autograd.grad(f(x, 0.5).sum(), x)[0].tolist() == [3, 3]
    assert torch.func.grad(lambda x: torch.func.vmap(lambda x: quantize(x, 0.5))(x).sum())(x).tolist() == [3, 3]
    with pytest.raises(einloom.Error, match="must take dy, the result and the 2 parameters"):
        einloom.gradient(quantize)(scaled)


def test_what_cannot_be_used_is_named():
    @einloom.jit
    def wrong(x):
        return torch.exp(x)

    line = inspect.currentframe().f_lineno - 2
    with pytest.raises(einloom.Error, match=f"jit.py:{line}:16: .*`torch.exp`.*\nhelp: call the language's `exp`"):
        wrong(X)
    with pytest.raises(einloom.Error, match="no source for `f`.*\nhelp: .*file.*einloom.compile"):
        exec("@einloom.jit\ndef f(x): return x")
    with pytest.raises(einloom.Error, match="Python cannot call"):
        relu(X)


def test_constants_in_a_file():
    ops = einloom.compile("N = 2 * 3\nstep = N // 3\ndef f(x: [N]):\n    y[i] = x[step * i]\n    return y")
    equal(ops.f(X), X[::2])
    with pytest.raises(einloom.Error, match="with N = 6"):
        ops.f(X[1:])
    with pytest.raises(einloom.Error, match="nested more than"):
        einloom.compile("A = B\nB = A\ndef f(): return A").f()
    assert not hasattr(ops, "N")


# Pickles.


class Model(torch.nn.Module):
    def __init__(self, ops):
        super().__init__()
        self.ops, self.w = ops, torch.nn.Parameter(torch.ones(6))
        self.frozen = ops.f.with_fast_math().on("reference").freeze(w=self.w)

    def forward(self, x):
        return self.ops.f(x, self.w) + self.frozen(x) + scaled(x)


def test_a_saved_model_needs_none_of_its_files(tmp_path):
    (tmp_path / "helpers.ein").write_text("def twice(x): return 2 * x")
    (tmp_path / "main.ein").write_text("from helpers import twice\ndef f(x, w): return twice(x) * w")
    model, saved = Model(einloom.load(tmp_path / "main.ein")), io.BytesIO()
    for path in tmp_path.glob("*.ein"):
        path.unlink()
    torch.save(model, saved)
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    equal(loaded(torch.tensor(X)).detach(), 6 * X + math.pi)
    with pytest.raises(einloom.Error, match="interpreter"):
        loaded.frozen.explain(X)


def test_local_functions_pickle_with_what_they_read():
    offset = np.ones(6)

    @einloom.jit
    def even(x, n: int):
        return x + offset if n == 0 else odd(x, n - 1)

    @einloom.jit
    def odd(x, n: int):
        return even(relu(x), n - 1)

    with multiprocessing.get_context("spawn").Pool(1) as pool:
        equal(pool.apply(even, (X, 4)), np.maximum(X, 0) + 1)
    cloudpickle = pytest.importorskip("cloudpickle")
    equal(pickle.loads(cloudpickle.dumps(lambda x: odd(x, 1)))(X), np.maximum(X, 0) + 1)


# Editors.


def test_the_names_for_editors_are_the_languages():
    tool = runpy.run_path(str(ROOT / "tools/write_language_names.py"))
    assert tool["text"]() == tool["OUTPUT"].read_text(), "run tools/write_language_names.py"
    assert list(inspect.signature(el.softmax).parameters) == ["input", "axis"]
    names = [name for name in vars(el) if not name.startswith("_") and name not in ("Any", "declare")]
    assert einloom.compile(f"def f(): return len([{', '.join(names)}])").f() == len(names) > 100


def test_ruff_accepts_declared_indices(tmp_path):
    pytest.importorskip("ruff")
    page = (ROOT / "docs/jit.md").read_text().partition("## Editors and linters")[2]
    (tmp_path / "layer.py").write_text(page.split("```")[1].removeprefix("python\n"))
    subprocess.run(
        [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select=E,F,B", tmp_path], check=True
    )
