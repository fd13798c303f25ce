"""What can be checked of CUDA without a GPU: NVRTC's output, and the vendors' headers."""

import ctypes
import importlib.metadata
import re
import subprocess
from pathlib import Path

import pytest
import torch
from benchmark_support import SMALL_SHAPES, VIEWS
from gpu_cases import CASES, KERNELS

import einloom

HERE = Path(__file__).parent
DEVICES = HERE.parents[1] / "src/device"
TOOLKIT = Path(importlib.metadata.distribution("nvidia-cuda-nvrtc").locate_file("nvidia/cu13"))
each_architecture = pytest.mark.parametrize("architecture", [80, 90])


@pytest.fixture(scope="session")
def nvrtc():
    """Returns the machine code of a source, and the assembler's report."""
    ctypes.CDLL(next(TOOLKIT.glob("lib/libnvrtc-builtins.so.*")))
    library = ctypes.CDLL(TOOLKIT / "lib/libnvrtc.so.13")

    def take(program, part):
        getattr(library, f"nvrtcGet{part}Size")(program, ctypes.byref(size := ctypes.c_size_t()))
        getattr(library, f"nvrtcGet{part}")(program, buffer := ctypes.create_string_buffer(size.value))
        return buffer.raw

    def compile_source(source, architecture):
        library.nvrtcCreateProgram(ctypes.byref(program := ctypes.c_void_p()), source.encode(), b"k.cu", 0, None, None)
        options = [b"--fmad=false", b"-w", b"--no-cache", b"--ptxas-options=-v", f"-arch=sm_{architecture}".encode()]
        status = library.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
        report = take(program, "ProgramLog").decode()
        assert status == 0, report
        return take(program, "CUBIN"), report

    return compile_source


@pytest.fixture
def disassembly(nvrtc, tmp_path):
    def disassemble(function, arguments, architecture=80):
        (tmp_path / "k.cubin").write_bytes(nvrtc(function.source(*arguments), architecture)[0])
        return subprocess.check_output([TOOLKIT / "bin/nvdisasm", tmp_path / "k.cubin"], text=True)

    return disassemble


@each_architecture
@pytest.mark.parametrize("name", [*SMALL_SHAPES, *VIEWS])
def test_benchmark_kernels_do_not_spill(nvrtc, benchmarks, workloads, name, architecture):
    _, report = nvrtc(getattr(benchmarks, name).on("cuda").source(*workloads[name]()[1]), architecture)
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}


@pytest.mark.parametrize(
    "target, architecture, dtype", [("cuda", 80, torch.float32), ("cuda_sm90", "90a", torch.bfloat16)]
)
def test_attentions_sweeps_do_not_spill(nvrtc, target, architecture, dtype):
    function = einloom.compile("def f(q, k, v): return attention(q, k, v, is_causal=True)", target=target).f
    source = function.source(*[torch.empty(8, 2000, 128, dtype=dtype, requires_grad=True) for _ in "qkv"])
    assert "sweep" in source
    assert set(re.findall(r"(\d+) bytes spill", nvrtc(source, architecture)[1])) == {"0"}


@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_kernel_compiles(nvrtc, name):
    assert "Compiling entry function" in nvrtc(getattr(KERNELS, name).on("cuda").source(*CASES[name]()), 80)[1]


@pytest.fixture(scope="session")
def language_kernels(run_python, tmp_path_factory):
    """The prelude, and the distinct kernels of every program that the language's tests run on the interpreter."""
    folder = tmp_path_factory.mktemp("sources")
    arguments = [str(HERE.parent / "language"), "-k", "not compiled", "-p", "collect_cuda", "-p", "no:cacheprovider"]
    run_python(f"import pytest; raise SystemExit(pytest.main({arguments}))", CUDA_SOURCES=folder)
    sources = [path.read_text() for path in folder.iterdir()]
    pattern = re.compile(r"^#define KERNEL \w+\n(.*?)^#undef KERNEL$", re.DOTALL | re.MULTILINE)
    return max(sources, key=len).partition("#define KERNEL ")[0], sorted({*pattern.findall("".join(sources))})


