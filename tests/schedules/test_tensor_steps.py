"""Steps on tensors, which the default scheduler turns into loops for any machine."""

import re
from pathlib import Path

import pytest
import torch
from schedule_support import PRODUCTS, PRODUCTS_FILE, SHAPES, assert_agrees, case, operands

import einloom

ROOT = Path(__file__).parents[2]
STEPS = re.findall(r"^    (\w+\(.*?\))", (ROOT / "library/schedules/product.ein").read_text(), re.MULTILINE)
LARGE = [(512, 2048), (2048, 512)]


def schedule_of(*lines):
    return "def mine():\n" + "".join(f"    {line}\n" for line in lines)


def without(left_out):
    assert left_out in STEPS
    return [step for step in STEPS if step != left_out]


def loops_for(target, steps, dtype=torch.float32, shapes=LARGE):
    arguments = [torch.empty(shape, dtype=dtype) for shape in shapes]
    kernels = PRODUCTS.product.on(target).with_schedule(schedule_of(*steps)).explain(*arguments).kernels
    return next(kernel.schedule for kernel in kernels if kernel.origin == "mine")


@pytest.mark.parametrize("dtype", [torch.float32, torch.int8, torch.bfloat16], ids=str)
@pytest.mark.parametrize("target", ["plain", "avx2", "avx512_vnni", "simulator", "cuda_sm90", "opencl"])
def test_the_built_in_file_is_the_default(target, dtype):
    products = einloom.load(PRODUCTS_FILE, target=target)  # Other tests' calls would make the sizes general.
    for name, shapes in SHAPES.items():
        function, arguments = getattr(products, name), operands(shapes, dtype)
        assert function.with_schedule("product").schedule(*arguments) == function.schedule(*arguments)


@pytest.mark.parametrize(
    ("target", "dtype", "left_out", "effect"),
    [
        ("avx2", torch.float32, "innermost()", "vectorize"),
        ("avx2", torch.float32, 'tile_for("cores")', "spread"),
        ("avx2", torch.float32, 'keep("weight")', r"compute\(1"),
        ("cuda", torch.bfloat16, "innermost()", r"use\("),
        ("cuda", torch.float32, 'tile_for("threads")', r"_thread = split\(\w+, (?!1\))"),
        ("cuda", torch.float32, 'keep("input")', 'memory="input"'),
        ("cuda", torch.float32, "overlap()", "double_buffer"),
        ("simulator", torch.int8, "overlap()", "double_buffer"),
    ],
)
def test_a_step_that_is_left_out_has_no_effect(target, dtype, left_out, effect):
    assert re.search(effect, loops_for(target, STEPS, dtype))
    assert not re.search(effect, loops_for(target, without(left_out), dtype))


@pytest.mark.parametrize("target", ["avx2", "cuda"])
def test_sizes_are_limits(target):
    loops = loops_for(target, [*STEPS, 'tile_for("registers", rows=2, columns=1)', 'tile_for("memory", depth=4)'])
    assert {int(size) for size in re.findall(r"_copy = split\(\w+, (\d+)", loops)} <= {1, 2}
    assert re.search(r"_step = split\(\w+, 4\)", loops)


def test_a_kernel_that_is_no_product_takes_the_default():
    function = einloom.compile("def f(x):\n    return x.sum(1)").f.with_schedule("product")
    assert [kernel.origin for kernel in function.explain(torch.zeros(9, 70)).kernels] == [None]


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        (['tile_for("cache")'], 'needs "registers", "threads", "memory" or "cores"'),
        (['keep("bias")'], 'needs "input", "weight" or "accumulator"'),
        (['tile_for("memory", rows=0)'], "at least 1"),
        (['tile_for("cores", rows=2)'], "has no rows to set"),
        (["innermost()", "split(loops()[0][0], 2)"], "steps on tensors or steps on loops"),
        (without('tile_for("memory")'), 'add tile_for("memory")'),
        (without('keep("weight")'), 'add keep("weight")'),
    ],
)
def test_a_wrong_step_is_refused(steps, reason):
    with pytest.raises(einloom.Error, match=rf"(?s)<schedule>:\d+:\d+: error: .*{re.escape(reason)}"):
        loops_for("simulator", steps, torch.int8)


@pytest.mark.parametrize(("target", "dtype"), [(None, torch.float32), ("simulator", torch.int8)])
def test_small_tiles_give_the_same_results(target, dtype):
    function, arguments, expected = case("convolution", dtype)
    steps = schedule_of(*STEPS, 'tile_for("registers", rows=3, columns=1)', 'tile_for("memory", 2, 1, 5)')
    assert_agrees(function.on(target).with_schedule(steps)(*arguments), expected)


def test_a_vector_of_one_lane_is_plain_code():
    function, arguments, expected = case("product", torch.float32)
    example = re.search(r"def blocked_product.*?(?=```)", (ROOT / "docs/schedules.md").read_text(), re.DOTALL)[0]
    scheduled = function.on("simulator").with_schedule(example)
    assert [kernel.origin for kernel in scheduled.explain(*arguments).kernels if kernel.origin] == ["blocked_product"]
    assert_agrees(scheduled(*arguments), expected)
