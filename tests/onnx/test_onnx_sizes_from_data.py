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

# As torchvision exports its suppression: only if there are boxes, and with more work on what is kept.
GUARDED = """test (float[N, 4] boxes, float[N] scores) => (float[] kept) <float least = {0.5}, int64[1] zero = {0},
    int64[1] two = {2}, int64[2] front = {0, 1}, int64[1] most = {99}, float[1] overlap = {0.1}, int64[1] one = {1}> {
    passes = Greater(scores, least)
    good = Compress<axis = 0>(boxes, passes)
    best = Compress(scores, passes)
    count = Size(best)
    is_empty = Equal(count, zero)
    order = If(is_empty) <
        then_branch = none () => (int64[] empty) { empty = ConstantOfShape<value = int64[1] {0}>(zero) },
        else_branch = some () => (int64[] column) {
            all_boxes = Unsqueeze(good, zero)
            all_scores = Unsqueeze(best, front)
            rows = NonMaxSuppression(all_boxes, all_scores, most, overlap)
            last = Gather<axis = 1>(rows, two)
            column = Squeeze(last, one) }>
    chosen = Gather(good, order)
    length = Shape(order)
    half = Div(length, two)
    kept = Slice(chosen, zero, half) }"""
BRANCHES = """test (float[M, 3] x) => (float[] y) <float zero = {0}, int64[1] flat = {-1}> {
    total = ReduceSum<keepdims = 0>(x)
    is_positive = Greater(total, zero)
    y = If(is_positive) <then_branch = found () => (float[] values) {
            flags = Greater(x, zero)
            places = NonZero(flags)
            rows = Transpose(places)
            values = GatherND(x, rows) },
        else_branch = distinct () => (float[] codes) {
            whole = Round(x)
            firsts, a, b, counts = Unique<sorted = 0>(whole)
            weights = Cast<to = 1>(counts)
            codes = Mul(firsts, weights) }> }"""
TRIPS = """test (float[3, N] x) => (float[] y) <float zero = {0}, int64 trips = {3}, float[1] start = {7}> {
    y = Loop(trips, , start) <body = row (int64 n, bool going, float[] before) => (bool goes_on, float[] after) {
        goes_on = Identity(going)
        values = Gather(x, n)
        flags = Greater(values, zero)
        picked = Compress(values, flags)
        after = Concat<axis = 0>(before, picked) }> }"""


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


def test_suppression_inside_a_branch(target):
    feeds = [
        {"boxes": floats(count, 4), "scores": floats(count) + shift} for count, shift in [(40, 1), (9, -9), (30, 0)]
    ]
    assert_matches_onnx_runtime(parse(GUARDED), *feeds, target=target)


def test_branches_that_find_different_lengths(target):
    feeds = [{"x": floats(rows, 3) + shift} for rows, shift in [(9, 1), (9, -1), (5, 1), (6, -1)]]
    assert_matches_onnx_runtime(parse(BRANCHES), *feeds, target=target)


def test_a_selection_in_each_trip(target):
    assert_matches_onnx_runtime(parse(TRIPS), {"x": floats(3, 5)}, {"x": floats(3, 11)}, target=target)


def test_main_says_how_to_run_the_parts(tmp_path):
    onnx.save(parse(SELECTION), tmp_path / "model.onnx")
    with pytest.raises(einloom.Error, match="call the parts in turn"):
        einloom.load(tmp_path / "model.onnx").main(floats(2, 3))
