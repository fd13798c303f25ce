"""Trains the GPT of gpt.ein, one character at a time, on Python's language reference, and then lets it write."""

from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from numpy.typing import NDArray

import einloom

model = einloom.load(Path(__file__).with_suffix(".ein"))
VOCABULARY, WIDTH, HEADS, DEPTH, CONTEXT, BATCH = 128, 64, 4, 2, 64, 16


def make_weights(make: Callable[..., NDArray[Any]]) -> dict[str, Any]:
    blocks = [
        {
            "qkv": make(WIDTH, 3, HEADS, WIDTH // HEADS),
            "out": make(HEADS, WIDTH // HEADS, WIDTH),
            "expand": make(WIDTH, 4 * WIDTH),
            "contract": make(4 * WIDTH, WIDTH),
        }
        for _ in range(DEPTH)
    ]
    return {"embedding": make(VOCABULARY, WIDTH), "blocks": blocks}


def train(steps: int, source: np.random.Generator) -> tuple[dict[str, Any], list[float]]:
    words = " ".join(topics.values()).split()
    text = np.frombuffer(" ".join(words).encode("ascii", "ignore"), np.uint8).astype(np.int64)
    weights = make_weights(lambda *shape: source.normal(0, 0.05, shape).astype(np.float32))
    moments = [make_weights(lambda *shape: np.zeros(shape, np.float32)) for _ in range(2)]
    losses = []
    for step in range(1, steps + 1):
        batch = text[source.integers(len(text) - CONTEXT, size=(BATCH, 1)) + np.arange(CONTEXT + 1)]
        rate = 0.008 * min(step / 20, 1.05 - step / steps)
        losses.append(float(model.train_step(weights, *moments, step, rate, batch)))
        if step % 100 == 0:
            print(f"step {step:4}   loss {np.mean(losses[-100:]):.3f}")
    return weights, losses


def write(weights: dict[str, Any], prompt: str, source: np.random.Generator, temperature: float = 0.6) -> str:
    cache = np.zeros((DEPTH, 2, 1, HEADS, CONTEXT, WIDTH // HEADS), np.float32)
    tokens = list(prompt.encode("ascii"))
    for position in range(CONTEXT):
        logits = model.decode(weights, cache, np.array([tokens[position]]), position)[0]
        if position + 1 == len(tokens):
            tokens.append(int(np.argmax(logits / temperature + source.gumbel(size=VOCABULARY))))
    return bytes(tokens).decode("ascii")


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    trained, _ = train(1500, generator)
    for beginning in ("The ", "If the ", "A class "):
        print(write(trained, beginning, generator))
