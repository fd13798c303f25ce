"""Each library operator against torch.nn.functional: one line of text serves as both programs."""

import math
import re

import pytest
import torch
import torch.nn.functional as F
from pytorch_judge import assert_matches, expression, normal

import einloom

IN_PYTORCH = {**vars(F), "attention": F.scaled_dot_product_attention, "clip": torch.clip}
IN_PYTORCH |= {name: getattr(torch, name) for name in ("logsumexp", "isnan", "isinf", "cumsum")}

torch.manual_seed(0)
EDGES = torch.tensor([-1e4, -100, -20.5, -3, -1, -0.5, 0, 0.5, 1, 3, 20, 20.5, 100, 1e4], dtype=torch.float64)
SPECIAL = torch.tensor([math.nan, math.inf, -math.inf, 0, 1], dtype=torch.float64)
IMAGE = {"x": normal(2, 4, 9, 8)}
TIED = {"x": torch.randint(3, (2, 2, 7, 8)).double()}
CONVOLUTION = {**IMAGE, "w": normal(6, 4, 3, 2), "b": normal(6)}
GROUPED = {**IMAGE, "w": normal(6, 2, 3, 3), "b": normal(6)}
TRANSPOSED = {"x": normal(2, 4, 4, 5), "w": normal(4, 3, 3, 2), "b": normal(3)}
AFFINE = {**IMAGE, "w": normal(9, 8), "b": normal(9, 8)}
ROWS = {"ids": torch.tensor([[1, 4, 1], [0, 4, 1]]), "w": normal(5, 3)}
BAGS = {"ids": ROWS["ids"].flatten(), "w": normal(5, 3).round(), "at": torch.tensor([0, 2, 2, 6])}
WITH_NANS = {"x": TIED["x"].masked_fill(TIED["x"] == 0, math.nan)}
HEADS = {"q": normal(2, 3, 5, 4), "k": normal(2, 3, 6, 4), "v": normal(2, 3, 6, 7)}
VISIBLE = (torch.rand(5, 6) > 0.4).index_fill(0, torch.tensor(2), False)
CLASSES = {"x": normal(6, 5), "t": torch.tensor([0, 4, 2, -100, 2, 1])}

