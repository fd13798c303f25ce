"""Operators round once, keep integers exact, and stay finite where their results are."""

import numpy
import pytest
import torch
from onnx_judge import floats

import einloom


def operator(name, call, count=1, target="reference"):
    parameters = ", ".join("abcd"[:count])
    return einloom.compile(f"from onnx import {name}\ndef f({parameters}): return {name}({call})", target=target).f


LARGE = numpy.int32([2**24 + 1] * 2)


@pytest.mark.parametrize(
    ("name", "call", "x", "wanted"),
    [
        ("ReduceMean", "a", LARGE, [2**24 + 1]),
        ("ReduceMean", "a", numpy.int32([2**31 - 1, 2**31 - 2]), [2**31 - 2]),
        ("ReduceMean", "a", numpy.int64([-(2**63), 1 - 2**63, 2 - 2**63, -(2**63)]), [1 - 2**63]),
        ("ReduceMean", "a", numpy.uint64([2**64 - 1, 2**64 - 2]), [2**64 - 2]),
        ("ReduceL2", "a", LARGE[:1], [2**24 + 1]),
        ("ReduceL2", "a", numpy.int32([30000, 40000]), [50000]),
        ("Pow", "a, tensor(1.0)", LARGE, LARGE),
        ("Pow", "a, tensor([2], i64)", numpy.uint64([2**31 + 1]), [(2**31 + 1) ** 2]),
        ("Shrink", "a, 2.0", LARGE, LARGE - 2),
        ("Gemm", "a, ones((2, 1), i32), alpha=3.0", LARGE[None], [[6 * (2**24 + 1)]]),
        ("Gemm", "a, ones((2, 1), i32), alpha=0.5", LARGE[None], [[2**24 + 1]]),
        ("Resize", "a, None, [2.0], mode='linear'", LARGE, [2**24 + 1] * 4),
        ("GridSample", "a[None, None], zeros((1, 1, 1)), mode='nearest'", LARGE, [[[2**24 + 1]]]),
    ],
)
def test_integers_do_not_pass_through_f32(name, call, x, wanted):
    numpy.testing.assert_array_equal(operator(name, call)(x), numpy.array(wanted, x.dtype), strict=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("name", "call"),
    [
        *[(name, "a") for name in ("Selu", "HardSigmoid", "HardSwish", "Mish", "Softsign", "ReduceSumSquare")],
        ("Celu", "a, 0.3"),
        ("Swish", "a, 0.3"),
        ("Sum", "[a, a.T, a[0]]"),
        ("Mean", "[a, a.T, a[0]]"),
        ("CumProd", "a[:, :6], 1"),
        ("Gemm", "a, a, a, alpha=0.3, beta=0.7"),
        ("Einsum", "[a, a, a], 'ij,jk,kl'"),
        ("Conv", "a[None], a[:, :, None], a[0]"),
        ("ConvTranspose", "a[None], a[:, :, None], a[0]"),
        ("SoftmaxCrossEntropyLoss", "a, arange(12), a[0], reduction='none'"),
        ("AffineGrid", "a.reshape(-1, 2, 3), (24, 1, 3, 7)"),
        ("GRU", "a[:, None], a[None], a[None, :, :4]"),
    ],
)
def test_halves_are_rounded_once(name, call, dtype):
    function, x = operator(name, call), torch.from_numpy(floats(12, 12)).to(dtype)
    torch.testing.assert_close(function(x), function(x.float()).to(dtype), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "x"), [("Sinh", [-89.2, 1e-30, 21]), ("Cosh", [89.2, 0, -3]), ("Acosh", [3e38, 1, 2])]
)
def test_hyperbolic_functions_reach_the_end_of_the_range(name, x, target):
    x = torch.tensor(x)
    wanted = getattr(torch, name.lower())(x.double()).float()
    torch.testing.assert_close(operator(name, "a", target=target)(x), wanted, rtol=1e-6, atol=0)


def test_a_running_product_stays_at_zero():
    assert operator("CumProd", "a, 0")(numpy.float32([2, 0, 1e30, 1e30])).tolist() == [2, 0, 0, 0]


def test_an_einsum_takes_the_cheapest_order():
    function = operator("Einsum", "[a, a, a[0]], 'ij,jk,k'", target=None)
    assert sum(kernel.operations for kernel in function.explain(floats(48, 48)).kernels) <= 8 * 48 * 48


def test_linear_attention_in_two_parts_equals_its_recurrence():
    q, k, v, decay = (torch.from_numpy(floats(1, 5, size)) for size in (6, 3, 2, 1))
    state, rows = torch.zeros(3, 2), []
    for t in range(5):
        state = state * decay[0, t].exp()
        state = state + k[0, t].outer(decay[0, t] * (v[0, t] - k[0, t] @ state))
        rows.append(q[0, t].view(2, 3) @ state / 3**0.5)
    text = "from onnx import LinearAttention\ndef f(q, k, v, g, state):\n"
    text += "    return LinearAttention(q, k, v, state, g, g, kv_num_heads=1, q_num_heads=2, outputs=2)"
    function = einloom.compile(text, target="reference").f
    first, middle = function(*(x[:, :2] for x in (q, k, v, decay)), None)
    second, last = function(*(x[:, 2:] for x in (q, k, v, decay)), middle)
    torch.testing.assert_close((torch.cat([first, second], 1), last[0, 0]), (torch.stack(rows).view(1, 5, 4), state))


def test_a_causal_convolution_goes_on_from_its_state():
    x, w = torch.from_numpy(floats(2, 3, 7)), torch.from_numpy(floats(3, 1, 4))
    function = operator("CausalConvWithState", "a, b, None, c, activation='silu', outputs=2", 3)
    first, state = function(x[..., :2], w, None)
    wanted = torch.nn.functional.silu(torch.conv1d(x, w, padding=3, groups=3)[..., :7])
    torch.testing.assert_close(torch.cat([first, function(x[..., 2:], w, state)[0]], 2), wanted)


@pytest.mark.parametrize("mode", ["half_pixel", "asymmetric", "align_corners"])
def test_resize_keeps_an_infinity_at_the_edge(mode):
    resize = operator("Resize", f"a, None, [3.0], mode='linear', coordinate_transformation_mode='{mode}'")
    assert resize(numpy.float32([1, 2, 3, numpy.inf]))[-2:].tolist() == [numpy.inf] * 2
