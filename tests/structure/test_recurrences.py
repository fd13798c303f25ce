"""Threads run whole recurrences along the axes that a loop never mixes, and a loop that has settled stops."""

import pytest
import torch

import einloom

PROGRAMS = """
def gated(x: [T, B, N], a):
    h, y = zeros((B, N)), zeros_like(x)
    for t in range(T):
        h = sigmoid(a) * h + x[t]
        y[t] = h
    return y

def painted(mu: [N, 2], x: [H, W]):
    for n in range(N):
        gap: [H, W]
        gap[i, j] = (i / H - mu[n, 0]) ** 2 + (j / W - mu[n, 1]) ** 2
        x = x * (1 - 0.1 * exp(-gap)) + 0.1
    return x

def shifted(x: [T, B, N], a):
    h = zeros((B, N))
    for t in range(T):
        new: [B, N]
        new[b, j] = tanh(x[t, b, j] + a[j] * h[b, (j + 1) % N])
        h = new
    return h

def centered(x: [T, B, N], a):
    h = zeros((B, N))
    for t in range(T):
        h = tanh(x[t] + a * h)
        h = h - mean(h)
    return h

def settles(x, w, most: int):
    z, done = zeros_like(x), tensor(False)
    for t in range(most):
        new = z if done else tanh(z @ w + x)
        done = max(abs(new - z)) < 1e-3
        z = new
    return z

def wakes_up(x, w, most: int):
    z, done = zeros_like(x), tensor(False)
    for t in range(most):
        new = z if done else tanh(z @ w + x)
        done = tensor(t % 8 < 6)
        z = new
    return z

def sparse(starts: [R], columns, values, x: [_, D]):
    y: [R - 1, D]
    y[i, d] = sum(values[p] * x[columns[p], d] for p in range(starts[i], starts[i + 1]))
    return y

def gaussians(mu, color):
    image: [9, 20, 3]
    image[y, x, c] = sum(exp(-((x - mu[n, 0]) ** 2 + (y - mu[n, 1]) ** 2) / 64) * color[n, c])
    return image

def bilinear(x, z, w):
    y[b, o] = sum(x[b, i] * w[o, i, j] * z[b, j])
    return y
"""


@pytest.fixture(scope="module")
def programs():
    return einloom.compile(PROGRAMS)


def leaves(*shapes):
    source = torch.Generator().manual_seed(0)
    return [(torch.randn(shape, generator=source) / 4).requires_grad_() for shape in shapes]


def assert_same_with_gradients(ours, theirs, *inputs):
    wanted = [x for x in inputs if getattr(x, "requires_grad", False)]
    results = [(y, *torch.autograd.grad(y, wanted, y.detach().cos())) for y in (ours(*inputs), theirs(*inputs))]
    torch.testing.assert_close(*results, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [("gated", [(40, 7, 300), 300]), ("painted", [(12, 2), (37, 200)]), ("shifted", [(24, 9, 150), 150])],
)
def test_a_recurrence_is_one_launch_in_each_pass(programs, name, shapes):
    function, inputs = getattr(programs, name), leaves(*shapes)
    in_loops = [kernel for kernel in function.on("avx2").explain(*inputs).kernels if kernel.loop_depth]
    assert [(kernel.phase, kernel.launches) for kernel in in_loops] == [("forward", 1), ("backward", 1)]
    assert_same_with_gradients(function, function.on("reference"), *inputs)


def test_a_recurrence_that_mixes_every_axis_waits_in_each_trip(programs):
    assert max(kernel.launches for kernel in programs.centered.explain(*leaves((24, 9, 300), 300)).kernels) == 24


def test_a_loop_stops_once_a_flag_keeps_it_from_changing(programs):
    def theirs(x, w, most):
        z, old = torch.zeros_like(x), torch.ones_like(x)
        while (z - old).abs().max() >= 1e-3:
            z, old = torch.tanh(z @ w + x), z
        return z

    for most in (40, 10**12):  # The second would never end if every trip ran.
        assert_same_with_gradients(programs.settles, theirs, *leaves((3, 4), (4, 4)), most)


def test_a_flag_that_depends_on_the_counter_stops_nothing(programs):
    def theirs(x, w, most):
        z = torch.zeros_like(x)
        for t in range(most):
            z = z if t and (t - 1) % 8 < 6 else torch.tanh(z @ w + x)
        return z

    assert_same_with_gradients(programs.wakes_up, theirs, *leaves((3, 4), (4, 4)), 17)


def test_the_gradients_of_ragged_sums_are_vectorised(programs):
    inputs = torch.tensor([0, 3, 3, 10, 11]), torch.arange(11) * 3 % 5, *leaves(11, (5, 37))
    assert all("vectorize(" in k.schedule for k in programs.sparse.explain(*inputs).kernels if k.phase == "backward")
    assert_same_with_gradients(programs.sparse, programs.sparse.on("reference"), *inputs)
    for starts in ([0, 3, 3, 10, 12], [-1, 3, 3, 10, 11]):
        with pytest.raises(einloom.Error, match="out of bounds"):
            programs.sparse(torch.tensor(starts), *inputs[1:])


def test_a_gradient_is_summed_over_channels_before_it_enters_a_function(programs):
    def theirs(mu, color):
        y, x = torch.arange(9.0)[:, None, None], torch.arange(20.0)[:, None]
        return (-((x - mu[:, 0]) ** 2 + (y - mu[:, 1]) ** 2) / 64).exp() @ color

    assert_same_with_gradients(programs.gaussians, theirs, *leaves((5, 2), (5, 3)))


def test_a_product_of_three_operands_takes_one_multiply_add_for_each_term(programs):
    inputs = leaves((40, 48), (40, 56), (32, 48, 56))
    assert sum(k.operations for k in programs.bilinear.explain(*inputs).kernels) < 4 * 2.2 * 40 * 32 * 48 * 56
    assert_same_with_gradients(programs.bilinear, torch.nn.functional.bilinear, *inputs)
