"""The programs of bench/programs.ein: their values against PyTorch, and their structure at the benchmark's sizes."""

import re
from pathlib import Path

import pytest
import torch
from benchmark_support import SMALL_SHAPES, VIEWS, assert_agrees_with_pytorch
from structure_facts import facts_of, size_of

import einloom

PROGRAMS = Path(__file__).parents[2] / "bench/programs.ein"

RECURRENT = ["mi_lstm", "lltm", "sub_lstm", "scrnn"]


def test_every_benchmark_is_checked(workloads):
    defined = re.findall(r"^def (\w+)", PROGRAMS.read_text(), re.MULTILINE)
    assert set(defined) & set(workloads) == {*SMALL_SHAPES, *VIEWS}


@pytest.mark.parametrize("name", [*SMALL_SHAPES, *VIEWS])
def test_agrees_with_pytorch(benchmarks, workloads, name):
    assert_agrees_with_pytorch(getattr(benchmarks, name), workloads, name)


@pytest.fixture
def facts(benchmarks, workloads, machine):
    return lambda name: facts_of(getattr(benchmarks, name).on(machine), workloads[name]()[1])


@pytest.mark.parametrize(
    "name",
    ["encode_boxes", "decode_boxes", "decode_distances", "decode_grid", "linear_gelu", "row_softmax", "add_layer_norm"],
)
def test_one_vectorized_kernel_and_no_workspace(facts, name):
    found = facts(name)
    assert (found["kernels"], found["workspace"], found["vectorized"]) == (1, 0, True)


def test_a_red_black_sweep_copies_nothing(facts):
    found = facts("red_black_sweep")
    assert (found["workspace"], found["blocked_by"]) == (0, [])


def test_rotating_into_a_cache_copies_nothing_and_touches_only_its_rows(facts):
    found = facts("rotate_into_cache")
    sines_and_cosines, rows = 2 * 4 * (16 * 64), 4 * (32 * 16 * 128)
    assert found["blocked_by"] == [] and found["workspace"] <= sines_and_cosines
    assert found["traffic"] <= 4 * rows


@pytest.mark.parametrize("name", ["adder_conv", "max_plus_matmul", "involution"])
def test_memory_is_within_four_times_inputs_and_results(benchmarks, workloads, machine, name):
    theirs, inputs = workloads[name]()
    with torch.no_grad():
        results = theirs(*inputs)
    plan = getattr(benchmarks, name).on(machine).explain(*inputs)
    assert {kernel.phase for kernel in plan.kernels} == {"forward", "backward"}
    gradients = size_of(inputs)
    assert plan.workspace_bytes + plan.saved_bytes + gradients <= 4 * size_of([inputs, results])


def test_attention_stores_no_scores(facts):
    found = facts("attention")
    one_head = 4 * 512 * 512
    assert found["kernels"] == 1 and found["workspace"] < one_head


@pytest.mark.parametrize("name", RECURRENT)
def test_weights_are_packed_outside_the_loops(facts, name):
    found = facts(name)
    assert found["in_loops"] and not found["packs_in_loops"]


@pytest.fixture
def plan_for_steps(workloads, machine):
    def plan(name, steps):
        x, *weights = workloads[name]()[1]
        unused = einloom.load(PROGRAMS, target=machine)  # After a second length, it would plan for any length.
        return getattr(unused, name).explain(x.new_zeros(steps, *x.shape[1:]), *weights)

    return plan


@pytest.mark.parametrize("name", RECURRENT)
def test_memory_is_linear_in_steps(plan_for_steps, name):
    short, long = plan_for_steps(name, 10), plan_for_steps(name, 1000)
    assert long.workspace_bytes + long.saved_bytes <= 110 * (short.workspace_bytes + short.saved_bytes)


@pytest.mark.parametrize("machine", [("avx2", 2)], indirect=True, ids=["avx2x2"])
@pytest.mark.parametrize("name", ["mi_lstm", "lltm", "sub_lstm"])
def test_a_long_lstm_has_no_more_kernels(plan_for_steps, name):
    short, long = ({kernel.hash for kernel in plan_for_steps(name, steps).kernels} for steps in (10, 1000))
    assert len(long) <= len(short)
