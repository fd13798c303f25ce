"""Data that stays on the device, and what happens when a device is missing or full."""

import numpy as np
import pytest
import torch
from gpu_cases import KERNELS, floats

import einloom

OPS = einloom.compile("""
def double(x):
    x *= 2

def scaled(x, rate):
    return x * rate

def odd_rows(x):
    return x[::-2]

def huge(x):
    y[i, j] = sin(x[i] * x[j])
    return sort(y, -1)[:, 0]
""")


def moved_bytes(gpu):
    counters = einloom.stats()["devices"][gpu.partition("_")[0]]
    return counters["bytes_to_device"] + counters["bytes_to_host"]


def test_data_stays_on_the_device(gpu):
    x = floats(6, 10)
    there = einloom.DeviceArray(x, gpu)
    before = moved_bytes(gpu)
    OPS.double(there)
    result = KERNELS.elementwise.on(gpu)(there, there)
    assert moved_bytes(gpu) == before
    assert (result.shape, result.dtype) == ((6, 10), np.float32)
    np.testing.assert_allclose(result.numpy(), np.tanh(2 * x) * 2 * x + 1, rtol=1e-5)


def test_a_view_shares_and_keeps_its_memory(gpu):
    x = floats(6, 10)
    there = einloom.DeviceArray(np.asfortranarray(x), gpu)
    view = OPS.odd_rows(there)
    OPS.double(view)
    x[::-2] *= 2
    np.testing.assert_array_equal(there.numpy(), x)
    del there
    np.testing.assert_array_equal(view.numpy(), x[::-2])


def test_host_arrays_may_join_in(gpu):
    x = floats(50)
    np.testing.assert_allclose(
        KERNELS.elementwise(einloom.DeviceArray(x, gpu), x).numpy(), np.tanh(x) * x + 1, rtol=1e-5
    )


def test_a_float_argument_is_not_transferred(gpu):
    there = einloom.DeviceArray(x := floats(50), gpu)
    before = moved_bytes(gpu)
    result = OPS.scaled(there, -2.5)
    assert moved_bytes(gpu) == before
    np.testing.assert_array_equal(result.numpy(), x * -2.5)


def test_memories_do_not_mix(gpu):
    there, elsewhere = einloom.DeviceArray(floats(4), gpu), einloom.DeviceArray(floats(4), "simulator")
    with pytest.raises(einloom.Error, match="several devices"):
        KERNELS.elementwise(there, elsewhere)
    with pytest.raises(einloom.Error, match="another device"):
        OPS.double.on(gpu)(elsewhere)
    with pytest.raises(einloom.Error, match="cannot take both"):
        KERNELS.elementwise(there, torch.ones(4))
    with pytest.raises(einloom.Error, match="no memory of its own"):
        einloom.DeviceArray(floats(4), "plain")


def test_a_full_device_is_an_error_and_then_works(gpu):
    with pytest.raises(einloom.Error, match="out of memory"):
        OPS.huge.on(gpu)(floats(400_000))
    np.testing.assert_allclose(KERNELS.total.on(gpu)(np.ones(9, np.float32)), 9)


def test_a_missing_device(gpu):
    with pytest.raises(einloom.Error, match=r"there is no \w+ device 99"):
        KERNELS.total.on(f"{gpu}:99")(floats(3))
