"""The gradient of a read at random subscripts is what scattering point by point gives."""

import random

import numpy as np
import pytest

import einloom

INDICES = "ijkm"


def random_subscript(chance, depth):
    terms = [
        f"{chance.choice([-3, -2, -1, 1, 1, 1, 2, 2, 3, 4, 6])}*{index}"
        for index in chance.sample(INDICES, chance.randint(0, 3))
    ]
    if depth and chance.random() < 0.4:
        inner = random_subscript(chance, depth - 1)
        terms.append(
            f"{chance.choice([-1, 1, 1, 2, 3])}*(({inner}) {chance.choice(['//', '%'])} {chance.randint(2, 4)})"
        )
    return " + ".join([*terms, str(chance.randint(0, 3))])


@pytest.mark.parametrize("seed", range(300))
def test_gather_equals_scatter(seed):
    chance = random.Random(seed)
    extents = [chance.randint(1, 7) for _ in INDICES]
    points = dict(zip(INDICES, np.indices(extents), strict=True))

    def evaluate(text):
        return np.broadcast_to(eval(text, {}, points), extents)

    subscripts = [random_subscript(chance, depth=2) for _ in range(chance.choice([1, 1, 2, 3]))]
    subscripts = [f"{text} - {evaluate(text).min()}" for text in subscripts]
    guard = chance.choice(["i >= 0", f"{random_subscript(chance, depth=1)} + i > 3"])
    slope = einloom.compile(f"""
def slope(x, w):
    y: [{extents[0]}, {extents[1]}]
    y[i, j] = sum((x[{", ".join(subscripts)}] * w[i, j, k, m] if {guard} else 0)
                  for k in range({extents[2]}) for m in range({extents[3]}))
    return grad(sum(y), x, allow_unused=True)
""").slope.on("reference")

    places = tuple(evaluate(text) for text in subscripts)
    w = np.random.default_rng(seed).integers(1, 1000, size=extents).astype(np.float64)
    expected = np.zeros([place.max() + chance.randint(1, 2) for place in places])
    np.add.at(expected, places, w * evaluate(guard))
    np.testing.assert_array_equal(slope(np.zeros_like(expected), w), expected)
