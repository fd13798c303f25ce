"""The rules that the models and the fault cases leave out. Each entry is a function and the shapes of its inputs."""

import pytest
import torch
import torch.nn.functional as F
from eager_judge import check, compiled, leaf

import einloom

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


def without_axes(x):
    first = torch.tensor(0)
    picked = x.max(0), x.topk(1), x.median(0), x.cummax(0), x.gather(0, first), x.take(first), x.unfold(0, 1, 1)
    return *picked, x.scatter_add(0, first, x), (x * 1).index_reduce_(0, first[None], x, "prod")


def ties_and_nans(x):
    """Whole numbers with gradients. One row has NaNs."""
    x = x + (x.round() - x).detach() + torch.tensor([[0] * 6, [0, torch.nan] * 3, [0] * 6])
    medians = x.median(1), x.nanmedian(1, True), x.median(), x.nanmedian()
    searches = torch.searchsorted(x.sort(1)[0], x, right=True), torch.bucketize(x, x[0].sort()[0]), torch.isin(x, x[0])
    return *medians, *searches, x.fmax(x[0]), x.fmin(x[1]), x.cummin(1), x.copysign(x[0]), x.hypot(x[0]), x.frexp()


def reduced_scatters(x, y):
    """Whole numbers with gradients, so that there are zeros and ties."""
    x, y = (z + (z.round() - z).detach() for z in (x, y))
    kinds = [(kind, own) for kind in ("prod", "mean", "amax") for own in (True, False)]
    scattered = [x.scatter_reduce(1, INDEX, y, kind, include_self=own) for kind, own in kinds]
    return *scattered, (x * 1).index_reduce_(1, INDEX[0], y, "amin", include_self=False)


CASES = {
    "without_axes": (without_axes, ()),
    "ties_and_nans": (ties_and_nans, (3, 6)),
    "reduced_scatters": (reduced_scatters, (2, 4), (2, 3)),
    "running": (lambda x: (x.cumprod(1), torch.where(x > 0, x, -torch.inf).logcumsumexp(1)), (3, 20)),
    "special": (lambda x: (x.asinh(), (x * 3).acosh(), x.mvlgamma(2), torch.special.log_ndtr(x * 9), x.erfc()), (9,)),
    "masks": (
        lambda x, y: (
            x.masked_scatter(x > 0, y),
            x.index_put((x[:, 0] > 0,), y[0], True),
            x.put(DISTINCT, y[:, :2][:2]),
        ),
        *((3, 4), (3, 4)),
    ),
    "counts": (
        lambda x: (x.histc(3), x.repeat_interleave(INDEX[0], 0, output_size=4), (x > 0).nonzero_static(size=8)),
        (3, 4),
    ),
    "bags": (
        lambda w: (F.embedding_bag(INDEX, w), F.embedding_bag(INDEX, w, mode="max"), F.one_hot(INDEX, 4), F.pdist(w)),
        (4, 3),
    ),
    "volumes": (
        lambda x, grid: (
            F.max_pool3d(x, 2),
            F.avg_pool3d(x, 2, 1),
            F.adaptive_max_pool3d(x, 2),
            F.grid_sample(x, grid, align_corners=True),
            F.interpolate(x[0], (2, 7), mode="bicubic", antialias=True),
        ),
        *((1, 2, 3, 5, 4), (1, 2, 2, 2, 3)),
    ),
    "solves": (
        lambda a, b: torch.linalg.solve_triangular(a / 70 + torch.eye(70), b, upper=True),
        *((70, 70), (70, 2)),
    ),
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


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: (x / 0).histc(), "not finite"),
        (lambda x: x.repeat_interleave(INDEX[0], output_size=5), "add up to output_size"),
        (lambda x: x.masked_scatter(x == x, x[:2]), "out of bounds"),
        (lambda x: F.one_hot(INDEX, 2), "out of bounds"),
    ],
)
def test_data_that_eager_refuses_is_an_error(function, message):
    with pytest.raises(einloom.Error, match=message):
        compiled(function)(torch.ones(3))
        einloom.synchronize()  # A GPU reports it at the next wait.


@pytest.mark.parametrize("name", CASES)
def test_operators_match_eager(name):
    function, *shapes = CASES[name]
    check(lambda: (function, [leaf(*shape) for shape in shapes]))
