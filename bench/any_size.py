"""Compares the code for any size with the code for one size, on the workloads of programs.ein.

any_size.py                 all of them
any_size.py attention conv3x3
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from workloads import SUITES

import einloom

# For each input, the axes that would vary in use: batches, lengths, counts of boxes, and images' heights and widths.
# decode_grid is missing because its text states its sizes.
VARYING: dict[str, list[tuple[int, ...]]] = {
    "capsule_conv": [(0, 2, 3)],
    "adder_conv": [(0, 2, 3)],
    "involution": [(0, 3, 4), (0, 4, 5)],
    "locally_connected": [(0,)],
    "max_plus_matmul": [(0,), (1,)],
    "window_attention": [(0, 1)] * 3,
    "dilated_upsample": [(0, 2, 3)],
    "mi_lstm": [(0, 1)],
    "lltm": [(0, 1)],
    "sub_lstm": [(0, 1)],
    "scrnn": [(0, 1)],
    "capsule_net": [(0,)],
    "shuffle_unit": [(0, 2, 3)],
    "encode_boxes": [(0,)] * 2,
    "decode_boxes": [(0,)] * 2,
    "decode_distances": [(0,)] * 2,
    "box_overlaps": [(0,)] * 2,
    "rotate_into_cache": [(0, 1), (0,)],
    "red_black_sweep": [(0, 1)],
    "matmul": [(0, 1)] * 2,
    "matmul_odd": [(0, 1)] * 2,
    "linear_gelu": [(0,)],
    "matvec": [(0, 1), (0,)],
    "conv3x3": [(0, 2, 3)],
    "depthwise": [(0, 2, 3)],
    "row_softmax": [(0, 1)],
    "add_layer_norm": [(0,)] * 2,
    "attention": [(0, 2)] * 3,
}


def step_of(function: einloom.Function, inputs: list[torch.Tensor]) -> Callable[[], Any]:
    learned = [x for x in inputs if x.requires_grad]

    def step() -> Any:
        results = function(*inputs)
        results = list(results) if isinstance(results, tuple) else [results]
        return torch.autograd.grad(results, learned, [torch.ones_like(y) for y in results]) if learned else results

    return step


def compare(name: str, rounds: int) -> float:
    """Prints both times, and returns their ratio. There are too few calls for the shape to earn a plan of its own."""
    torch.manual_seed(0)
    inputs = list(next(suite[name] for suite in SUITES.values() if name in suite)()[1])
    exact = getattr(einloom.load(Path(__file__).with_name("programs.ein")), name)
    general = exact.with_dynamic(**dict(zip(exact._describe()[2], VARYING[name], strict=False)))
    steps = [
        step_of(function, [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs])
        for function in (exact, general)
    ]
    for ours, theirs in zip(*(step() for step in steps), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=2e-3 * float(theirs.abs().max()))
    best = [float("inf")] * 2
    for _ in range(rounds):
        for n, step in enumerate(steps):
            start = time.perf_counter()
            step()
            best[n] = min(best[n], time.perf_counter() - start)
    fixed = [size.text for size in general.explain(*inputs).sizes if size.kind == "constant"]
    print(f"{name:20}{1e3 * best[0]:9.3f}{1e3 * best[1]:9.3f}{best[1] / best[0]:7.2f}  {', '.join(fixed)}", flush=True)
    return best[1] / best[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(VARYING))
    parser.add_argument("--rounds", type=int, default=30, choices=range(1, 200), metavar="1..199")
    arguments = parser.parse_args()
    print(f"{'':20}{'one, ms':>9}{'any, ms':>9}{'ratio':>7}  constants")
    ratios = [compare(name, arguments.rounds) for name in arguments.names]
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