CASES = {
    "relu(x), elu(x), elu(x, 0.5), sigmoid(x), silu(x)": {"x": EDGES},
    "gelu(x), gelu(x, approximate='tanh')": {"x": EDGES},
    "softplus(x), softplus(x, beta=2, threshold=6)": {"x": EDGES},
    "clip(x, -1, 3), clip(x, min=0), clip(x, max=0.5), clip(x, 3, 1)": {"x": EDGES},
    "clip(x, low, high)": {"x": normal(4, 5), "low": normal(5) - 1, "high": normal(4, 1) + 3},
    "clip(x, 1, 3), relu(x)": {"x": torch.arange(-2, 6)},
    "isnan(x), isinf(x), relu(x), clip(x, 0, 1), sigmoid(x)": {"x": SPECIAL},
    "softmax(x, axis=1), softmax(x, axis=-1), log_softmax(x, axis=0)": {"x": 30 * normal(3, 4, 5)},
    "softmax(x, axis=1), log_softmax(x, axis=1)": {"x": normal(5, 6).masked_fill(~VISIBLE, -math.inf)},
    "logsumexp(x, 1), logsumexp(x, (0, 2)), logsumexp(x, -1, True)": {"x": 500 * normal(3, 4, 5)},
    "logsumexp(x, 1)": {"x": normal(5, 6).masked_fill(~VISIBLE, -math.inf)},
    "cumsum(x, 0), cumsum(x, 1), cumsum(x, -1)": {"x": normal(3, 300, 17)},
    "linear(x, w, b), linear(x, w), linear(x[0, 0], w)": {"x": normal(2, 3, 4), "w": normal(5, 4), "b": normal(5)},
    "conv1d(x, w, b, 2, 1), conv1d(x[0], w, dilation=(2,))": {
        "x": normal(2, 3, 9),
        "w": normal(4, 3, 3),
        "b": normal(4),
    },
    "conv2d(x, w, b)": CONVOLUTION,
    "conv2d(x, w, b, stride=(2, 3), padding=(1, 2), dilation=(2, 1))": CONVOLUTION,
    "conv2d(x, w, padding='same'), conv2d(x[0], w, b, padding='valid')": CONVOLUTION,
    "conv2d(x, w, b, stride=2, padding=1, groups=2)": GROUPED,
    "conv2d(x, w, padding=1, groups=4)": {**IMAGE, "w": normal(4, 1, 3, 3)},
    "conv3d(x, w, None, (1, 2, 1), (1, 0, 1), 1, 2)": {"x": normal(1, 4, 3, 5, 4), "w": normal(2, 2, 2, 3, 2)},
    "conv_transpose2d(x, w, b), conv_transpose2d(x[0], w, stride=3)": TRANSPOSED,
    "conv_transpose2d(x, w, stride=2, padding=1, output_padding=(1, 0), groups=2)": TRANSPOSED,
    "conv_transpose2d(x, w, b, padding=(3, 0), output_padding=1, dilation=2)": TRANSPOSED,
    "max_pool2d(x, 2), max_pool2d(x[0], (3, 2), 1)": TIED,
    "max_pool2d(x, 3, 2, 1), max_pool2d(x, 2, 3, 1, ceil_mode=True)": TIED,
    "max_pool2d(x, 3, 2, 1, (2, 1), ceil_mode=True, return_indices=True)": TIED,
    "max_pool2d(x, 3, 2, 1, return_indices=True)": {"x": torch.full((1, 5, 4), -math.inf, dtype=torch.float64)},
    "avg_pool2d(x, 2), avg_pool2d(x, 3, 2, 1), avg_pool2d(x, 3, divisor_override=2)": IMAGE,
    "avg_pool2d(x, 3, 2, 1, ceil_mode=True), avg_pool2d(x, (2, 3), 3, 1, True, False)": IMAGE,
    "max_pool2d(x, 2, return_indices=True), adaptive_max_pool2d(x, (3, 5), True)": WITH_NANS,
    "max_pool1d(x[0], 3, 2, 1), max_pool3d(x, (2, 3, 2), 2, 1, (1, 1, 2), True, return_indices=True)": TIED,
    "avg_pool1d(x[0], 3, 2, 1, True, False), avg_pool3d(x, (2, 3, 3), 2, 1, True, False)": IMAGE,
    "adaptive_avg_pool1d(x[0], 11), adaptive_avg_pool2d(x, (3, None)), adaptive_avg_pool3d(x, (3, 4, 5))": IMAGE,
    "adaptive_max_pool1d(x[0], 1), adaptive_max_pool3d(x, (3, 4, 2), return_indices=True)": TIED,
    "conv_transpose1d(x[0], w[..., 0], b, 2, 1, 1), conv_transpose3d(x[:, :, None], w[:, :, None], b, 2)": TRANSPOSED,
    "bilinear(x, y, w, b)": {"x": normal(2, 3), "y": normal(2, 4), "w": normal(5, 3, 4), "b": normal(5)},
    "one_hot(ids, 6), embedding_bag(ids, w), embedding_bag(ids, w, mode='max', padding_idx=4)": ROWS,
    "embedding_bag(ids, w, at, mode='max'), embedding_bag(ids, w, at, include_last_offset=True, padding_idx=-1)": BAGS,
    "embedding_bag(ids, w, at, mode='sum', per_sample_weights=each)": {**BAGS, "each": normal(6)},
    "layer_norm(x, (9, 8), w, b), layer_norm(x, (8,), eps=0.1)": AFFINE,
    "rms_norm(x, (9, 8), w), rms_norm(x, (8,), eps=0.1)": AFFINE,
    "batch_norm(x, None, None, w, b, training=True)": {**IMAGE, "w": normal(4), "b": normal(4)},
    "batch_norm(x, None, None, training=True, eps=0.1)": {"x": normal(5, 3)},
    "embedding(ids, w), embedding(ids, w, padding_idx=-1)": ROWS,
    "embedding(ids, w, scale_grad_by_freq=True)": ROWS,
    "attention(q, k, v), attention(q, k, v, is_causal=True, scale=0.3)": HEADS,
    "attention(q, k, v, seen)": {**HEADS, "seen": VISIBLE},
    "attention(q, k, v, added)": {**HEADS, "added": normal(5, 6).masked_fill(~VISIBLE, -math.inf)},
    "cross_entropy(x, t), cross_entropy(x, t, reduction='none'), cross_entropy(x[0], t[0])": CLASSES,
    "cross_entropy(x, t, reduction='sum', label_smoothing=0.2)": CLASSES,
    "cross_entropy(x, t, ignore_index=2)": {"x": normal(2, 5, 3), "t": torch.tensor([[0, 4, 2], [2, 1, 1]])},
    "cross_entropy(x, p, label_smoothing=0.1)": {"x": normal(2, 5, 3), "p": normal(2, 5, 3).softmax(1)},
}
SMOOTH_TWICE = ("sigmoid(x)", "softmax(x, axis=1)", "log_softmax(x, axis=0)", "layer_norm(x, (4,))", "gelu(x)")
SMOOTH_TWICE += ("batch_norm(x, None, None, training=True)", "cumsum(x, 1) ** 2", "max_pool2d(x[None], 2) ** 2")


def both(text, parameters, target="reference"):
    theirs = eval(f"lambda {', '.join(parameters)}: ({text.replace('axis=', 'dim=')})", dict(IN_PYTORCH))
    return expression(text, parameters, target), theirs


def with_dtype(arguments, dtype):
    return [x.to(dtype) if x.is_floating_point() else x for x in arguments.values()]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("text", CASES)
def test_meaning(text):
    assert_matches(*both(text, CASES[text]), *CASES[text].values())


