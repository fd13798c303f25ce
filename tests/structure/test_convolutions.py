"""Winograd's method and the folding of scales: when they apply, and what they cost in accuracy."""

import re

import pytest
import torch
import torch.nn.functional as F

import einloom

TEXT = """
def layer(x, w):
    return conv2d(x, w, padding=1)

def scaled(x, w, scale, shift):
    return relu((x @ w - shift) * scale)
"""


def arithmetic(function, *arguments):
    return sum(kernel.operations for kernel in function.explain(*arguments).kernels if kernel.phase != "prepare")


@pytest.mark.parametrize("setting, share, error", [("1", (0, 0.5), 2e-5), ("0", (0.9, 1.1), 2e-6)])
def test_winograd_does_less_arithmetic_within_its_error(monkeypatch, setting, share, error):
    monkeypatch.setenv("EINLOOM_WINOGRAD", setting)
    torch.manual_seed(0)
    x, w = torch.randn(1, 96, 38, 42), torch.randn(112, 96, 3, 3)
    layer, exact = einloom.compile(TEXT).layer.freeze(w=w), F.conv2d(x.double(), w.double(), padding=1)
    assert share[0] < arithmetic(layer, x) / (2 * exact.numel() * w[0].numel()) < share[1]
    assert (layer(x) - exact).abs().max() < error * exact.abs().max()


def test_winograd_leaves_the_gradient_of_a_dilated_convolution(benchmarks, workloads, machine, monkeypatch):
    inputs, found = workloads["dilated_upsample"]()[1], []
    for setting in "01":
        monkeypatch.setenv("EINLOOM_WINOGRAD", setting)
        found.append(arithmetic(einloom.Function._on(benchmarks.dilated_upsample, str(machine)), *inputs))
    assert found[1] <= found[0]


def test_a_frozen_scale_moves_into_the_weights():
    torch.manual_seed(0)
    x, w, scale, shift = torch.randn(40, 24), torch.randn(24, 48), torch.randn(48), torch.randn(48)
    frozen = einloom.compile(TEXT).scaled.freeze(w=w, scale=scale, shift=shift)
    (forward,) = [kernel for kernel in frozen.explain(x).kernels if kernel.phase == "forward"]
    assert "scale[" not in forward.expression
    torch.testing.assert_close(frozen(x), ((x @ w - shift) * scale).relu(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("channels, side", [(512, 7), (256, 14)])
def test_a_kernels_tiles_take_whole_panels_of_frozen_weights(machine, channels, side):
    text = "def f(x, w, v): return conv2d(relu(conv2d(x, w, padding=1)), v, padding=1)"
    w, x = torch.zeros(channels, channels, 3, 3), torch.zeros(1, channels, side, side)
    kernels = einloom.compile(text, target=machine).f.freeze(w=w, v=w.clone()).explain(x).kernels
    reads = re.findall(r"packed\[.*?\]", "".join(kernel.expression for kernel in kernels if kernel.phase == "forward"))
    assert len(reads) == 2 and not any(re.search(r"\) (//|%)", read) for read in reads), reads
