"""A quick sample of the programs that search.py runs by the thousand."""

import pytest
import random_sizes
from random_generator import FAMILIES, generate
from random_program import fault, shrink


def check(program, target):
    assert not (found := fault(program, target)), f"{found}\n{program}"


@pytest.mark.parametrize("family", FAMILIES)
def test_reference_agrees_with_numpy(family):
    for seed in range(200):
        check(generate(family, seed), "reference")


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(15))
def test_compiled_code_agrees_with_numpy(family, seed):
    check(generate(family, seed, is_large=seed % 5 == 4), None)


@pytest.mark.parametrize("family", FAMILIES)
def test_reference_agrees_with_numpy_on_extreme_values(family):
    for seed in range(100):
        check(generate(family, seed, is_extreme=True), "reference")


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(6))
def test_compiled_code_agrees_with_numpy_on_extreme_values(family, seed):
    check(generate(family, seed, is_large=seed == 5, is_extreme=True), None)


@pytest.mark.filterwarnings("ignore:.*has been specialised")
@pytest.mark.parametrize(("target", "seeds", "calls"), [("reference", range(6, 16), 4), (None, range(30, 70), 12)])
def test_programs_with_run_time_sizes_agree_with_numpy(target, seeds, calls):
    for program in map(random_sizes.generate, seeds):
        assert not (found := random_sizes.fault(program, target, calls)), f"{found}\n{program.text}"


def test_shrinking_keeps_only_what_the_failure_needs():
    def has_loop(program):
        return any(statement.source.startswith("for") for statement in program.statements)

    programs = (generate("views", seed) for seed in range(100))
    large = next(program for program in programs if has_loop(program) and len(program.statements) >= 7)
    small = shrink(large, has_loop)
    assert has_loop(small)
    assert len(small.statements) < len(large.statements)
    assert len(small.results) == 1
