"""Compares a function's values and gradients with those of a PyTorch version."""

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import einloom


def normal(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype)


def expression(text, parameters, target="reference"):
    return einloom.compile(f"def f({', '.join(parameters)}):\n    return {text}\n").f.on(target)


def differentiate(outputs, leaves, create_graph):
    outputs = [y for y in outputs if y.requires_grad]
    source = torch.Generator().manual_seed(1)
    seeds = [torch.randn(y.shape, generator=source).to(y.dtype) for y in outputs]
    if not outputs:
        return [torch.zeros_like(leaf) for leaf in leaves]
    return torch.autograd.grad(outputs, leaves, seeds, create_graph=create_graph, materialize_grads=True)


def derivatives(function, arguments, order):
    """The results, then each order of gradient for the float tensors, then the arguments as the call left them."""
    arguments = tree_map_only(
        torch.Tensor, lambda x: x.clone().requires_grad_(order > 0 and x.is_floating_point()), arguments
    )
    leaves = [x for x in tree_leaves(arguments) if isinstance(x, torch.Tensor) and x.requires_grad]
    found = [tree_leaves(function(*arguments))]
    for level in range(order if leaves else 0):
        found.append(differentiate(found[-1], leaves, create_graph=level + 1 < order))
    return [*found, arguments]


def assert_matches(ours, theirs, *arguments, order=1, **tolerance):
    got, wanted = derivatives(ours, arguments, order), derivatives(theirs, arguments, order)
    torch.testing.assert_close(got, wanted, equal_nan=True, **tolerance)
