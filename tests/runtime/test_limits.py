"""Very large programs and tensors work, and what is larger still is refused within caps on memory and time."""

import subprocess
import sys

import numpy as np
import pytest

import einloom

CAPPED = """
import resource, sys
import numpy as np
import einloom

resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
try:
    einloom.compile(sys.stdin.read()).f.explain(np.ones(4, "f4"))
except einloom.Error as error:
    print(str(error)[:300])
"""
DOUBLING = "".join(f"def g{n}(x): return g{n + 1}(g{n + 1}(x))\n" for n in range(60)) + "def g60(x): return x + 1\n"
TOO_MUCH = {
    "source": ("def f(x):\n" + "    x = x + 1\n" * 1_300_000, "the limit is 16 MiB"),
    "inlining": (DOUBLING + "def f(x): return g0(x)", "too large"),
    "recursion": ("def f(x): return f(x) + f(x)", "more than 200"),
    "unrolling": ("def f(x): return [x + n + m for n in [0] * 10**5 for m in [0] * 10**5]", "too large"),
    "list": ("def f(x): return [x] * 10**12", "too large"),
    "doubled list": ("def f(x):\n    a = [x]\n" + "    a = a + a\n" * 60, "too large"),
    "nested list": ("def f(x):\n    a = [x]\n" + "    a = [a, a]\n" * 60 + "    return a", "too large"),
    "doubled text": ("def f(x):\n    a = 'a'\n" + "    a = f'{a}{a}'\n" * 60, "too large"),
    "rank": ("def f(x): return x.reshape([1] * 40 + [4])", "32"),
    "elements": ("def f(x): return zeros((10**9, 10**9)) + x[0]", "elements"),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_too_much_is_refused(name):
    text, message = TOO_MUCH[name]
    done = subprocess.run([sys.executable, "-c", CAPPED], input=text, capture_output=True, text=True)
    assert done.returncode == 0 and message in done.stdout, done


def test_a_long_chain_is_cut_into_bounded_stages():
    text = "def f(x, y):\n" + "".join(f"    x = tanh(x * {n % 7} + y)\n" for n in range(1500)) + "    return x"
    schedules = einloom.compile(text).f.schedule(np.ones(64, "f4"), np.ones(64, "f4"))
    assert 3 <= schedules.count("def ") <= 8


@pytest.fixture(scope="module")
def huge():
    """Its pages are never written, but for a few, so it takes almost no memory."""
    x = np.zeros((2**16 + 3, 2**15 + 1), np.uint8)
    x[0, 1], x[-2, 5], x[-1, -1] = 1, 2, 7
    return x


HUGE = """
def total(x): return sum(x.astype(i32)), argmax(x.reshape(-1))
def columns(x): return max(x, axis=0)
def look_up(x, at): return x.reshape(-1)[at], x[::-4096, 5]
def write(x, n): x[n, ::2] += x[n + 1, ::-2]
def plus_one(x): return x + 1
"""


def test_a_tensor_of_more_than_2_to_the_31_elements(huge):
    ops = einloom.compile(HUGE)
    assert ops.total(huge) == (10, huge.size - 1)
    np.testing.assert_array_equal(ops.columns(huge), huge[[0, -2, -1]].max(0))
    found, strided = ops.look_up(huge[:-1], np.array([1, huge[:-2].size + 5] * 20))
    assert found.tolist() == [1, 2] * 20 and strided.tolist() == huge[:-1][::-4096, 5].tolist()
    ops.write(huge, len(huge) - 2)
    assert huge[-2, :6].tolist() == [7, 0, 0, 0, 0, 2]
    result = ops.plus_one(huge)
    np.testing.assert_array_equal(result[[0, 2**15, -2, -1]], huge[[0, 2**15, -2, -1]] + 1)
