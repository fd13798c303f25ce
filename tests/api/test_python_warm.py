"""Cached images, and the plans that a function keeps. A function that is compiled anew has only the disk to go on."""

import functools
import gc
import threading

import numpy as np
import pytest
import torch

import einloom

TEXT = """
def mixed(x, w, ids, step, power: int):
    x[0] = 0
    picked[i] = x[1, ids[i]]
    return {"y": (x @ w) ** power, "picked": picked, "rest": x[1:, ::-1], "next": step + x.shape[0]}

def scaled(x, w, scale):
    return (x @ w) / scale

def two(x, y):
    return sqrt(x), x * y

def shift(a, b):
    a[...] = b + 1

def pairs(x):
    return sum(x.reshape(-1, 2), axis=1) if x.shape[0] % 2 == 0 else -x

def layer(x, w, times: int):
    return tanh(x @ w) * times

def chain(x, weights, order: tuple):
    for n in order:
        x = tanh(x @ weights[n])
    return x
"""
SCHEDULE = 'def rows():\n    i, j, k = match("i k, k j -> i j")\n    reorder(i, j, k)\n'


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


def fresh(name, text=TEXT, path=None):
    if path:
        path.write_text(text)
    return getattr(einloom.load(path) if path else einloom.compile(text), name)


@pytest.fixture
def plans(tmp_path, monkeypatch):
    """Returns a function that counts the plans made since it was last asked."""
    monkeypatch.setenv("EINLOOM_CACHE", str(tmp_path / "cache"))
    counts = [einloom.stats()["plans_made"]]

    def made():
        counts.append(einloom.stats()["plans_made"])
        return counts[-1] - counts[-2]

    return made


def test_a_warm_call_gives_all_that_a_cold_one_does(plans, tmp_path, monkeypatch):
    def call(function, last_id=2, step=7):
        x = floats(3, 4)
        return function(x, floats(4, 5), np.int32([0, last_id]), step, 2) | {"x": x}

    cold = fresh("mixed")
    call(cold, step=1)
    expected = call(cold)
    assert plans() == 1
    monkeypatch.setenv("CC", str(tmp_path / "no compiler"))
    warm = fresh("mixed", path=tmp_path / "moved.ein")
    results = call(warm)
    np.testing.assert_equal(results, expected)
    assert np.shares_memory(results["rest"], results["x"])
    with pytest.raises(einloom.Error, match=r"moved.ein:4:\d+: error: .*\b9\b"):
        call(warm, last_id=9)
    assert plans() == 0
    arguments = floats(3, 4), floats(4, 5), np.int32([0, 1]), 7, 2
    assert warm.schedule(*arguments) == cold.schedule(*arguments)
    monkeypatch.setenv("EINLOOM_DUMP", str(tmp_path / "dump"))
    call(fresh("mixed"))
    assert plans() == 1 and list((tmp_path / "dump").iterdir())


def test_whatever_can_change_a_plan_is_a_miss(plans, tmp_path):
    x, w = floats(3, 4), floats(4, 5)

    def with_import(body):
        (tmp_path / "other.ein").write_text(f"def last(y): return {body}")
        text = "from other import last\ndef layer(x, w, times: int): return last(tanh(x @ w) * times)"
        return fresh("layer", text, tmp_path / "main.ein")

    changes = [
        (lambda: fresh("layer"), x, 2, 1),
        (lambda: fresh("layer"), x, 3, 1),
        (lambda: fresh("layer"), np.asfortranarray(x), 2, 1),
        (lambda: fresh("layer", TEXT.replace("* times", "* -times")), x, 2, -1),
        (lambda: fresh("layer").with_fast_math(), x, 2, 1),
        (lambda: fresh("layer").with_schedule(SCHEDULE), x, 2, 1),
        (lambda: fresh("layer").on("plain"), x, 2, 1),
        (lambda: with_import("y"), x, 2, 1),
        (lambda: with_import("-y"), x, 2, -1),
    ]
    for is_cold in (True, False):
        for make, given, times, sign in changes:
            np.testing.assert_allclose(make()(given, w, times), sign * np.tanh(x @ w) * times, atol=1e-5)
            assert plans() == is_cold


