"""Ordinary inputs that are easy to forget: changing sizes, empty axes, and tensors in unusual memory."""

import pytest
import torch
import torch.nn.functional as F
from eager_judge import check, compiled, leaf

import einloom

SIZE_IS_FIXED_WHILE_TRACING = {
    "chunk": lambda x: (x * 2).chunk(2)[1] + 1,
    "kron": lambda x: torch.kron(x, x),
    "gradient": lambda x: torch.gradient(x),
    "multi_dot": lambda x: torch.linalg.multi_dot([x, x.T, x]),
    "bucketize": lambda x: torch.bucketize(x, x[:, 0].sort().values),
    "unbind": lambda x: sum((x / len(x)).unbind()),
    "tensor_split": lambda x: [part * 2 for part in x.tensor_split(3)],
    "std": lambda x: x.std(0) + F.mse_loss(x, x.sin()),
}


@pytest.mark.parametrize("name", SIZE_IS_FIXED_WHILE_TRACING)
def test_a_second_shape(name):
    function = SIZE_IS_FIXED_WHILE_TRACING[name]
    fast = compiled(function)
    for rows in (4, 2, 5):
        check(lambda rows=rows: (function, [leaf(rows, 6)]), lambda _: fast)


def test_a_size_from_a_symbolic_scale():
    function = compiled(lambda x, scale: F.interpolate(x, scale_factor=scale, mode="linear"), dynamic=True)
    for length, scale in ((4, 1.7), (6, 0.6)):
        x = torch.randn(2, 3, length)
        torch.testing.assert_close(function(x, scale), F.interpolate(x, scale_factor=scale, mode="linear"))


@pytest.mark.filterwarnings("ignore:Einloom cannot")
def test_tensor_split_at_positions_in_a_tensor():
    def make():
        return lambda x, at: [part * 2 for part in x.tensor_split(at)], [leaf(6), torch.tensor([1, 4])]

    check(make, lambda function: compiled(function, fullgraph=True, strict=False))


EMPTY = {
    "no keys": (lambda q, k: F.scaled_dot_product_attention(q, k, k), (1, 2, 3, 4), (1, 2, 0, 4)),
    "masked keys": (lambda q, k: F.scaled_dot_product_attention(q, k, k, q[..., :0] > 0), (1, 2, 3, 4), (1, 2, 0, 4)),
    "reductions": (lambda x: (x.logsumexp(1), x.var(1), x.std(), x.norm(dim=1), x.mean(1), x.prod(1)), (2, 0)),
    "orderings": (lambda x: (x.sort(0), x.sort(1), x.topk(0), x.max(0), x.cumsum(1), x.log_softmax(1)), (2, 0)),
    "none of the largest": (lambda x: x.topk(0), (2, 3)),
    "in place": (lambda x: (x * 1).cumsum_(1).clamp_(0, 1), (2, 0)),
    "no samples": (lambda x: (F.cross_entropy(x, x[:, 0].long()), F.mse_loss(x, x * 2), F.layer_norm(x, (3,))), (0, 3)),
    "no classes": (lambda x: F.cross_entropy(x, x, reduction="none"), (2, 0)),
    "no images": (lambda x, w: F.max_pool2d(F.conv2d(x, w), 2, return_indices=True), (0, 2, 4, 4), (3, 2, 1, 1)),
    "no features": (lambda x, w: (F.linear(x, w, w.sum(1)), torch.cdist(x, w, 1)), (2, 0), (3, 0)),
}


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("name", EMPTY)
def test_empty_axes(name):
    function, *shapes = EMPTY[name]
    check(lambda: (function, [leaf(*shape) for shape in shapes]))


def test_fill_through_an_expanded_view():
    def function(x, y):
        z = y * 2
        z[:1].expand(3, 2, 4).zero_()
        return x.expand(3, 4).fill_(2) + z[1], z

    check(lambda: (function, [torch.ones(1, 4), torch.ones(2, 4)]))
    check(lambda: (lambda x: x.fill_(3) + 1, [torch.ones(4).expand(2, 4)]))


@pytest.mark.filterwarnings("ignore:Einloom cannot", "ignore:Use of masked_fill_")
def test_other_writes_to_elements_that_overlap_run_in_pytorch():
    def function(x):
        x.unfold(0, 2, 1)[1:].fill_(7)
        return x.expand(2, 4).masked_fill_(torch.eye(2, 4) > 0, 5) + 1

    check(lambda: (function, [torch.ones(4)]), lambda function: compiled(function, strict=False))


@pytest.mark.filterwarnings("ignore:Einloom cannot")
def test_lazily_negated_tensors():
    def negated():
        return torch.tensor([1 + 2j, 3 - 4j]).conj().imag

    check(lambda: (lambda x: (x * 2, x[1:].clone(), x[:1]), [negated().requires_grad_()]))
    check(lambda: (lambda x: x.add_(1) * 2, [negated()]), lambda function: compiled(function, strict=False))
    check(lambda: (lambda z: z.conj().imag * 2, [torch.tensor([1 + 2j])]), lambda f: compiled(f, strict=False))


def test_misaligned_weights():
    def make():
        weight = torch.frombuffer(bytearray(1 + 4 * 32), dtype=torch.float32, offset=1).view(8, 4).normal_()
        return lambda x, w: F.linear(x, w), [leaf(2, 4), weight.requires_grad_()]

    check(make, lambda function: compiled(function, None))


def test_misaligned_weights_are_not_copied_where_machine_code_reads_them(monkeypatch):
    weight = torch.frombuffer(bytearray(1 + 4 * 40 * 33), dtype=torch.float32, offset=1).view(40, 33).normal_()
    x, product = torch.randn(5, 33), einloom.compile("def f(x, w): return x @ w.T").f
    if product.explain(x, weight).kernels[0].code.is_machine_code:
        monkeypatch.setattr(einloom.Function, "_call_on_copies", None)
    torch.testing.assert_close(product(x, weight), x @ weight.T)


def test_adam_without_foreach_compiles():
    def step(w, m, v):
        m.lerp_(w, 0.1)
        v.mul_(0.99).addcmul_(w, w, value=0.01)
        return w.addcdiv_(m, v.sqrt() + 1e-8, value=-0.1)

    check(lambda: (step, [torch.randn(5), torch.zeros(5), torch.ones(5)]))
