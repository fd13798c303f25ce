import pytest
import torch
from schedule_support import PRODUCTS, assert_agrees, case, counters_during, edited_target, operands

import einloom


def test_a_large_product_keeps_the_matrix_unit_busy():
    a, b = operands([(512, 512), (512, 512)], torch.int8)
    function = PRODUCTS.product.on("simulator").with_schedule("product")
    counters = counters_during(lambda: assert_agrees(function(a, b), (a.double() @ b.double()).int()))
    assert counters["matrix_cycles"] == 512**3 // 256
    assert counters["matrix_cycles"] >= 0.8 * counters["cycles"]
    assert 6 * 512**2 <= counters["dma_bytes"] <= 8 * counters["cycles"]
    assert (counters["bytes_to_device"], counters["bytes_to_host"]) == (2 * 512**2, 4 * 512**2)


@pytest.mark.parametrize(
    ("body", "shapes"),
    [("u @ v.transpose(1, 2)", [(2, 256, 512)] * 2), ("conv2d(u, v)", [(1, 128, 18, 18), (128, 128, 3, 3)])],
    ids=["batched", "convolution"],
)
def test_the_same_schedule_keeps_it_busy_in_other_products(body, shapes):
    text = f"def f(a, b):\n    u, v = a.astype(i32), b.astype(i32)\n    return {body}"
    function = einloom.compile(text, target="simulator").f.with_schedule("product")
    a, b = operands(shapes, torch.int8)
    expected = a.double() @ b.double().mT if a.ndim == 3 else torch.conv2d(a.double(), b.double())
    counters = counters_during(lambda: assert_agrees(function(a, b), expected.int()))
    assert counters["matrix_cycles"] == expected.numel() * (a.shape[2] if a.ndim == 3 else b[0].numel()) // 256
    assert counters["matrix_cycles"] >= 0.8 * counters["cycles"]


def test_the_control_core_is_slower_than_the_matrix_unit():
    function, arguments, expected = case("product", torch.int8)
    scalar = function.on("simulator").with_schedule("def scalar():\n    innermost(instruction=False)\n")
    slow = counters_during(lambda: assert_agrees(scalar(*arguments), expected))
    quick = counters_during(lambda: assert_agrees(function.on("simulator")(*arguments), expected))
    assert slow["matrix_cycles"] == 0 and slow["cycles"] == slow["control_cycles"] >= 2 * 70 * 150 * 90
    assert quick["cycles"] < slow["cycles"] / 10


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("wait = await_transfers($memory, $local, $bytes);", "wait = ;", "before its transfer ended"),
        ("{SCRATCHPAD_BYTES, 0}", "{1024, 1024, 1024}", "scratchpad overflowed"),
        ("prelude = const i64 scratchpad_bytes", "prelude = const i64 other", "needs three scratchpads"),
    ],
)
def test_wrong_code_faults(old, new, message, tmp_path):
    function, arguments, expected = case("product", torch.int8)
    with pytest.raises(einloom.Error, match=message):
        function.on(edited_target(tmp_path, "simulator", (old, new)))(*arguments)
    assert_agrees(function.on("simulator")(*arguments), expected)


def test_other_work_runs_on_the_control_core():
    function = einloom.compile("def f(x):\n    return softmax(x * x, axis=1)", target="simulator").f
    x = torch.randn(5, 33, requires_grad=True)
    seed = torch.randn(5, 33)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, seed) for y in (function(x), (x * x).softmax(1))))
