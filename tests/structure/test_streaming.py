"""However a masked or pairwise computation is spelt, its memory follows its inputs and its work follows its mask."""

import math

import pytest
import torch

import einloom

ATTENTION = {
    "guard": "s[h, i, j] = sum(q[h, i, d] * k[h, j, d]) if {mask} else -inf\n return softmax(s) @ v",
    "where": "return softmax(where({mask}, q @ transpose(k, 1, 2), -inf)) @ v",
    "added": "return softmax(q @ transpose(k, 1, 2) + where({mask}, 0, -inf)) @ v",
    "multiplied": "e = exp(q @ transpose(k, 1, 2)) * ({mask})\n return e @ v / sum(e, axis=2, keepdims=True)",
}
# Each mask, and about the share of 4,096 columns that it leaves.
MASKS = {
    "causal": ("j <= i", 0.6),
    "band": ("(j <= i) & (i - j < 40)", 0.05),
    "around": ("abs(i - j) < 40", 0.06),
    "blocks": ("i // 96 == j // 96", 0.1),
    "later": ("j > i - 7", 0.6),
}
DISTANCES = {
    "indices": "a[i] = sum(exp(-sum((x[i, d] - y[j, d]) ** 2)) * b[j])\n return a",
    "broadcast": "return exp(-sum((x[:, None] - y) ** 2, axis=2)) @ b",
    "coordinates": "u, v, w = [x[:, d, None] - y[:, d] for d in range(3)]\n return exp(-(u * u + v * v + w * w)) @ b",
}
LOSSES = {
    "library": "return cross_entropy(linear(x, w), labels)",
    "logsumexp": "z = x @ w.T\n picked[i] = z[i, labels[i]]\n return mean(logsumexp(z, 1) - picked)",
    "log_softmax": "z = log_softmax(x @ w.T)\n return -mean(z[i, labels[i]])",
}


def attention(spelling, mask):
    indices = "" if spelling == "guard" else "i, j = arange(T)[:, None], arange(T)\n "
    return einloom.compile(f"def f(q: [_, T, _], k, v):\n {indices}{ATTENTION[spelling].format(mask=mask)}").f


def leaves(*shapes):
    source = torch.Generator().manual_seed(0)
    return [(torch.randn(shape, generator=source) / 2).requires_grad_() for shape in shapes]


def work(plan):
    return sum(kernel.operations * kernel.launches for kernel in plan.kernels)


def memory(plan):
    return plan.workspace_bytes + plan.saved_bytes


def assert_alike_and_linear(functions, inputs, length):
    short, long = ([f.explain(*inputs(n)) for f in functions] for n in (length, 10 * length))
    assert max(map(work, short)) < 1.25 * min(map(work, short))
    for one, other in zip(short, long, strict=True):
        assert memory(other) < 13 * max(memory(one), 2**20) and memory(other) < 2**29


def unset(*shape):
    return torch.empty(shape, requires_grad=True)


@pytest.mark.parametrize("mask", MASKS)
def test_a_mask_saves_its_share_of_the_work_in_any_spelling(mask, machine):
    text, share = MASKS[mask]
    inputs = [unset(2, 4096, 64) for _ in "qkv"]
    whole = work(attention("where", "j >= 0").on(machine).explain(*inputs))
    functions = [attention(spelling, text).on(machine) for spelling in ATTENTION]
    assert max(work(f.explain(*inputs)) / whole for f in functions) < share
    if mask == "causal":
        assert_alike_and_linear(functions[:3], lambda n: [unset(2, n, 64) for _ in "qkv"], 2048)


def test_attention_on_a_grid_takes_linear_memory_and_skips_what_is_masked():
    short, long = ([unset(8, n, 64) for _ in "qkv"] for n in (4096, 32768))
    whole, causal = (attention("where", mask).on("cuda") for mask in ("j >= 0", "j <= i"))
    assert work(causal.explain(*short)) < 0.65 * work(whole.explain(*short))
    for function in (whole, causal):
        assert memory(function.explain(*long)) < 32768**2


def test_pairwise_sums_take_linear_memory(machine):
    functions = [einloom.compile(f"def f(x, y, b):\n {body}", target=machine).f for body in DISTANCES.values()]
    assert_alike_and_linear(functions, lambda n: [unset(n, 3), unset(n, 3), unset(n)], 10_000)


def test_a_loss_over_many_classes_takes_linear_memory(machine):
    def inputs(n):
        return unset(n, 128), unset(4 * n, 128), torch.zeros(n, dtype=torch.int64)

    functions = [einloom.compile(f"def f(x, w, labels):\n {body}", target=machine).f for body in LOSSES.values()]
    assert_alike_and_linear(functions, inputs, 3072)


def assert_same_with_gradients(ours, theirs, inputs):
    values = ours(*inputs), theirs(*inputs)
    results = [(y, *torch.autograd.grad(y, inputs, values[1].detach().cos())) for y in values]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("spelling", "mask", "length"), [("guard", "band", 640), ("multiplied", "blocks", 601)])
def test_attention_by_blocks_is_right(spelling, mask, length):
    def theirs(q, k, v):
        j = torch.arange(q.shape[1])
        return (q @ k.mT).where(eval(MASKS[mask][0], {"i": j[:, None], "j": j}), -math.inf).softmax(2) @ v

    ours, inputs = attention(spelling, MASKS[mask][0]), leaves(*[(1, length, 16)] * 3)
    assert any(kernel.loop_depth for kernel in ours.explain(*inputs).kernels)
    assert_same_with_gradients(ours, theirs, inputs)


def test_a_row_that_sees_nothing_is_still_nan():
    ours = attention("where", "j < i - 300")
    for length in (1024, 1111, 5):  # From the second on, the length is a run-time size.
        q, k, v = [x.detach() for x in leaves(*[(1, length, 16)] * 3)]
        hidden = torch.ones(length, length, dtype=torch.bool).triu(-300)
        torch.testing.assert_close(
            ours(q, k, v), (q @ k.mT).masked_fill(hidden, -math.inf).softmax(2) @ v, equal_nan=True
        )


def test_a_pairwise_sum_by_blocks_is_right():
    ours, inputs = einloom.compile(f"def f(x, y, b):\n {DISTANCES['indices']}").f, leaves((1201, 2), (1500, 2), 1500)
    assert memory(ours.explain(*inputs)) < 1201 * 1500
    assert_same_with_gradients(ours, lambda x, y, b: (-(x[:, None] - y).square().sum(2)).exp() @ b, inputs)


def test_a_large_state_is_kept_only_at_checkpoints():
    steps = 149
    ours = einloom.compile("""
def f(a: [T, N], b):
    state, y = zeros((N, N)), zeros_like(a)
    for t in range(T):
        state = 0.5 * state + a[t][:, None] * b[t] / 16
        y[t] = b[t] @ state
    return y
""").f

    def theirs(a, b):
        t = torch.arange(steps)
        return ((b @ a.T) * (0.5 ** (t[:, None] - t).clamp(min=0)).tril() / 16) @ b

    inputs = leaves((steps, 256), (steps, 256))
    assert memory(ours.explain(*inputs)) < steps * 256 * 256 * 4 / 3
    assert_same_with_gradients(ours, theirs, inputs)
