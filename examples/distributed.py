"""Trains a compiled model that holds an operator of its own with DistributedDataParallel.

    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/distributed.py

Each rank takes its share of every batch, so any number of ranks, or plain `python`, learns the same weights.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import einloom

ops = einloom.compile("""
def distance_layer(x, centers):
    y[b, j] = -mean(log1p((x[b, k] - centers[j, k]) ** 2))
    return y
""")
BATCH, WIDTH = 32, 640


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH))
        self.centers = nn.Parameter(torch.randn(WIDTH, WIDTH) / 4)
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4))

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.head(ops.distance_layer(self.features(x), self.centers))
        return y


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--eager", action="store_true", help="leave torch.compile out")
    parser.add_argument("--target", help="a target or an adapter; this machine by default")
    parser.add_argument("--save", help="a file for the trained weights")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    network = Network()
    model: nn.Module = network
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if ranks > 1:
        dist.init_process_group("gloo")
        # Buckets this small cut even this model in pieces, whose gradients are sent while the next is computed.
        model = DistributedDataParallel(network, bucket_cap_mb=1)
    options = {"strict": True, "target": arguments.target}
    run = model if arguments.eager else torch.compile(model, backend="einloom", options=options)

    optimizer = torch.optim.SGD(network.parameters(), lr=0.005, momentum=0.9)
    for step in range(arguments.steps):
        x = torch.randn(BATCH, WIDTH).chunk(ranks)[rank]
        loss = nn.functional.cross_entropy(run(x), x[:, :4].argmax(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0 and step % 10 == 0:
            print(f"step {step}: loss {loss.item():.3f}")

    if rank == 0 and arguments.save:
        torch.save(network.state_dict(), arguments.save)
    if ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
