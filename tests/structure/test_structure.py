"""Checks each function in this folder's .ein files against the comments above it.

    # inputs: x=f32[5,7] w=f32[3,7]:0.1 n=2    Normal values, perhaps scaled, and integers.
    # gradients: x w                           Plan the backward pass too, for these.
    # expect: kernels == 1                     Python, on the names in structure_facts.py, and `results`.

An expectation must hold on every machine of conftest.py. The function also runs, here, beside the interpreter.
"""

import functools
import re
from pathlib import Path

import pytest
import torch
from structure_facts import facts_of, size_of
from torch.utils._pytree import tree_leaves

import einloom

load = functools.cache(einloom.load)


class Case:
    def __init__(self, path, comments, name):
        self.path, self.name = path, name
        self.stated = lambda key: re.findall(rf"^# {key}: (.*)", comments, re.MULTILINE)

    @property
    def function(self):
        return getattr(load(self.path), self.name)

    def arguments(self):
        source = torch.Generator().manual_seed(0)
        gradients = " ".join(self.stated("gradients")).split()
        arguments = []
        for text in self.stated("inputs")[0].split():
            name, shape, scale, number = re.fullmatch(r"(\w+)=(?:f32\[(.*)\](?::(.*))?|(\d+))", text).groups()
            if number:
                arguments.append(int(number))
            else:
                values = torch.randn([int(size) for size in shape.split(",")], generator=source) * float(scale or 1)
                arguments.append(values.requires_grad_(name in gradients))
        return arguments

    def run(self, target):
        """The results, the gradients, and the arguments as the call left them."""
        arguments = self.arguments()
        results = self.function.on(target)(*arguments)
        leaves = [x for x in arguments if getattr(x, "requires_grad", False)]
        gradients = torch.autograd.grad(results, leaves, results.detach().cos()) if leaves else ()
        return results, gradients, arguments

    @functools.cached_property
    def interpreted(self):
        return self.run("reference")


CASES = [
    Case(path, *found)
    for path in sorted(Path(__file__).parent.glob("*.ein"))
    for found in re.findall(r"^((?:#.*\n)*)def (\w+)", path.read_text(), re.MULTILINE)
]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@each_case
def test_structure(case, machine):
    function, arguments = case.function.on(machine), case.arguments()
    facts = facts_of(function, arguments)
    facts["results"] = size_of(case.interpreted[0])

    assert case.stated("expect")
    for expectation in case.stated("expect"):
        found = {name: facts[name] for name in re.findall(r"\w+", expectation) if name in facts}
        assert eval(expectation, {}, facts), f"{expectation}\n{found}\n{function.explain(*arguments)}"


def test_the_facts_notice_code_without_vectors():
    (case,) = [case for case in CASES if case.name == "odd_functions"]
    facts = facts_of(case.function.on("plain"), case.arguments())
    assert facts["single_accesses"] and facts["scalar_arithmetic"] and facts["calls"]("sin") and not facts["vectorized"]


@each_case
def test_values(case):
    for actual, expected in zip(tree_leaves(case.run(None)), tree_leaves(case.interpreted), strict=True):
        scale = float(expected.detach().abs().max()) if torch.is_tensor(expected) else 0
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=2e-5 * scale)
