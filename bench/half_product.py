"""Times a large bf16 product on a GPU, beside cuBLAS: half_product.py [TARGET...]"""

import functools
import sys

import torch
from compare import seconds_on_gpu

import einloom

SIZE = 4096

product = einloom.compile("def product(a, b): return (a.astype(f32) @ b.astype(f32)).astype(bf16)").product
a, b = (torch.randn(SIZE, SIZE, device="cuda", dtype=torch.bfloat16) for _ in range(2))
for target in sys.argv[1:] or ["cuda"]:
    torch.testing.assert_close(product.on(target)(a, b), a @ b, rtol=2e-2, atol=0.5)
    ours, theirs = (seconds_on_gpu(functools.partial(f, a, b)) for f in (product.on(target), torch.matmul))
    print(f"bf16 product on {target}: {2 * SIZE**3 / ours / 1e12:.0f} TFLOP/s, {theirs / ours:.0%} of cuBLAS")
