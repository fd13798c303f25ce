"""A write between the forward and backward passes is allowed wherever eager PyTorch allows it."""

import pytest
import torch
import torch.nn.functional as F

FUNCTIONS = {
    "scaled": lambda x, w, b: (x * 2).sin(),
    "biased": lambda x, w, b: F.gelu(x + b),
    "normalized": lambda x, w, b: F.normalize((x * 1) @ (w * 1)),
    "two results": lambda x, w, b: ((x + b).square(), (x * 2).sqrt())[0],
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_unsaved_inputs_and_results_are_written(function):
    def gradients(f):
        torch.manual_seed(0)
        start, w, b = (torch.randn(shape, requires_grad=True) for shape in [(8, 32), (32, 32), 32])
        x = start * 1
        x += f(x, w, b).mul_(2)
        with torch.no_grad():
            w += 1
            b += 1
        return torch.autograd.grad(x.sum(), (start, w, b), allow_unused=True)

    torch._dynamo.reset()
    compiled = torch.compile(function, backend="einloom", options={"strict": True})
    for _ in range(2):
        torch.testing.assert_close(gradients(compiled), gradients(function), atol=1e-4, rtol=1e-4)


def test_a_write_to_what_pytorch_saves_is_still_refused():
    x = torch.ones(4, requires_grad=True) * 1
    y = torch.compile(lambda x: x.sin(), backend="einloom")(x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