@pytest.mark.parametrize("text", {re.match(r"\w+", text)[0]: text for text in CASES}.values())
def test_compiled_in_f32(text):
    arguments = with_dtype(CASES[text], torch.float32)
    assert_matches(*both(text, CASES[text], None), *arguments, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("text", SMOOTH_TWICE)
def test_second_derivatives(text):
    assert_matches(*both(text, "x"), normal(5, 4), order=2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_keeps_its_dtype(dtype):
    text = "gelu(x), sigmoid(x), softmax(x, axis=1), layer_norm(x, (8,)), rms_norm(x, (8,)), cumsum(x, 1), "
    text += "attention(x, x, x), avg_pool2d(x, 2), linear(x, x[0])"
    tolerance = 2 * torch.finfo(dtype).eps
    assert_matches(*both(text, "x"), normal(2, 6, 8, dtype=dtype), order=0, rtol=tolerance, atol=tolerance)


def test_activations_take_scalars_in_index_notation():
    text = "def f(a, b):\n    y[i] = sum(sigmoid(a[i, k]) * silu(b[k]) + relu(gelu(a[i, k])))\n    return y"
    ours = einloom.compile(text).f.on("reference")
    assert_matches(ours, lambda a, b: (a.sigmoid() * F.silu(b) + F.gelu(a).relu()).sum(1), normal(3, 4), normal(4))


@pytest.mark.parametrize("target", [CLASSES["t"], normal(6, 5).softmax(1)])
@pytest.mark.parametrize("smoothing", [0.0, 0.3])
def test_class_weights(target, smoothing):
    arguments = {"x": CLASSES["x"], "t": target}
    functions = both(f"cross_entropy(x, t, w, label_smoothing={smoothing})", "xtw")
    weight = torch.rand(5, dtype=torch.float64)
    assert_matches(*(lambda x, t, f=f: f(x, t, weight) for f in functions), *arguments.values())


@pytest.mark.parametrize("training", [True, False])
def test_running_statistics(training):
    functions = both(f"batch_norm(x, center, spread, training={training}, momentum=0.3)", ["x", "center", "spread"])
    assert_matches(*functions, IMAGE["x"], normal(4), normal(4).abs(), order=0)


def test_max_norm_is_exact_for_a_huge_row_and_spares_an_unused_one():
    weight = torch.tensor([[3e9, 4e9], [math.inf, 1]])
    assert_matches(*both("embedding(ids, w, max_norm=1.0)", ["ids", "w"]), torch.tensor([0]), weight, order=0)


def test_an_empty_axis_has_a_softmax():
    text = "softmax(x, axis=1), log_softmax(x, axis=1), logsumexp(x, 1), attention(q, x.T, x.T)"
    assert_matches(*both(text, "xq"), normal(2, 0), normal(3, 2), order=0)


def test_max_norm_shrinks_the_used_rows_in_place():
    assert_matches(*both("embedding(ids, w, max_norm=1.0)", ROWS), *ROWS.values(), order=0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("conv2d(x, x[:, :3, :2, :2])", "channels"),
        ("conv2d(x, x, stride=2, padding='same')", "stride of 1"),
        ("conv2d(x, x, stride=(1, 2, 3))", "spatial axis"),
        ("conv2d(x, x, stride=-1)", "stride must be at least 1, not -1"),
        ("conv2d(x, x, padding=(0, -1))", "padding must be at least 0"),
        ("conv2d(x, x, dilation=2)", "spans 17 of only 9"),
        ("max_pool2d(x, 0)", "kernel_size must be at least 1"),
        ("sgd(x, x, 0.1, momentum=0.9)", "needs a velocity"),
        ("uniform(3, 0.5)", "seed must be an integer"),
        ("max_pool2d(x, 2, padding=2)", "half of its kernel"),
        ("avg_pool2d(x, 20)", "must fit"),
        ("layer_norm(x, 9)", "normalized_shape"),
        ("batch_norm(x, None, None)", "running statistics"),
        ("gelu(x, 'fast')", "approximate"),
        ("adaptive_avg_pool2d(x, (2, 0))", "output_size must be at least 1"),
        ("conv_transpose2d(x, x)", "the weight takes 2 channels"),
        ("one_hot(full((2,), 3, i64), 3)", "out of bounds"),
        ("embedding_bag(zeros((3,), i64), x[0, 0], tensor([0, 4]))", "out of bounds"),
        ("embedding_bag(full((2, 2), 9, i64), x[0, 0], mode='max')", "out of bounds"),
        ("kthvalue(x, 0)", "length of the axis"),
        ("kthvalue(x, full((), 9, i64))", "length of the axis"),
        ("topk(x, 9)", "length of the axis"),
        ("cross_entropy(x[0, 0], full((9,), 8, i64))", "out of bounds"),
        ("embedding(full((2,), -1, i64), x[0, 0])", "out of bounds"),
    ],
)
def test_mistakes_are_errors(text, message):
    with pytest.raises(einloom.Error, match=message):
        expression(text, "x")(IMAGE["x"])
