"""When a function is compiled again, and what reports say about it."""

import warnings

import numpy as np
import pytest
import torch

import einloom

TEXT = """
def affine(x, rate=1.0, shift: int = 0):
    return x * rate + shift

def gather(x, ids):
    y[e, d] = x[ids[e], d]
    return y

def unrolled(x):
    return stack([row for row in split(x, x.shape[0])])

def layer(x, w):
    y[b, j] = tanh(sum(x[b, k] * w[j, k]))
    return y

def clear(x):
    x[1:3] = 0

def reverse(x):
    x[...] = x[::-1]
"""


@pytest.fixture
def ops():
    return einloom.compile(TEXT)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def test_numbers_are_run_time_values_and_constants_are_not(ops, plans):
    assert ops.affine(ones(3), 2.0)[0] == 2 and plans()
    assert ops.affine(ones(3), rate=3.5)[0] == 3.5 and not plans()
    assert ops.affine(ones(3), 2.0, 1)[0] == 3 and plans()
    assert ops.affine(torch.ones(3), 4.0, shift=1)[0] == 5 and not plans()


def test_strides_count_only_on_axes_longer_than_one(ops, plans):
    ops.affine(ones(1, 4))
    assert plans()
    ops.affine(torch.ones(4, 1).T)
    ops.affine(torch.ones(3, 9)[1:2, :4])
    assert not plans()
    ops.affine(ones(1, 8)[:, ::2])
    assert plans()


def test_columns_of_one_matrix_do_not_count_as_overlapping(plans):
    assign = einloom.compile("def assign(to, source):\n    to[...] = source").assign
    assign(ones(3, 6)[:, :2], ones(3, 6)[:, 2:4])
    assert plans()
    x = np.arange(18, dtype=np.float32).reshape(3, 6)
    assign(x[:, 4:], x[:, 1:3])
    assert x[2].tolist() == [12, 13, 14, 15, 13, 14] and not plans()


def test_a_leading_size_compiles_once_more(ops, plans):
    planned = []
    for rows in [5, 7, 2, 33, 5, 1, 0, 100, 1]:
        x = np.arange(3.0 * rows).reshape(rows, 3)
        np.testing.assert_array_equal(ops.affine(x, 2.0), 2 * x)
        planned.append(plans())
    assert planned == [True, True, False, False, False, False, True, False, False]


def test_sizes_that_agreed_by_chance_part_again(ops, plans):
    planned = []
    for nodes, edges in [(4, 4), (5, 5), (6, 9), (7, 3), (8, 8)]:
        x, ids = np.arange(2.0 * nodes).reshape(nodes, 2), np.arange(edges) % nodes
        np.testing.assert_array_equal(ops.gather(x, ids), x[ids])
        planned.append(plans())
    assert planned == [True, True, True, False, False]


def test_a_size_that_must_be_constant_specialises(ops):
    for rows in (2, 3, 4):
        x = np.arange(2.0 * rows).reshape(rows, 2)
        np.testing.assert_array_equal(ops.unrolled.on("reference")(x), x[:, None])


def test_an_error_after_run_time_sizes_shows_real_ones():
    add = einloom.compile("def add(a: [N], b: [N]):\n    return a + b", target="reference").add
    for size in (3, 4, 5):
        assert add(ones(size), ones(size)).shape == (size,)
    with pytest.raises(einloom.Error, match="(?s)6.*7|7.*6"):
        add(ones(6), ones(7))


@pytest.mark.parametrize(
    ("arguments", "culprit"),
    [
        (lambda n: (ones(2), 1.0, n), "the constant `shift`"),
        (lambda n: (ones(*[2] + [1] * n),), "the number of axes of `x`"),
    ],
)
def test_one_warning_names_what_keeps_changing(ops, arguments, culprit):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        counts = []
        for n in range(20):
            ops.affine.on("reference")(*arguments(n))
            counts.append(len(caught))
    assert counts == [0] * 7 + [1] * 13
    assert culprit in str(caught[0].message) and caught[0].filename == __file__


def test_stats_count_compiled_kernels_but_not_cached_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("EINLOOM_CACHE", str(tmp_path))
    before = einloom.stats()["kernels_compiled"]
    einloom.compile(TEXT).affine.explain(ones(19))
    assert einloom.stats()["kernels_compiled"] == before
    for _ in range(2):
        einloom.compile(TEXT).affine(ones(19))
        assert einloom.stats()["kernels_compiled"] == before + 1


def test_a_failed_compile_can_be_retried(ops, tmp_path, monkeypatch):
    monkeypatch.setenv("EINLOOM_CODE", "c")
    monkeypatch.setenv("EINLOOM_CACHE", str(tmp_path))
    with monkeypatch.context() as broken:
        broken.setenv("CC", "no-such-compiler")
        with pytest.raises(einloom.Error, match="no-such-compiler"):
            ops.affine(ones(23), 2.0)
    assert ops.affine(ones(23), 2.0).tolist() == [2] * 23


def test_explain(ops):
    explanation = ops.layer.explain(ones(5, 7), w=ones(3, 7))
    assert [kernel.phase for kernel in explanation.kernels] == ["forward"]
    assert explanation.workspace_bytes == 0 and explanation.kernels[0].seconds is None
    assert 13 in [statement.line for statement in explanation.kernels[0].statements]
    assert "layer on" in str(explanation) and "<string>:13" in str(explanation)

    training = ops.layer.explain(torch.ones(5, 7), torch.ones(3, 7, requires_grad=True))
    assert {kernel.phase for kernel in training.kernels} == {"forward", "backward"}
    with pytest.raises(einloom.Error, match="interpreter"):
        ops.layer.on("reference").explain(ones(5, 7), ones(3, 7))


def test_explain_says_which_writes_are_in_place(ops):
    x = ones(8)
    (write,) = ops.clear.explain(x).writes
    assert (write.in_place, write.reader, write.statement.line) == (True, None, 17)
    (write,) = ops.reverse.explain(x).writes
    assert not write.in_place and "x[::-1]" in write.reader.text
    assert x.all()


def test_profile_times_every_kernel(ops):
    profile = ops.layer.profile(torch.ones(5, 7), torch.ones(3, 7, requires_grad=True))
    assert profile.kernels and all(isinstance(kernel.seconds, float) for kernel in profile.kernels)
    assert "time" in str(profile)


def test_source_is_headed_by_the_statements(ops):
    assert "sum(x[b, k] * w[j, k])" in ops.layer.source(ones(5, 7), ones(3, 7))
