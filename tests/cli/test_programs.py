"""Sends test programs and their gradients through the whole compiler, which is how the sanitizers get to see it."""

import re
from pathlib import Path

import numpy as np
import pytest

SOURCE = (Path(__file__).parents[1] / "gradients" / "programs.ein").read_text()
PROGRAMS = {name: inputs.split() for inputs, name in re.findall(r"^# inputs: (.*)\ndef (\w+)", SOURCE, re.MULTILINE)}


def as_input(text):
    name, shape, limit = re.fullmatch(r"(\w+)(?:=([\d,]*))?(?::(\d+))?", text).groups()
    if shape is None:
        return f"{name}={limit}"
    return f"{name}=i64[{shape}]:0..{limit}" if limit else f"{name}=f64[{shape}]"


@pytest.mark.parametrize("name", PROGRAMS)
def test_compiled_code_agrees_with_the_interpreter(command, name):
    inputs = [as_input(text) for text in PROGRAMS[name]]
    names = [text.partition("=")[0] for text in inputs]
    floats = [name for name, text in zip(names, inputs, strict=True) if "=f64" in text]
    main = f"""
def main({", ".join(names)}):
    results = {name}({", ".join(f"copy({name})" if name in floats else name for name in names)})
    first = results[0] if isinstance(results, tuple) else results
    return results, grad(sum(sin(first)), {", ".join(floats)}, allow_unused=True)
"""
    (command.folder / "ops.ein").write_text(SOURCE + main)
    compiled = command.json("run", "ops.ein", *inputs, "-o", "compiled")["files"]
    interpreted = command.json("run", "ops.ein", *inputs, "-o", "interpreted", "--target", "reference")["files"]
    for actual, expected in zip(compiled, interpreted, strict=True):
        np.testing.assert_allclose(np.load(command.folder / actual), np.load(command.folder / expected), 1e-9, 1e-9)
