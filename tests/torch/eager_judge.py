"""Eager PyTorch gives the right answer: outputs, inputs after the call, gradients, and which tensors share memory."""

import torch
from torch.utils._pytree import tree_leaves


def compiled(function, target="reference", *, dynamic=None, fullgraph=False, **options):
    options = {"strict": True, "target": target, **options}
    return torch.compile(function, backend="einloom", dynamic=dynamic, fullgraph=fullgraph, options=options)


def observe(function, inputs, state=()):
    outputs = [y for y in tree_leaves(function(*inputs)) if isinstance(y, torch.Tensor)]
    tensors = [x for x in (*inputs, *state) if isinstance(x, torch.Tensor)]
    storages = [x.untyped_storage().data_ptr() if x.numel() else -n for n, x in enumerate(outputs + tensors, 1)]
    seen = {"outputs": outputs, "inputs": tensors, "sharing": [storages.index(storage) for storage in storages]}
    if tracked := [y for y in outputs if y.requires_grad]:
        source = torch.Generator().manual_seed(1)
        seeds = [torch.randn(y.shape, generator=source, dtype=y.dtype) for y in tracked]
        leaves = [x for x in tensors if x.requires_grad]
        seen["gradients"] = torch.autograd.grad(tracked, leaves, seeds, materialize_grads=True)
    return seen


def check(make, wrap=compiled, rtol=1e-4, atol=1e-5):
    """`make` returns a function or a module, and its inputs. It runs twice, as a clone would lose aliasing."""

    def run(wrapper):
        torch.manual_seed(0)
        function, inputs = make()
        state = function.state_dict(keep_vars=True).values() if isinstance(function, torch.nn.Module) else ()
        return observe(wrapper(function), inputs, list(state))

    torch.testing.assert_close(run(wrap), run(lambda function: function), rtol=rtol, atol=atol, equal_nan=True)


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)
