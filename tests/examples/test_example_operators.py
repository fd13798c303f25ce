"""The examples that are operators, against PyTorch, for values and gradients."""

import math
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from pytorch_judge import assert_matches, normal
from torchvision.ops import deform_conv2d

import einloom

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(file):
    return einloom.load(EXAMPLES / f"{file}.ein")


@pytest.fixture
def check(target):
    """The interpreter is held to f64, and compiled code to f32, where it is vectorised."""

    def run(ours, theirs, *arguments):
        if target == "reference":
            assert_matches(ours.on("reference"), theirs, *arguments)
        else:
            narrow = torch.utils._pytree.tree_map_only(
                torch.Tensor, lambda x: x.float() if x.is_floating_point() else x, arguments
            )
            assert_matches(ours, theirs, *narrow, rtol=1e-3, atol=2e-4)

    return run


def test_selective_scan(check):
    def theirs(x, step, log_decay, write, read, skip):
        state, rows = 0, []
        for t, delta in enumerate(F.softplus(step)[..., None].unbind(1)):
            state = state * (-delta * log_decay.exp()).exp() + delta * x[:, t, :, None] * write[:, t, None]
            rows.append((state * read[:, t, None]).sum(2))
        return torch.stack(rows, 1) + x * skip

    tensors = normal(2, 7, 9), normal(2, 7, 9), normal(9, 4), normal(2, 7, 4), normal(2, 7, 4), normal(9)
    check(example("selective_scan").selective_scan, theirs, *tensors)


def test_deformable_conv(check):
    def theirs(x, offset, w):
        return deform_conv2d(x, offset.flatten(1, 3), w, padding=1)

    tensors = normal(2, 3, 6, 9), 2 * normal(2, 3, 3, 2, 6, 9), normal(4, 3, 3, 3)
    check(example("deformable_conv").deformable_conv, theirs, *tensors)


def dense_graph_attention(x, sender, receiver, w, attend):
    message = torch.einsum("nf,fhd->nhd", x, w)
    score = (message * attend[0]).sum(2)[sender] + (message * attend[1]).sum(2)[receiver]
    weight = F.one_hot(receiver, len(x)).T[..., None] * F.leaky_relu(score, 0.2).exp()
    total = weight.sum(1, keepdim=True)
    return torch.einsum("neh,ehd->nhd", weight / total.masked_fill(total == 0, 1), message[sender])


def random_graph(nodes, edges):
    return normal(nodes, 5), *torch.randint(nodes, (2, edges)).unbind(), normal(5, 2, 8) / 2, normal(2, 2, 8) / 3


def test_graph_attention(check):
    check(example("graph_attention").graph_attention, dense_graph_attention, *random_graph(9, 20))


def test_graphs_of_fifty_sizes_compile_at_most_twice():
    ours, compiled = example("graph_attention").graph_attention, []
    for n in range(50):
        graph = random_graph(10 + n, 30 + 7 * n)
        torch.testing.assert_close(ours(*graph), dense_graph_attention(*graph))
        compiled.append(einloom.stats()["kernels_compiled"])
    assert compiled[-1] == compiled[1]


def test_soft_dtw(check):
    def theirs(x, y, smoothing):
        cost, best = (x[:, :, None] - y[:, None]).square().sum(3), {(-1, -1): x.new_zeros(len(x))}
        for i, j in np.ndindex(cost.shape[1:]):
            paths = torch.stack([best[at] for at in ((i - 1, j - 1), (i - 1, j), (i, j - 1)) if at in best])
            best[i, j] = cost[:, i, j] - smoothing * (-paths / smoothing).logsumexp(0)
        return best[i, j]

    check(example("soft_dtw").soft_dtw, theirs, normal(3, 5, 2), normal(3, 6, 2), 0.5)


def test_mixture_of_experts(check):
    def theirs(x, router, expand, contract):
        scores, expert = (x @ router).topk(2)
        gate = x.new_zeros(len(x), len(expand)).scatter(1, expert, scores.softmax(1))
        return torch.einsum("te,etd->td", gate, F.silu(x @ expand) @ contract)

    tensors = normal(11, 8), normal(8, 4), normal(4, 8, 16) / 3, normal(4, 16, 8) / 4
    check(example("mixture_of_experts").mixture_of_experts, theirs, *tensors)


def simulated_quantization(x):
    step = x.detach().abs().amax(-1, keepdim=True) / 127
    return x + ((x / step).round() * step - x).detach()


def test_quantization_aware_layer(check):
    def theirs(x, w):
        return F.linear(simulated_quantization(x), simulated_quantization(w))

    check(example("quantization").simulated_linear, theirs, normal(6, 20), normal(5, 20))


def test_int8_product_sums_in_i32():
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 19, 300), np.int8)
    a[0] = b[0] = -128
    wanted = a.astype(np.int32) @ b.T.astype(np.int32)
    np.testing.assert_array_equal(example("quantization").int8_product(a, b), wanted, strict=True)


def test_a_layer_trained_with_quantization_works_in_int8():
    layer, x, w = example("quantization"), torch.randn(64, 16), torch.zeros(4, 16)
    target = x @ torch.randn(16, 4)
    losses = [float(layer.train_step(w, x, target, 0.5)) for _ in range(100)]
    assert losses[-1] < 1e-3 * losses[0]
    torch.testing.assert_close(layer.int8_linear(x, w), layer.simulated_linear(x, w), rtol=1e-4, atol=1e-4)


def burgers_loss(layers, t, x, viscosity):
    def network(t, x):
        h = torch.stack([t, x], 1)
        for w, bias in layers[:-1]:
            h = F.linear(h, w, bias).tanh()
        return F.linear(h, *layers[-1])[:, 0]

    derivative = partial(torch.autograd.grad, create_graph=True)
    u = network(t, x)
    u_t, u_x = derivative(u.sum(), (t, x))
    (u_xx,) = derivative(u_x.sum(), x)
    at_start = network(torch.zeros_like(t), x) + (math.pi * x).sin()
    return (u_t + u * u_x - viscosity * u_xx).square().mean() + at_start.square().mean()


def small_network():
    return [(normal(after, before) / before**0.5, normal(after)) for before, after in ((2, 8), (8, 8), (8, 1))]


def test_physics_informed_loss(check):
    check(example("physics_informed").burgers_loss, burgers_loss, small_network(), normal(10), normal(10), 0.1)


def test_physics_informed_training_lowers_the_loss():
    step, layers, t, x = example("physics_informed").train_step, small_network(), normal(20), normal(20)
    losses = [float(step(layers, t, x, 0.1, 0.02)) for _ in range(50)]
    assert losses[-1] < 0.8 * losses[0]
