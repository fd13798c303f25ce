"""Trains the network of mixed_precision.ein on scikit-learn's digits, in f32, bf16 and f16.

NumPy has no bf16, so PyTorch holds the tensors. It computes nothing of the training.
"""

from itertools import pairwise
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import einloom

network = einloom.load(Path(__file__).with_suffix(".ein"))
WIDTHS, BATCH = (64, 128, 128, 10), 32


def train(dtype: torch.dtype, epochs: int = 20) -> float:
    """Returns the accuracy on held-out digits."""
    digits = load_digits()
    parts = train_test_split(digits.data / 16, digits.target, random_state=0)
    images, held_images, labels, held_labels = map(torch.from_numpy, parts)
    images, held_images = images.to(dtype), held_images.to(dtype)
    torch.manual_seed(0)
    layers = [(torch.randn(after, before) * before**-0.5, torch.zeros(after)) for before, after in pairwise(WIDTHS)]
    scale = torch.tensor([2.0**24])  # Too large on purpose: the first steps overflow and bring it down.
    for epoch in range(epochs):
        rate = 0.3 * (1 - epoch / epochs)
        for batch in torch.randperm(len(images)).split(BATCH)[:-1]:
            if dtype == torch.float16:
                network.scaled_train_step(layers, images[batch], labels[batch], rate, scale)
            else:
                network.train_step(layers, images[batch], labels[batch], rate)
    return float((network.predict(layers, held_images) == held_labels).float().mean())


if __name__ == "__main__":
    for precision in (torch.float32, torch.bfloat16, torch.float16):
        print(f"{precision!s:15} held-out accuracy {train(precision):.1%}")
