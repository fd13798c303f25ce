"""Checks the first and second derivatives of each function in programs.ein."""

import re
from pathlib import Path

import numpy as np
import pytest

import einloom

SOURCE = Path(__file__).with_name("programs.ein").read_text()
INPUTS = {name: inputs.split() for inputs, name in re.findall(r"^# inputs: (.*)\ndef (\w+)", SOURCE, re.MULTILINE)}

# sin gives each element of a result its own seed, and a linear function a second derivative.
HARNESS = """
def objective_0({parameters}):
    return sum(sin({name}({parameters})))

def gradients_0({parameters}):
    return grad(objective_0({parameters}), [{floats}])

def objective_1({parameters}):
    return sum(stack([sum(sin(g)) for g in gradients_0({parameters})]))

def gradients_1({parameters}):
    return grad(objective_1({parameters}), [{floats}])

def along(directions, {parameters}):
    return jvp(objective_0({parameters}), [{floats}], directions)

def curvatures(directions, {parameters}):
    # The Hessian times the directions, in three ways, and the directions times that.
    gradients = gradients_0({parameters})
    slope = along(directions, {parameters})
    return (grad(sum([sum(g * v) for g, v in zip(gradients, directions)]), [{floats}], allow_unused=True),
            jvp(gradients, [{floats}], directions, allow_unused=True), grad(slope, [{floats}], allow_unused=True),
            jvp(slope, [{floats}], directions, allow_unused=True))
"""


def make_input(description, random):
    name, shape, limit = re.fullmatch(r"(\w+)(?:=([\d,]+))?(?::(\d+))?", description).groups()
    if shape is None:
        return name, int(limit)
    shape = [int(extent) for extent in shape.split(",")]
    return name, random.integers(int(limit), size=shape) if limit else random.normal(size=shape)


def prepare(name):
    random = np.random.default_rng(0)
    inputs = dict(make_input(description, random) for description in INPUTS[name])
    floats = [key for key, value in inputs.items() if np.asarray(value).dtype == np.float64]
    module = einloom.compile(SOURCE + HARNESS.format(name=name, parameters=", ".join(inputs), floats=", ".join(floats)))
    return module, inputs, floats


def central_differences(function, inputs, key, step=1e-6):
    slopes = np.empty_like(inputs[key])
    for position in np.ndindex(slopes.shape):
        nudge = np.zeros_like(slopes)
        nudge[position] = step
        above, below = (function(**{**inputs, key: inputs[key] + sign * nudge}) for sign in (1, -1))
        slopes[position] = (above - below) / (2 * step)
    return slopes


@pytest.mark.parametrize("order", [0, 1], ids=["first", "second"])
@pytest.mark.parametrize("name", INPUTS)
def test_matches_finite_differences(name, order):
    module, inputs, floats = prepare(name)
    objective = getattr(module, f"objective_{order}").on("reference")
    gradients = getattr(module, f"gradients_{order}").on("reference")(**inputs)
    for key, gradient in zip(floats, gradients, strict=True):
        np.testing.assert_allclose(gradient, central_differences(objective, inputs, key), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "name, target", [(name, "reference") for name in INPUTS] + [(name, None) for name in ("gated", "colliding_writes")]
)
def test_forward_mode_agrees_with_reverse_mode(name, target):
    module, inputs, floats = prepare(name)
    directions = [np.random.default_rng(1).normal(size=inputs[key].shape) for key in floats]

    def projected(gradients):
        return sum(np.vdot(g, v) for g, v in zip(gradients, directions, strict=True))

    gradients = module.gradients_0.on("reference")(**inputs)
    np.testing.assert_allclose(module.along.on(target)(directions, **inputs), projected(gradients), atol=1e-11)
    expected, *products, curvature = module.curvatures.on("reference")(directions, **inputs)
    for product in products:
        for one, other in zip(product, expected, strict=True):
            np.testing.assert_allclose(one, other, atol=1e-10)
    np.testing.assert_allclose(curvature, projected(expected), atol=1e-10)


@pytest.mark.parametrize(
    "name, order", [(name, 0) for name in INPUTS] + [(name, 1) for name in ("strided", "gated", "warping")]
)
def test_compiled_code_matches_the_interpreter(name, order):
    module, inputs, _ = prepare(name)
    gradients = getattr(module, f"gradients_{order}")
    for compiled, interpreted in zip(gradients(**inputs), gradients.on("reference")(**inputs), strict=True):
        np.testing.assert_allclose(compiled, interpreted, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("name, key", [("recurrence", "x"), ("overlapping_pools", "x"), ("warping", "cost")])
def test_a_leading_size_may_change_between_calls(name, key):
    module, inputs, floats = prepare(name)
    objective = module.objective_0.on("reference")
    for size in (5, 8, 3):
        inputs[key] = np.random.default_rng(size).normal(size=(size, *inputs[key].shape[1:]))
        for wanted, gradient in zip(floats, module.gradients_0(**inputs), strict=True):
            np.testing.assert_allclose(gradient, central_differences(objective, inputs, wanted), rtol=1e-5, atol=1e-6)