def test_a_plan_that_relies_on_frozen_values_serves_only_those(plans):
    x, w = abs(floats(8, 16)), np.ones((16, 16), "float32")
    w[0] = -0.01  # Divided by 0, these would give infinities of both signs.
    for scale, is_cold in [(2, True), (0, True), (2, False), (0, False)]:
        result = fresh("scaled").freeze(w=w, scale=np.full(16, scale, "float32"))(x)
        np.testing.assert_allclose(result, x @ w / scale if scale else np.inf, rtol=1e-5)
        assert plans() == is_cold
    for factor, is_cold in [(1, True), (3, False)]:
        result = fresh("layer").freeze(w=w * factor / 16)(x, 1)
        np.testing.assert_allclose(result, np.tanh(x @ w * factor / 16), rtol=1e-5)
        assert plans() == is_cold


def test_backward_passes_start_warm_for_each_choice_of_seeds(plans):
    for is_cold in (True, False):
        two = fresh("two")
        for _ in range(3):
            x, y = torch.zeros(4, requires_grad=True), torch.arange(4.0, requires_grad=True)
            two(x, y)[1].sum().backward()
            assert x.grad.tolist() == [0, 1, 2, 3] and y.grad.tolist() == [0] * 4
        assert bool(plans()) == is_cold


def test_arguments_that_overlap_take_no_plan_for_those_that_do_not(plans):
    for is_cold in (True, False):
        apart, shared = np.zeros(6), np.arange(7.0)
        fresh("shift")(apart, np.arange(6.0))
        fresh("shift")(shared[1:], shared[:-1])
        assert apart.tolist() == shared[1:].tolist() == [1, 2, 3, 4, 5, 6]
        assert plans() == 2 * is_cold


def test_a_plan_for_run_time_sizes_serves_like_ones_that_pass_its_guards(plans, tmp_path, monkeypatch):
    def check(length):
        x = floats(length)
        expected = -x if length % 2 else x.reshape(-1, 2).sum(1)
        np.testing.assert_array_equal(fresh("pairs").with_dynamic(x=0)(x), expected)
        return plans()

    monkeypatch.setenv("EINLOOM_CODE", "c")  # Machine code can always be made anew.
    assert [check(length) for length in (21, 21, 19, 20, 30, 21, 200)] == [1, 0, 0, 1, 0, 0, 1]
    monkeypatch.setenv("CC", str(tmp_path / "no compiler"))
    assert check(5000) == 0


def test_plans_share_their_packed_weights_and_make_only_the_rest():
    x, weights = floats(24, 128), [floats(3, 128, 128)[n] / 11 for n in range(3)]
    chain = fresh("chain").freeze(weights=weights)
    gc.collect()
    before, held = einloom.stats()["prepared_bytes"], []
    for order in [(0,), (1, 0), (0, 1), (2, 0, 1)]:
        expected = functools.reduce(lambda y, n: np.tanh(y @ weights[n]), order, x)
        np.testing.assert_allclose(chain(x, order), expected, atol=1e-4)
        held.append((einloom.stats()["prepared_bytes"] - before) // weights[0].nbytes)
    assert held == [1, 2, 2, 3]
    del chain
    assert einloom.stats()["prepared_bytes"] == before


@pytest.mark.filterwarnings("ignore:.*has been specialised")
def test_the_stalest_plan_goes_but_outlasts_its_backward_pass(plans, tmp_path):
    cube = fresh("cube", "def cube(x, label: int): return x * x * x")
    x = torch.arange(3.0, requires_grad=True)
    pending, plain = cube(x, 0), floats(3)
    for label in range(1, 70):
        cube(plain, label)
        cube(plain, 1)
    assert plans() == 70
    pending.sum().backward()
    assert x.grad.tolist() == [0, 3, 12]
    for path in tmp_path.glob("cache/*/image_*"):
        path.unlink()
    assert [(cube(plain, label), plans())[1] for label in (1, 69, 8, 2)] == [0, 0, 0, 1]


@pytest.mark.filterwarnings("ignore:.*has been specialised")
def test_threads_can_call_while_plans_go():
    add = fresh("add", "def add(x, n: int): return x + n").on("reference")
    wrong = []

    def call_many(seed):
        numbers = np.random.default_rng(seed).integers(0, 100, 1500).tolist()
        wrong.extend(n for n in numbers if add(np.zeros(300), n)[-1] != n)

    threads = [threading.Thread(target=call_many, args=[seed]) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong
