"""Trains the capsule network of capsule_digits.ein on the handwritten digits that come with scikit-learn."""

import argparse
import math
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import einloom

BATCH = 32


def initial_weights(source: np.random.Generator) -> dict[str, NDArray[np.float32]]:
    def normal(*shape: int, fan_in: int) -> NDArray[np.float32]:
        return source.normal(0, fan_in**-0.5, shape).astype(np.float32)

    return {
        "features": normal(32, 1, 3, 3, fan_in=9),
        "bias": np.zeros(32, np.float32),
        "primary": normal(8 * 16, 32, 3, 3, fan_in=288),
        "parts": normal(16, 8, 3, 3, 4, 4, fan_in=288),
        "digits": normal(10, 16, 2, 2, 4, 4, fan_in=256),
    }


def train(epochs: int = 10, target: str | None = None) -> float:
    """Returns the accuracy on a quarter of the digits, which training never sees."""
    network = einloom.load(Path(__file__).with_suffix(".ein"), target=target)
    digits = load_digits()
    images, held_images, labels, held_labels = train_test_split(
        digits.images.astype(np.float32) / 16, digits.target, random_state=0
    )
    source = np.random.default_rng(0)
    weights = initial_weights(source)
    moments = [{name: np.zeros_like(weight) for name, weight in weights.items()} for _ in range(2)]
    batches, step, start = len(images) // BATCH, 0, time.perf_counter()
    for epoch in range(1, epochs + 1):
        losses = []
        for batch in source.permutation(len(images))[: batches * BATCH].reshape(batches, BATCH):
            rate = 0.004 * (1 + math.cos(math.pi * step / (epochs * batches))) / 2
            step += 1
            losses.append(network.train_step(weights, *moments, step, rate, images[batch], labels[batch]))
        accuracy = float(network.accuracy(weights, held_images, held_labels))
        seconds = time.perf_counter() - start
        print(f"epoch {epoch:2}   loss {np.mean(losses):.3f}   held-out accuracy {accuracy:6.1%}   {seconds:4.1f} s")
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", help="a target or an adapter; this machine by default")
    target = parser.parse_args().target
    print("Compiling and training a capsule network on 1,347 handwritten digits")
    train(target=target)
