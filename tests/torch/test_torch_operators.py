"""The rules that the models and the fault cases leave out. Each entry is a function and the shapes of its inputs."""

import pytest
import torch
import torch.nn.functional as F
from eager_judge import check, leaf

INDEX = torch.tensor([[2, 0, 2], [1, 1, 0]])
DISTINCT = torch.tensor([[2, 0], [1, 3]])


def in_place(x, y):
    z = x * 1
    z[0].add_(y[0], alpha=2).clamp_(min=-1)
    z[1, 1:].masked_fill_(y[1, 1:] > 0, 3)
    z[:, 0] = 7
    z[z > 6] = -1.0
    z.diagonal(1).zero_()
    return z, (x * 1).lerp_(y, 0.25), (x * 1).tril_()


def without_gradients(x, y):
    count = (x * 4).to(torch.int32)
    total = torch.empty(3, 4)
    torch.add(x.detach(), count, out=total)
    return (
        *(
            total,
            count.sum(),
            count.cumsum(1),
            count / 2,
            count > 0.5,
            count.byte() >> 1,
            count.half().mul_(y.detach()),
        ),
        *((x > 0) + (y > 0), (x > 0).all(1), x.logical_and(count), torch.arange(1, 2, 0.25), torch.tensor([1, 2]) * 2),
    )


def tied_clamps(x, y):
    """Whole numbers, which often equal their limits and still have gradients."""
    x, y = (z + (z.round() - z).detach() for z in (x, y))
    with_numbers = x.clamp(0, 1), x.clamp(min=0), x.clamp_max(0), x.clamp(1, -1), (x * 1).clamp_(-1, 0)
    return *with_numbers, x.clamp(y, y + 1), x.clamp_min(y), x.clamp(max=y), x.half().clamp(0, 1)


CASES = {
    "tied_clamps": (tied_clamps, (8, 9), (8, 9)),
    "activations": (lambda x: [f(x * 4) for f in (F.relu6, F.hardswish, F.leaky_relu, F.selu, F.logsigmoid)], (9,)),
    "functions": (lambda x: (x.sinh(), x.cosh(), x.tanh().atanh(), x.abs().log10(), 2**x, 1 - x, x.fmod(0.3)), (9,)),
    "statistics": (lambda x: (x.var(), x.std(1), x.max(0), x.min(1, True), x.norm(dim=1), x.logsumexp(0)), (3, 4)),
    "zero_norm": (lambda x: torch.linalg.vector_norm(x * 0), (3,)),
    "ordering": (lambda x: (x.sort(0, True), x.topk(2), x.argmin(), x.roll(-1, 1), x.repeat(2, 1)), (3, 4)),
    "reads": (lambda x: (x.gather(1, INDEX), x.index_select(1, INDEX[0]), x[INDEX, INDEX], x.split([1, 3], 1)), (3, 4)),
    "scatters": (
        lambda x, y: (
            x.scatter(1, DISTINCT, y[:2, :2]),
            x.scatter_add(0, INDEX, y[:2, :3]),
            x.index_add(0, INDEX[0], y),
        ),
        *((3, 4), (3, 4)),
    ),
    "in_place": (in_place, (3, 4), (3, 4)),
    "without_gradients": (without_gradients, (3, 4), (3, 4)),
    "products": (
        lambda a, b: (
            torch.einsum("bij,bKj->Ki", a, b),
            torch.baddbmm(a[..., :1], a, b.mT, alpha=2),
            torch.cdist(a, b),
        ),
        *((2, 3, 4), (2, 5, 4)),
    ),
    "images": (
        lambda x: (F.unfold(x, 2, 2, 1), F.adaptive_avg_pool2d(x, (2, 3)), F.pixel_shuffle(x, 2), F.group_norm(x, 2)),
        (1, 4, 5, 4),
    ),
    "padding": (lambda x: (F.pad(x, (-1, 2), value=3), F.pad(x, (2, 1), "reflect"), F.max_pool1d(x, 2)), (1, 2, 5)),
    "transposed": (lambda x, w: F.conv_transpose1d(x, w, stride=2, padding=1), (1, 2, 5), (2, 3, 3)),
    "losses": (lambda x: (F.nll_loss(x, INDEX[0]), F.mse_loss(x, x.sin()), F.smooth_l1_loss(x, x.cos())), (3, 4)),
    "shared_heads": (
        lambda q, k: F.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True),
        *((1, 4, 3, 2), (1, 2, 3, 2)),
    ),
    "masked_row": (lambda x: torch._safe_softmax(x + torch.tensor([[0], [-torch.inf]]), 1), (2, 3)),
    "empty": (lambda x: (x[:, :0].softmax(1), x.sum()), (2, 3)),
}


@pytest.mark.parametrize("name", CASES)
def test_operators_match_eager(name):
    function, *shapes = CASES[name]
    check(lambda: (function, [leaf(*shape) for shape in shapes]))
