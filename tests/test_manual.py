"""The examples of the README and the manual run and print what they show, and their links lead somewhere.

A block marked `output` is checked. One marked `text` may differ between machines.
The examples of the command, export, adapters and the C API are run by the tests of each.
"""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import einloom

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()
COMMANDS = Path(einloom.__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def is_in_the_language(code):
    return bool(re.match(r"(#.*\n)?(def |from onnx )", code)) and "torch." not in code


@pytest.fixture
def folder(tmp_path):
    """What the pages take for granted: the benchmark's programs, and a model with its input."""
    (tmp_path / "bench").symlink_to(ROOT / "bench")
    model = """<ir_version: 8, opset_import: ["" : 17]>
    main (float[1, 3, 224, 224] x) => (float[1, 3] y) <float[3] scale = {1, 2, 3}> {
        means = ReduceMean <axes = [2, 3], keepdims = 0> (x)
        y = Mul(means, scale)
    }"""
    onnx.save(onnx.parser.parse_model(model), tmp_path / "model.onnx")
    np.save(tmp_path / "images.npy", np.ones((1, 3, 224, 224), np.float32))
    return tmp_path


def run_python(code, folder):
    (folder / "example.py").write_text(code)
    command = [sys.executable, "-W", "error::RuntimeWarning", "example.py"]
    return subprocess.check_output(command, cwd=folder, text=True, timeout=300).replace(f"{folder}/", "")


def run_commands(page, folder):
    script = "".join(code for code in blocks(page, "sh") if code.startswith("einloom"))
    environment = os.environ | {"PATH": f"{COMMANDS}:{os.environ['PATH']}", "EINLOOM_DB": str(folder / "tuning.db")}
    return subprocess.check_output(["bash", "-ec", script], cwd=folder, env=environment, timeout=300)


@pytest.mark.parametrize(
    ("code", "output"),
    list(zip(blocks("README.md", "python"), blocks("README.md", "output"), strict=True)),
    ids=["formula", "training", "backend"],
)
def test_each_of_the_readmes_examples_runs_alone(code, output, folder):
    assert run_python(code, folder) == output


def test_the_readmes_command(folder):
    assert b"1 kernel" in run_commands("README.md", folder)


PROGRAMS = "tutorial from-pytorch python gradients schedules pytorch onnx gpus sizes jit debugging targets"


@pytest.mark.parametrize("page", PROGRAMS.split())
def test_a_pages_python_runs_as_one_program(page, folder):
    program = "\n".join(code for code in blocks(f"docs/{page}.md", "python") if not is_in_the_language(code))
    printed = "\n" + run_python(program, folder)
    for output in blocks(f"docs/{page}.md", "output"):
        assert f"\n{output}" in printed
        printed = "\n" + printed.partition(f"\n{output}")[2]


def test_the_formulas_for_pytorchs_layers():
    rows = re.findall(r"^\| `(.*)` \| `(y\[.*)` \|$", (ROOT / "docs/from-pytorch.md").read_text(), re.MULTILINE)
    assert rows
    given = {"a": torch.randn(7, 7), "b": torch.randn(7, 7), "ids": torch.randint(7, (7, 3))}
    for in_pytorch, formula in rows:
        function = einloom.compile(f"def f(a, b, ids):\n    {formula}\n    return y").f
        torch.testing.assert_close(function(**given), eval(in_pytorch, dict(given)))


@pytest.mark.parametrize("page", ["onnx", "targets", "tuning"])
def test_a_pages_commands_succeed(page, folder):
    assert run_commands(f"docs/{page}.md", folder)


def ones(*shape):
    return np.ones(shape, np.float32)


def test_the_languages_examples():
    examples = blocks("docs/language.md", "python")
    (training, masks, rule), fragments = ([x for x in examples if ("def " in x) == is_whole] for is_whole in (1, 0))
    x = np.float32([-1, 0.5, np.e])
    np.testing.assert_allclose(einloom.compile(masks).positives(x), [0.5, 1], rtol=1e-6)
    w = ones(4, 3, 2, 2)
    assert einloom.compile(training).train_step(ones(2, 3, 5, 5), ones(2, 4, 4, 4), w, 0.01) == 121 and w.max() < 1
    slope = "def slope(x): return grad(sum(quantize(x, 0.5)), x)"
    assert einloom.compile(rule + slope).slope(ones(3)).tolist() == [1, 1, 1]

    statements = [line for fragment in fragments for line in re.split(r"\n(?=y\[|loss)", fragment)]
    for statement in statements:
        given = {"x": ones(4, 4) if "x[b" in statement else ones(4), "position": 2, "keep": np.ones(4, bool)}
        given |= {name: ones(4, 4) for name in ("w", "cache", "target")} | {"bias": ones(4), "out": ones(4)}
        given |= {"y": ones(4, 4)} if statement.startswith("loss") else {"p": ones(4)} if "p[t]" in statement else {}
        result = "x" if statement.startswith("assert") else re.match(r"\w+", statement)[0]
        text = f"def f({', '.join(given)}):\n{textwrap.indent(statement, '    ')}\n    return {result}"
        assert np.isfinite(einloom.compile(text, target="reference").f(**given)).all()
    assert len(statements) == 10


def test_the_librarys_and_the_exports_training_steps():
    def weights():
        return {"w": np.zeros((2, 3), np.float32), "bias": np.zeros(2, np.float32)}

    x, labels = ones(4, 3), np.zeros(4, np.int64)
    adam = einloom.compile(blocks("docs/library.md", "python")[0]).train_step
    state = weights(), weights(), weights()
    assert adam(*state, 1, x, labels) > adam(*state, 2, x, labels)
    sgd, (w, b) = einloom.compile(blocks("docs/export.md", "python")[1]).train_step, weights().values()
    assert sgd(x, labels, w, b, 0.1) > sgd(x, labels, w, b, 0.1)


PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), ROOT / "examples/README.md"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_manuals_links_exist(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    links = set(re.findall(r"\]\(([^)#]+)", README))
    assert {f"docs/{name}" for name in os.listdir(ROOT / "docs") if name.endswith(".md")} <= links


def test_the_architecture_lists_every_pass():
    passes = set(re.findall(r'\{"(\w+)",', (ROOT / "src/compile/pipeline.c").read_text()))
    assert passes and passes <= set(re.findall(r"`(\w+)`", (ROOT / "docs/architecture.md").read_text()))


def test_the_architectures_listings_are_real(tmp_path):
    (tmp_path / "ops.ein").write_text(blocks("docs/architecture.md", "python")[0])
    command = blocks("docs/architecture.md", "console")[0].removeprefix("$ ").strip()
    environment = os.environ | {"PATH": f"{COMMANDS}:{os.environ['PATH']}", "EINLOOM_CODE": ""}
    source = subprocess.check_output(["bash", "-ec", f"{command} --source"], cwd=tmp_path, env=environment, text=True)
    dumps = source + "".join(path.read_text() for path in (tmp_path / "dump").iterdir())
    for listing in blocks("docs/architecture.md", "text"):
        for line in listing.splitlines():
            assert " ".join(line.split()) in " ".join(dumps.split())


def test_the_gallerys_formulas_are_the_ones_that_are_timed():
    timed, shown = (ROOT / "bench/modern.ein").read_text(), blocks("docs/gallery.md", "python")
    assert len(shown) == 6
    for formula in (function for block in shown for function in block.split("\n\n")):
        assert formula.strip() in timed
