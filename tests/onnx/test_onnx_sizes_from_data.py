"""Models in which data decides a size, against ONNX Runtime."""

import numpy
import onnx
import pytest
from onnx_judge import assert_matches_onnx_runtime, floats, parse

import einloom

SPEECH = """test (float[1, T] x) => (float[] y, int32[] frames) <float zero = {0}, int32 start = {0}, int32 step = {1},
    int64[1] first = {0}, int64[1] last = {1}> {
    durations = Ceil(x)
    positive = Max(durations, zero)
    total = ReduceSum<keepdims = 0>(positive)
    length = Cast<to = 6>(total)
    frames = Range(start, length, step)
    times = Cast<to = 1>(frames)
    column = Unsqueeze(times, last)
    grid = Add(column, x)
    shape = Shape(x)
    end = Gather(shape, last)
    y = Slice(grid, first, end) }"""
DETECTOR = """test (float[2, N, 4] boxes, float[2, 3, N] scores) => (int64[] chosen, float[] kept)
    <int64[1] most = {5}, float[1] overlap = {0.1}, float[1] least = {0.5}> {
    chosen = NonMaxSuppression(boxes, scores, most, overlap, least)
    kept = GatherND(scores, chosen) }"""
SELECTION = """test (float[M, 3] x) => (int64[] places, float[] values, float[] y, int64[] a, int64[] b, int64[] c)
    <float zero = {0}> {
    flags = Greater(x, zero)
    places = NonZero(flags)
    rows = Transpose(places)
    values = GatherND(x, rows)
    whole = Round(values)
    y, a, b, c = Unique<sorted = 0>(whole) }"""


def test_a_length_that_is_computed(target):
    feeds = [{"x": 3 * floats(1, length)} for length in (6, 9, 20)] + [{"x": -abs(floats(1, 4))}]
    assert_matches_onnx_runtime(parse(SPEECH), *feeds, target=target)


def test_new_lengths_compile_nothing():
    session = einloom.onnx.InferenceSession(parse(SPEECH))
    counts = []
    for length in range(10, 20):
        assert len(session.run(None, {"x": numpy.full((1, length), 2, "float32")})[1]) == 2 * length
        counts.append(einloom.stats()["kernels_compiled"])
    assert counts[1] == counts[-1]


def test_a_detectors_post_processing(target):
    feeds = [
        {"boxes": floats(2, count, 4), "scores": floats(2, 3, count) + shift} for count, shift in [(40, 0), (40, -9)]
    ]
    assert_matches_onnx_runtime(parse(DETECTOR), *feeds, target=target)


def test_one_selection_after_another():
    assert_matches_onnx_runtime(
        parse(SELECTION), {"x": 2 * floats(9, 3)}, {"x": -abs(floats(2, 3))}, {"x": floats(0, 3)}
    )


def test_main_says_how_to_run_the_parts(tmp_path):
    onnx.save(parse(SELECTION), tmp_path / "model.onnx")
    with pytest.raises(einloom.Error, match="call the parts in turn"):
        einloom.load(tmp_path / "model.onnx").main(floats(2, 3))
