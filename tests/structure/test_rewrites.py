"""By default an output differs from the written program only by the rounding of its own terms."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import einloom

LOWEST = torch.finfo(torch.float32).min


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def compiled(parameters, *lines, **options):
    return einloom.compile(f"def f({parameters}):\n" + "".join(f"    {line}\n" for line in lines), **options).f


def arithmetic(function, *arguments):
    return sum(kernel.operations for kernel in function.explain(*arguments).kernels if kernel.phase != "prepare")


# Convolutions.


@pytest.mark.parametrize("future", [1e4, torch.nan])
def test_a_causal_convolution_does_not_see_the_future(future):
    convolve = compiled("x, w", "return conv1d(pad(x, (6, 0)), w)")
    x, w = torch.randn(4, 64, 512), torch.randn(64, 64, 7)
    before = convolve(x, w)
    x[..., 101:] = future
    assert torch.equal(convolve(x, w)[..., :101], before[..., :101])


def test_a_window_of_zeros_convolves_to_zero():
    x, w = torch.rand(2, 64, 32, 32), torch.rand(64, 64, 3, 3)
    x[:, :, 9:22, 6:19] = 0
    y = compiled("x, w", "return conv2d(x, w, padding=1)")(x, w)
    assert (y >= 0).all() and torch.equal(y == 0, F.conv2d(x.double(), w.double(), padding=1) == 0)


# Factors and sums.


@pytest.mark.parametrize(
    "lines",
    [
        ["return sum(a / s[:, None] * (b / s[:, None]), axis=1)"],
        ["y[i] = sum(a[i, k] / s[i] * (b[i, k] / s[i]))", "return y"],
        ["y[i, j] = sum(a[i, k] / s[i] * (b[j, k] / s[j]))", "return diagonal(y)"],
        ["return diagonal((a / s[:, None]) @ (b / s[:, None]).T)"],
        ["return sum((a * (1 / s)[:, None]) * (b * (1 / s)[:, None]), axis=1)"],
    ],
)
def test_rescaling_keeps_a_product_in_range(lines):
    scale = torch.tensor([1e20, 1e-25])
    a, b = torch.rand(2, 64), torch.rand(2, 64)
    got = compiled("a, b, s", *lines)(a * scale[:, None], b * scale[:, None], scale)
    torch.testing.assert_close(got, (a * b).sum(1))


@pytest.mark.parametrize(
    ("lines", "wanted"),
    [
        (["return sum(x * keep[:, None], axis=1)"], [64, 0]),
        (["y[i] = sum(x[i, k] * keep[i])", "return y"], [64, 0]),
        (["return (x * keep[:, None]) @ ones((64,))"], [64, 0]),
        (["return sum(x * 0, axis=1)"], [0, 0]),
        (["return sum(x / 128, axis=1)"], [0.5, LOWEST / 2]),
        (["return sum(x[:, :, None] * (0 * x[0]), axis=(1, 2))"], [0, 0]),
    ],
)
def test_a_mask_stays_inside_its_sum(lines, wanted):
    x = torch.ones(2, 64)
    x[1] = LOWEST
    np.testing.assert_allclose(compiled("x, keep", *lines)(x, torch.tensor([1.0, 0])), wanted, rtol=1e-6)


@pytest.mark.parametrize("line", ["y = sum(x * keep[:, None], axis=1)", "y[i] = sum(x[i, k] * keep[i])"])
def test_a_gradient_of_zero_stays_inside_its_sum(line):
    x, keep = torch.ones(2, 64), torch.tensor([1.0, 0], requires_grad=True)
    x[1] = LOWEST
    compiled("x, keep", line, "return y")(x, keep).backward(torch.tensor([1.0, 0]))
    assert keep.grad.tolist() == [64, 0]


SEPARATE = "return sum(a[:, :, None] * b * x, axis=(1, 2))"


@pytest.mark.parametrize(
    ("lines", "dtype", "fast_math", "is_reordered"),
    [
        (["y[i] = sum(a[i, j] * b[j, k] * x[k])", "return y"], torch.float32, False, True),
        ([SEPARATE], torch.float32, False, False),
        ([SEPARATE], torch.float32, True, True),
        ([SEPARATE], torch.int32, False, True),
    ],
)
def test_which_products_take_the_cheapest_order(lines, dtype, fast_math, is_reordered):
    a, b, x = (torch.randint(5, shape).to(dtype) for shape in [(48, 48), (48, 48), (48,)])
    function = compiled("a, b, x", *lines, fast_math=fast_math)
    assert (arithmetic(function, a, b, x) <= 8 * 48 * 48) == is_reordered
    assert torch.equal(function(a, b, x), a @ b @ x)


def test_a_scale_written_in_a_matrix_product_is_applied_once():
    function = compiled("a, b, s", "y[i, j] = sum(a[i, k] * b[k, j] * s[j] / 3)", "return y")
    assert arithmetic(function, torch.ones(64, 64), torch.ones(64, 64), torch.ones(64)) < 2.1 * 64**3


# Frozen scales.


def is_folded(function, x):
    return any("scaled[" in kernel.expression for kernel in function.explain(x).kernels)


@pytest.mark.parametrize(
    ("size", "weight", "shift", "divisor"),
    [
        (1, 1, 0, 0),
        (1, 1, 1, 1e-40),
        (1e10, 1, 0, 1e-30),
        (1e-36, 1e36, 0, 1e-3),
        (1e37, 1e-30, 0, 1e20),
        (1, 1, 1e36, 1e-3),
        (1, 1, torch.inf, torch.inf),
    ],
)
def test_freezing_changes_no_result(size, weight, shift, divisor):
    function = compiled("x, w, m, s", "return atan((x @ w - m) / s * 1000)")
    x, w = size * torch.randn(1, 32), weight * torch.randn(32, 3)
    frozen = {"w": w, "m": torch.tensor([0.0, shift, 0]), "s": torch.tensor([1.0, divisor, 1])}
    torch.testing.assert_close(function.freeze(**frozen)(x), function(x, **frozen), equal_nan=True)


@pytest.mark.parametrize(("eps", "fast_math", "folds"), [(1e-5, False, True), (0, False, False), (0, True, True)])
def test_batch_normalisation_folds_unless_it_divides_by_zero(eps, fast_math, folds):
    line = f"return batch_norm(conv2d(x, w), center, variance, gain, center, eps={eps})"
    variance, gain = torch.rand(16), torch.randn(16)
    variance[3] = gain[5] = 0
    frozen = {"w": torch.randn(16, 8, 1, 1), "center": torch.randn(16), "variance": variance, "gain": gain}
    function = compiled("x, w, center, variance, gain", line, fast_math=fast_math).freeze(**frozen)
    assert is_folded(function, torch.zeros(1, 8, 9, 9)) == folds


# Loops.


def test_a_loop_of_no_trips_starts_no_endless_sum():
    lines = "y = zeros(())", "for _ in range(n):", "    y = y + sum(sin(k) for k in range(counts[0]))", "return y"
    assert compiled("n, counts", *lines)(0, np.array([2**60])) == 0


def test_a_loop_of_no_trips_raises_nothing(target):
    lines = "y = copy(x)", "for _ in range(n):", "    y = y + x[ids] // x", "return y"
    assert compiled("x, ids, n", *lines, target=target)(np.arange(2), np.array([5, -9]), 0).tolist() == [0, 1]


# Guards.


def test_a_dot_product_instruction_multiplies_no_term_that_a_guard_skips():
    """Its lanes must run along k. Along p, the guard would become a zero, and 0 times an infinite weight is NaN."""
    line = "y[k, p] = sum(x[c, p + r - 1] * w[k, c, r] if 0 <= p + r - 1 < 256 else 0)"
    function = compiled("x, w", "y: [32, 256]", line, "return y", target="avx512_bf16")
    x, w = (torch.zeros(shape, dtype=torch.bfloat16) for shape in [(64, 256), (32, 64, 3)])
    assert 'use("dot_bf16", p_inner, k_inner, c_inner)' in function.schedule(x, w)
