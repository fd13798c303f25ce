"""Any number of threads gives the same bits, from the same compiled kernels."""

import json
import os
import subprocess
import sys

import pytest

PROGRAMS = """
def total(x):
    return sum(x), sum(x, axis=0), sum(x * x, axis=1), max(x, axis=0)

def products(a, b):
    return gelu(a @ b), a.T @ a, b.T @ a.T

def deep(a, b):
    return a.T @ b

def quantised(a, b):
    p, q = (4 * a).astype(i8), (4 * b).astype(i8)
    y[i, j] = sum(p[i, k].astype(i32) * q[k, j].astype(i32))
    return y

def attend(q, k):
    return softmax(q @ k.T, axis=1) @ k

def training_step(x, w, scale):
    y = conv2d(x, w, padding=1)
    centred = y - mean(y, axis=(0, 2, 3), keepdims=True)
    loss = sum(tanh(centred * scale))
    return loss, *grad(loss, (x, w, scale))

def recurrence(x, w):
    h = x[0]
    for t in range(len(x)):
        h = tanh(h @ w / 16 + x[t]) / (1 + abs(sum(h[0, :4])))
    return h
"""

CALLS = [
    ("total", (3000, 201)),
    ("total", (2711, 201)),  # From here on, the leading size is known only at run time.
    ("total", (5, 201)),
    ("products", (203, 130), (130, 333)),
    ("products", (97, 130), (130, 333)),
    ("deep", (5000, 24), (5000, 40)),
    ("quantised", (150, 256), (256, 200)),
    ("attend", (300, 32), (260, 32)),
    ("training_step", (5, 16, 19, 19), (40, 16, 3, 3), (40, 1, 1)),
    ("recurrence", (20, 24, 256), (256, 256)),
]

SCRIPT = f"""
import hashlib, json, os
import numpy as np
import einloom

module, digests = einloom.compile({PROGRAMS!r}), []
before = len(os.listdir("/proc/self/task"))
most = before
for name, *shapes in {CALLS!r}:
    arguments = [np.random.default_rng(shape).standard_normal(shape, "f4") for shape in shapes]
    results = getattr(module, name)(*arguments)
    results = results if isinstance(results, tuple) else (results,)
    digests.append(hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in results)).hexdigest())
    most = max(most, len(os.listdir("/proc/self/task")))
print(json.dumps([digests, most - before + 1]))
"""


def run_on(threads, cache):
    """Returns a digest of each call's results, the most threads that ran, and the kernels in the cache."""
    settings = {"OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1", "EINLOOM_CACHE": str(cache)}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=os.environ | settings, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return *json.loads(done.stdout), sorted(cache.rglob("*"))


@pytest.fixture(scope="module")
def on_one_thread(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    return cache, *run_on(1, cache)


@pytest.mark.parametrize("threads", [2, 3, 16, 64])
def test_the_same_bits_and_the_same_kernels_as_one_thread(on_one_thread, threads):
    cache, digests, _, kernels = on_one_thread
    assert kernels
    assert run_on(threads, cache) == (digests, threads, kernels)
