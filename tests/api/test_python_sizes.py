"""One compile serves many sizes: how many plans a stream of sizes needs, and what decides that."""

import ctypes

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import einloom

TEXT = """
def transformer(ids, words, places, w):
    B, S = ids.shape
    x = words[ids] + places[:S]
    q, k, v = [transpose(part.reshape(B, S, 2, 4), 1, 2) for part in split(x @ w, 3, axis=2)]
    score = where(arange(S)[:, None] >= arange(S), q @ transpose(k, 2, 3), -inf)
    return x + tanh(transpose(softmax(score, axis=3) @ v, 1, 2).reshape(B * S, 8)).reshape(x.shape)

def cached(past, new, mask):
    keys = concat([past, new], 1)
    return softmax(new @ transpose(keys, 1, 2) + mask, axis=2) @ keys

def convolutional(x, w, v):
    y = max_pool2d(relu(conv2d(x, w, padding=1)), 2)
    return mean(conv2d(y, v, stride=2, padding=1).reshape(len(x), 4, -1), axis=2)

def blocks(x):
    return sum(x.reshape(-1, 4), axis=1)

def unrolled(x):
    return stack(split(x, len(x)))

def ramp(n: int):
    return arange(n)

def add(a, b):
    return a + b

def clear_flat(x):
    flat = transpose(x, 0, 1).reshape(-1)
    flat[...] = 0
"""


def transformer(ids, words, places, w):
    x = words[ids] + places[: ids.shape[1]]
    q, k, v = (x @ w).unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4)
    return x + F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=1).transpose(1, 2).flatten(2).tanh()


def cached(past, new, mask):
    keys = torch.cat([past, new], 1)
    return (new @ keys.mT + mask).softmax(2) @ keys


def convolutional(x, w, v):
    return F.conv2d(F.max_pool2d(F.conv2d(x, w, padding=1).relu(), 2), v, stride=2, padding=1).mean((2, 3))


def floats(*shape):
    return (torch.randn(shape) / 2).requires_grad_()


def stream(model, n, source):
    if model is transformer:
        ids = torch.randint(11, (int(source.integers(1, 7)), int(source.integers(1, 70))))
        return ids, floats(11, 8), floats(128, 8), floats(8, 24)
    if model is cached:
        return floats(2, n, 8), floats(2, 1, 8), floats(n + 1)
    return floats(2, 3, *source.integers(2, 40, 2).tolist()), floats(4, 3, 3, 3), floats(4, 4, 3, 3)


def allocated_bytes():
    """What malloc has handed out and not had back, from its heap and as mappings."""

    class Counts(ctypes.Structure):
        _fields_ = [("counts", ctypes.c_size_t * 10)]

    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Counts
    counts = mallinfo2().counts
    return counts[4] + counts[7]


@pytest.fixture
def ops():
    return einloom.compile(TEXT)


def plan_of(function, *arguments):
    """What the plan that serves this call says of its sizes. Asking counts as a call."""
    return [(size.kind, size.text) for size in function.explain(*arguments).sizes]


