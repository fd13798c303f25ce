"""Stand-ins for CUDA's driver and NVRTC, which run Einloom's CUDA kernels on the CPU. See docs/gpus.md."""

import ctypes
import hashlib
import importlib.metadata
import os
import re
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
COUNTS = re.findall(
    r"X\((\w+)\)", re.search(r"#define COUNTS\(X\)(.*?)\n\n", (HERE / "emulator.h").read_text(), re.S)[1]
)

driver = None  # The loaded library, once this process emulates.


def build(folder):
    """Builds both libraries in the folder, and returns the variables that make a new process use them."""
    headers = importlib.metadata.distribution("nvidia-cuda-runtime").locate_file("nvidia/cu13/include")
    libcuda, libnvrtc = Path(folder, "libcuda.so.1"), Path(folder, "libnvrtc.so.13")

    def link(library, *arguments):
        flags = ["-O2", "-g1", "-Wall", "-D_GNU_SOURCE", "-fPIC", "-shared", "-fno-semantic-interposition"]
        flags += [f"-I{headers}", f"-Wl,-soname,{library.name}", "-Wl,-Bsymbolic-functions"]
        subprocess.run(["gcc", *flags, *arguments, "-o", library], check=True)

    sources = [path for path in HERE.glob("*.c") if path.name != "nvrtc.c"]
    link(libcuda, "-fcf-protection=none", *sources, "-Wl,--no-as-needed", "-lm")
    link(libnvrtc, HERE / "nvrtc.c", f'-DHEADERS="{HERE}"', f'-DDRIVER="{libcuda}"')

    # A kernel's key in the cache does not cover the headers that it is compiled with.
    setting = b"".join(path.read_bytes() for path in sorted([*HERE.glob("*.h"), HERE / "nvrtc.c"]))
    digest = hashlib.sha1(setting + os.environ.get("EMULATOR_UNCHECKED", "").encode()).hexdigest()[:12]
    return {
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])),
        "EINLOOM_CACHE": str(Path(os.environ.get("EINLOOM_CACHE", folder), f"emulated-{digest}")),
    }


def start(folder, architecture=80):
    """Makes the target `cuda` the emulator, in this process and in those that it starts."""
    global driver
    os.environ.update(build(folder), EMULATOR_ARCHITECTURE=str(architecture))
    driver = ctypes.CDLL(Path(folder, "libcuda.so.1"))
    ctypes.CDLL(Path(folder, "libnvrtc.so.13"))


def counts():
    return dict(zip(COUNTS, (ctypes.c_int64 * len(COUNTS)).in_dll(driver, "emulator_counts"), strict=True))
