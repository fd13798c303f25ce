import re
import textwrap
from pathlib import Path

import pytest
import torch
from schedule_support import assert_agrees, case, operands

import einloom

OPS = einloom.compile("""
def product(a, b):
    y[i, j] = sum(a[i, k] * b[k, j])
    return y

def renamed(left, right):
    out[row, column] = tanh(sum(left[row, step] * right[step, column]))
    return out

def triangle(a, b):
    y[i, j] = sum(a[i, k] * b[k, j] for k in range(i + 1))
    return y

def double(a, b):
    y[i, j] = 2 * a[i, j]
    return y

def scatter(a, b):
    ids = (b[0] > 0).astype(i64)
    a[ids[i], j] += b[i, j]

def layers(a, b):
    return softmax(layer_norm(a @ b, (a.shape[1],)), axis=1)
""")
LOOPS = {
    "product": 'i, j, k = match("i k, k j -> i j")',
    "triangle": "(i, j), (k,) = loops()",
    "double": "(i, j), _ = loops()",
    "scatter": "require(not kernel.is_regular); (i, j), _ = loops()",
}
SQUARES = operands([(40, 40), (40, 40)], torch.float32)
ROWS = """def rows():
    i, j, k = match("i k, k j -> i j")
    row = unroll(split(i, choice("rows", [4, 2])))
    reorder(i, j, k, row)
"""


def schedule_of(*lines):
    return "def mine():\n" + textwrap.indent("\n".join(lines), "    ") + "\n"


@pytest.mark.parametrize(
    ("name", "steps", "reason"),
    [
        ("double", "tyle(i)", "did you mean `tile`"),
        ("double", "split(i)", "factor"),
        ("double", "choice('tile size', [4, 8])", "the name of a choice is letters"),
        ("double", "split(8, i)", "needs a loop"),
        ("product", "spread(k)", "the trips of k write the same elements"),
        ("scatter", "spread(j)", "the trips of i write the same elements"),
        ("double", "spread(i, grain=0)", "the grain must be positive"),
        ("double", "spread(i); spread(split(i, 4))", "they must be of different indices"),
        ("double", "spread(i); bind(i)", "i is bound, so no loop of its index can be spread"),
        ("double", "spread(j); copy = unroll(split(j, 4))", "grain must hold all the trips of copy"),
        ("double", "spread(i); merge(i, j)", "merges come before"),
        ("double", "bind('z')", "there is no loop named z"),
        ("double", "bind(i); split(i, 4)", "i is already bound"),
        ("double", "bind(i, level=1)", "numbered from 0 to 0"),
        ("double", "bind(i, level='warp')", "no parallel level `warp`"),
        ("double", "split(j, 8); merge(i, j)", "merges come before"),
        ("product", "merge(j, k)", "only two reduced loops, or two that are not"),
        ("triangle", "merge(i, j)", "do not form a rectangle"),
        ("scatter", "merge(i, j)", "do not form a rectangle"),
        ("double", "split(i, 0)", "the factor must be positive"),
        ("double", "split(split(i, 8), 3)", "divide the trips"),
        ("double", "reorder(i, i)", "i is named twice"),
        ("double", "inner = split(i, 4); reorder(inner, i)", "inner depends on i"),
        ("triangle", "reorder(k, i, j)", "k depends on i"),
        ("product", "reorder(i, k, j)", "the reduced loop k is outside others"),
        ("product", "bind(k)", "the trips of k write the same elements"),
        ("scatter", "bind(j)", "write the same elements"),
        ("double", "bind(split(i, 4))", "depend on an outer loop"),
        ("double", "bind(j)", "parallel loops come first"),
        ("double", "unroll(j)", "split j first"),
        ("triangle", "unroll(split(i, 4))", "must run one at a time"),
        ("double", "vectorize(split(j, 5))", "a vector takes 8 or 4 consecutive values"),
        ("double", "lane = vectorize(split(i, 8))", "j is inside lane"),
        ("double", "unroll(split(j, 2048))", "unrolling makes more than 1024 copies"),
        ("product", "stage(2, before=i)", "the reduction has 2 operands"),
        ("triangle", "stage(0, before=j)", "nothing can be staged"),
        ("product", "stage(1, before=i, memory='shared')", "has no scratchpad `shared`"),
        ("product", "stage(1, before=i); bind(i)", "i must be serial to stage, prefetch or accumulate"),
        ("double", "accumulate(i)", "there is no reduction to accumulate"),
        ("product", "accumulate(k); accumulate(j)", "the totals are already kept at k"),
        ("product", "double_buffer(j)", "nothing is staged"),
        ("product", "use('dot_i61', i, j, k)", "did you mean `dot_i16`"),
        ("product", "use('dot_i16', split(i, 1), split(j, 8), split(k, 2))", "dot_i16 does not apply"),
        ("product", "match('i k, k j')", "a pattern needs `->`"),
        ("product", "split(i, 2); default()", "none can come before it"),
    ],
)
def test_an_illegal_step_is_refused_with_its_line(name, steps, reason):
    function = getattr(OPS, name).on("avx2")
    with pytest.raises(einloom.Error, match=rf"(?s)<schedule>:3:\d+: error: .*{re.escape(reason)}"):
        function.with_schedule(schedule_of(LOOPS[name], steps)).explain(*SQUARES)


