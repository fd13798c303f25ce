"""Whole-tensor code means what the same text means in NumPy, and has PyTorch's dtypes."""

import itertools

import numpy as np
import pytest
import torch
from language_support import assert_same, floats, function, integers

SAME_NAMES = """sum prod mean any all argmax argmin max min abs sqrt exp floor sign where maximum stack squeeze flip
    split diagonal broadcast_to reshape zeros ones full zeros_like arange copy"""

NUMPY = {
    **{name: getattr(np, name) for name in SAME_NAMES.split()},
    "concat": np.concatenate,
    "tensor": np.array,
    "transpose": np.swapaxes,
    "unsqueeze": np.expand_dims,
    "permute": np.transpose,
    "f32": np.float32,
    "i64": np.int64,
    "pad": lambda x, *pairs, value=0: np.pad(x, [(0, 0)] * (x.ndim - len(pairs)) + list(pairs), constant_values=value),
    "windows": lambda x, axis, size, step: np.moveaxis(
        np.moveaxis(np.lib.stride_tricks.sliding_window_view(x, size, axis), axis, 0)[::step], 0, axis
    ),
}


def arguments():
    return floats(6), floats(3, 4), floats(2, 3, 4), integers(2, -1, 0), 1


def check_like_numpy(body, target="reference"):
    text = "def f(x, m, t, ids, n):\n" + "".join(f"    {line}\n" for line in body.split("\n"))
    scope = dict(NUMPY)
    exec(text, scope)
    ours, theirs = arguments(), arguments()
    assert_same(function(text, target)(*ours), scope["f"](*theirs))
    assert_same(ours, theirs)


EXPRESSIONS = [
    "m + x[:4], m[:, None] * m, 2 - m, m / 3, m // 0.5, m % -0.75, -m, +m, abs(m) ** 0.5, m ** 3, 2 ** m, m ** -1",
    "ids // 2, ids % 2, ids << 3, ids >> 1, ids & 6, ids | 1, ids ^ n, ~ids, ids ** 2, ids / 2",
    "m < 0, m <= x[:4], m > n, m >= 0, m == m[0], m != 0, (m > 0) & (m < 1), ~(m > 0), (m > 0) < (m > 1)",
    "x[1:], x[:-1], x[::2], x[::-1], x[4:1:-2], x[-100:100], x[5:2], x[100::-3], x[:-100:-1], x[2:3:10**12]",
    "t[1], t[-1, 2], t[..., 1], t[:, None, ..., None], t[1, 2, 3], t[1, ..., 2, 3], t[()], t[(1, 2)], t.T",
    "m[n], t[n, n:n + 2], x[n + 3:n:-1], x[2 * n]",
    "x[ids], m[ids, ids], m[ids[:, None], ids], t[:, ids], t[1, :, ids], t[:, 1, ids], t[:, ids, None], x[[1, -1]]",
    "t[:, ids, ids], t[ids % 2, :, ids], m[ids[0]], m[ids[:0]]",
    "t.reshape(6, 4), t.reshape(-1), reshape(t, (4, -1, 2)), t.T.reshape(3, 8), x[:0].reshape(0, 5), x[:1].reshape(())",
    "permute(t, (2, 0, 1)), transpose(t, 0, -1), unsqueeze(m, -1), squeeze(t[:1, :, :1]), squeeze(t[:1], 0)",
    "flip(t), flip(t, 1), flip(t, (0, -1)), diagonal(m), diagonal(m, 2), diagonal(t, -1, 1, 2), diagonal(m, 9)",
    "split(x, 3), split(m, 2, axis=1), broadcast_to(x, (2, 6)), windows(x, 0, 3, 2), windows(t, 1, 2, 1)",
    "sum(t), sum(t, axis=1), t.sum((0, -1)), mean(t, axis=0, keepdims=True), prod(x), sum(t, axis=()), sum(x[:0])",
    "max(t), t.min(1), argmax(t), argmin(t, axis=1), t.argmax(-1), any(m > 1, axis=0), all(m < 9), max(m > 0, axis=1)",
    "argmax(floor(m / 9), axis=1), argmin(sqrt(x)), argmax(sqrt(m), axis=0), max(sqrt(x))",
    "m @ m.T, x @ x, m @ x[:4], x[:3] @ m, t @ m.T, m.T @ t, t[:, None] @ transpose(t, 1, 2), m[:, :0] @ m[:0]",
    "concat([x, x[:0], x[:1], x[::-1]]), concat([m, t[0]], axis=-1), stack([m, m * 2, t[1]], axis=1)",
    "stack([x[0], x[1]]), m.cumsum(1), x.clip(-1, 0), x.argsort()",
    "pad(x, (2, 1)), pad(t, (1, 0), (0, 2), value=7), pad(x[:0], (1, 1))",
    "zeros(3), ones((2, 1)), full((2,), n), zeros_like(m)",
    "arange(4), arange(5, 0, -2), arange(0, 1, 0.25), arange(n, n + 3)",
    "tensor([[1, 2], [3, 4.5]]), tensor([n, 2]), tensor([x, x]), tensor(3), tensor([])",
    "where(m > 0, m, 0), where(m > 0, 1, 2.5), maximum(m, x[:4]), sign(m), m.astype(i64)",
    "m.shape, m.ndim, len(t), t.shape[1:] + (5,), 7 // -2, 7 % -2, 2 ** -1, 1 / 4, n + 0.5, True + True, n > 0",
    "1 < 2 < 3, 1 < 0 < 1 // 0, 0 or 5, None and 1, not (), 3 in (1, 3), 'a' not in {'a': 1}, m.shape == (3, 4)",
    "[2 * k for k in range(4) if k != 1], {k + 's': v for k, v in {'a': 1, 'b': x}.items()}, [*x.shape, *[1, 2]]",
    "[a * b for a, b in zip((1, 2), [x, m])], [k for k, _ in enumerate(t.shape)], list(reversed(range(1, 8, 3)))",
    "isinstance(n, int), isinstance(x, (int, float)), isinstance((), tuple), x is None, f'{m.shape} {{}}'",
    "x if n > 0 else -x, m[n - 2] if n > 1 else m[0], 6 // (n - 1) if n != 1 else 0, n > 1 and 1 // (n - 1) > 0",
]

