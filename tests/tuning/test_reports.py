import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import einloom

TEXT = """
def network(x, first, second, third, tag="</pre><script>alert(1)</script>"):
    for w in (first, second):
        x = tanh(x @ w) if tag != "</pre><script>alert(1)</script>&" else x
    for _ in range(5):
        x = x[::-1] * 0.5
    return (x @ third).T + 1
"""
SHAPES = {"x": (512, 256), "first": (256, 256), "second": (256, 256), "third": (256, 8)}
INPUTS = ["ops.ein", *(f"{name}=f32[{rows},{columns}]" for name, (rows, columns) in SHAPES.items())]
ARRAYS = [np.ones(shape, "float32") / 64 for shape in SHAPES.values()]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def test_a_profile_accounts_for_every_kernel():
    profile = einloom.compile(TEXT).network.profile(*ARRAYS)
    assert sorted(number for group in profile.groups for number in group.kernels) == list(range(len(profile.kernels)))
    assert sum(group.share for group in profile.groups) == pytest.approx(1)
    assert all(kernel.floor_seconds > 0 and kernel.loops and kernel.expression for kernel in profile.kernels)
    assert {kernel.launches for kernel in profile.kernels} == {1, 5}
    events = [event for event in json.loads(profile.trace())["traceEvents"] if event["ph"] == "X"]
    assert len(events) == sum(kernel.launches for kernel in profile.kernels)
    assert profile.seconds == pytest.approx(sum(kernel.seconds for kernel in profile.kernels))
    assert str(profile).splitlines()[1].startswith("Its kernels take")


def test_the_starting_schedule_serves_the_first_group(command):
    Path("ops.ein").write_text(TEXT)
    before = command("explain", *INPUTS, "--starter", "mine.ein")
    assert before["groups"][0]["limit"] == "arithmetic" and "choice(" in Path("mine.ein").read_text()
    after = command("explain", *INPUTS, "--schedule", "mine.ein")
    assert all(after["kernels"][number]["origin"] == "group_0" for number in before["groups"][0]["kernels"])
    assert "may hold your edits" in command("explain", *INPUTS, "--starter", "mine.ein", status=1)["error"]


def test_the_page_stands_alone_and_keeps_text_as_text(command):
    Path("ops.ein").write_text(TEXT)
    command("bench", *INPUTS, "--seconds", "0.01", "--html", "page.html", "--gradients", "first")
    page = Page(Path("page.html").read_text())
    assert "circle" in page.tags and "script" not in page.tags and "<script>alert(1)</script>&" in page.text
    assert all(link.startswith("#") for link in page.links)


@pytest.mark.parametrize("name", ["softmax(x, axis=1)", "sum(x, axis=0)", "x.T + 1", "max_pool2d(x[None, None], 3)"])
def test_the_streaming_schedule_agrees_with_the_default(name):
    function, x = einloom.compile(f"def f(x):\n    return {name}").f, np.random.default_rng(0).random((1500, 300), "f")
    assert all(kernel.origin == "streaming" for kernel in function.with_schedule("streaming").explain(x).kernels)
    np.testing.assert_allclose(function.with_schedule("streaming")(x), function(x), rtol=1e-5)


@pytest.mark.parametrize(
    ("body", "name", "reason"),
    [
        ("wide = x @ x.T\n return wide @ wide", "wide", "reduction"),
        (
            "rows = zeros((512, 512))\n for t in range(1, 512):\n  rows[t] = rows[t - 1] + x[:, 0]\n return rows @ x",
            "rows",
            "loop",
        ),
    ],
)
def test_the_largest_stored_tensor_is_named_with_its_reason(body, name, reason):
    plan = einloom.compile(f"def f(x):\n {body}").f.explain(np.ones((512, 8), "float32"))
    largest = plan.largest
    assert (largest.name, largest.dtype, np.prod(largest.shape), largest.bytes) == (name, "f32", 512 * 512, 2**20)
    assert largest.writer < largest.reader and largest.reason in str(plan) and largest.reason in Page(plan.html()).text
    assert reason in largest.reason
    assert einloom.compile("def f(x): return x + 1").f.explain(ARRAYS[0]).largest is None
