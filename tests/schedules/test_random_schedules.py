"""Seeded random schedules. Each is refused or agrees with the interpreter. SEEDS=N in the environment runs more."""

import os

import pytest
import torch
from random_schedules import CASES, INSTRUCTION, THREADS, VECTORS, scheduled
from schedule_support import PRODUCTS, assert_agrees, operands

import einloom

SEEDS = int(os.environ.get("SEEDS", 12))


def check(function, arguments, steps, seed):
    """Returns whether the schedule was legal."""
    function = scheduled(function, steps, seed)
    try:
        applies = any(kernel.origin for kernel in function.explain(*arguments).kernels)
    except einloom.Error as error:
        assert str(error).startswith("<schedule>:") or "could overflow" in str(error)
        return False
    assert_agrees(function(*arguments), function.on("reference")(*arguments))
    return applies


@pytest.mark.parametrize(("function", "shapes"), CASES, ids=lambda x: getattr(x, "__name__", ""))
def test_vectors(function, shapes):
    arguments = operands(shapes, torch.float32)
    assert sum(check(function, arguments, VECTORS, seed) for seed in range(SEEDS)) >= SEEDS // 4


@pytest.mark.parametrize(("function", "shapes"), CASES, ids=lambda x: getattr(x, "__name__", ""))
def test_threads(function, shapes):
    arguments = operands(shapes, torch.float32)
    assert sum(check(function.on("opencl"), arguments, THREADS, seed) for seed in range(SEEDS // 2)) >= 1


@pytest.mark.parametrize("target", [None, "simulator"])
@pytest.mark.parametrize(("function", "shapes"), CASES[:4], ids=lambda x: getattr(x, "__name__", ""))
def test_instructions(function, shapes, target):
    arguments = operands(shapes, torch.int8)
    if "use(" not in PRODUCTS.product.on(target).schedule(*operands([(64, 64)] * 2, torch.int8)):
        pytest.skip("this processor has no tensor instruction")
    assert sum(check(function.on(target), arguments, INSTRUCTION, seed) for seed in range(2 * SEEDS)) >= SEEDS // 6
