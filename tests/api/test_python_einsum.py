import numpy as np
import pytest
import torch

import einloom


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("bij,bjk->bik", [(2, 3, 4), (2, 4, 5)]),
        ("ba, aC", [(2, 3), (3, 4)]),
        ("ii", [(3, 3)]),
        ("ii->i", [(3, 3)]),
        ("ij->ji", [(2, 3)]),
        (",i->i", [(), (3,)]),
        ("", [()]),
        ("...ij,j...->...i", [(2, 1, 3, 4), (4, 5)]),
        ("ij,ij,j->", [(2, 1), (2, 3), (3,)]),
        ("ij,jk", [(2, 0), (0, 3)]),
    ],
)
def test_agrees_with_numpy(subscripts, shapes):
    operands = [np.random.default_rng(n).standard_normal(shape) for n, shape in enumerate(shapes)]
    result = einloom.einsum(subscripts, *operands)
    np.testing.assert_allclose(result, np.einsum(subscripts, *operands), rtol=1e-12, atol=1e-12, strict=True)
    assert not np.shares_memory(result, operands[0])


def test_has_gradients():
    a, b = (torch.arange(6.0, dtype=torch.float64).reshape(2, 3).requires_grad_() for _ in range(2))
    assert torch.autograd.gradcheck(lambda a, b: einloom.einsum("ik,jk->ij", a, b), (a, b))


@pytest.mark.parametrize(
    ("subscripts", "message"),
    [
        ("i1,j", "not einsum notation"),
        ("ij", "has 1 operands, but 2 were given"),
        ("i,jk", "operand 0 of einsum has 2 axes"),
        ("ij,kl->ii", "must appear once"),
        ("ij,kl->m", "must appear once"),
        ("ij,jk", "3(.|\n)*2|2(.|\n)*3"),
    ],
)
def test_errors(subscripts, message):
    with pytest.raises(einloom.Error, match=message):
        einloom.einsum(subscripts, np.ones((2, 3)), np.ones((2, 3)))
