"""Runs one call as machine code, as C and on the interpreter, with its tensors against pages that fault."""

import ctypes
import functools
import mmap
import os
import tempfile
from pathlib import Path

import numpy as np
from random_generator import FAMILIES, generate
from random_program import for_any_batch, value_fault
from random_schedules import CASES, INSTRUCTION, VECTORS, scheduled
from schedule_support import runs_here

import einloom

SETS = [name for name in ("avx2", "avx512", "avx512_vnni", "avx512_bf16") if runs_here(name)]
FEW_REGISTERS = 5
FOLDER = tempfile.TemporaryDirectory(prefix="einloom-targets-")
LIBC = ctypes.CDLL(None)


@functools.cache
def target_file(instruction_set, code, registers=None):
    """With few registers, tiles are small, and everything else spills."""
    path = Path(FOLDER.name) / f"{instruction_set}_{code}_{registers}.target"
    vector = f"[vector]\nregisters = {registers}\n" if registers else ""
    flags = os.environ.get("C_FLAGS", "")  # -O0 makes a long search much quicker.
    path.write_text(
        f"version = 1\nname = {path.stem}\nextends = {instruction_set}\ncode = {code}\nflags = {flags}\n{vector}"
    )
    return path


def fenced(array, at_end):
    """A copy of a dense array that ends, or else starts, at a page that cannot be touched."""
    pages = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, pages + 2 * mmap.PAGESIZE), np.uint8)
    for offset in (0, mmap.PAGESIZE + pages):
        assert LIBC.mprotect(ctypes.c_void_p(memory.ctypes.data + offset), mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (pages - array.nbytes if at_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def fenced_views(arrays, at_end):
    """Views of one base stay so."""
    copies, views = {}, []
    for array in arrays:
        base = array.base if isinstance(array.base, np.ndarray) and array.base.flags.c_contiguous else array
        if not base.flags.c_contiguous or not array.size:
            views.append(array.copy())
            continue
        copy = copies.setdefault(id(base), fenced(base, at_end))
        views.append(np.ndarray(array.shape, array.dtype, copy, array.ctypes.data - base.ctypes.data, array.strides))
    return views


def bits(array):
    """A NaN's sign and payload are unspecified."""
    array = np.asarray(array)
    return (np.where(array == array, array, np.nan) if array.dtype.kind == "f" else array).tobytes()


def outcome(function, arguments, at_end):
    arguments = fenced_views(arguments, at_end)
    results = function(*arguments)
    return [*(results if isinstance(results, tuple) else [results]), *arguments]


def bit_fault(machine_code, c, arguments):
    wanted = c and [bits(x) for x in outcome(c, arguments, at_end=True)]
    for at_end in (True, False):
        got = [bits(x) for x in outcome(machine_code, arguments, at_end)]
        wanted = wanted or got
        if got != wanted:
            return (
                f"machine code and C differ in result {[a == b for a, b in zip(got, wanted, strict=True)].index(False)}"
            )
    return None


def targets_for(seed):
    instruction_set = SETS[seed // 2 % len(SETS)]
    return [target_file(instruction_set, code, FEW_REGISTERS if seed % 2 else None) for code in ("x86", "c")]


@np.errstate(all="ignore")
def program_fault(seed, with_c=True):
    family = sorted(FAMILIES)[seed // 8 % len(FAMILIES)]
    program = generate(family, seed, is_large=seed % 23 == 22, is_extreme=seed % 5 == 4)
    machine_code, c = targets_for(seed)
    function = einloom.compile(program.text("source")).program
    ours, theirs = (for_any_batch(program, function, target) for target in (machine_code, c))
    found = bit_fault(ours, with_c and theirs, program.fresh()[1])
    found = found or value_fault(program, ours) or value_fault(program, function.on("reference"))
    return found and f"on {machine_code.stem}, {found}\n{program}"


@functools.cache
def schedule_case(number, dtype):
    function, shapes = CASES[number]
    source = np.random.default_rng(number)
    arguments = [(source.normal(size=shape) * (40 if dtype == np.int8 else 1)).astype(dtype) for shape in shapes]
    return function, arguments, function.on("reference")(*arguments)


def schedule_fault(seed, with_c=True):
    """Returns False if the schedule is refused."""
    is_integer = seed % 7 == 6
    dtype = np.int8 if is_integer else np.float64 if seed % 7 == 5 else np.float32
    function, arguments, wanted = schedule_case(seed // 8 % (4 if is_integer else len(CASES)), dtype)
    steps = INSTRUCTION if is_integer else VECTORS
    machine_code, c = (scheduled(function.on(target), steps, seed) for target in targets_for(seed))
    try:
        got = machine_code(*arguments)
    except einloom.Error as error:
        return False if str(error).startswith("<schedule>:") else str(error)
    if not np.allclose(got, wanted, rtol=1e-4, atol=1e-4):
        return "machine code and the interpreter differ"
    return bit_fault(machine_code, with_c and c, arguments)
