"""The products that schedules are tried on, and target files made from the shipped ones."""

import functools
import os
import subprocess
from pathlib import Path

import torch

import einloom

COMMAND = os.environ.get("EINLOOM_TEST_COMMAND") or str(Path(einloom.__file__).parents[2] / "einloom")
PRODUCTS_FILE = Path(__file__).parent / "products.ein"
PRODUCTS = einloom.load(PRODUCTS_FILE)
SHAPES = {
    "product": [(70, 150), (150, 90)],
    "batched": [(3, 20, 64), (3, 48, 64)],
    "convolution": [(2, 20, 9, 11), (24, 20, 3, 3)],
    "capsule": [(2, 5, 7, 7, 4, 4), (8, 5, 3, 3, 4, 4)],
}


def operands(shapes, *dtypes):
    source = torch.Generator().manual_seed(0)
    return [
        torch.randn(shape, generator=source).to(dtype)
        if dtype.is_floating_point
        else torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max + 1, shape, generator=source, dtype=dtype)
        for shape, dtype in zip(shapes, dtypes * 2, strict=False)
    ]


@functools.cache
def case(name, *dtypes):
    """A function, its arguments, and what the interpreter gives."""
    function, arguments = getattr(PRODUCTS, name), operands(SHAPES[name], *dtypes)
    return function, arguments, function.on("reference")(*arguments)


def assert_agrees(actual, expected):
    tolerance = {"rtol": 1e-4, "atol": 1e-4} if expected.is_floating_point() else {}
    torch.testing.assert_close(actual, expected, **tolerance)


@functools.cache
def description(target):
    return subprocess.run([COMMAND, "targets", target], capture_output=True, text=True, check=True).stdout


def runs_here(target):
    return "cannot run it" not in description(target)


def edited_target(folder, target, *changes):
    text = description(target)
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (folder / "edited.target").write_text(text)
    return folder / "edited.target"


def counters_during(work):
    before = einloom.stats()["devices"].get("simulator", {})
    work()
    return {name: value - before.get(name, 0) for name, value in einloom.stats()["devices"]["simulator"].items()}
