"""ONNX's own node tests: all on the interpreter, and a sample compiled."""

import unittest

import onnx.backend.test
import pytest
from node_suite import CASES, DOCUMENT, run_case, table

import einloom

COMPILED_SAMPLE = [
    "attention_4d_gqa_causal",
    "averagepool_2d_ceil",
    "cast_FLOAT_to_FLOAT8E5M2",
    "conv_with_strides_and_asymmetric_padding",
    "convtranspose_pads",
    "einsum_batch_matmul",
    "gather_elements_negative_indices",
    "gemm_all_attributes",
    "gridsample_bilinear",
    "layer_normalization_3d_axis1_epsilon_expanded",
    "lstm_with_peepholes",
    "maxpool_with_argmax_2d_precomputed_strides",
    "quantizelinear_axis",
    "resize_upsample_scales_linear",
    "roialign_aligned_true",
    "scan9_sum",
    "scatternd_add",
    "top_k",
]


def test_every_case_passes_or_is_refused_by_name():
    outcomes = []
    for name in sorted(CASES):
        try:
            outcomes.append(run_case(name, "reference"))
        except (AssertionError, einloom.Error) as error:
            error.add_note(f"in {name}")
            raise
    assert sum(outcome.verdict == "right" for outcome in outcomes) >= 1500
    assert DOCUMENT.read_text().endswith(table(outcomes)), "run node_suite.py --target reference --write"


@pytest.mark.parametrize("name", COMPILED_SAMPLE)
def test_compiled(name):
    assert not run_case(f"test_{name}", None).lacking


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_module_is_a_backend_for_onnx_s_runner():
    cases = onnx.backend.test.BackendTest(einloom.onnx).test_cases["OnnxBackendNodeModelTest"]
    result = unittest.TestResult()
    unittest.TestSuite(map(cases, ["test_add_bcast_cpu", "test_reshape_zero_dim_cpu", "test_add_cuda"])).run(result)
    assert (result.errors, result.failures, len(result.skipped)) == ([], [], 1)
