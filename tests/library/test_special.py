"""The special functions against torch.special. tools/fit_special.py makes their polynomials."""

import math

import pytest
import torch
from pytorch_judge import assert_matches, expression

import einloom

NAMES = ("erfc", "erfcx", "erfinv", "ndtri", "lgamma", "digamma", "i0", "i0e", "i1", "i1e")
CALLS = [f"{name}(x)" for name in NAMES] + ["polygamma(1, x)", "polygamma(4, x)"]
IN_PYTORCH = {**vars(torch.special), "lgamma": torch.lgamma}
EDGES = [-math.inf, -100.5, -3, -1, -0.5, -0.0, 0, 0.5, 1, 2, 8, 9, 100, math.inf, math.nan]


def in_pytorch(text):
    return eval(f"lambda x: ({text})", dict(IN_PYTORCH))


def positive_arguments(dtype):
    """From tiny to large, and close to 1 from both sides."""
    near = torch.logspace(-7, -0.1, 40, dtype=torch.float64)
    return torch.cat([torch.logspace(-30, 0, 60), 1 - near, 1 + near, torch.linspace(1.1, 80, 200)]).to(dtype)


@pytest.mark.parametrize("text", CALLS)
def test_values_and_gradients_at_edges(text):
    assert_matches(expression(text, "x"), in_pytorch(text), torch.tensor(EDGES, dtype=torch.float64))


@pytest.mark.parametrize(("dtype", "target"), [(torch.float32, None), (torch.float64, "reference")])
def test_relative_errors(dtype, target):
    """PyTorch's digamma and trigamma are less accurate, so the zeta function and a wider tolerance judge those."""
    x, limits = positive_arguments(dtype), torch.finfo(dtype)
    texts = [text for text in CALLS if text not in ("digamma(x)", "polygamma(1, x)")]
    got = expression(", ".join([*texts, "polygamma(1, x)", "digamma(x)"]), "x", target)(x)
    wanted = in_pytorch(", ".join([*texts, "zeta(2, x)", "digamma(x)"]))(x.double())
    for text, ours, theirs in zip([*texts, "trigamma", "digamma"], got, wanted, strict=True):
        floor = 8 * limits.eps if text == "digamma" else 4 * limits.tiny
        torch.testing.assert_close(ours, theirs.to(dtype), rtol=12 * limits.eps, atol=floor, equal_nan=True, msg=text)


def test_zeta_of_negative_arguments_and_outside_its_domain():
    s, q = torch.tensor([[0.5], [1], [2], [2.5], [3], [40]]).double(), torch.tensor([-7.25, -2, 0, 0.1, 30]).double()
    assert_matches(expression("zeta(s, q)", "sq"), torch.special.zeta, s, q, order=0)


def test_scalars_integers_and_numbers():
    ours = einloom.compile("def f(n):\n    y[i] = lgamma(n[i] + 1) - lgamma(3) * erfc(0)\n    return y").f
    counts = torch.arange(6)
    torch.testing.assert_close(ours.on("reference")(counts), (counts + 1).lgamma() - math.log(2))
