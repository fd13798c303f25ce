"""The emulator finds the faults that it is there to find."""

import json

import pytest
from gpu_cases import KERNELS, floats

# Each body runs in one block of 256 threads, with 1024 bytes of shared memory and 256 integers at `x`.
BODIES = {
    "s[t] = t; __syncthreads(); x[t] = s[255 - t];": 255,
    "x[t] = __shfl_xor_sync(0xffffffff, t, 5);": 5,
    "x[t] = meet<128>(t)[127];": 127,
    "s[t] = t; __syncwarp(); x[t] = s[t ^ 1];": 1,
    "s[t] = t; x[t] = s[255 - t];": "a race",
    "s[t] = t; __syncwarp(); x[t] = s[t ^ 32];": "a race",
    "s[t] = t; __syncthreads(); x[t] = s[t ^ 1]; s[t] = 0;": "a race",
    "s[t + 1] = t;": "at 1024 of shared memory, and the launch asked for 1024",
    "x[t + 1] = t;": "writes 4 bytes at 1024 of parameter 0's allocation",
    "x[t] = x[t - 1];": "reads 4 bytes at -4 of parameter 0's allocation",
    "struct alignas(16) Four { int parts[4]; } four = {}; *(Four *)(x + 1) = four;": "misaligned",
    "if (t < 100) __syncthreads();": "wait for ever",
    "if (t < 100) __syncthreads(); else __syncthreads();": "diverges",
}
PROGRAM = """
import json, os
from ctypes import *
driver, nvrtc = CDLL("libcuda.so.1"), CDLL("libnvrtc.so.13")
def made(function, *arguments):
    assert function(byref(handle := c_void_p()), *arguments) == 0
    return handle
bodies = json.loads(os.environ["BODIES"])
source = os.environ["PRELUDE"] + "".join(f'''
#define KERNEL k{n}
extern "C" void KERNEL(int *x) {{ int t = threadIdx.x, *s = (int *)shared; {body} }}
#undef KERNEL''' for n, body in enumerate(bodies))
program = made(nvrtc.nvrtcCreateProgram, source.encode(), b"k.cu", 0, None, None)
assert nvrtc.nvrtcCompileProgram(program, 1, (c_char_p * 1)(b"--gpu-architecture=sm_80")) == 0
nvrtc.nvrtcGetCUBIN(program, image := create_string_buffer(1 << 20))
driver.cuCtxPushCurrent_v2(made(driver.cuDevicePrimaryCtxRetain, 0))
module, x, outcomes = made(driver.cuModuleLoadData, image), made(driver.cuMemAlloc_v2, 1024), {}
for n, body in enumerate(bodies):
    kernel = made(driver.cuModuleGetFunction, module, b"k%d" % n)
    code = driver.cuLaunchKernel(kernel, 1, 1, 1, 256, 1, 1, 1024, None, (c_void_p * 1)(addressof(x)), None)
    driver.cuGetErrorString(code, byref(text := c_char_p()))
    outcomes[body] = text.value.decode() if code else c_int.from_address(x.value).value
print(json.dumps(outcomes))
"""


@pytest.fixture(scope="module")
def outcomes(run_python, emulator_variables):
    prelude = KERNELS.total.on("cuda").source(floats(3)).partition("#define KERNEL ")[0]
    return json.loads(run_python(PROGRAM, **emulator_variables, PRELUDE=prelude, BODIES=json.dumps(list(BODIES))))


@pytest.mark.parametrize("body, expected", BODIES.items())
def test_a_kernel_gives_its_result_or_its_fault(outcomes, body, expected):
    assert outcomes[body] == expected if isinstance(expected, int) else expected in str(outcomes[body])
