"""What is installed works outside the checkout: the C library with its package files, and the wheel."""

import os
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import einloom
from einloom import _native

ROOT = Path(__file__).parents[2]
BUILD = Path(_native.__file__).parents[2]

PROGRAM = (ROOT / "docs/c-api.md").read_text().split("```")[1].removeprefix("c")
PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(user C)
find_package(einloom 0.1 REQUIRED)
add_executable(user user.c)
target_link_libraries(user einloom::einloom)
"""


def run(*command, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout.strip()


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    if not (BUILD / "CMakeCache.txt").exists():
        pytest.skip("einloom was not imported from a build folder")
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", folder / "installed")
    return (folder / "installed").rename(folder / "moved")


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "user.c").write_text(PROGRAM)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)


def test_pkg_config(prefix, user):
    folder = next(prefix.rglob("pkgconfig"))
    flags = run("pkg-config", "--cflags", "--libs", "einloom", PKG_CONFIG_PATH=str(folder))
    run("cc", "-std=c11", "-Wall", "-Wextra", "-pedantic", "-Werror", "user.c", *shlex.split(flags))
    assert run("./a.out", LD_LIBRARY_PATH=str(folder.parent)) == "1.5"


def test_cmake_package(prefix, user):
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "build")
    assert run("build/user") == "1.5"


def test_only_the_headers_functions_are_exported(prefix):
    symbols = run("nm", "-D", "--defined-only", "--format=just-symbols", next(prefix.rglob("libeinloom.so"))).split()
    headers = "".join(path.read_text() for path in (prefix / "include").iterdir())
    assert "einloom_bind" in symbols
    assert [name for name in symbols if f"{name}(" not in headers] == []


def test_the_package_knows_where_its_headers_are():
    assert {"einloom.h", "einloom_device.h"} <= set(os.listdir(einloom.get_include()))


BUNDLED = {"gmp", "isl", "jansson", "protobuf-c", "sqlite3", "xxhash", "Zydis"}

# Prints the file of each SQLite in a process that has imported two modules.
SQLITES = """
import {}, {}
print(*{{line.split()[-1] for line in open("/proc/self/maps") if "sqlite3.so" in line}}, sep="\\n")
"""


def check_contents(wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    libraries = {match[1] for name in files if (match := re.fullmatch(r"einloom/lib/([^/]+?)\.so[.\d]*", name))}
    assert {"libeinloom", *(f"ein{name}" for name in BUNDLED)} <= libraries
    assert not any("omp" in name for name in libraries)

    metadata = f"einloom-{einloom.__version__}.dist-info"
    assert b"License-Expression: MIT" in files[f"{metadata}/METADATA"]
    assert b"The Einloom authors" in files[f"{metadata}/licenses/LICENSE"]
    noticed = {Path(name).parent.name for name in files if name.startswith(f"{metadata}/licenses/")}
    assert {f"lib{name.removeprefix('ein')}" for name in libraries - {"libeinloom"}} <= noticed
    gmp = b"".join(content for name, content in files.items() if "/licenses/libgmp/" in name)
    assert b"GNU LESSER GENERAL PUBLIC LICENSE" in gmp and b"GNU GENERAL PUBLIC LICENSE" in gmp


def check_libraries_are_private(environment: Path) -> None:
    (package,) = environment.glob("lib/*/site-packages/einloom")
    for binary in ("_native.abi3.so", "bin/einloom"):
        loaded = [line for line in run("ldd", package / binary).splitlines() if "=>" in line]
        outside = [line for line in loaded if str(package) not in line]
        assert len(loaded) - len(outside) >= len(BUNDLED)
        assert all(re.match(r"\s*lib(c|m|dl|rt|pthread|gcc_s)\.so", line) for line in outside), outside

    python = environment / "bin/python"
    pythons_own = set(run(python, "-c", SQLITES.format("os", "sqlite3")).splitlines())
    for modules in (("einloom", "sqlite3"), ("sqlite3", "einloom")):
        both = set(run(python, "-c", SQLITES.format(*modules)).splitlines())
        assert both == pythons_own | {str(path) for path in package.glob("lib/einsqlite3.so*")}


def check_examples(environment: Path) -> None:
    """Runs those of the README that need no PyTorch. With AVX2 they need no C compiler either."""
    variables = {"EINLOOM_CACHE": str(Path("empty-cache").absolute()), "EINLOOM_CODE": ""}
    if {"avx2", "fma", "f16c"} <= set(Path("/proc/cpuinfo").read_text().split()):
        variables |= {"PATH": str(environment / "bin"), "CC": "no-such-compiler"}
    readme = (ROOT / "README.md").read_text()
    examples = [code for code in re.findall(r"```python\n(.*?)```", readme, re.DOTALL) if "import torch" not in code]
    assert examples
    for code in examples:
        Path("example.py").write_text(code)
        run(environment / "bin/python", "example.py", **variables)

    script = "import einloom, numpy; print(einloom.einsum('i,i', numpy.ones(3), numpy.ones(3)))"
    assert run(environment / "bin/python", "-c", script, **variables) == "3.0"
    Path("twice.ein").write_text("def twice(x):\n    return 2 * x\n")
    assert "f32[3]" in run(environment / "bin/einloom", "run", "twice.ein", "x=f32[3]", **variables)


@pytest.mark.wheel
def test_wheel_from_a_git_url(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Builds what is committed, with build requirements from the package index."""
    monkeypatch.chdir(tmp_path)
    environment = tmp_path / "environment"
    run(sys.executable, "-m", "venv", environment)
    run(environment / "bin/pip", "wheel", "--no-deps", f"git+{ROOT.as_uri()}")
    (wheel,) = tmp_path.glob("einloom-*-cp311-abi3-*.whl")
    check_contents(wheel)

    run(environment / "bin/pip", "install", wheel)
    check_libraries_are_private(environment)
    check_examples(environment)
    headers = run(environment / "bin/python", "-c", "import einloom; print(einloom.get_include())")
    run("cc", "-shared", "-fPIC", "-DTOY_KERNELS", f"-I{headers}", ROOT / "tests/adapters/toy.c", "-o", "toy.so")
    run(environment / "bin/einloom", "targets", "--test", "./toy.so")