@each_architecture
def test_the_languages_test_programs_compile(nvrtc, language_kernels, architecture):
    prelude, kernels = language_kernels
    source = prelude + "".join(f"#define KERNEL kernel{n}\n{code}#undef KERNEL\n" for n, code in enumerate(kernels))
    assert nvrtc(source, architecture)[1].count("Compiling entry function") == len(kernels) > 300


@each_architecture
@pytest.mark.parametrize(
    "target, dtype, instruction",
    [
        ("cuda", torch.float16, r"HMMA\.16816\.F32 "),
        ("cuda", torch.bfloat16, r"HMMA\.16816\.F32\.BF16"),
        ("cuda_tf32", torch.float32, r"HMMA\.\w+\.F32\.TF32"),
    ],
)
def test_products_use_tensor_cores(disassembly, target, dtype, instruction, architecture):
    code = disassembly(KERNELS.product.on(target), [torch.empty(2048, 2048, dtype=dtype) for _ in "ab"], architecture)
    assert re.search(instruction, code)
    assert "LDGSTS.E.BYPASS.128" in code and "LDSM" in code
    assert not re.search(r"\b(LDL|STL|STS\.(64|128))\b", code)  # No total goes through memory.


@pytest.mark.parametrize("size", [4096, 4000])
def test_hoppers_products_run_behind_the_threads(disassembly, size):
    function = einloom.compile("def f(a, b): return (a.astype(f32) @ b.astype(f32)).astype(bf16)", target="cuda_sm90").f
    code = disassembly(function, [torch.empty(size, size, dtype=torch.bfloat16) for _ in "ab"], "90a")
    steps = re.findall(r"HGMMA\.64x256x16|DEPBAR\.LE gsb0, 0x\d|F2FP", code)
    assert steps[:7] == ["HGMMA.64x256x16"] * 4 + ["DEPBAR.LE gsb0, 0x1", "DEPBAR.LE gsb0, 0x0", "F2FP"]
    assert not re.search(r"\b(LDL|STL)\b", code)


def test_f32_products_are_exact_unless_asked(disassembly):
    code = disassembly(KERNELS.product.on("cuda"), [torch.empty(2048, 2048) for _ in "ab"])
    assert "HMMA" not in code
    assert code.count("FFMA") >= 8 * code.count("LDS")


@pytest.mark.parametrize(
    "name, instructions",
    [("elementwise", ["LDG.E.128", "STG.E.128"]), ("row_sums", ["SHFL.BFLY"]), ("scatter_add", ["RED.E.ADD.F32"])],
)
def test_instructions(disassembly, name, instructions):
    code = disassembly(getattr(KERNELS, name).on("cuda"), CASES[name]())
    assert [instruction for instruction in instructions if instruction not in code] == []


@pytest.mark.parametrize("ours, headers", [("cuda_api.h", ["cuda.h", "nvrtc.h"]), ("opencl_api.h", ["CL/cl.h"])])
def test_declarations_agree_with_the_vendors(ours, headers):
    """Constants are equal, and each function's parameters are as many, and as large."""
    text = (DEVICES / ours).read_text().replace("\\\n", "")
    lines = ["#define CL_TARGET_OPENCL_VERSION 120", "#include <stdint.h>", *(f"#include <{name}>" for name in headers)]
    lines += [
        "#undef cuEventElapsedTime",
        'extern "C" int cuEventElapsedTime(float *, void *, void *);',
        'extern "C" int cuStreamGetCaptureInfo_v2(void *, void *, void *, void *, void *, void *);',
        "template <class... A> struct Sizes {};",
        "template <int n> struct Size {};",
        "template <class R, class... A> Sizes<Size<sizeof(A)>...> sizes(R (*)(A...));",
        "template <class T> void same(T, T);",
    ]
    constants = re.findall(r"X\(([A-Z_]{3,}), ([-\w]+)\)", text)
    functions = re.findall(r"\b((?:cu|cl|nvrtc)[A-Z]\w+),\s+(\(.*?\))\)", text)
    lines += [f"static_assert({name} == {value});" for name, value in constants]
    lines += [f"decltype(same(sizes({name}), sizes((int (*){types})0))) *is_{name};" for name, types in functions]
    assert len(constants) > 5 and len(functions) > 20
    command = ["c++", "-fsyntax-only", "-std=c++17", "-xc++", f"-I{TOOLKIT}/include", "-"]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)