def test_a_memory_that_would_overflow_is_named():
    steps = schedule_of(
        LOOPS["product"],
        "unit = split(i, 16), split(j, 16), split(k, 16)",
        "reorder(i, j, k, *unit); use('matrix', *unit); accumulate(k, memory='accumulator')",
        "stage(1, before=k, memory='weight')",
        "stage(0, before=i, memory='input')",
    )
    function = case("product", torch.int8)[0].on("simulator").with_schedule(steps)
    with pytest.raises(einloom.Error, match=r"6:5: error: the memory inputs would overflow: it needs 65536 bytes"):
        function.explain(*operands([(256, 256), (256, 256)], torch.int8))
    small = operands([(60, 50), (50, 40)], torch.int8)
    assert_agrees(function(*small), small[0].int() @ small[1].int())


def test_a_schedule_serves_any_names_sizes_and_epilogue():
    a, b = operands([(13, 7), (7, 29)], torch.float32)
    for function, expected in ((OPS.product, a @ b), (OPS.renamed, (a @ b).tanh())):
        assert [kernel.origin for kernel in function.with_schedule(ROWS).explain(a, b).kernels] == ["rows"]
        assert_agrees(function.with_schedule(ROWS)(a, b), expected)
    assert [kernel.origin for kernel in OPS.double.with_schedule(ROWS).explain(a, b).kernels] == [None]


@pytest.mark.parametrize("name", ["product", "triangle", "scatter", "layers"])
def test_printed_schedules_give_the_same_code(name):
    function = getattr(OPS, name)
    arguments = [torch.randn(200, 200, requires_grad=name == "layers") for _ in range(2)]
    text = function.schedule(*arguments)
    again = function.with_schedule(text)
    assert again.schedule(*arguments) == text
    first, second = function.explain(*arguments).kernels, again.explain(*arguments).kernels
    assert [kernel.hash for kernel in first] == [kernel.hash for kernel in second]
    assert all(kernel.origin for kernel in second)


def test_a_printed_schedule_can_be_edited():
    text = re.sub(r"(_copy = split\(., )\d+", r"\g<1>3", OPS.product.on("plain").schedule(*SQUARES))
    edited = OPS.product.on("plain").with_schedule(text)
    assert ", 3)" in text and edited.schedule(*SQUARES) == text
    assert_agrees(edited(*SQUARES), SQUARES[0] @ SQUARES[1])


def test_files_import_one_another_and_survive_other_changes(tmp_path):
    (tmp_path / "common.ein").write_text(ROWS)
    (tmp_path / "my file.ein").write_bytes(b"\xef\xbb\xbffrom common import rows\r\ndef mine():\r\n\trows()\r\n")
    function = OPS.product.with_schedule(tmp_path / "my file.ein").on("plain").freeze(b=SQUARES[1])
    assert function.explain(SQUARES[0]).kernels[-1].origin == "mine"
    assert_agrees(function(SQUARES[0]), SQUARES[0] @ SQUARES[1])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("# version = 2\n" + ROWS, "has version 2"),
        ("def helper(i):\n    bind(i)\n", "holds no schedule"),
        ("def mine(:\n", "<schedule>:1:"),
        ("missing.ein", "missing.ein"),
    ],
)
def test_a_bad_file_is_refused_at_once(given, message):
    with pytest.raises(einloom.Error, match=message):
        OPS.product.with_schedule(given)


def test_torch_compile_takes_a_schedule():
    with pytest.raises(Exception, match="write the same elements"):
        options = {"schedule": schedule_of(LOOPS["product"], "bind(k)")}
        torch.compile(torch.matmul, backend="einloom", options=options)(*SQUARES)


def test_the_documented_schedules_apply():
    page = (Path(__file__).parents[2] / "docs/schedules.md").read_text()
    examples = re.findall(r"```python\n(def .*?)```", page, re.DOTALL)
    assert examples
    a, b = operands([(100, 300), (300, 200)], torch.float32)
    for text in examples:
        function = OPS.product.with_schedule(text)
        assert function.explain(a, b).kernels[0].origin
        assert_agrees(function(a, b), a @ b)


@pytest.mark.parametrize(
    "own",
    [
        "def spread(loop):\n    return bind(loop)\n\n" + schedule_of(LOOPS["product"], "spread(i)"),
        schedule_of(LOOPS["product"], "spread = split(j, 4)", "unroll(spread)", "reorder(j, k, spread)", "bind(i)"),
    ],
    ids=["function", "loop"],
)
def test_a_files_own_name_hides_a_steps(own):
    scheduled = OPS.product.with_schedule(own)
    assert "bind(i)" in scheduled.schedule(*SQUARES)
    assert_agrees(scheduled(*SQUARES), OPS.product.on("reference")(*SQUARES))
