import math

import numpy as np
import pytest
import torch
from pytorch_judge import assert_matches, expression, normal


def tied_values(*shape):
    values = torch.tensor([-math.inf, -1, -0.0, 0, 1, 2, 3, math.inf, math.nan])
    return values[torch.randint(len(values), shape, generator=torch.Generator().manual_seed(0))]


@pytest.mark.parametrize(("target", "length"), [*(("reference", n) for n in (0, 1, 7, 257)), (None, 50), (None, 5000)])
def test_sorting_is_stable_with_nan_last(target, length):
    def theirs(x):
        return *x.sort(stable=True), *x.sort(stable=True, descending=True)

    ours = expression("sort(x), argsort(x), sort(x, descending=True), argsort(x, descending=True)", "x", target)
    assert_matches(ours, theirs, tied_values(2, length))


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint32, np.int64, np.uint64, np.float16, np.float64])
def test_sorting_any_dtype_along_any_axis(dtype):
    x = np.random.default_rng(0).integers(-2, 3, (3, 9, 2)).astype(dtype)
    values, order = expression("sort(x, 1), argsort(x, axis=0)", "x")(x)
    np.testing.assert_array_equal(values, np.sort(x, 1), strict=True)
    np.testing.assert_array_equal(order, np.argsort(x, 0, kind="stable"), strict=True)


@pytest.mark.parametrize("length", [9, 600])
def test_topk(length):
    def theirs(x):
        return *x.topk(3), *x.topk(2, 0, largest=False)

    assert_matches(expression("topk(x, 3), topk(x, 2, 0, largest=False)", "x"), theirs, normal(4, length))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_topk_of_a_long_axis_with_ties(target, dtype):
    def theirs(x):
        return x.argsort(stable=True, descending=True)[:, :300], x.argsort(stable=True)[:, :5], x.argsort()[:, :0]

    ours = expression("topk(x, 300)[1], topk(x, 5, largest=False)[1], topk(x, 0)[1]", "x", target)
    assert_matches(ours, theirs, tied_values(2, 700).to(dtype))


@pytest.mark.parametrize(("length", "k"), [(8, 8), (400, 3), (40, 9), (170, 10), (330, 10), (170, 20)])
def test_every_way_to_select_agrees_with_a_stable_sort(length, k):
    def theirs(x):
        order = x.argsort(stable=True)
        return x.argsort(stable=True, descending=True)[:, :k], order[:, :k], order[:, k - 1]

    ours = expression(f"topk(x, {k})[1], topk(x, {k}, largest=False)[1], kthvalue(x, {k})[1]", "x")
    assert_matches(ours, theirs, torch.cat([tied_values(1, length), torch.full((1, length), math.nan)]), order=0)


def test_a_long_sort_uses_every_bit_of_its_keys():
    x = np.random.default_rng(0).integers(-(2**63), 2**63, 700)
    x[::2] = x[1::2] ^ (x[::2] & 0xFFFFFFFF)
    np.testing.assert_array_equal(expression("sort(x)", "x", None)(x), np.sort(x), strict=True)


@pytest.mark.parametrize("length", [0, 5, 300])
def test_running_extremes_take_the_latest_of_equals(length):
    x = torch.cat([tied_values(1, length), normal(1, length, dtype=torch.float32).cumsum(1).round()])
    assert_matches(expression("cummax(x), cummin(x.T, 0)", "x"), lambda x: (*x.cummax(1), *x.T.cummin(0)), x)


def test_topk_prefers_the_earlier_of_equals():
    _, positions = expression("topk(x, 4)", "x")(np.array([1, 3, np.nan, 3, 1, 3]))
    assert positions.tolist() == [2, 1, 3, 5]


@pytest.mark.parametrize(("dtype", "summed"), [(np.bool_, np.int64), (np.int8, np.int64), (np.int32, np.int32)])
def test_cumsum_flattens_and_widens_as_sum_does(dtype, summed):
    x = np.full((20, 13), 100).astype(dtype)
    np.testing.assert_array_equal(expression("cumsum(x)", "x")(x), np.cumsum(x, dtype=summed), strict=True)


def test_long_cumsum_keeps_its_precision():
    x = np.random.default_rng(0).random(1_000_003, np.float32)
    np.testing.assert_allclose(expression("cumsum(x)", "x", None)(x), np.cumsum(x, dtype=np.float64), rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((100_000,), np.float32), ((5000,), np.float64), ((3, 300), np.float32), ((0, 40), np.float32)]
)
def test_a_running_sum_never_falls_and_stays_level_at_zeros(shape, dtype):
    source = np.random.default_rng(0)
    x, factor = np.exp(8 * source.normal(size=shape)).astype(dtype), source.random(shape).astype(dtype)
    factor[source.random(shape) < 0.5] = 0
    steps = np.diff(expression("cumsum(x * factor, -1)", ["x", "factor"], None)(x, factor), prepend=0)
    assert (steps >= 0).all() and (steps[factor == 0] == 0).all()


