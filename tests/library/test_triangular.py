import itertools
import math

import pytest
import torch
from pytorch_judge import assert_matches, expression, normal

import einloom


@pytest.mark.parametrize("diagonal", [-9, -1, 0, 2, 2**40])
def test_triangles(diagonal):
    x = normal(2, 3, 5)
    x[0, 0, 4] = x[1, 2, 0] = math.nan
    ours = expression("tril(x, k), triu(x, k), tril(x > 0, k)", "xk")
    assert_matches(ours, lambda x, k: (x.tril(k), x.triu(k), (x > 0).tril(k)), x, diagonal)


@pytest.mark.parametrize(
    ("target", "upper", "left", "unit"),
    [*(("reference", *flags) for flags in itertools.product((False, True), repeat=3)), (None, True, True, False)],
)
def test_a_triangular_solve(target, upper, left, unit):
    def theirs(a, b):
        return torch.linalg.solve_triangular(a, b, upper=upper, left=left, unitriangular=unit)

    a, b = normal(2, 1, 5, 5) + 4 * torch.eye(5), normal(3, 5, 4) if left else normal(3, 4, 5)
    ours = expression(f"solve_triangular(a, b, {upper}, {left}, {unit})", "ab", target)
    assert_matches(ours, theirs, a, b, order=2 if target else 1)
    read = torch.ones(5, 5, dtype=torch.bool).triu(int(unit))
    torch.testing.assert_close(ours(a.where(read if upper else read.T, math.nan), b), theirs(a, b))


def test_a_triangular_solve_names_shapes_that_do_not_fit():
    with pytest.raises(einloom.Error, match="3 equations cannot have 4 right sides"):
        expression("solve_triangular(a, b, True)", "ab")(normal(3, 3), normal(4, 2))
