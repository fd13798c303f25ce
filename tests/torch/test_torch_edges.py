"""Values and gradients at zeros, ties, saturation, infinities and NaN, and where a dtype runs out."""

import math

import pytest
import torch
import torch.nn.functional as F
from eager_judge import check, compiled

NAN, INF = math.nan, math.inf
f16, bf16 = torch.float16, torch.bfloat16
FINITE = [0.0, -0.0, 1e-30, 1e-8, 0.5, -0.5, 1, -1, 2, 3, -3, 6, 17, -17, 20, 21, 89, -89, 110, -110, 1e4, -1e4]
SPECIAL = [*FINITE, 1e20, -1e20, INF, -INF, NAN]
PAIRED = [0.0, 0.5, 1, -1, 2, -3, 100, -100, 1e-25]

# Each name is of a function in `torch`, `torch.nn.functional` or `torch.special`.
UNARY = """abs acos asin atan atanh ceil cos cosh deg2rad erf exp exp2 expm1 floor frac log log10 log1p log2 logit
nan_to_num neg reciprocal round rsqrt sgn sigmoid sign sin sinc sinh sqrt square tan tanh trunc entr ndtr celu elu gelu
hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu relu6 selu silu softplus softshrink softsign
tanhshrink"""
BINARY = """atan2 div fmod ldexp logaddexp logaddexp2 maximum minimum pow remainder xlogy xlog1py clamp_min
clamp_max"""
LOSSES = "mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy_with_logits poisson_nll_loss"
REDUCTIONS = "amax amin max min sum nansum mean nanmean var std logsumexp softmax log_softmax"


def named(name):
    return next(getattr(space, name) for space in (torch, F, torch.special) if hasattr(space, name))


def check_at(function, *values, dtype=torch.float32, target="reference", **tolerances):
    def make():
        return function, [torch.tensor(each, dtype=dtype, requires_grad=dtype.is_floating_point) for each in values]

    check(make, lambda f: compiled(lambda *inputs: f(*inputs), target, fullgraph=True), **tolerances)


def every_pair(values):
    return [[a] * len(values) for a in values], [values] * len(values)


@pytest.mark.parametrize("name", UNARY.split())
def test_unary(name, monkeypatch):
    # PyTorch's vector and scalar code disagree on the sign of logit's slope at -0.0, and oneDNN's gelu(inf) may be NaN.
    values = [x for x in SPECIAL if name != "logit" or str(x) != "-0.0"]
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    check_at(named(name), values)


@pytest.mark.parametrize("name", BINARY.split())
def test_binary(name):
    check_at(named(name), *every_pair([*PAIRED, INF, NAN]))


@pytest.mark.parametrize("name", LOSSES.split())
def test_loss(name):
    loss = getattr(F, name)
    check_at(lambda x, y: loss(x, y, reduction="none"), *every_pair([*PAIRED, NAN]))


ROWS = [[0.0, 0, 0], [0.1, 0.1, 0.1], [1, 3, 3], [0, 2, -2], [1, NAN, 3], [-INF, 1, 2], [-INF] * 3, [INF, 0, 1]]


@pytest.mark.parametrize("name", REDUCTIONS.split())
def test_reduction(name):
    reduce = named(name)
    check_at(lambda x: reduce(x, 1), ROWS)


@pytest.mark.parametrize("order", [0, 0.5, 1, 2, 3, -1, INF, -INF])
def test_norm(order):
    check_at(lambda x: torch.linalg.vector_norm(x, order, dim=1), ROWS)


FACTORS = [[2, INF, 3], [2, NAN, 3], [-INF, INF, 2], [NAN, -INF, 2], [0, -INF, 3], [0, NAN, 3], [0, 0, INF], [0, 2, 3]]


@pytest.mark.parametrize("target", ["reference", None])
def test_product_of_infinities_and_nan(target):
    check_at(lambda x, y: (x.prod(1), y.prod(-1, keepdim=True)), FACTORS, FACTORS[:4], target=target)
    check_at(lambda *rows: [row.prod() for row in rows], *FACTORS[::2], INF, target=target)


