"""What is installed works outside the checkout: the C library with its package files, and the wheel."""

import os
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


@pytest.mark.wheel
def test_wheel_from_a_git_url(tmp_path, monkeypatch):
    """Builds what is committed, with build requirements from the package index."""
    monkeypatch.chdir(tmp_path)
    run(sys.executable, "-m", "venv", "environment")
    run("environment/bin/pip", "wheel", "--no-deps", f"git+{ROOT.as_uri()}")
    (wheel,) = tmp_path.glob("einloom-*-cp311-abi3-*.whl")
    libraries = {Path(name).name.split(".")[0] for name in zipfile.ZipFile(wheel).namelist() if "/lib/" in name}
    assert {"libeinloom", "libisl", "libjansson", "libprotobuf-c", "libxxhash"} <= libraries
    assert not any("omp" in name for name in libraries)
    archive, metadata = zipfile.ZipFile(wheel), f"einloom-{einloom.__version__}.dist-info"
    noticed = {Path(name).parent.name for name in archive.namelist() if name.startswith(f"{metadata}/licenses/")}
    assert {"libgmp", "libZydis", "libZycore"} <= libraries - {"libeinloom", "simulator"} <= noticed
    gmp = b"".join(archive.read(name) for name in archive.namelist() if "/licenses/libgmp/" in name)
    assert b"GNU LESSER GENERAL PUBLIC LICENSE" in gmp
    assert b"License-Expression: MIT" in archive.read(f"{metadata}/METADATA")

    run("environment/bin/pip", "install", wheel)
    script = "import einloom, numpy; print(einloom.einsum('i,i', numpy.ones(3), numpy.ones(3)))"
    assert run("environment/bin/python", "-c", script) == "3.0"
    headers = run("environment/bin/python", "-c", "import einloom; print(einloom.get_include())")
    run("cc", "-shared", "-fPIC", f"-I{headers}", ROOT / "tests/adapters/toy.c", "-o", "toy.so")
    Path("twice.ein").write_text("def twice(x):\n    return 2 * x\n")
    assert "f32[3]" in run("environment/bin/einloom", "run", "twice.ein", "x=f32[3]")
    (package,) = tmp_path.glob("environment/lib/*/site-packages/einloom")
    for binary in ("_native.abi3.so", "bin/einloom"):
        loaded = [line for line in run("ldd", package / binary).splitlines() if line.split(".")[0].strip() in libraries]
        assert loaded and all(str(package) in line for line in loaded)
