"""The programs of bench/programs.ein: their values against PyTorch, and their structure at the benchmark's sizes."""

import re
from pathlib import Path

import pytest
import torch
from structure_facts import facts_of, size_of
from torch.utils._pytree import tree_leaves

import einloom

PROGRAMS = Path(__file__).parents[2] / "bench/programs.ein"

# The benchmark's own inputs are used for any program that is not here.
SMALL_SHAPES = {
    "capsule_conv": [(2, 3, 7, 7, 4, 4), (5, 3, 3, 3, 4, 4)],
    "adder_conv": [(2, 5, 6, 9), (7, 5, 3, 3)],
    "involution": [(1, 2, 3, 9, 10), (1, 2, 7, 7, 9, 10)],
    "locally_connected": [(3, 4, 6, 6), (4, 4, 4, 3, 3, 9)],
    "max_plus_matmul": [(13, 21), (21, 35)],
    "window_attention": [(2, 64, 64)] * 3,
    "dilated_upsample": [(2, 3, 12, 12), (8, 3, 3, 3)],
    "mi_lstm": [(4, 3, 5), (5, 64), (16, 64), (64,), (64,), (64,), (64,)],
    "lltm": [(4, 3, 5), (5, 48), (16, 48), (48,)],
    "sub_lstm": [(4, 3, 5), (5, 64), (16, 64), (64,)],
    "scrnn": [(4, 3, 5), (5, 8), (5, 16), (8, 16), (16, 16)],
    "capsule_net": [(2, 1, 9, 9), (4, 1, 3, 3), (16, 4, 3, 3), (3, 18, 8, 16)],
    "shuffle_unit": [(3, 12, 6, 6), (3, 2, 4), (6, 3, 3), (3, 4, 2)],
    "rotate_into_cache": [(2, 530, 32), (2, 16, 32), (16, 16)],
    "matmul": [(64, 128), (128, 64)],
    "matmul_odd": [(37, 53), (53, 29)],
    "linear_gelu": [(9, 48), (40, 48), (40,)],
    "matvec": [(70, 90), (90,)],
    "conv3x3": [(2, 5, 7, 9), (19, 5, 3, 3)],
    "depthwise": [(1, 144, 6, 11), (144, 3, 3)],
    "row_softmax": [(9, 100)],
    "add_layer_norm": [(5, 768), (5, 768), (768,), (768,)],
    "attention": [(1, 2, 40, 16)] * 3,
}
VIEWS = ["encode_boxes", "decode_boxes", "decode_distances", "box_overlaps", "decode_grid", "red_black_sweep"]
RECURRENT = ["mi_lstm", "lltm", "sub_lstm", "scrnn"]


def outcome(function, inputs):
    """The results, their gradients, and the inputs as the call left them."""
    inputs = [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs]
    results = tree_leaves(function(*inputs))
    leaves = [x for x in inputs if x.requires_grad]
    seeds = [torch.arange(y.numel(), dtype=y.dtype).cos().view(y.shape) for y in results]
    return [*results, *(torch.autograd.grad(results, leaves, seeds) if leaves else ()), *inputs]


def test_every_benchmark_is_checked(workloads):
    defined = re.findall(r"^def (\w+)", PROGRAMS.read_text(), re.MULTILINE)
    assert set(defined) & set(workloads) == {*SMALL_SHAPES, *VIEWS}


@pytest.mark.parametrize("name", [*SMALL_SHAPES, *VIEWS])
def test_agrees_with_pytorch(benchmarks, workloads, name):
    torch.manual_seed(0)
    theirs, inputs = workloads[name]()
    if name in SMALL_SHAPES:
        pairs = zip(SMALL_SHAPES[name], inputs, strict=True)
        inputs = [(torch.randn(shape) / 2).requires_grad_(x.requires_grad) for shape, x in pairs]
    exact = outcome(theirs, [x.double() for x in inputs])
    for actual, expected in zip(outcome(getattr(benchmarks, name), inputs), exact, strict=True):
        scale = float(expected.detach().abs().max())
        torch.testing.assert_close(actual.double(), expected, rtol=1e-4, atol=2e-5 * scale)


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


@pytest.mark.parametrize("machine", [("avx2", 1), ("avx2", 2)], indirect=True, ids="{0[0]}x{0[1]}".format)
@pytest.mark.parametrize("name", ["mi_lstm", "lltm", "sub_lstm"])
def test_a_long_lstm_has_no_more_kernels(plan_for_steps, name):
    short, long = ({kernel.hash for kernel in plan_for_steps(name, steps).kernels} for steps in (10, 1000))
    assert len(long) <= len(short)
