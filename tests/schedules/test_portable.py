"""One schedule file on every target, and the tensor instructions that it reaches."""

import subprocess

import pytest
import torch
from schedule_support import PRODUCTS, SHAPES, assert_agrees, case, counters_during, edited_target, operands, runs_here

import einloom

each_product = pytest.mark.parametrize("name", SHAPES)
# bf16 pairs in plain C, so that any processor tests the layouts of the instruction.
EMULATED_BF16 = """version = 1
name = emulated
extends = plain

[instruction dot_bf16]
meaning = c[j] += a[k] * b[j, k]
operands = a: bf16[2], b: bf16[16, 2], c: f32[16]
cycles = 0.5
clear = __builtin_memset($accumulator, 0, 64);
multiply = for (int n = 0; n < 32; n++) $accumulator[n / 2] += f32_from_bf16($input[n % 2]) * f32_from_bf16($weight[n]);
"""


def check_portable(name, dtypes, target):
    function, arguments, expected = case(name, *dtypes)
    scheduled = function.on(target).with_schedule("product")
    kernels = scheduled.explain(*arguments).kernels
    assert max(kernels, key=lambda kernel: kernel.operations).origin == "product"
    assert_agrees(scheduled(*arguments), expected)
    return scheduled.schedule(*arguments)


@each_product
@pytest.mark.parametrize("dtype", [torch.float32, torch.int8], ids=str)
@pytest.mark.parametrize("target", ["plain", "avx2", "avx512_vnni", "simulator"])
def test_one_file_serves_every_target(name, dtype, target):
    if not runs_here(target):
        pytest.skip(f"this processor cannot run {target}")
    steps = check_portable(name, [dtype], target)
    assert ("use(" in steps) == (dtype == torch.int8 and target != "plain")


@each_product
def test_bf16_pairs(name, tmp_path):
    (tmp_path / "emulated.target").write_text(EMULATED_BF16)
    target = "avx512_bf16" if runs_here("avx512_bf16") else tmp_path / "emulated.target"
    assert 'use("dot_bf16"' in check_portable(name, [torch.bfloat16], target)


@each_product
def test_a_file_alone_adds_a_machine(name, tmp_path):
    changes = [
        ("a: i8[16, 16], b: i8[16, 16], c: i32[16, 16]", "a: i8[4, 8], b: i8[8, 32], c: i32[4, 32]"),
        ("$stride, 16, 16)", "$stride, 4, 32)"),
        ("16, 16, 16)", "4, 32, 8)"),
        ("cycles = 16", "cycles = 4"),
        ("inputs]\nbytes = 32K", "inputs]\nbytes = 2K"),
        ("weights]\nbytes = 256K", "weights]\nbytes = 4K"),
        ("totals]\nbytes = 128K", "totals]\nbytes = 8K"),
    ]
    target = edited_target(tmp_path, "simulator", *changes)
    assert counters_during(lambda: check_portable(name, [torch.int8], target))["matrix_cycles"] > 0


@pytest.mark.parametrize(
    ("target", "dtypes", "instruction"),
    [
        ("avx2", [torch.int8], "vpmaddwd"),
        ("avx512", [torch.int16], "vpmaddwd"),
        ("avx512_vnni", [torch.uint8, torch.int8], "vpdpbusd"),
        ("avx512_vnni", [torch.int8], "vpdpbusd"),
        ("avx512_bf16", [torch.bfloat16], "vdpbf16ps"),
    ],
)
def test_the_default_schedule_uses_dot_products(target, dtypes, instruction):
    if not runs_here("avx2"):
        pytest.skip("this C compiler is not for x86-64")
    arguments = operands([(96, 256), (256, 128)], *dtypes)
    function = PRODUCTS.product.on(target)
    flags = ["-O2", "-S", "-xc", "-", "-o-", "-march=cooperlake"]
    built = subprocess.run(
        ["cc", *flags], input=function.source(*arguments), capture_output=True, text=True, check=True
    )
    assert built.stdout.count(instruction) >= 12
    if runs_here(target):
        assert_agrees(function(*arguments), PRODUCTS.product.on("reference")(*arguments))


@each_product
@pytest.mark.parametrize("target", [None, "simulator"])
def test_frozen_weights_are_packed_once(name, target):
    function, (a, b), expected = case(name, torch.int8)
    assert_agrees(function.on(target).freeze(b=b)(a), expected)


def test_packed_weights_are_read_in_place():
    a, b = operands([(96, 256), (256, 128)], torch.uint8, torch.int8)
    (kernel,) = [k for k in PRODUCTS.product.on("avx512_vnni").freeze(b=b).explain(a).kernels if k.phase == "forward"]
    assert "use(" in kernel.schedule and "compute(" not in kernel.schedule


@pytest.mark.parametrize("target", [None, "simulator"])
def test_the_number_of_rows_may_change(target):
    function = einloom.compile("def f(a, b):\n    return a.astype(i32) @ b.astype(i32) + 1", target=target).f
    for rows in (40, 50, 3, 300):
        a, b = operands([(rows, 70), (70, 40)], torch.int8)
        assert_agrees(function(a, b), a.int() @ b.int() + 1)
