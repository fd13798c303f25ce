"""Each test plants one cause of slowness, which the report must name first. No test depends on a measured time."""

import re
from pathlib import Path

import numpy as np
import pytest

import einloom

TARGET = "version = 1\nname = eight\nextends = avx512_vnni\n[parallel thread]\ncount = 8\n"


def function_of(body, parameters="a, b"):
    Path("eight.target").write_text(TARGET)
    return einloom.compile(f"def f({parameters}):\n {body}", target="eight.target").f


def empty(*shape, dtype="float32"):
    return np.zeros(shape, dtype)


def assert_first(plan, cause, words):
    first = plan.suggestions[0]
    assert (first.cause, len(plan.suggestions) <= 3) == (cause, True), str(plan)
    assert words in first.why + first.change and first.statement and first.saved_share > 0.1, str(plan)
    opening = "\n".join(str(plan).splitlines()[:6])
    assert all(part in opening for part in (first.operator, first.why, first.change, "saves about"))
    assert first.operator in plan.html().partition("<svg")[0]


def causes(plan):
    return [suggestion.cause for suggestion in plan.suggestions]


def test_an_unused_instruction():
    a, b = empty(512, 512, dtype="uint8"), empty(512, 512, dtype="int8")
    plan = function_of("return a @ b.astype(f32)").explain(a.astype("float32"), b)
    assert_first(plan, "unused_instruction", "dot_u8_i8")
    assert "f32 peak" in plan.html() and "i8 (dot_u8_i8) peak, unused" in plan.html()
    mended = function_of("return a.astype(i32) @ b.astype(i32)").explain(a, b)
    assert "unused_instruction" not in causes(mended) and "i8 (dot_u8_i8) peak<" in mended.html()


def test_scalar_code():
    a, schedule = empty(512, 512), 'def rows():\n i, j = match("-> i j")\n bind(i)\n'
    function = function_of("y[i, j] = tanh(a[i, j] * b[j])\n return y")
    assert_first(function.with_schedule(schedule).explain(a, a[0].copy()), "scalar_code", "`rows`")
    assert not causes(function.explain(a, a[0].copy()))
    wide = empty(512, 512, dtype="float64")
    assert_first(function_of("return a ** b").explain(wide, wide.copy()), "scalar_code", "each lane")


def test_a_large_stored_tensor():
    function = function_of("wide = a @ b\n return max(wide, axis=0) @ wide.T + max(wide, axis=1) @ wide")
    assert_first(function.explain(empty(4096, 16), empty(16, 4096)), "stored_tensor", "`wide`")


def test_repacking():
    function, a, b = function_of("return a @ b"), empty(48, 2048), empty(2048, 2048)
    assert_first(function.explain(a, b), "repacking", "`b`")
    assert not any("`b`" in each.why for each in function.freeze(b=b).explain(a).suggestions)


def test_too_little_parallel_work():
    function = function_of("h = a[0]\n for t in range(a.shape[0]):\n  h = tanh(h @ b + a[t])\n return h")
    assert_first(function.explain(empty(2000, 2, 64), empty(64, 64)), "little_parallel_work", "1 of 8 threads")


def test_a_size_that_keeps_recompiling():
    function = function_of("return sum(a[: int(a.shape[0] / 3.3)])", "a")
    plans = [function.explain(empty(length)) for length in range(20, 26)]
    assert not causes(plans[0])
    assert_first(plans[-1], "recompiling", "the size of `a`")


def test_kernels_are_named_and_in_order_of_time():
    name = "a_very_long_name_" * 6
    plan = function_of(f"small = softmax(a[:8], 1)\n {name} = matmul(a, b)\n return small, {name}").explain(
        empty(512, 512), empty(512, 512)
    )
    assert plan.groups[0].name == "f32 product: matmul" and "= matmul(a, b)" in str(plan)
    shares = [int(share) for share in re.findall(r"B +(\d+)%", str(plan))]
    assert len(shares) > 1 and shares == sorted(shares, reverse=True)
    assert plan.seconds == pytest.approx(sum(plan.seconds * group.share for group in plan.groups))
