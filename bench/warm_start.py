"""Time an ONNX model's first result in a new process, with a warm cache and no C compiler, beside ONNX Runtime.

    warm_start.py                ResNet-50, exported from torchvision, and MiniLM, downloaded from Hugging Face
    warm_start.py MODEL.onnx...  Your own. An axis with a name gets the length 1 if it is the first, and otherwise 32.

Each time is that of making the session and running it once. Imports are not timed.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy

DTYPES = {"tensor(float)": numpy.float32, "tensor(int64)": numpy.int64, "tensor(int32)": numpy.int32}
ENGINES = {"ONNX Runtime": "onnxruntime", "Einloom": "einloom.onnx"}


def usual_models(folder: Path) -> list[Path]:
    import torch
    import torchvision
    from huggingface_hub import hf_hub_download

    resnet = folder / "resnet50.onnx"
    torch.onnx.export(torchvision.models.resnet50().eval(), (torch.randn(1, 3, 224, 224),), resnet, dynamo=False)
    return [resnet, Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))]


def first_result(engine_name: str, model: str) -> None:
    """Print the seconds until the first result, the process's peak memory, and that result's norm."""
    engine = importlib.import_module(engine_name)
    start = time.perf_counter()
    session = engine.InferenceSession(model)
    feed = {}
    for port in session.get_inputs():
        shape = [size if isinstance(size, int) else 32 if axis else 1 for axis, size in enumerate(port.shape)]
        feed[port.name] = numpy.ones(shape, DTYPES[port.type])
    result = session.run(None, feed)[0]
    seconds = time.perf_counter() - start
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    print(json.dumps([seconds, int(peak.split()[1]) / 1024, float(numpy.linalg.norm(result.astype(float)))]))


def in_new_process(engine_name: str, model: Path, settings: dict[str, str]) -> list[float]:
    command = [sys.executable, __file__, "--engine", engine_name, str(model)]
    figures: list[float] = json.loads(subprocess.check_output(command, env=os.environ | settings))
    return figures


def compare(model: Path, folder: Path, rounds: int) -> None:
    settings = {"EINLOOM_CACHE": str(folder / "cache")}
    in_new_process(ENGINES["Einloom"], model, settings)
    settings["CC"] = str(folder / "no compiler")
    runs = [[in_new_process(engine, model, settings) for engine in ENGINES.values()] for _ in range(rounds)]
    numpy.testing.assert_allclose(runs[0][1][2], runs[0][0][2], rtol=1e-3)
    for column, name in enumerate(ENGINES):
        seconds, megabytes = (statistics.median(run[column][figure] for run in runs) for figure in range(2))
        print(f"{model.name:20}{name:14}{1e3 * seconds:6.0f} ms{megabytes:6.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--rounds", type=int, default=5, help="processes for each engine, of which the median counts")
    parser.add_argument("--engine", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.engine:
        first_result(arguments.engine, str(arguments.models[0]))
        return
    with tempfile.TemporaryDirectory() as folder:
        for model in arguments.models or usual_models(Path(folder)):
            compare(model, Path(folder), arguments.rounds)


if __name__ == "__main__":
    main()