def test_product_with_zeros_can_be_differentiated_again():
    x = torch.tensor([[0, 2, 3], [0, 0, 2], [1, 2, 3]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(compiled(lambda x: (x.prod(1), x[1].prod())), x)


@pytest.mark.parametrize("order", [0, 1, 2, 3, INF])
def test_distance_at_infinities_and_nan(order):
    check_at(lambda x, y: torch.cdist(x, y, order), ROWS, [[0, 1, 3], [2, 2, -2]])


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("mode, rank", [("linear", 1), ("bilinear", 2), ("trilinear", 3)])
def test_interpolation_beside_infinities_and_huge_values(mode, rank, align_corners):
    x = torch.arange(4.0 * 5**rank).view(4, -1)
    x[0, 5**rank // 2], x[1, 0], x[2, -1], x[3, 1], x[3, 2] = INF, -INF, INF, 3e38, -2e38

    def resize(x):
        return [F.interpolate(x, None, scale, mode, align_corners) for scale in (2, 0.5, 1.1, 0.2)]

    check_at(resize, x.view(2, 2, *[5] * rank).tolist())


LABELS = torch.tensor([0, 2])
TWICE = torch.tensor([1, 1])
HINGES = [[1.0, 0, 0.5], [3, 0, 1]]
GRADIENTS = {
    "bce": (lambda z, t: F.binary_cross_entropy(z.sigmoid(), t), [17.0, 0.5, -110, 110], [1.0, 1, 0, 0]),
    "bce of probabilities": (lambda p: F.binary_cross_entropy(p, p.detach().flip(0), reduction="none"), [0.0, 1, 1]),
    "soft margin": (lambda x: F.soft_margin_loss(x, torch.ones(4)), [0.0, 30, -30, -100]),
    "kl_div": (lambda x, t: F.kl_div(x, t, reduction="none"), [-1.0, -2, 0], [0.0, 1, 0.5]),
    "multi margin": (lambda x: [F.multi_margin_loss(x, LABELS, p, weight=x[1].detach()) for p in (1, 2)], HINGES),
    "multilabel margin": (lambda x: F.multilabel_margin_loss(x, torch.tensor([[0, -1, 1], [2, 1, -1]])), HINGES),
    "hinge embedding": (lambda x: F.hinge_embedding_loss(x, -torch.ones(3)), HINGES),
    "margin ranking": (lambda x: F.margin_ranking_loss(x[0], x[1], torch.ones(3), -0.5), HINGES),
    "triplet margin": (lambda x: F.triplet_margin_loss(x, x, x.flip(0), eps=0), HINGES),
    "cosine of zeros": (lambda x: (F.cosine_similarity(x, x.flip(0)), F.normalize(x)), ROWS[:3]),
    "distances": (lambda x: [torch.cdist(x, x.flip(0), p) for p in (0.5, 1, 2, 3, INF)], [*ROWS[:4], [3, 3, 0]]),
    "with the mean": (lambda x: (torch.var_mean(x, 1), torch.std_mean(x, 1), x.prod(1)), ROWS[:4]),
    "whole maximum": (lambda x: (x.max(), x.min()), [1, NAN, 3, NAN]),
    "clamp": (lambda x: (x.clamp(0, 2), x.clamp(min=1), x.clamp(3, 1), (x * 1).clamp_(0, 1)), [0, 1, 2, NAN, 3]),
    "clamp between tensors": (lambda x, y: (x.clamp(y, y + 1), x.clamp(y, -y)), *every_pair([0.0, 1, -1, NAN])),
    "scaled elu": (lambda x: (F.celu(x, 0.1), F.selu(x * 1, inplace=True), F.elu(x, -2)), [100.0, 0, -100]),
    "logit": (lambda x: x.logit(0.25), [0, 0.25, 0.5, 0.75, 1]),
    "prelu": (lambda x, w: (F.prelu(x, w), F.threshold(x, 0, 2), F.glu(x)), [0, -1, 100, -100], [0.25]),
    "lerp": (lambda a, b: (a.lerp(b, b), a.addcdiv(a, b + 1)), *every_pair([0.0, 0.5, 1])),
    "repeated index_put": (lambda v: torch.zeros(3).index_put((TWICE,), v), [5.0, 5.0]),
    "repeated scatter": (lambda x, v: (x.scatter(0, TWICE, v), x.index_copy(0, TWICE, v)), [1.0, 2], [-0.0, -0.0]),
    "repeated index_fill": (lambda x, v: x.index_fill(0, TWICE, v), [1.0, 2], 7.0),
    "rounding": (
        lambda x: (
            x.round(),
            x.repeat(0),
            x.norm(0),
            (x * 1).copy_(torch.ones(2)),
            x.div(2, rounding_mode="floor"),
            (x * 1).zero_(),
            x.sign(),
        ),
        [0.3, 1.7],
    ),
    "an empty batch": (lambda w: F.linear(torch.ones(0, 2), w).sum(), [[1.0, 2.0]]),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradient(name):
    check_at(*GRADIENTS[name])


def test_a_sigmoid_classifier_trains_without_nan():
    net = torch.nn.Sequential(torch.nn.Linear(2, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1), torch.nn.Sigmoid())
    x, optimizer = torch.randn(256, 2), torch.optim.Adam(net.parameters(), 1e-2)
    loss_of = compiled(lambda x: F.binary_cross_entropy(net(x), (x[:, :1] > 0).float()), None)
    for _ in range(200):
        optimizer.zero_grad()
        (loss := loss_of(x)).backward()
        optimizer.step()
    assert loss < 0.05


def test_pytorchs_derivatives_can_be_differentiated_again():
    function = compiled(lambda x: (x.std(0) * x.sinh() + F.mish(x) + x.cosh().log2()).clamp(max=9).xlogy(x * x + 1))
    assert torch.autograd.gradgradcheck(function, torch.tensor([0.0, 0.7, -1.2], dtype=torch.float64).requires_grad_())


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grid_sample_at_and_beyond_the_border(mode, padding):
    grid = torch.cartesian_prod(*[torch.tensor([-300.3, -1, -0.75, 0.1, 1, 1.2])] * 2).view(1, 6, 6, 2).tolist()

    def sample(x, grid):
        return [F.grid_sample(x, grid, mode, padding, align_corners) for align_corners in (False, True)]

    check_at(sample, torch.randn(1, 2, 4, 5).tolist(), grid, dtype=torch.float64)


def exactly(function, *inputs):
    torch.testing.assert_close(compiled(function, None)(*inputs), function(*inputs), rtol=0, atol=0, equal_nan=True)


def test_a_sample_outside_the_image_reads_nothing():
    image, grid = torch.tensor([[[[INF, 1], [2, 3]]]]), torch.tensor([[[[-5.0, -5.0]]]])
    exactly(lambda x, grid: F.grid_sample(x, grid, align_corners=False), image, grid)


@pytest.mark.parametrize("dtype", [f16, bf16])
def test_half_precision_rounds_when_pytorch_does(dtype):
    def function(x, scale, ones, w, b, q):
        filled = x.masked_fill(x > 0, -6e4 + 1)
        return (
            *(filled == -6e4 + 1, x <= 0.1, x % 0.1, x * scale, x / scale, F.linear(ones, w, b), b.addmm(ones, w.T)),
            *(F.conv1d(ones[..., None], w[..., None], b), F.conv_transpose1d(ones[..., None], w.T[..., None], b)),
            torch.baddbmm(b, q, q.mT, beta=0, alpha=0.125),
        )

    x, ones, w, b = (torch.tensor(x, dtype=dtype) for x in ([0.1, 0.001, 0], [[1, 1]], [[2048, 1]], [-2048]))
    inputs = x, torch.tensor(65536.0), ones, w, b, torch.full((1, 4, 64), 40.0, dtype=dtype)
    got, wanted = compiled(function, None)(*inputs), function(*inputs)
    torch.testing.assert_close(got[:5] + got[9:], wanted[:5] + wanted[9:], rtol=0, atol=0)
    assert [y.item() for y in got[5:9]] == [1] * 4


@pytest.mark.parametrize("target", ["reference", "plain", None])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_logarithms_are_exact_at_powers_of_their_base(dtype, target):
    twos, tens = range(-149, 128), range(-37, 39)
    x, y = torch.tensor([2.0**n for n in twos], dtype=dtype), torch.tensor([10.0**n for n in tens], dtype=dtype)
    logarithms = compiled(lambda x, y: (x.log2(), y.log10()), target)
    assert [z.tolist() for z in logarithms(x, y)] == [list(twos), list(tens)]
    x, y = torch.randn(len(twos), dtype=dtype).mul(20).exp(), torch.rand(len(tens), dtype=dtype) + 0.5
    torch.testing.assert_close(logarithms(x, y), (x.log2(), y.log10()), rtol=4 * torch.finfo(dtype).eps, atol=0)


@pytest.mark.parametrize("dtype, large", [(f16, 11.7), (torch.float32, 89.4), (torch.float64, 710.4)])
def test_sinh_and_cosh_are_finite_while_their_values_are(dtype, large):
    x = torch.tensor([large, -large, 1e-4, large + 1], dtype=dtype)
    halves = (x.double() / 2).sinh(), (x.double() / 2).cosh()
    wanted = 2 * halves[0] * halves[1], halves[0] ** 2 + halves[1] ** 2
    torch.testing.assert_close(compiled(lambda x: (x.sinh(), x.cosh()), None)(x), [y.to(dtype) for y in wanted])


def test_spread_of_tiny_and_huge_values():
    rows = [[1e-25, 3e-25] * 50, [1e25, 3e25] * 50, [1e19, -1e19] * 50]
    check_at(lambda x: (x.std(1).log(), torch.std_mean(x, 1)[0], x[2].detach().var()), rows, target=None, atol=0)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32])
def test_integer_scalars_wrap(dtype):
    def function(x):
        wrapped = x & ~7, x & 0xF0, x * 0x9E3779B1, 300 - x, x == -1, x < 300, x // 300, x.add(3, alpha=100)
        wrapped += (x.index_add(0, TWICE, x[:2], alpha=-1),)
        return *wrapped, x.clone().bitwise_xor_(-2), x.masked_fill(x > 50, -1), torch.where(x > 50, x, -1), x / 512

    exactly(function, torch.tensor([44, 127, -1]).to(dtype))
    function = compiled(lambda x, n: x + n, dynamic=True)
    for n in (5, 0x9E3779B1):
        torch.testing.assert_close(function(torch.ones(2, dtype=dtype), n), torch.ones(2, dtype=dtype) + n)


def test_half_precision_leaves_some_numbers_unrounded():
    check_at(lambda x: (F.threshold(x, 0.1, 5), x.div(0.1, rounding_mode="trunc")), [0.1, 0.7], dtype=bf16)


def test_floats_wrap_into_narrow_integers():
    exactly(lambda x: (x.byte(), x.char(), x.short()), torch.tensor([-3.5, 300, 1e5, 255.9]))


def test_rand_in_f64_has_all_its_bits():
    draws = compiled(lambda x: (torch.rand_like(x), torch.randn_like(x), x.clone().uniform_()), None)
    assert [y.unique().numel() for y in draws(torch.empty(100000, dtype=torch.float64))] == [100000] * 3


def test_fmod_of_the_lowest_integer():
    exactly(torch.fmod, *(torch.tensor(x, dtype=torch.int8) for x in every_pair([-128, 127, 5, -5, 3, -1])))


def test_large_integers_stay_exact():
    def function(x):
        image = x.view(1, 1, 2, 2)
        return (
            *(F.avg_pool2d(image, 2), F.avg_pool2d(-image, 2, 1, 1, count_include_pad=False), F.max_pool2d(image, 2)),
            *(x.round(), x.trunc(), x.div(3, rounding_mode="trunc"), x.clamp(2**24 + 1, 2**53 + 1), x**1, x.relu()),
            *(F.hardtanh(x, 0, 2**24 + 1), x.addcmul(x, x % 2), x[:2].addmv(x.view(2, 2), x[:2] % 3), x.abs()),
            *(x == 2**24 + 1, x.nansum(), torch.arange(2**53, 2**53 + 3), x.square()),
            torch.linspace(2**24 + 1, 2**24 + 5, 5, dtype=x.dtype),
            F.conv_transpose2d(image, image % 5, x[:1], stride=2, padding=1, output_padding=1),
            F.conv_transpose2d(x.view(1, 2, 2, 1), (x % 7).view(2, 1, 1, 2), groups=2, dilation=2),
        )

    exactly(function, torch.tensor([2**24 + 1, 2**53 + 3, -(2**40) - 1, 2**24]))


@pytest.mark.parametrize("dtype", [f16, bf16, torch.float32, torch.float64])
def test_distributions_keep_inside_their_ranges(dtype):
    def draw(x):
        x = x.clone
        return x().exponential_(2), x().uniform_(1, 1.02), x().geometric_(0.25), x().cauchy_(), x().log_normal_(0, 1)

    x = torch.empty(1 << 16, dtype=dtype)
    exponential, uniform, geometric, cauchy, log_normal = (y.double() for y in compiled(draw, None)(x))
    assert exponential.min() > 0 and exponential.mean() == pytest.approx(0.5, 0.02)
    assert exponential.max() > 4.5  # Beyond what a uniform value in f16 could give.
    assert uniform.min() >= 1 and uniform.max() < torch.tensor(1.02, dtype=dtype)
    assert geometric.min() == 1 and geometric.mean() == pytest.approx(4, 0.02)
    assert cauchy.abs().median() == pytest.approx(1, 0.03)
    assert log_normal.log().std() == pytest.approx(1, 0.02)


def test_exponential_is_positive_and_finite_at_both_ends_of_the_uniform():
    def ends(x):
        y = torch.empty_like(x).exponential_()
        return y.amin(), y.amax()

    draw, x = compiled(ends, None), torch.empty(1 << 22)
    assert all(low > 0 and high < INF for low, high in (draw(x) for _ in range(16)))


def test_dropout_does_not_hide_nan():
    assert compiled(lambda x: F.dropout(x, 0.5))(torch.full((64,), NAN)).isnan().all()
