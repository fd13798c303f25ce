import json
import random

import numpy as np
import pytest
import safetensors.numpy

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]


def pass_through(command, value, output="out", status=0):
    return command("run", "ops.ein:same", f"x={value}", "-o", output, "--target", "reference", status=status)


def sample(dtype, shape=(2, 3, 4)):
    return np.random.default_rng(0).integers(0, 2 if dtype == "?" else 120, shape).astype(dtype)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected.astype(expected.dtype.newbyteorder("=")), strict=True)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("byte_order", ["<", ">"])
def test_npy_in_every_dtype_and_order(command, order, byte_order):
    arrays = [np.array(sample(dtype), byte_order + dtype, order=order) for dtype in DTYPES]
    arrays += [np.array(sample("f4", shape), byte_order + "f4", order=order) for shape in [(), (0,), (3, 0, 2), (1, 5)]]
    for n, array in enumerate(arrays):
        with (command.folder / f"{n}.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version=(1 + n % 3, 0))
    pass_through(command, "[" + ",".join(f"{n}.npy" for n in range(len(arrays))) + "]")
    for n, array in enumerate(arrays):
        assert_same(np.load(command.folder / f"out/{n}.npy"), array)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros(2, complex), "c16"),
        (np.array(["a"]), "U1"),
        (np.array([None]), "O"),
        (np.zeros(2, [("a", "f4")]), "records"),
        (np.zeros([1] * 33), "32 axes"),
    ],
)
def test_npy_that_is_not_supported(command, array, message):
    np.save(command.folder / "x.npy", array)
    assert message in pass_through(command, "x.npy", status=1)


def test_npz_is_named(command):
    with (command.folder / "x.npy").open("wb") as file:
        np.savez(file, x=np.zeros(3))
    assert ".npz" in pass_through(command, "x.npy", status=1)


def test_safetensors_in_every_dtype(command):
    arrays = {f"layer.{n}:é": sample(dtype, (3, n)) for n, dtype in enumerate(DTYPES)}
    safetensors.numpy.save_file(arrays, command.folder / "in.safetensors", metadata={"format": "np"})
    pass_through(command, "[" + ",".join(f"in.safetensors:{name}" for name in arrays) + "]", "out.safetensors")
    saved = safetensors.numpy.load_file(command.folder / "out.safetensors")
    for n, array in enumerate(arrays.values()):
        assert_same(saved[str(n)], array)
    assert len(command.json("check", "ops.ein:clear", "weights=in.safetensors")["written"]) >= len(arrays) - 1
    assert "did you mean `layer.1:é`" in pass_through(command, "in.safetensors:layr.1:é", status=1)


def write_safetensors(command, entry, data):
    header = json.dumps({"x": entry}).encode()
    (command.folder / "x.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + data)


def test_bf16_is_saved_in_npy_as_f32(command):
    write_safetensors(command, {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}, b"\xc0\x3f\x00\xc0")
    pass_through(command, "x.safetensors:x")
    assert_same(np.load(command.folder / "out/0.npy"), np.array([1.5, -2], "f4"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dtype": "F8_E4M3"}, "F8_E4M3"),
        ({"shape": [3]}, "need 12"),
        ({"shape": [-2]}, "impossible"),
        ({"shape": [2**40, 2**40]}, "impossible"),
        ({"shape": 2}, "damaged"),
        ({"data_offsets": [8, 0]}, "damaged"),
        ({"data_offsets": [2**62, 2**62 + 8]}, "cut short"),
    ],
)
def test_safetensors_that_are_wrong(command, change, message):
    write_safetensors(command, {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | change, bytes(8))
    assert message in pass_through(command, "x.safetensors:x", status=1)


@pytest.mark.parametrize("name", ["x.npy", "x.safetensors"])
def test_damaged_files_never_crash(command, name):
    np.save(command.folder / "x.npy", sample("f4"))
    safetensors.numpy.save_file({"x": sample("f4")}, command.folder / "x.safetensors")
    path = command.folder / name
    whole = path.read_bytes()
    for length in [0, 5, 9, 40, len(whole) - 1]:
        path.write_bytes(whole[:length])
        assert "cut short" in pass_through(command, name, status=1)
    generator = random.Random(0)
    for _ in range(40):
        damaged = bytearray(whole)
        damaged[generator.randrange(80)] = generator.choice(b"\0\xff9-(),'\"{}[]")
        path.write_bytes(damaged)
        process = command.start("check", "ops.ein:same", f"x={name}")
        error = process.communicate()[1]
        assert process.returncode == 0 or (process.returncode == 1 and name in error)
