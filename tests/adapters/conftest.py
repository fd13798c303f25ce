import functools
import json
import os
import subprocess
from pathlib import Path

import pytest

import einloom

ROOT = Path(__file__).parents[2]
PRODUCT = """def product(c, a: [I, K], b):
    assert K != 13, "it is superstitious"
    c[i, j] = sum(a[i, k] * b[k, j])
"""


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """Builds toy.c as a vendor would, with nothing but the public headers, and returns its path."""

    @functools.cache
    def build(fault="", kernels=False, meaning=PRODUCT, strides=0, name="toy", maps="", seconds=""):
        path = tmp_path_factory.mktemp("adapter") / f"{name}.so"
        flags = [f'-DTOY_FAULT="{fault}"', f'-DTOY_NAME="{name}"', f"-DTOY_STRIDES={strides}"]
        flags += ["-DTOY_KERNELS"] * kernels + [f"-DTOY_MEANING={json.dumps(meaning)}"] * bool(meaning)
        flags += [f"-DTOY_MAPS={json.dumps(maps)}"] * bool(maps) + [f"-DTOY_SECONDS={seconds}"] * bool(seconds)
        source = Path(__file__).with_name("toy.c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", f"-I{ROOT}/include", *flags, source, "-o", path], check=True)
        return str(path)

    return build


@pytest.fixture(scope="session")
def command():
    def run(*words, status=0, **environment):
        path = Path(einloom.__file__).parents[2] / "einloom"
        done = subprocess.run([path, *words, "--json"], env=os.environ | environment, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)

    return run


@pytest.fixture(scope="session")
def onednn(command):
    if "onednn" not in [target["name"] for target in command("targets")["targets"]]:
        pytest.skip("oneDNN 2 is not installed")
    return "onednn"
