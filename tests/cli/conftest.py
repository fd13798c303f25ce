import json
import os
import subprocess
from pathlib import Path

import pytest

import einloom

# The command is built beside the folder that holds the Python package.
COMMAND = os.environ.get("EINLOOM_TEST_COMMAND") or str(Path(einloom.__file__).parents[2] / "einloom")

PROGRAMS = """
def layer(x, w):
    y[b, j] = relu(sum(x[b, k] * w[j, k]))
    return y

def same(x):
    return x

def step(w, g, rate):
    w -= rate * g
    return sum(g), 3

def lookup(table, ids):
    y[i] = table[ids[i]]
    return y

def clear(weights):
    for w in weights.values():
        w[...] = 0

def options(x, size: tuple, mode: str, negate: bool, dtype, bias=None):
    assert size == (3, 4) and mode == "mean" and bias is None
    return (-x if negate else x).astype(dtype)
"""


class Command:
    """Runs the command in a folder of its own, which holds ops.ein."""

    def __init__(self, folder):
        self.folder = folder
        # A sanitizer's report must not pass for the user's error.
        self.environment = os.environ | {
            "ASAN_OPTIONS": "exitcode=70:allocator_may_return_null=1",
            "UBSAN_OPTIONS": "exitcode=70",
            "LSAN_OPTIONS": f"print_suppressions=0:suppressions='{Path(__file__).with_name('leaks.txt')}'",
        }

    def start(self, *words, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "errors": "replace"}
        return subprocess.Popen([COMMAND, *words], cwd=self.folder, env=self.environment, **pipes, **options)

    def __call__(self, *words, status=0, **options):
        """Returns the output, or the error if one is expected."""
        process = self.start(*words, **options)
        output, error = process.communicate(timeout=120)
        assert process.returncode == status, error
        return error if status else output

    def json(self, *words):
        return json.loads(self(*words, "--json"))


@pytest.fixture
def command(tmp_path):
    (tmp_path / "ops.ein").write_text(PROGRAMS)
    return Command(tmp_path)
