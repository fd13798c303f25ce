"""The examples of the README and the manual run, and their links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import einloom

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()


@pytest.mark.parametrize("code", re.findall(r"```python\n(.*?)```", README, re.DOTALL), ids=lambda code: "")
def test_python_examples(code, tmp_path):
    (tmp_path / "example.py").write_text(code)
    subprocess.run([sys.executable, "-W", "error::RuntimeWarning", tmp_path / "example.py"], check=True, timeout=300)


@pytest.mark.parametrize("page", ["tutorial", "gpus"])
def test_a_pages_python_runs_as_one_program(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    test_python_examples("\n".join(blocks), tmp_path)


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/*.md")), ids=lambda page: page.stem)
def test_the_manuals_links_exist(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_command():
    (line,) = re.findall(r"^einloom (.*)", README, re.MULTILINE)
    command = Path(einloom.__file__).parents[2] / "einloom"
    assert b"1 kernel" in subprocess.check_output([command, *shlex.split(line)], cwd=ROOT, timeout=300)


def test_every_page_is_listed_and_every_link_exists():
    links = set(re.findall(r"\]\(([^)#]+)", README))
    assert [link for link in links if not (ROOT / link).exists()] == []
    assert {f"docs/{name}" for name in os.listdir(ROOT / "docs") if name.endswith(".md")} <= links
