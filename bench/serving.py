"""Serves streams of requests whose sizes keep changing, each from a new process with an empty cache.

serving.py                  every stream
serving.py encoder --requests 50

The models have random weights. ONNX Runtime is the peer for inference, and eager PyTorch for training.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

WIDTH, HEADS, LAYERS, WORDS = 384, 6, 4, 4000
STREAMS = ("encoder", "decoder", "images", "training")
Run = Callable[[dict[str, Any]], list[Any]]


def make_transformer() -> Any:
    """With keys and values from earlier calls it is a decoder, and without them an encoder."""
    import torch
    from torch import nn

    class Transformer(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.words = nn.Embedding(WORDS, WIDTH)
            self.mixes = nn.ModuleList(nn.Linear(WIDTH, 3 * WIDTH) for _ in range(LAYERS))
            self.feeds = nn.ModuleList(
                nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
                for _ in range(LAYERS)
            )

        def forward(self, ids: torch.Tensor, *cache: torch.Tensor) -> tuple[torch.Tensor, ...]:
            x, kept = self.words(ids), []
            for n, (mix, feed) in enumerate(zip(self.mixes, self.feeds, strict=True)):
                heads = mix(x).reshape(x.shape[0], x.shape[1], 3 * HEADS, -1).transpose(1, 2)
                queries, pairs = heads[:, :HEADS], heads[:, HEADS:]
                if cache:
                    kept.append(pairs := torch.cat([cache[n], pairs], 2))
                shares = (queries @ pairs[:, :HEADS].transpose(2, 3) / 8).softmax(3)
                x = x + (shares @ pairs[:, HEADS:]).transpose(1, 2).flatten(2)
                x = x + feed(x)
            return x.mean(1), *kept

    torch.manual_seed(0)
    return Transformer()


def export(name: str, path: Path) -> None:
    import torch
    import torchvision

    ids = torch.zeros(1, 1, dtype=torch.int64)
    if name == "images":
        model, inputs = torchvision.models.resnet18(), {"image": torch.zeros(1, 3, 96, 96)}
        axes = {"image": {2: "height", 3: "width"}}
    elif name == "encoder":
        model, inputs, axes = make_transformer(), {"ids": ids.expand(2, 9)}, {"ids": {0: "batch", 1: "length"}}
    else:
        cache = {f"cache{n}": torch.zeros(1, 2 * HEADS, 9, WIDTH // HEADS) for n in range(LAYERS)}
        model, inputs, axes = make_transformer(), {"ids": ids} | cache, {key: {2: "past"} for key in cache}
    torch.onnx.export(model.eval(), (*inputs.values(),), path, input_names=[*inputs], dynamic_axes=axes, dynamo=False)


def requests(name: str, run: Run, count: int) -> Iterator[Any]:
    source = np.random.default_rng(0)
    cache = [np.zeros((1, 2 * HEADS, 0, WIDTH // HEADS), np.float32)] * LAYERS
    for _ in range(count):
        if name == "images":
            yield run({"image": source.random((1, 3, *source.integers(64, 200, 2)), np.float32)})[0]
        elif name == "decoder":
            feeds = {f"cache{n}": x for n, x in enumerate(cache)}
            result, *cache = run({"ids": source.integers(WORDS, size=(1, 1))} | feeds)
            yield result
        else:
            yield run({"ids": source.integers(WORDS, size=(source.integers(1, 5), source.integers(8, 100)))})[0]


def training_step(is_ours: bool) -> Run:
    import torch

    model = make_transformer()
    forward = torch.compile(model, backend="einloom") if is_ours else model

    def step(feeds: dict[str, Any]) -> list[Any]:
        model.zero_grad()
        forward(torch.from_numpy(feeds["ids"]))[0].square().mean().backward()
        return [model.mixes[0].bias.grad.numpy()]

    return step


def serve(name: str, is_ours: bool, path: str, count: int) -> dict[str, Any]:
    if name == "training":
        import torch  # noqa: F401  (Neither side is timed on this.)
    start = time.perf_counter()
    if name == "training":
        run = training_step(is_ours)
    else:
        engine = __import__("einloom").onnx if is_ours else __import__("onnxruntime")
        session = engine.InferenceSession(path)

        def run(feeds: dict[str, Any]) -> list[Any]:
            return list(session.run(None, feeds))

    samples = [result.ravel()[:32].tolist() for result in requests(name, run, count)]
    middle = time.perf_counter()
    for _ in requests(name, run, count):
        pass
    return {
        "cold": middle - start,
        "again": time.perf_counter() - middle,
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "plans": __import__("einloom").stats()["plans_made"] if is_ours else "",
        "samples": samples,
    }


def in_new_process(folder: str, *arguments: object) -> str:
    empty = {"EINLOOM_CACHE": f"{folder}/cache", "EINLOOM_DB": f"{folder}/tuning.db"}
    command = [sys.executable, "-W", "ignore", __file__, *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | empty, text=True)


def compare(name: str, count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        options = name, "--requests", count, "--model", f"{folder}/model.onnx", "--job"
        if name != "training":
            in_new_process(folder, *options, "export")
        sides = {side: json.loads(in_new_process(folder, *options, side)) for side in ("peer", "einloom")}
    wanted = np.array(sides["peer"]["samples"])
    np.testing.assert_allclose(sides["einloom"]["samples"], wanted, rtol=0, atol=1e-3 * abs(wanted).max())
    for side, row in sides.items():
        print(
            f"{name:10}{side:9}{row['cold']:8.2f}{row['again']:9.2f}{row['megabytes']:9.0f}{row['plans']:>7}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="STREAM", default=STREAMS, help=", ".join(STREAMS))
    parser.add_argument("--requests", type=int, default=100)
    parser.add_argument("--model", help=argparse.SUPPRESS)
    parser.add_argument("--job", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.names).difference(STREAMS):
        parser.error(f"there is no stream named {unknown.pop()}")
    if arguments.job == "export":
        export(arguments.names[0], Path(arguments.model))
    elif arguments.job:
        print(json.dumps(serve(arguments.names[0], arguments.job == "einloom", arguments.model, arguments.requests)))
    else:
        print(f"{'':19}{'cold, s':>8}{'again, s':>9}{'peak, MB':>9}{'plans':>7}")
        for name in arguments.names:
            compare(name, arguments.requests)


if __name__ == "__main__":
    main()