STATEMENTS = [
    "x[1:] = x[:-1]",
    "x[:-1] += x[1:]",
    "x[::-1] = x",
    "m[:, 0] *= 2\nm[1] = 0\nm[n, n] -= 1\nm[..., None] /= 2",
    "m[:] = t[:1]",
    "y = t.reshape(6, 4)[1::2]\ny **= 2\nreturn t + 0",
    "y = t.T.reshape(-1)\ny += 1\nreturn y",
    "y = (m + 1).T\nz = y.reshape(2, 2, 3)\nz[0] = 0\nreturn y",
    "y = m[:, ::2].reshape(-1)\ny[1] = 9",
    "y = x[0]\nx[0] = 5\nreturn y",
    "y = x[ids]\ny += 1\nreturn y",
    "y = x\nx = x + 1\ny[0] = 7\nreturn x",
    "x[ids] = m[0, :3]\nm[ids % 2, 0] = x[:3]",
    "m[m > 0] = 0\nt[:, x[:3] > 0] += x[:4]\nx[x < 0] *= 2",
    "x[0], x[1] = x[1], x[0]\nm[0], t[0, 0] = x[:4], m[1]",
    "a, b = split(x, 2)\na -= b\nreturn a",
    "first, *rest = t.shape\n(a, b), c = rest, first\nreturn a, b, c, rest",
    "ids[0] = 2.9\nn += 1\nreturn n",
    "d = {'w': x}\nd['w'] -= 1\nd['b'] = m\nd['b'][0] = 1\nitems = [1]\nitems.append(d)\nitems += [2]\nreturn items",
    "for k in range(1, 6):\n    x[k] += x[k - 1]",
    "for k in reversed(range(n, 6, 2)):\n    x[k] = x[k - 1] * k",
    "h = 0\nfor k in range(3):\n    h = h * 0.5 + m[k]\nreturn h",
    "total = 0\nfor k in range(n + 1):\n    total += sum(m[k])\nreturn total",
    "a, b = 0, 1\nfor k in range(10):\n    a, b = b, a + b\nreturn a, b",
    "c = 0\nfor k in range(3):\n    for j in range(k + 1):\n        c += 1\n        m[k, j] = c\nreturn c",
    "a, b, c = m\nb += a\nfirst, *rest = x\nx[0] = 9\nreturn first, rest",
    "s = {'h': x[:4], 'name': 'a'}\nfor k in range(3):\n    s = {'h': s['h'] * m[k], 'name': 'a'}\nreturn s",
    "h = copy(x)\nfor k in range(3):\n    h[k] = 0\n    h = h + 1\nreturn h",
    "h = x\nfor k in range(n - 1):\n    h = h * 2\nreturn h + 0",
    "row = m[1]\nfor k in range(2):\n    x[:4] += row\n    m *= 2",
    "for k in range(3):\n    m[k] += m[k - 1] if k > 0 else 1",
    "for w in (x, m):\n    if w.ndim == 1:\n        w += 1\n    elif w.ndim == 2:\n        return w * 2",
]


