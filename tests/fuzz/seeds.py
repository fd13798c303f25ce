"""Writes a folder of starting inputs for each parser, and a dictionary of their words: seeds.py FOLDER COMMAND."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from safetensors.numpy import save_file

ROOT = Path(__file__).parents[2]


def functions(*patterns):
    for path in (path for pattern in patterns for path in ROOT.glob(pattern)):
        yield from (text.encode() for text in re.split(r"\n(?=def )", path.read_text()))


def whole(*patterns):
    return [path.read_bytes() for pattern in patterns for path in ROOT.glob(pattern)]


def images(command):
    """The disk cache's entries for some programs, without their checksums."""
    bodies = ["return {'y': softmax(x @ x.T), 'row': x[0]}", "return x[x > 0]", "x[argmax(x[0])] += 1"]
    bodies.append("while sum(x) < 100:\n  x = abs(x) * 2\n return x")
    with tempfile.TemporaryDirectory() as cache:
        for body in bodies:
            Path(cache, "f.ein").write_text(f"def f(x):\n {body}\n")
            words = [command, "run", f"{cache}/f.ein", "x=f32[6,5]"]
            subprocess.run(words, env=os.environ | {"EINLOOM_CACHE": cache}, check=True, capture_output=True)
        return [path.read_bytes()[8:] for path in Path(cache).rglob("image*")]


def main(folder, command):
    models = Path(onnx.__file__).parent.glob("backend/test/data/node/*/model.onnx")
    seeds = {
        "program": functions("tests/**/*.ein", "bench/*.ein", "examples/*.ein", "library/*.ein"),
        "schedule": whole("library/schedules/*.ein", "tests/stored/*/*.ein"),
        "target": whole("library/targets/*", "adapters/*/*.target"),
        "onnx": [path.read_bytes() for path in models if path.stat().st_size < 2000],
        "image": images(command),
        "npy": [],
        "safetensors": [],
        "record": [b"rows=6 depth=-128", b"64x56x56"],
        "input": [b"x=f32[2,3]:-1..1.5", b"i8[4]:0..9", b"p={a=(1,2.5),b=['c',None,true,bf16]}", b"w=a.safetensors:b"],
    }
    for kind, inputs in seeds.items():
        (folder / kind).mkdir(parents=True, exist_ok=True)
        for n, data in enumerate(inputs):
            (folder / kind / str(n)).write_bytes(data)
        words = {word for data in inputs for word in re.findall(rb"[A-Za-z_]\w{1,30}[(=]?", data)}
        (folder / f"{kind}.words").write_bytes(b"".join(b'"%s"\n' % word for word in sorted(words | {b"..."})))
    for dtype in ("f4", ">i2", "?"):
        np.save(folder / f"npy/{np.dtype(dtype).name}", np.ones((2, 3), dtype, order="F"))
    save_file({"a": np.ones((2, 3), "f4"), "b": np.zeros(0, "i8")}, folder / "safetensors/0", {"key": "value"})


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
