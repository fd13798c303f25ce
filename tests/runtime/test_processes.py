"""Threads, forks and memory. Each test has a process of its own, since they depend on what that has loaded."""

import os
import subprocess
import sys
import textwrap

import pytest

PRODUCT = """
import os
import numpy as np
import einloom

product = einloom.compile("def product(a, b): return a @ b").product
a = np.random.default_rng(0).integers(0, 4, (256, 256)).astype("f4")
expected = a.astype("i8") @ a.astype("i8")

def is_right():
    return np.array_equal(product(a, a), expected)

def thread_count():
    return len(os.listdir("/proc/self/task"))

def resident_bytes():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
"""


def run_python(body, before="", threads=2, **environment):
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"} | environment
    script = before + PRODUCT + textwrap.dedent(body)
    result = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=120, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_the_thread_count_is_obeyed(threads):
    body = """
        before = thread_count()
        assert is_right()
        print(thread_count() - before)
    """
    assert run_python(body, threads=threads) == str(threads - 1)


def test_fewer_threads_than_were_planned_for():
    assert run_python("print(is_right())", threads=4, OMP_THREAD_LIMIT="3") == "True"


def test_a_small_call_starts_no_thread():
    body = """
        before = thread_count()
        product(a[:4, :4], a[:4, :4])
        print(thread_count() - before)
    """
    assert run_python(body) == "0"


@pytest.mark.parametrize("before", ["import torch", ""], ids=["torch first", "einloom first"])
def test_pytorch_and_einloom_share_one_pool(before):
    body = """
        assert is_right()
        import torch
        before = thread_count()
        torch.ones(1 << 20).exp()
        print(thread_count() - before, is_right())
    """
    assert run_python(body, before) == "0 True"


def test_calls_and_compiles_from_many_threads():
    body = """
        from concurrent.futures import ThreadPoolExecutor

        def work(n):
            b = a[:, : 255 + n % 2] + n
            return np.array_equal(product(a, b), a.astype("i8") @ b.astype("i8"))

        print(all(ThreadPoolExecutor(4).map(work, range(16))))
    """
    assert run_python(body) == "True"


def test_a_forked_child_runs_and_compiles():
    body = """
        assert is_right()
        if os.fork() == 0:
            os._exit(0 if is_right() and np.array_equal(product(a, a[:, :200]), expected[:, :200]) else 1)
        print(os.wait()[1], is_right())
    """
    assert run_python(body) == "0 True"


USE_OPENMP = """
import ctypes
openmp = ctypes.CDLL("libgomp.so.1")
openmp.GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)
"""
FORK = """
import os, signal
if os.fork():
    os._exit(os.wait()[1] != 0)
signal.alarm(60)
"""


@pytest.mark.parametrize(
    ("before", "threads"), [(USE_OPENMP + FORK, 1), (FORK + USE_OPENMP, 2), (FORK, 2)], ids=["parent", "child", "none"]
)
def test_a_child_that_imports_einloom_has_threads_unless_its_parent_had_openmp(before, threads):
    """The child skips its exit handlers, where the OpenMP library that it inherited, and never called, can fail."""
    assert run_python("print(is_right(), thread_count(), flush=True); os._exit(0)", before) == f"True {threads}"


@pytest.mark.parametrize("before", ["import ctypes; ctypes.CDLL('libgomp.so.1')", ""], ids=["loaded", "not loaded"])
def test_binding_threads_to_cores_loses_none(before):
    body = """
        assert is_right()
        print(thread_count())
    """
    before = "import os; del os.environ['OMP_NUM_THREADS']\n" + before
    assert run_python(body, before, OMP_PROC_BIND="true") == run_python(body, before)


def test_binding_threads_to_cores_leaves_the_compiler_all_of_them(tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text('#!/bin/sh\ngrep Cpus_allowed: /proc/self/status > "$0.allowed"\nexec cc "$@"\n')
    compiler.chmod(0o755)
    before = "import ctypes; ctypes.CDLL('libgomp.so.1').GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)"
    body = """
        pinned = os.sched_getaffinity(0)
        print(is_right(), os.sched_getaffinity(0) == pinned)
    """
    assert run_python(body, before, OMP_PROC_BIND="true", CC=str(compiler), EINLOOM_CODE="c") == "True True"
    with open("/proc/self/status") as status:
        assert (tmp_path / "cc.allowed").read_text() in list(status)


def test_exhausted_memory_is_an_error_and_the_next_call_works():
    body = """
        import resource

        spread = einloom.compile('''
        def spread(x):
            y = zeros((1 << 17, 1 << 16))
            for t in range(3):
                y[t] += y[t + 1] + x[t]
            return sum(y)
        ''').spread
        assert is_right()
        resource.setrlimit(resource.RLIMIT_AS, (16 << 30, 16 << 30))
        try:
            spread(a[0])
        except einloom.Error as error:
            print("out of memory" in str(error), is_right())
    """
    assert run_python(body) == "True True"


def test_many_calls_and_functions_do_not_grow_the_process():
    body = """
        def work(calls, functions):
            small = a[:4, :4]
            for _ in range(calls):
                product(small, small)
            for _ in range(functions):
                einloom.compile("def twice(x): return 2 * x").twice(small)
            return resident_bytes(), len(os.listdir("/proc/self/fd")), len(open("/proc/self/maps").readlines())

        before, after = work(1000, 50), work(100_000, 1000)
        print(after[0] - before[0] < 1 << 20, after[1] == before[1], after[2] - before[2] < 10)
    """
    assert run_python(body) == "True True True"


def test_ctrl_c_while_compiling(tmp_path):
    compiler = tmp_path / "compiler"
    compiler.write_text("#!/bin/sh\nkill -INT $PPID $$\n")
    compiler.chmod(0o700)
    body = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        usual, os.environ["CC"] = os.environ.get("CC", "cc"), "{compiler}"
        try:
            is_right()
        except KeyboardInterrupt:
            os.environ["CC"] = usual
            print(is_right())
    """
    assert run_python(body, EINLOOM_CODE="c") == "True"
