"""Times a large f16 product on a GPU, beside cuBLAS."""

import functools

import torch
from compare import seconds_on_gpu

import einloom

SIZE = 4096

product = einloom.compile("def product(a, b): return (a.astype(f32) @ b.astype(f32)).astype(f16)").product
a, b = (torch.randn(SIZE, SIZE, device="cuda", dtype=torch.float16) for _ in range(2))
torch.testing.assert_close(product(a, b), a @ b, rtol=1e-2, atol=0.5)
ours, theirs = (seconds_on_gpu(functools.partial(f, a, b)) for f in (product, torch.matmul))
print(f"f16 product: {2 * SIZE**3 / ours / 1e12:.0f} TFLOP/s, {theirs / ours:.0%} of cuBLAS")
