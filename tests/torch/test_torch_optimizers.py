"""Optimisers and gradient clipping, compiled in strict mode."""

import pytest
import torch
from eager_judge import check, compiled, leaf
from torch.optim import SGD, AdamW, RMSprop

OPTIMIZERS = {
    "adamw": lambda weights: AdamW(weights, 0.1, amsgrad=True, foreach=True),
    "sgd": lambda weights: SGD(weights, 0.1, momentum=0.9, nesterov=True, weight_decay=0.1, foreach=True),
    "rmsprop": lambda weights: RMSprop(weights, 0.1, momentum=0.5, centered=True, foreach=True),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_clipped_steps_match_eager(name):
    def train(wrap):
        torch.manual_seed(0)
        weights = [torch.nn.Parameter(torch.randn(shape)) for shape in ((3, 4), (5,))]
        optimizer = OPTIMIZERS[name](weights)

        def step():
            torch.nn.utils.clip_grad_norm_(weights, 0.5, foreach=True)
            optimizer.step()

        step = wrap(step)
        for _ in range(3):
            for weight in weights:
                weight.grad = torch.randn_like(weight)
            step()
        return weights, [weight.grad for weight in weights]

    torch.testing.assert_close(train(compiled), train(lambda step: step))


def test_foreach_operators_have_gradients():
    def function(x, y):
        scaled = torch._foreach_addcmul([x, y], [y, x], [x, x], [2, 3])
        torch._foreach_mul_(scaled, torch._foreach_maximum([x, y], 0.5))
        return scaled, torch._foreach_norm([x, y], 1), torch._foreach_pow(2, [x]), torch._foreach_max([x, y])

    check(lambda: (function, [leaf(4), leaf(4)]))


def test_foreach_adamw_passes_over_each_weight_once(monkeypatch):
    """With so many weights, the steps of one lie too far apart for neighbouring stages alone to fuse."""
    weights = [torch.nn.Parameter(torch.randn(64)) for _ in range(12)]
    for weight in weights:
        weight.grad = torch.randn(64)
    plans = []
    monkeypatch.setattr(
        "einloom._dynamo.program._tuner", lambda _: lambda f, *xs: plans.append(f.on("avx2").explain(*xs))
    )
    compiled(AdamW(weights, foreach=True).step, tune=1)()
    (plan,) = plans
    assert plan.workspace_bytes == 0 and sum(kernel.bytes > 64 for kernel in plan.kernels) == len(weights)
