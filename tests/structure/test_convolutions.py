"""Winograd's method and the folding of scales: when they apply, and what they cost in accuracy."""

import re
from pathlib import Path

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


@pytest.mark.parametrize("fast_math, share, error", [(True, (0, 0.5), 2e-5), (False, (0.9, 1.1), 2e-6)])
def test_winograd_does_less_arithmetic_within_its_error(fast_math, share, error):
    torch.manual_seed(0)
    x, w = torch.randn(1, 96, 38, 42), torch.randn(112, 96, 3, 3)
    layer = einloom.compile(TEXT, fast_math=fast_math).layer.freeze(w=w)
    exact = F.conv2d(x.double(), w.double(), padding=1)
    assert share[0] < arithmetic(layer, x) / (2 * exact.numel() * w[0].numel()) < share[1]
    assert (layer(x) - exact).abs().max() < error * exact.abs().max()


def test_winograd_leaves_the_gradient_of_a_dilated_convolution(workloads, machine):
    inputs, path = workloads["dilated_upsample"]()[1], Path(__file__).parents[2] / "bench/programs.ein"
    direct, fast = (einloom.load(path, target=machine, fast_math=on).dilated_upsample for on in (False, True))
    assert arithmetic(fast, *inputs) <= arithmetic(direct, *inputs)


