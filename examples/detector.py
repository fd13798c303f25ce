"""Times the post-processing of detector.ein beside the same steps in PyTorch and torchvision."""

import timeit
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torchvision.ops import batched_nms, clip_boxes_to_image

import einloom

detector = einloom.load(Path(__file__).with_suffix(".ein"))
WIDTH, HEIGHT = 640, 480


def with_einloom(anchors: Tensor, deltas: Tensor, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    boxes, scores, labels, kept = detector.detect(anchors, deltas, logits, WIDTH, HEIGHT)
    return boxes[kept], scores[kept], labels[kept]


def with_pytorch(anchors: Tensor, deltas: Tensor, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    best, chosen = logits.amax(1).topk(300)
    confident = best.sigmoid() > 0.3
    scores, chosen = best[confident].sigmoid(), chosen[confident]
    anchors, deltas, labels = anchors[chosen], deltas[chosen], logits[chosen].argmax(1)
    size = anchors[:, 2:] - anchors[:, :2]
    center = anchors[:, :2] + size * (0.5 + deltas[:, :2])
    half = 0.5 * size * deltas[:, 2:].clamp(max=4.135).exp()
    boxes = clip_boxes_to_image(torch.cat([center - half, center + half], 1), (HEIGHT, WIDTH))
    kept = batched_nms(boxes, scores, labels, 0.5)
    return boxes[kept], scores[kept], labels[kept]


def random_outputs(count: int = 8400, classes: int = 80) -> tuple[Tensor, Tensor, Tensor]:
    """Stands in for a network's outputs: anchors, offsets from them, and class logits."""
    corner = torch.rand(count, 2) * 400
    anchors = torch.cat([corner, corner + 60 + torch.rand(count, 2) * 150], 1)
    logits = torch.randn(count, classes) - 6
    logits[:, :3] += 4  # A picture holds only a few classes.
    return anchors, 0.2 * torch.randn(count, 4), logits


if __name__ == "__main__":
    torch.manual_seed(0)
    outputs = random_outputs()
    for version in (with_pytorch, with_einloom):
        found = len(version(*outputs)[0])
        seconds = min(timeit.repeat(partial(version, *outputs), number=20, repeat=10)) / 20
        print(f"{version.__name__}: {found} detections in {1e3 * seconds:.3f} ms")