@pytest.mark.parametrize("model", [transformer, cached, convolutional])
def test_a_hundred_sizes_take_three_compiles_and_no_more_memory(ops, model, plans, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # It keeps something for each shape.
    torch.manual_seed(0)
    function, source, compiles, held = getattr(ops, model.__name__), np.random.default_rng(0), 0, []
    for n in range(100):
        inputs = stream(model, n, source)
        learned = [x for x in inputs if x.requires_grad]
        got, wanted = function(*inputs), model(*inputs)
        seed = torch.randn_like(wanted)
        gradients = [torch.autograd.grad(y, learned, seed) for y in (got, wanted)]
        torch.testing.assert_close((got, gradients[0]), (wanted, gradients[1]), rtol=1e-3, atol=1e-3)
        compiles += plans()
        del got, wanted, gradients, inputs, learned, seed
        held.append(allocated_bytes())
    assert compiles <= 3
    assert held[-1] - held[9] < 4 << 20


def test_a_declared_size_is_general_from_the_first_call(ops, plans):
    add, ramp = ops.add.with_dynamic(a={-1: "n"}, b={0: "n"}), ops.ramp.with_dynamic(n="n")
    for n in (5, 17, 1, 64):
        assert add(np.ones((2, n)), np.arange(1.0 * n)).tolist() == [list(range(1, n + 1))] * 2
        assert ramp(n).tolist() == list(range(n))
        assert plans() == (n == 5)
    assert ramp(-3).shape == ramp(0).shape == (0,)
    with pytest.raises(einloom.Error, match="no parameter `c`"):
        ops.add.with_dynamic(c=0)
    with pytest.raises(einloom.Error, match="axis 2 of `a` is dynamic, but that argument has 1 axis"):
        ops.add.with_dynamic(a=2)(np.ones(3), np.ones(3))


def test_a_size_of_one_compiles_only_where_it_changes_the_meaning(ops):
    add, clear = ops.add.on("reference").with_dynamic(a=0, b=0), ops.clear_flat.on("reference").with_dynamic(x=[0, 1])
    for a, b in [(3, 3), (1, 1), (1, 4), (4, 1), (5, 5)]:
        assert add(np.ones(a), np.arange(1.0 * b)).tolist() == (np.ones(a) + np.arange(b)).tolist()
    with pytest.raises(einloom.Error, match=r"\[2\] and \[3\] do not broadcast"):
        add(np.ones(2), np.ones(3))
    for shape in [(3, 4), (1, 4), (2, 5), (6, 1)]:  # The reshape is a view, as in NumPy, only if a size is 1.
        clear(x := np.ones(shape))
        assert x.all() == (1 not in shape)


def test_explain_shows_ranges_guards_and_what_needs_a_constant(ops):
    assert plan_of(ops.blocks.with_dynamic(x={0: "n"}), np.ones(24)) == [
        ("size", "n from 4 to 2147483644, planned as 24"),
        ("guard", "n % 4 == 0"),
    ]
    (size,) = ops.unrolled.with_dynamic(x={0: "n"}).explain(np.ones(3)).sizes
    assert (size.kind, size.text, size.statement.text) == ("constant", "n = 3", "return stack(split(x, len(x)))")
    blocks = ops.blocks.on("reference").with_dynamic(x=0)
    assert blocks(np.ones(8)).tolist() == [4, 4]
    with pytest.raises(einloom.Error, match="cannot reshape"):
        blocks(np.ones(9))


def test_rows_of_a_wider_matrix_have_a_run_time_stride(ops, plans):
    planned = []
    for n in (3, 5, 9, 20):
        x = np.arange(4.0 * (n + 1)).reshape(4, n + 1)
        np.testing.assert_array_equal(ops.add(x[:, 1:], x[:, :-1]), x[:, 1:] + x[:, :-1])
        planned.append(plans())
    assert planned == [True, True, False, False]


def test_sizes_that_drift_or_keep_coming_get_plans_of_their_own(ops):
    add = ops.add.with_dynamic(a={0: "n"}, b={0: "n"})

    def after(sizes):
        for n in sizes:
            add._bind((np.empty(n), np.empty(n)), {})
        return [text.split(", ")[1] for _, text in plan_of(add, np.empty(sizes[-1]), np.empty(sizes[-1]))]

    assert after([10, *range(1000, 1010)]) == ["planned as 10"]
    assert after(range(1010, 1030)) == ["planned as 1014"]
    assert after([12]) == ["planned as 10"]
    assert after([700] * 200) == ["planned as 1014"]
    assert after([700] * 100) == []


def test_the_backward_pass_does_not_keep_an_embeddings_table():
    embed = einloom.compile("def embed(ids, table, shift):\n    return (table[ids] + shift) ** 2").embed
    ids, table, shift = torch.tensor([3, 900, 3]), floats(1000, 16), floats(16)
    y, wanted = embed(ids, table, shift), torch.zeros(1000, 16).index_add(0, ids, 2 * (table[ids] + shift))
    with torch.no_grad():
        table.zero_()
    torch.testing.assert_close(torch.autograd.grad(y.sum(), table)[0], wanted)


def test_a_long_sum_keeps_its_precision_after_short_ones():
    dot = einloom.compile("def dot(a, b):\n    return a @ b").dot
    for n in (3, 5, 6_000_000):
        a, b = np.broadcast_to(np.float32(0.1), (2, n)), np.broadcast_to(np.float32(1), (n, 2))
        np.testing.assert_allclose(dot(a, b), n / 10, rtol=5e-5)
    assert plan_of(dot, a, b)[0][1].endswith("planned as 6000000")
