"""Training on a device with its own memory, and how its operators are matched and chosen."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import einloom

OPS = einloom.compile("""
def loss(x, y, w1, w2):
    return mean((relu(x @ w1) @ w2 - y) ** 2)

def step(x, y, w1, w2):
    value = loss(x, y, w1, w2)
    g1, g2 = grad(value, (w1, w2))
    w1 -= 0.1 * g1
    w2 -= 0.1 * g2
    return value
""")
GATE = "where(a[i] <= 0, 0, b[i])"


def arrays():
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) / 4 for shape in ((8, 96), (8, 64), (96, 128), (128, 64))]


def traffic(work):
    before = einloom.stats()["devices"]["resident"]
    work()
    after = einloom.stats()["devices"]["resident"]
    return [after[key] - before[key] for key in ("bytes_to_device", "bytes_to_host")]


@pytest.fixture
def with_kernels(toy):
    return toy(kernels=True, name="resident")


@pytest.fixture
def with_maps(toy):
    return toy(maps=GATE, strides=7, name="maps")


@pytest.mark.parametrize("device", ["with_kernels", "with_maps"])
def test_a_step_that_is_compiled_whole_transfers_no_weights(device, request):
    target, (x, y, *weights) = request.getfixturevalue(device), arrays()
    step, there = OPS.step.on(target), [einloom.DeviceArray(w, target) for w in weights]
    for _ in range(3):
        np.testing.assert_allclose(step(x, y, *there).numpy(), OPS.step(x, y, *weights), rtol=1e-4)
    for ours, theirs in zip(there, weights, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs, atol=1e-5)
    plan = step.explain(x, y, *there)
    transfers = [kernel for kernel in plan.kernels if kernel.kind == "transfer" and kernel.phase != "prepare"]
    assert max(kernel.bytes for kernel in transfers) <= 8 * 128 * 4, str(plan)
    if device == "with_kernels":
        assert traffic(lambda: step(x, y, *there)) == [x.nbytes + y.nbytes, 0]
    else:
        assert {"rectify", "gate"} <= {kernel.name for kernel in plan.kernels}, str(plan)


def test_weights_on_the_host_travel_at_most_once_each_way(with_kernels):
    x, y, *weights = map(torch.from_numpy, arrays())
    loss, weights = OPS.loss.on(with_kernels), [w.requires_grad_() for w in weights]
    loss(x, y, *weights).backward()
    size = sum(w.nbytes for w in weights)
    assert traffic(lambda: loss(x, y, *weights).backward()) == [size + x.nbytes + y.nbytes + 4, size + 4]


@pytest.mark.parametrize("kind", ["AdamW", "SGD"])
def test_pytorchs_weights_and_optimiser_state_stay(with_kernels, kind):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(96, 128, bias=False), nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, 64))
    eager, (x, y) = copy.deepcopy(model), map(torch.from_numpy, arrays()[:2])
    options = {"momentum": 0.9} if kind == "SGD" else {"eps": 1e-4}
    ours, theirs = (getattr(torch.optim, kind)(each.parameters(), 0.01, **options) for each in (model, eager))

    def eager_step():
        theirs.zero_grad()
        (loss := nn.functional.mse_loss(eager(x), y)).backward()
        nn.utils.clip_grad_norm_(eager.parameters(), 0.5)
        theirs.step()
        return loss.detach()

    def loss(x, y):
        return nn.functional.mse_loss(model(x), y)

    with einloom.TrainingStep(model, ours, loss, with_kernels, max_grad_norm=0.5) as step:
        for _ in range(3):
            torch.testing.assert_close(step(x, y), eager_step())
        sent, fetched = traffic(lambda: (step(x, y), eager_step()))
        assert sent < x.nbytes + y.nbytes + 128 and fetched < 128  # The smallest weight has 256 bytes.
        torch.testing.assert_close(model.state_dict(), eager.state_dict())
        for each in (model, eager):
            each[3].bias.detach().add_(1)
        torch.testing.assert_close(step(x, y), eager_step())
    torch.testing.assert_close(list(model.parameters()), list(eager.parameters()))
    torch.testing.assert_close(ours.state_dict()["state"], theirs.state_dict()["state"])
    with pytest.raises(einloom.Error, match="only inside its `with` block"):
        step(x, y)
    with step:
        step(x, y)
        model[3].bias.detach().add_(1)
        with pytest.raises(einloom.Error, match="changed on the host"):
            step(x, y)


def function_of(expression, target, **options):
    return einloom.compile(f"def f(a, b):\n    return {expression}", target=target, **options).f


@pytest.mark.parametrize(
    ("expression", "name"),
    [
        ("relu(a)", "rectify"),
        ("where(0 > a, 0, a)", "rectify"),
        ("where(~(a < 0), a, 0)", "rectify"),
        ("where(~(0 >= a), b, 0)", "gate"),
        ("grad(sum(relu(a) * b), a)", "gate"),
    ],
)
def test_equal_spellings_match(with_maps, expression, name):
    a, b = np.float32([np.nan, np.inf, -np.inf, 0, -1, 2]), np.float32([1, 2, 3, np.inf, np.nan, 4])
    function = function_of(expression, with_maps)
    assert name in [kernel.name for kernel in function.explain(a, b).kernels], str(function.explain(a, b))
    np.testing.assert_array_equal(function(a, b), function.on("reference")(a, b))


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("where(a > 0, b, 0)", ["nearest operator is `gate`", "not finite"]),
        ("where(a <= 1, 0, b)", ["nearest operator is `gate`", "where this has `1"]),
        ("relu(a.astype(f64))", ["nearest operator is `rectify`", "gives f32, and this is f64"]),
        ("relu(a + b)", ["`rectify` computes it", "no operator computes its operand"]),
    ],
)
def test_explain_shows_the_nearest_miss(with_maps, expression, words):
    a = np.ones(64, np.float32)
    (kernel,) = function_of(expression, with_maps).explain(a, a + 1).kernels
    assert all(word in kernel.reason for word in words), kernel.reason
    if "not finite" in words:
        assert "gate" in [k.name for k in function_of(expression, with_maps, fast_math=True).explain(a, a + 1).kernels]


@pytest.mark.parametrize(("seconds", "names"), [("2e-6,1e-6", ["second"]), ("0,1", ["product"]), ("1,1", [])])
def test_the_operator_that_states_the_least_time_is_used(toy, seconds, names):
    function, (x, _, w, _) = function_of("a @ b", toy(seconds=seconds)), arrays()
    plan = function.explain(x, w)
    assert [kernel.name for kernel in plan.kernels if kernel.kind == "operator"] == names
    assert names or "the time that it states" in plan.kernels[0].reason
    np.testing.assert_allclose(function(x, w), x @ w, atol=1e-5)
