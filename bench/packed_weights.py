"""How quickly one row times 4-bit weights reads them, beside a loop that only reads as many bytes.

    packed_weights.py [--width 2048] [--layers 16]

The model is a decoder's feed-forward layers in ONNX, with a scale for each 32 weights. It must outgrow the caches.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy
import onnx
from onnx import TensorProto, helper, numpy_helper

import einloom

GROUP = 32


def save_model(path: Path, width: int, layers: int) -> int:
    """Return the bytes of the weights."""
    random = numpy.random.default_rng(0)
    nodes, weights = [], []
    for n, (depth, columns) in enumerate([(width, 4 * width), (4 * width, width)] * layers):
        codes = numpy.frombuffer(random.bytes(columns * depth // 2), "uint8").reshape(columns, -1, GROUP // 2)
        scales = random.standard_normal((columns, depth // GROUP), "float32") * 0.2 / depth**0.5
        weights += [numpy_helper.from_array(codes, f"w{n}"), numpy_helper.from_array(scales, f"s{n}")]
        sizes = {"K": depth, "N": columns, "bits": 4, "block_size": GROUP, "domain": "com.microsoft"}
        nodes.append(helper.make_node("MatMulNBits", [f"x{n}", f"w{n}", f"s{n}"], [f"x{n + 1}"], **sizes))
    x, y = (helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, [1, width]) for n in (0, len(nodes)))
    onnx.save(helper.make_model(helper.make_graph(nodes, "layers", [x], [y], weights)), path)
    return sum(len(weight.raw_data) for weight in weights)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--width", type=int, default=2048)
    parser.add_argument("--layers", type=int, default=16)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path, probe = Path(folder, "model.onnx"), Path(folder, "machine")
        size = save_model(path, options.width, options.layers)
        session = einloom.onnx.InferenceSession(path)
        source = Path(__file__).with_name("machine.c")
        subprocess.run(["cc", "-O2", "-march=native", "-fopenmp", source, "-o", probe], check=True)
        bandwidth = float(subprocess.check_output([probe, str(size), "r"]))
        feed, times = {"x0": numpy.ones((1, options.width), "float32")}, []
        for _ in range(30):
            start = time.perf_counter()
            session.run(None, feed)
            times.append(time.perf_counter() - start)
    rate = size / statistics.median(times)
    print(f"{size / 1e6:.0f} MB at {rate / 1e9:.1f} GB/s, of {bandwidth / 1e9:.1f} GB/s: {rate / bandwidth:.0%}")


if __name__ == "__main__":
    main()
