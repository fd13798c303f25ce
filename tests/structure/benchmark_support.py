"""Small versions of the programs of bench/programs.ein, and their comparison with PyTorch."""

import torch
from torch.utils._pytree import tree_leaves

# The benchmark's own inputs are used for any program that is not here.
SMALL_SHAPES = {
    "capsule_conv": [(2, 3, 7, 7, 4, 4), (5, 3, 3, 3, 4, 4)],
    "adder_conv": [(2, 5, 6, 9), (7, 5, 3, 3)],
    "involution": [(1, 2, 3, 9, 10), (1, 2, 7, 7, 9, 10)],
    "locally_connected": [(3, 4, 6, 6), (4, 4, 4, 3, 3, 9)],
    "max_plus_matmul": [(13, 21), (21, 35)],
    "window_attention": [(2, 64, 64)] * 3,
    "dilated_upsample": [(2, 3, 12, 12), (8, 3, 3, 3)],
    "mi_lstm": [(4, 3, 5), (5, 64), (16, 64), (64,), (64,), (64,), (64,)],
    "lltm": [(4, 3, 5), (5, 48), (16, 48), (48,)],
    "sub_lstm": [(4, 3, 5), (5, 64), (16, 64), (64,)],
    "scrnn": [(4, 3, 5), (5, 8), (5, 16), (8, 16), (16, 16)],
    "capsule_net": [(2, 1, 9, 9), (4, 1, 3, 3), (16, 4, 3, 3), (3, 18, 8, 16)],
    "shuffle_unit": [(3, 12, 6, 6), (3, 2, 4), (6, 3, 3), (3, 4, 2)],
    "rotate_into_cache": [(2, 530, 32), (2, 16, 32), (16, 16)],
    "matmul": [(64, 128), (128, 64)],
    "matmul_odd": [(37, 53), (53, 29)],
    "linear_gelu": [(9, 48), (40, 48), (40,)],
    "matvec": [(70, 90), (90,)],
    "conv3x3": [(2, 5, 7, 9), (19, 5, 3, 3)],
    "depthwise": [(1, 144, 6, 11), (144, 3, 3)],
    "row_softmax": [(9, 100)],
    "add_layer_norm": [(5, 768), (5, 768), (768,), (768,)],
    "attention": [(1, 2, 40, 16)] * 3,
}
VIEWS = ["encode_boxes", "decode_boxes", "decode_distances", "box_overlaps", "decode_grid", "red_black_sweep"]


def outcome(function, inputs):
    """The results, their gradients, and the inputs as the call left them."""
    inputs = [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs]
    results = tree_leaves(function(*inputs))
    leaves = [x for x in inputs if x.requires_grad]
    seeds = [torch.arange(y.numel(), dtype=y.dtype).cos().view(y.shape) for y in results]
    return [*results, *(torch.autograd.grad(results, leaves, seeds) if leaves else ()), *inputs]


def assert_agrees_with_pytorch(function, workloads, name):
    torch.manual_seed(0)
    theirs, inputs = workloads[name]()
    if name in SMALL_SHAPES:
        pairs = zip(SMALL_SHAPES[name], inputs, strict=True)
        inputs = [(torch.randn(shape) / 2).requires_grad_(x.requires_grad) for shape, x in pairs]
    exact = outcome(theirs, [x.double() for x in inputs])
    for actual, expected in zip(outcome(function, inputs), exact, strict=True):
        scale = float(expected.detach().abs().max())
        torch.testing.assert_close(actual.double(), expected, rtol=1e-4, atol=2e-5 * scale)
