import numpy as np
import pytest
import torch
from pytorch_judge import expression
from scipy import stats

COUNT = 100_000


@pytest.mark.parametrize(("name", "distribution"), [("uniform", "uniform"), ("normal", "norm")])
def test_distribution(name, distribution):
    draw = expression(f"{name}(({COUNT},), seed)", ["seed"], None)
    first, second = draw(1), draw(2)
    assert first.dtype == np.float32
    assert stats.kstest(first, distribution).pvalue > 0.001
    for other in (second, np.roll(first, 1), np.roll(second, 1), np.roll(first, 256)):
        assert abs(np.corrcoef(first, other)[0, 1]) < 4 / COUNT**0.5


def test_every_target_draws_the_same_values():
    text = "uniform((5, 37), (seed, 3)), normal((5, 37), seed)"
    compiled, interpreted = (expression(text, ["seed"], target)(7) for target in (None, "reference"))
    np.testing.assert_array_equal(compiled[0], interpreted[0])
    np.testing.assert_allclose(compiled[1], interpreted[1], atol=2e-6)


def test_every_part_of_a_seed_matters():
    draw = expression("uniform(4, seed)", ["seed"])
    seeds = [0, 1, -1, 2**32, (0, 0), (0, 1), (1, 0), (0, 0, 0)]
    assert len({draw(seed).tobytes() for seed in seeds}) == len(seeds)
    np.testing.assert_array_equal(draw(5), draw((5,)))


@pytest.mark.parametrize("p", [0.0, 0.25, 1.0])
def test_dropout_scales_what_it_keeps_and_its_gradient_alike(p):
    x = torch.ones(4000, dtype=torch.float64, requires_grad=True)
    y = expression("dropout(x, p, 3)", "xp")(x, p)
    assert float((y == 0).double().mean()) == pytest.approx(p, abs=0.02)
    torch.testing.assert_close(y[y != 0] * (1 - p), x[y != 0])
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], y)


def test_dropout_does_nothing_in_evaluation():
    x = np.arange(5.0)
    np.testing.assert_array_equal(expression("dropout(x, 0.9, 0, training=False)", "x")(x), x)


@pytest.mark.parametrize(("dtype", "bits"), [("bf16", 8), ("f16", 11), ("f32", 24), ("f64", 53)])
def test_uniform_has_every_bit_of_its_dtype_and_stays_below_one(dtype, bits):
    drawn = f"uniform({COUNT}, seed, {dtype})"
    text = f"{drawn}.astype(f64), uniform({COUNT}, seed), {drawn}.dtype == {dtype}"
    values, single, has_dtype = expression(text, ["seed"], None)(1)
    assert has_dtype and values.min() >= 0 and values.max() < 1
    steps = (values * 2.0**bits).astype(np.int64)
    np.testing.assert_array_equal(steps, values * 2.0**bits)
    assert all(abs((steps >> bit & 1).mean() - 0.5) < 0.01 for bit in range(bits))
    np.testing.assert_allclose(values, single, rtol=0, atol=2.0 ** -min(bits, 24))


def test_normal_in_f64_never_repeats():
    values = expression(f"normal({COUNT}, seed, f64)", ["seed"], None)(1)
    assert values.dtype == np.float64 and len(np.unique(values)) == COUNT
    assert stats.kstest(values, "norm").pvalue > 0.001
