"""Runs ONNX's own node tests, from the installed package, through `einloom.onnx`.

As a script it runs them all and prints what went wrong. With --write it also rewrites docs/onnx-tests.md's table.
"""

import argparse
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx_judge import assert_close, model_of, run_onnx_runtime

import einloom

DOCUMENT = Path(__file__).parents[2] / "docs" / "onnx-tests.md"
TABLE_START = "| Operator | Right | Random | Refused | For want of |\n|---|--:|--:|--:|---|\n"
REFUSAL = re.compile(r"(?:operators|types) that are not supported: ([^;\n]+)")
# These expect the very numbers that NumPy draws, so only their shapes and types can be compared.
RANDOM = re.compile(r"test_bernoulli|test_training_dropout(?!_zero_ratio)")
# These expect 1.9e-7, the rounding error of NumPy's transform in f32, where the exact answer is 0.
WIDER_TOLERANCES = {"test_dft_inverse": 1e-6, "test_dft_inverse_opset19": 1e-6}
# These expect an int8 result to wrap round. The specification and ONNX Runtime saturate it, so that is the judge.
WRAPPING_PRODUCTS = re.compile(r"test_qlinearmatmul_.D_int8_")
# The first align the corners with a length that is not rounded down. The others, before onnx 1.22, mask and then cap.
JUDGED_BY_ONNX_RUNTIME = re.compile(
    r"test_resize_downsample_scales_.*_align_corners|test_attention_.*qk_matmul_softcap$"
)
# Before onnx 1.22, these ask for the masked scores by mode 1, which is now that of the capped ones.
MASKED_SCORES = re.compile(r"test_attention_.*qk_matmul_bias")
CASES = {case.name: case for case in load_model_tests(kind="node")}


@dataclass
class Outcome:
    operator: str | None  # None for a test of several.
    is_random: bool
    lacking: list[str]  # Empty if it passed.

    @property
    def verdict(self):
        return "refused" if self.lacking else "random" if self.is_random else "right"


def read_value(path, declared):
    kind = declared.type.WhichOneof("value")
    proto, convert = {
        "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
        "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
        "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
    }[kind]
    return convert(proto.FromString(path.read_bytes()))


def saturated_product(graph, inputs):
    """ONNX Runtime has QLinearMatMul only in opset 10, whose scales are f32."""
    wide = [x.astype("float32") if x.dtype.kind == "f" else x for x in inputs]
    feed = {declared.name: x for declared, x in zip(graph.input, wide, strict=True)}
    return run_onnx_runtime(model_of(graph.node, feed, opset=10), feed)


def check_data(prepared, model, folder, case):
    graph = model.graph
    inputs = [read_value(folder / f"input_{n}.pb", declared) for n, declared in enumerate(graph.input)]
    expected = [read_value(folder / f"output_{n}.pb", declared) for n, declared in enumerate(graph.output)]
    if WRAPPING_PRODUCTS.match(case.name):
        expected = saturated_product(graph, inputs)
    if JUDGED_BY_ONNX_RUNTIME.match(case.name):
        expected = run_onnx_runtime(model, {declared.name: x for declared, x in zip(graph.input, inputs, strict=True)})
    results = prepared.run(inputs)
    if RANDOM.match(case.name):
        assert [(x.shape, x.dtype) for x in results] == [(x.shape, x.dtype) for x in expected]
    else:
        assert_close(results, expected, case.rtol, WIDER_TOLERANCES.get(case.name, case.atol))


def run_case(name, target):
    """Raises unless the test passes, or is refused by the name of what it needs."""
    case = CASES[name]
    path = Path(case.model_dir, "model.onnx")
    model = onnx.load(path)
    graph = model.graph
    if MASKED_SCORES.match(name):
        for attribute in graph.node[0].attribute:
            if attribute.name == "qk_matmul_output_mode":
                attribute.i = 2
    is_single = len(graph.node) == 1 and "_expanded" not in name
    outcome = Outcome(graph.node[0].op_type if is_single else None, bool(RANDOM.match(name)), [])
    try:
        prepared = einloom.onnx.prepare(model if MASKED_SCORES.match(name) else path, target=target)
        for folder in sorted(path.parent.glob("test_data_set_*")):
            check_data(prepared, model, folder, case)
    except einloom.Error as error:
        refusals = REFUSAL.findall(str(error))
        if not refusals:
            raise
        outcome.lacking = [name for names in refusals for name in names.split(", ")]
    return outcome


def tally(outcomes):
    return [sum(outcome.verdict == verdict for outcome in outcomes) for verdict in ("right", "random", "refused")]


def table(outcomes):
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[outcome.operator or "(several in one test)"].append(outcome)
    rows = []
    for operator, group in sorted(groups.items()):
        names = {re.sub(r"^float8.*", "float8", name) for outcome in group for name in outcome.lacking}
        lacking = "the operator" if any(name.endswith(operator) for name in names) else ", ".join(sorted(names))
        rows.append([operator, *map(str, tally(group)), lacking])
    rows.append(["**All**", *(f"**{count}**" for count in tally(outcomes)), ""])
    return TABLE_START + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the tests whose names match")
    parser.add_argument("--target", help="by default this machine; `reference` is much quicker")
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    outcomes, counts = [], Counter()
    for name in filter(re.compile(options.pattern).search, sorted(CASES)):
        try:
            outcomes.append(run_case(name, options.target))
            counts[outcomes[-1].verdict] += 1
        except (AssertionError, einloom.Error) as error:
            counts["failed"] += 1
            print(name, " ".join(str(error).split())[:300], flush=True)
    print(dict(counts))
    if counts["failed"]:
        raise SystemExit(1)
    if options.write:
        DOCUMENT.write_text(DOCUMENT.read_text().partition(TABLE_START)[0] + table(outcomes))


if __name__ == "__main__":
    main()