def test_a_running_sum_does_not_see_later_terms(target):
    x = np.ones(600, np.float32)
    x[290] = np.nan
    np.testing.assert_array_equal(expression("cumsum(x)", "x", target)(x), np.cumsum(x))


@pytest.mark.parametrize("length", [0, 1, 16, 17, 300])
def test_the_gradient_of_a_running_sum(length):
    assert_matches(expression("cumsum(x, 1)", "x"), lambda x: x.cumsum(1), normal(2, length, 3))


def test_a_running_product_is_exact_at_zeros(target):
    x = normal(3, 9)
    x[0, 2] = x[1, 0] = x[1, 5] = 0
    assert_matches(expression("x.cumprod(1)", "x", target), lambda x: x.cumprod(1), x, order=2 if target else 1)


def test_a_running_product_overflows_only_where_it_would_in_order():
    x = np.array([[0] + [1e30] * 19, [1e-30] + [1] * 8 + [1e30] * 2 + [1] * 9], np.float32)
    np.testing.assert_array_equal(expression("cumprod(x, -1)", "x")(x), np.cumprod(x, -1), strict=True)
    np.testing.assert_array_equal(expression("cumprod(x)", "x")(np.full((2, 2), 100, np.int8)), 100 ** np.arange(1, 5))


def test_logaddexp_at_the_edges(target):
    edges = torch.tensor([-math.inf, -1e30, -100, -1, 0, 1e-8, 100, 1e30, math.inf, math.nan])
    a, b = (x.clone().requires_grad_() for x in torch.meshgrid(edges, edges, indexing="ij"))
    ours, theirs = expression("logaddexp(a, b)", "ab", target)(a, b), torch.logaddexp(a, b)
    torch.testing.assert_close(ours, theirs, equal_nan=True)
    for got, wanted in zip(*(torch.autograd.grad(y.sum(), (a, b)) for y in (ours, theirs)), strict=True):
        torch.testing.assert_close(got, wanted.where(a != b, 0.5), equal_nan=True)


def test_logaddexp_broadcasts_and_is_smooth_at_ties():
    a = normal(4)
    assert_matches(expression("logaddexp(a, b)", "ab"), torch.logaddexp, a, a[:, None], order=2)
    assert_matches(expression("logaddexp(a, 0)", "a"), torch.nn.functional.softplus, a.half(), atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize(("target", "length"), [*(("reference", n) for n in (0, 1, 2, 7, 300)), (None, 6)])
def test_logcumsumexp(target, length):
    ours = expression("logcumsumexp(x, 1)", "x", target)
    assert_matches(ours, lambda x: x.logcumsumexp(1), 500 * normal(2, length, 3))


def test_logcumsumexp_starts_from_nothing_and_keeps_its_precision():
    ours = expression("logcumsumexp(x), grad(logcumsumexp(x[:6])[3], x)", "x")
    y, dx = ours(np.array([-np.inf, -np.inf, 0, 0, np.inf, 1, np.nan]))
    np.testing.assert_allclose(y, [-np.inf, -np.inf, 0, math.log(2), np.inf, np.inf, np.nan])
    np.testing.assert_allclose(dx[:4], [0, 0, 0.5, 0.5])
    np.testing.assert_allclose(ours(np.zeros(20_000, np.float32))[0], np.log(np.arange(1, 20_001)), rtol=1e-6)


@pytest.mark.parametrize(("target", "length"), [*(("reference", n) for n in (0, 1, 7, 8, 100)), (None, 20)])
def test_searchsorted_orders_as_sort_does(target, length):
    rows, values = np.sort(tied_values(2, length).numpy()), tied_values(2, 30).numpy()
    ours = expression("searchsorted(a, v), searchsorted(a[1], v, right=True), searchsorted(a[0], 1.5)", "av", target)
    left, right, single = ours(rows, values)
    np.testing.assert_array_equal(left, [np.searchsorted(a, v) for a, v in zip(rows, values, strict=True)])
    np.testing.assert_array_equal(right, np.searchsorted(rows[1], values, "right"), strict=True)
    assert single == np.searchsorted(rows[0], 1.5)


@pytest.mark.parametrize("text", ["cumsum(x)", "cumprod(x)", "cummax(x)", "sort(x)", "topk(x, 20)", "kthvalue(x, 9)"])
def test_the_length_stays_a_run_time_size(text):
    function = expression(text, "x", None).with_dynamic(x=0)
    x = np.random.default_rng(0).normal(size=310).astype(np.float32)
    assert "constant" not in [size.kind for size in function.explain(x).sizes]
