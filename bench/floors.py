"""The least time that a workload could take here: its direct arithmetic at the peak, or its data at the bandwidth.

It leaves out call overhead and functions such as exp. Both limits are measured, the bandwidth at the workload's size.
"""

import math
import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from compare import as_list, fresh, make_step
from torch.utils.flop_counter import FlopCounterMode
from workloads import Maker

# PyTorch's counter sees only products and convolutions. These workloads have none, or do spare work to use them.
# Each point costs 2 operations in the forward pass, and as much for each dense gradient.
OPERATIONS = {
    "adder_conv": 6 * 8 * 32 * 16 * 16 * 32 * 9,
    "involution": 6 * 4 * 4 * 16 * 28 * 28 * 49,
    "max_plus_matmul": 2 * 256**3,
    "window_attention": 2 * 6 * 8 * 1024 * 33 * 64,
}
# It reads 16 rows of keys and writes 16 rows of the cache, and never touches the rest.
BYTES = {"rotate_into_cache": 2 * 32 * 16 * 128 * 4}


def convolution_gradients(seed: Sequence[int], _: Any, weight: Sequence[int], *rest: Any, **options: Any) -> int:
    """PyTorch's own formula overcounts with groups."""
    return 2 * math.prod(seed) * math.prod(weight[1:]) * sum(rest[-1][:2])


def attention_products(queries: Sequence[int], keys: Sequence[int], *rest: Any, **options: Any) -> int:
    return 4 * math.prod(queries) * keys[-2]


def work(name: str, make: Maker) -> tuple[int, int]:
    """The operations of one step, and the bytes of its inputs, results, seeds and gradients."""
    f, inputs, leaves = fresh(make)
    formulas = {
        torch.ops.aten.convolution_backward: convolution_gradients,
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: attention_products,
    }
    versions = [x._version for x in inputs]
    torch.backends.mha.set_fastpath_enabled(False)  # The counter cannot see inside it.
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        results = as_list(make_step(f, inputs, leaves)())
    torch.backends.mha.set_fastpath_enabled(True)
    written = [x for x, version in zip(inputs, versions, strict=True) if x._version != version]
    parameters = f.parameters() if isinstance(f, torch.nn.Module) else ()
    seeds = results[: -len(leaves)] if leaves else ()
    size = sum(x.nbytes for x in (*inputs, *written, *parameters, *results, *seeds))
    return OPERATIONS.get(name, counter.get_total_flops()), BYTES.get(name, size)


class Machine:
    def __init__(self, folder: Path) -> None:
        self.program = folder.resolve() / "machine"
        compiler = shlex.split(f"{os.environ.get('CC', 'cc')} -O2 -march=native -ffp-contract=fast -fopenmp")
        subprocess.run([*compiler, Path(__file__).with_name("machine.c"), "-o", self.program], check=True)
        self.peak = float(subprocess.check_output([self.program]))

    def bandwidth(self, size: int) -> float:
        return float(subprocess.check_output([self.program, str(size)]))

    def floor_ms(self, name: str, make: Maker) -> float:
        operations, size = work(name, make)
        return 1e3 * max(operations / self.peak, size / self.bandwidth(size))