@pytest.mark.filterwarnings("ignore:invalid value", "ignore:divide by zero")
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression(expression):
    check_like_numpy("return " + expression)


@pytest.mark.parametrize("body", STATEMENTS)
def test_statements(body):
    check_like_numpy(body)


@pytest.mark.parametrize("body", STATEMENTS[::4])
def test_statements_compiled(body):
    check_like_numpy(body, None)


def test_reshape_follows_the_callers_strides():
    f = function("def f(m):\n    m.reshape(-1)[0] = 9")
    rows, columns = floats(3, 4), np.asfortranarray(floats(3, 4))
    f(rows)
    f(columns)
    assert (rows[0, 0], columns[0, 0]) == (9, floats(3, 4)[0, 0])


def test_a_returned_view_shares_the_arguments_memory():
    x = floats(4, 6)[::-1]
    view, first, second = function("def f(x, n):\n    y = x + 1\n    return x[n:n + 2, ::2].T, y, y")(x, 1)
    assert view.__array_interface__ == x[1:3, ::2].T.__array_interface__
    assert not np.shares_memory(first, second)


def test_overlapping_arguments_see_one_anothers_writes():
    text = "def f(a, b):\n    a += 1\n    b *= 2\n    return a + 0, b[::-1]"
    scope = {}
    exec(text, scope)
    ours, theirs = floats(8), floats(8)
    assert_same(function(text)(ours[5:0:-1], ours[3:]), scope["f"](theirs[5:0:-1], theirs[3:]))
    assert_same(ours, theirs)


DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.float16, torch.bfloat16, torch.float64]


@pytest.mark.filterwarnings("ignore:`f` has been specialised")
@pytest.mark.parametrize("ranks", [(1, 1), (1, 0), (0, 0)])
def test_promotion_is_pytorchs(ranks):
    f = function("def f(a, b):\n    return a * b, a / b, a * 2, a * 0.5, where(a > 0, a, b)")
    for dtypes in itertools.product(DTYPES, repeat=2):
        a, b = (torch.ones((2,) * rank, dtype=dtype) for rank, dtype in zip(ranks, dtypes, strict=True))
        expected = a * b, a / b, a * 2, a * 0.5, torch.where(a > 0, a, b)
        assert [y.dtype for y in f(a, b)] == [y.dtype for y in expected], dtypes


@pytest.mark.parametrize(
    ("dtype", "summed"), [("bool", "int64"), ("int8", "int64"), ("uint16", "int64"), ("int32", "int32")]
)
def test_narrow_integer_sums_widen(dtype, summed):
    whole, indexed = function("def f(x):\n    y = x.sum()\n    return y, sum(x[i])")(np.ones(300, dtype))
    assert (whole.dtype, indexed.dtype, whole, indexed) == (summed, summed, 300, 300)


def test_halves_accumulate_in_f32_and_numbers_keep_their_precision():
    total, scaled = function("def f(x):\n    return sum(x), x * 100000.0 * 1")(np.full(4096, 0.5, np.float16))
    assert (total.dtype, total, scaled[0]) == (np.float16, 2048, np.float16(50000))


def test_integers_wrap_and_astype_saturates():
    f = function("def f(x, ids, n):\n    return x.astype(i8), ids + 1, n * 6364136223846793005 * 3 % 1000")
    cast, wrapped, hashed = f(np.float32([-1.9, 300, -np.inf, np.nan]), integers(127, dtype=np.int8), 12345)
    assert (cast.tolist(), wrapped.tolist()) == ([-1, 127, -128, 0], [-128])
    assert hashed == ((12345 * 6364136223846793005 * 3 + 2**63) % 2**64 - 2**63) % 1000


def test_matmul_widens_first():
    a = np.full((1, 64), 100, np.int8)
    assert function("def f(a):\n    return matmul(a, a.T, dtype=i32)")(a).tolist() == [[640000]]


def test_run_time_integers_are_ordered_at_the_ends_of_their_range(target):
    text = """
        def f(a, b, x):
            band[i, j] = x[i] + x[j] if i - b < j else 0
            after[i] = x[i] if i > a else 0
            return a < b, b <= a, a < 5, b > -5, band, after
    """
    x = floats(20)
    assert_same(function(text, target)(-(2**63), 2**63 - 1, x), (True, False, True, True, x[:, None] + x, x))


def test_an_empty_result_raises_no_error_of_its_elements(target):
    text = "def f(x, empty, y): return empty // y, x[empty.reshape(0, 1), y], 1 // empty.reshape(0, 3)"
    results = function(text, target)(floats(0, 2), integers().reshape(0, 2), integers(0, 1))
    assert [result.shape for result in results] == [(0, 2), (0, 2), (0, 3)]
