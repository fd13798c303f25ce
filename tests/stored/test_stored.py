"""What users stored with each version of the formats still works. Each folder here is one version."""

import contextlib
import sqlite3
import subprocess
from pathlib import Path

import numpy as np
import pytest

import einloom

TEXT = """
def product(a, b):
    y[i, j] = sum(a[i, k] * b[k, j])
    return y
"""
A, B = (
    np.arange(64 * 96, dtype=np.float32).reshape(64, 96) % 7,
    np.arange(96 * 128, dtype=np.float32).reshape(96, 128) % 5,
)
pytestmark = pytest.mark.parametrize(
    "version", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: path.name
)


@pytest.mark.parametrize("name", ["cpu", "simulator", "grid"])
def test_a_target_and_a_schedule(version, name):
    product = einloom.compile(TEXT, target=version / f"{name}.target").product.with_schedule(version / "schedule.ein")
    assert "product" in [kernel.origin for kernel in product.explain(A, B).kernels]
    np.testing.assert_array_equal(product(A, B), A @ B)


def test_an_adapter_built_against_that_versions_header(version, tmp_path):
    subprocess.run(
        ["cc", "-shared", "-fPIC", f"-I{version}", version / "adapter.c", "-o", tmp_path / "tiny.so"], check=True
    )
    product = einloom.compile(TEXT, target=tmp_path / "tiny.so").product
    assert [kernel.kind for kernel in product.explain(A, B).kernels] == ["operator"]
    np.testing.assert_array_equal(product(A, B), A @ B)


def test_a_database(version, tmp_path, monkeypatch):
    with contextlib.closing(sqlite3.connect(tmp_path / "tuning.db")) as database:
        database.executescript((version / "database.sql").read_text())
    monkeypatch.setenv("EINLOOM_DB", str(tmp_path / "tuning.db"))
    product = einloom.compile(TEXT, target=version / "cpu.target").product.with_schedule(version / "open.ein")
    assert [kernel.tuning for kernel in product.explain(A, B).kernels] == ["tuned"]
    np.testing.assert_array_equal(product(A, B), A @ B)