def test_a_frozen_scale_moves_into_the_weights():
    torch.manual_seed(0)
    x, w, scale, shift = torch.randn(40, 24), torch.randn(24, 48), torch.randn(48), torch.randn(48)
    frozen = einloom.compile(TEXT).scaled.freeze(w=w, scale=scale, shift=shift)
    (forward,) = [kernel for kernel in frozen.explain(x).kernels if kernel.phase == "forward"]
    assert "scale[" not in forward.expression
    torch.testing.assert_close(frozen(x), ((x @ w - shift) * scale).relu(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("channels, side", [(512, 7), (256, 14)])
@pytest.mark.parametrize("fast_math", [False, True])
def test_a_kernels_tiles_take_whole_panels_of_frozen_weights(machine, channels, side, fast_math):
    text = "def f(x, w, v): return conv2d(relu(conv2d(x, w, padding=1)), v, padding=1)"
    w, x = torch.zeros(channels, channels, 3, 3), torch.zeros(1, channels, side, side)
    function = einloom.compile(text, target=machine, fast_math=fast_math).f
    kernels = function.freeze(w=w, v=w.clone()).explain(x).kernels
    reads = re.findall(r"packed\[.*?\]", "".join(kernel.expression for kernel in kernels if kernel.phase == "forward"))
    assert len(reads) == 2 and not any(re.search(r"\) (//|%)", read) for read in reads), reads


with_wide_vectors = pytest.mark.parametrize("machine", [("avx512", 2)], indirect=True, ids=["avx512x2"])


def kernels_of(machine, body, *shapes):
    """All the arguments but the first have gradients."""
    arguments = [torch.zeros(shape, requires_grad=n > 0) for n, shape in enumerate(shapes)]
    text = f"def f({', '.join('xabc'[: len(shapes)])}): return {body}"
    return einloom.compile(text, target=machine).f.explain(*arguments).kernels


def vector_loops(kernels, loops):
    """The vectorised loop of each stage that has these loops."""
    return re.findall(rf"\b{loops} = match.*?vectorize\((\w+)_lane", "".join(k.schedule for k in kernels), re.DOTALL)


@with_wide_vectors
def test_a_small_image_keeps_its_channels_last(machine):
    body = "conv2d(relu(conv2d(relu(conv2d(x, a)), b)), c, padding=1, groups=960).mean((0, 2, 3))"
    kernels = kernels_of(machine, body, (16, 3, 5, 5), (160, 3, 3, 3), (960, 160, 1, 1), (960, 1, 3, 3))
    assert vector_loops(kernels, "k, p, q, c") == ["k"]


@with_wide_vectors
def test_the_gradient_of_a_strided_depthwise_convolution_is_not_transposed(machine):
    body = "tanh(conv2d(conv2d(layer_norm(conv2d(x, a), (49, 49)), b, stride=2, groups=96), c)).mean((0, 2, 3))"
    kernels = kernels_of(machine, body, (16, 3, 51, 51), (96, 3, 3, 3), (96, 1, 3, 3), (32, 96, 1, 1))
    assert vector_loops(kernels, "g, p, p2, q, q2, r, s") == ["g"]
    assert not any(re.search(r"(d_x\[.*\]) = \1$", kernel.expression, re.MULTILINE) for kernel in kernels)


@with_wide_vectors
def test_the_gradient_of_a_wide_filter_gathers_no_panels(machine):
    body = "conv2d(relu(conv2d(x, a)), b, stride=2)"
    kernels = kernels_of(machine, body, (16, 1, 28, 28), (256, 1, 9, 9), (256, 256, 9, 9))
    assert vector_loops(kernels, "k, c, r, s, axis0, p, q") == ["k"]


@with_wide_vectors
def test_a_large_filter_is_not_fetched_again_for_each_tile_of_a_kernel(machine):
    kernels = kernels_of(machine, "softmax(conv2d(x, a, stride=2), axis=1)", (16, 256, 20, 20), (256, 256, 9, 9))
    assert "axis0 < 16, k < 256, p < 6, q < 6" in kernels[0].expression


def test_filters_are_not_prepared_for_a_run_time_width():
    """With 8 channels a vector spans two pixels, so the panels would be as many as the image is wide."""
    text = "def f(x, w):\n    y[p, q, c] = sum(x[p + r, q + s, c] * w[c, r, s])\n    return y"
    function = einloom.compile(text, target="avx512").f.freeze(w=torch.ones(8, 3, 3)).with_dynamic(x=1)
    assert function.explain(torch.ones(24, 96, 8)).prepared_bytes < 1000


def test_the_gradient_of_few_channels_runs_without_guards(machine):
    function = einloom.compile("def f(dy, w): return conv_transpose2d(dy, w)", target=machine).f
    (kernel,) = [
        k
        for k in function.explain(torch.ones(32, 16, 30, 30), torch.ones(16, 3, 3, 3)).kernels
        if "add(" in k.expression
    ]
    assert re.search(r"add\([^\n]*padded\[[^\n]* for k < 16, r < 3, s < 3\)", kernel.expression)
    assert not re.search(r"add\([^\n]* if ", kernel.expression)


def test_rows_of_a_tile_do_not_evict_one_another(machine):
    """Images and channels that lie a power of 2 apart share a set of the cache."""
    function = einloom.compile("def f(x, w): return conv_transpose3d(x, w)", target=machine).f
    schedule = function.schedule(torch.ones(16, 32, 4, 4, 4 * 16)[..., :4], torch.ones(32, 64, 3, 3, 3))
    assert "unroll(axis0" not in schedule


@pytest.mark.parametrize(("dtype", "bad"), [(torch.float32, torch.inf), (torch.float64, torch.nan)], ids=str)
@pytest.mark.parametrize(("channels", "stride"), [(3, 1), (40, 1), (16, 2)])
def test_padding_with_zeros_spreads_no_infinity(channels, stride, dtype, bad):
    text = f"""
def f(x, w, dy):
    y = conv_transpose2d(x, w, stride={stride})
    return y, grad(y, w, seed=dy[:, :, :y.shape[2], :y.shape[3]])
"""
    compiled, reference = einloom.compile(text).f.with_dynamic(x=3), einloom.compile(text, target="reference").f
    torch.manual_seed(0)
    for width in (21, 34):
        shapes = (2, 8, 12, width), (8, channels, 4, 4), (2, channels, 26, 70)
        x, w, dy = (torch.randn(shape, dtype=dtype) for shape in shapes)
        w[0, 1, 0, 3] = dy[1, 0, 0, 0] = bad
        assert "padded" in "".join(kernel.expression for kernel in compiled.explain(x, w, dy).kernels)
        expected = reference(x, w, dy)
        assert all(each[1 - n].isfinite().any() and not each.isfinite().all() for n, each in enumerate(expected))
        torch.testing.assert_close(compiled(x, w, dy), expected, rtol=1e-4, atol=1e-4, equal_nan=True)
