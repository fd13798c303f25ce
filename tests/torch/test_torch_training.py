"""What training loops do to a compiled model."""

import copy
import warnings

import pytest
import torch
import torch.nn.functional as F
from eager_judge import check, compiled, leaf
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import einloom


def small_network():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(16, 3),
    )


def test_loop_with_modes_accumulation_and_a_short_batch(target):
    def train(model, run):
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        source, losses = torch.Generator().manual_seed(1), []
        for step, batch in enumerate([4, 4, 3, 4, 2, 4]):
            model.train()
            x = torch.randn(batch, 2, 4, 4, generator=source)
            losses.append(F.cross_entropy(run(x), torch.arange(batch) % 3))
            losses[-1].backward()
            if step % 2:
                optimizer.step()
                optimizer.zero_grad()
                model.eval()
                with torch.no_grad():
                    losses.append(run(x).sum())
        return losses, model.state_dict()

    model = small_network()
    twin = copy.deepcopy(model)
    assert_close(train(model, compiled(model, target)), train(twin, twin), rtol=1e-4, atol=1e-5)


def test_frozen_and_tied_parameters():
    def make():
        model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3), nn.Linear(3, 3))
        model[2].weight = model[0].weight
        model[3].requires_grad_(False)
        return model, (torch.randn(2, 3),)

    check(make)


def test_dropout_follows_the_seed(target):
    run, x = compiled(lambda x: (F.dropout(x, 0.25), F.dropout(x, 0.25)), target), torch.ones(4000, requires_grad=True)
    torch.manual_seed(3)
    (first, beside), (second, _) = run(x), run(x)
    torch.manual_seed(3)
    assert torch.equal(run(x)[0], first)
    assert not torch.equal(first, second) and not torch.equal(first, beside)
    assert_close(first.unique(), torch.tensor([0, 4 / 3]))
    assert abs(first.mean() - 1) < 0.05
    assert_close(torch.autograd.grad(first.sum(), x)[0], first)


def test_dropout_in_evaluation_returns_its_argument():
    check(lambda: ((lambda x: F.dropout(x, 0.5, training=False)), (leaf(3),)))


def test_random_operators_have_their_distributions():
    def draw(x):
        return torch.rand_like(x), torch.randn(4000), x.clone().uniform_(2, 4), torch.empty_like(x).bernoulli_(0.2)

    drawn = torch.stack(compiled(draw)(torch.zeros(4000)))
    assert_close(drawn.mean(1), torch.tensor([0.5, 0, 3, 0.2]), rtol=0, atol=0.05)
    assert_close(drawn.var(1), torch.tensor([1 / 12, 1, 1 / 3, 0.16]), rtol=0.1, atol=0)


def test_no_grad_regions_and_detach():
    def function(x, w):
        with torch.no_grad():
            scale = (x * w).abs().sum()
        return x * scale + w * w.detach(), scale, x.detach()[1:]

    check(lambda: (function, (leaf(3), leaf(3))))


def test_writes_that_autograd_does_not_see():
    def function(x, w):
        with torch.no_grad():
            w.clamp_(-0.5, 0.5)
        y = x + w
        y.detach().mul_(2)
        return y.sin()

    check(lambda: (function, (leaf(5), leaf(5))))


def test_grad_mode_set_inside_stays_set():
    def function(x):
        y = x * 2
        torch.set_grad_enabled(False)
        return y, x * 3

    with torch.enable_grad():
        tracked, untracked = compiled(function)(leaf(2))
        assert tracked.requires_grad and not untracked.requires_grad and not torch.is_grad_enabled()


def test_inference_mode():
    model, x = small_network().eval(), torch.randn(2, 2, 4, 4)
    with torch.inference_mode():
        assert_close(compiled(model, freeze=True)(x), model(x))


@pytest.mark.parametrize("is_inside", [False, True])
def test_bf16_autocast(is_inside):
    def make():
        return small_network(), (torch.randn(4, 2, 4, 4),)

    def cast(function):
        return torch.autocast("cpu", torch.bfloat16)(function.forward)

    def run(wrap):
        torch.manual_seed(0)
        model, (x,) = make()
        y = wrap(model)(x)
        return y, torch.autograd.grad(y.float().square().sum(), model[5].weight)

    ours = run(lambda model: compiled(cast(model)) if is_inside else cast(compiled(model)))
    assert ours[0].dtype == torch.bfloat16
    assert_close(ours, run(cast), rtol=0.05, atol=0.1)


def test_channels_last_stays_channels_last(target):
    model = small_network()[:4].to(memory_format=torch.channels_last)
    x = torch.randn(2, 2, 4, 4).contiguous(memory_format=torch.channels_last)
    check(lambda: (copy.deepcopy(model), (x,)), lambda function: compiled(function, target))
    assert compiled(model, target)(x).stride() == model(x).stride()


def test_write_through_a_reshape_that_needs_pytorchs_layout():
    def function(x):
        y = x.t() + 1
        y.t().view(-1)[1::2] *= 3
        return y

    check(lambda: (function, (leaf(3, 4),)))


def test_views_made_in_place():
    check(lambda: ((lambda x: (x * 2).t_().unsqueeze_(0).add_(1)), (leaf(3, 4),)))


def test_graph_break_and_hooks():
    def run(wrap):
        torch.manual_seed(0)
        model, seen = small_network(), []
        model[3].register_forward_hook(lambda module, inputs, output: output * 2)
        model[5].register_full_backward_hook(lambda module, inputs, outputs: seen.append(inputs[0]))
        model[0].weight.register_hook(lambda gradient: gradient * 3)

        def function(x):
            y = model(x)
            y.register_hook(lambda gradient: gradient + 1)
            return y.exp() if y.sum() > 0 else y.sin()

        wrap(function)(torch.randn(3, 2, 4, 4)).sum().backward()
        return seen, [parameter.grad for parameter in model.parameters()]

    assert_close(run(compiled), run(lambda function: function), rtol=1e-4, atol=1e-4)


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, step, gain):
        ctx.save_for_backward(x.abs() < 1, gain)
        return (x / step).round() * step * gain

    @staticmethod
    def backward(ctx, dy):
        inside, gain = ctx.saved_tensors
        return dy * inside * gain, None, dy.sum(0) * 7


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x), x * x

    @staticmethod
    def backward(ctx, first, second):
        return second - first


class NeedsPyTorch(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.special.airy_ai(x)

    @staticmethod
    def backward(ctx, dy):
        return dy * 5


class AfterASize(torch.autograd.Function):
    @staticmethod
    def forward(ctx, rows, x, y):
        return (x + y) * rows

    @staticmethod
    def backward(ctx, dy):
        return None, dy * 2, dy * 3


def test_custom_backward_keeps_its_order_after_a_symbolic_size():
    def function(x, y):
        return AfterASize.apply(x.shape[0], x, y)

    check(lambda: (function, (leaf(5, 3), leaf(5, 3))), lambda f: compiled(f, dynamic=True))


def test_custom_backward_is_compiled():
    def function(x, gain):
        first, second = Reversed.apply(StraightThrough.apply(x.sin() * 2, 0.25, gain))
        return first * 3 + second

    check(lambda: (function, (leaf(4, 3), leaf(3))))


def test_custom_backward_is_kept_when_pytorch_runs_it():
    with pytest.warns(RuntimeWarning, match="autograd_function_apply"):
        check(lambda: ((lambda x: NeedsPyTorch.apply(x.exp()) * 2), (leaf(4),)), lambda f: compiled(f, strict=False))


def test_checkpoint():
    check(lambda: ((lambda x: checkpoint(lambda y: y.sin() * y, x * 2, use_reentrant=False)), (leaf(4),)))


def test_second_derivative():
    def penalty(function):
        x = torch.linspace(-1, 1, 5, requires_grad=True)
        (slope,) = torch.autograd.grad(function(x), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)

    def function(x):
        return (x.tanh() * x).sum()

    assert_close(penalty(compiled(function)), penalty(function))


def test_changing_sizes_and_numbers_reuse_one_graph():
    def function(x, count, scale):
        y = x[:, 1:].reshape(x.shape[0] * 2, -1) * scale + torch.arange(x.shape[1] // 2)
        return y[:count].softmax(1) / x.shape[1], y.shape[0]

    run = compiled(function)
    for n, (batch, length, count) in enumerate([(2, 7, 2), (3, 9, 3), (4, 11, 5), (5, 13, 4)]):
        x = torch.randn(batch, length)
        with torch.compiler.set_stance("fail_on_recompile" if n > 1 else "default"):
            assert_close(run(x, count, 0.3 + n), function(x, count, 0.3 + n))


def test_changing_batch_compiles_no_more_kernels():
    model = nn.Sequential(nn.Linear(4, 5), nn.ReLU())
    run = compiled(model, None)
    for batch in (2, 3, 4):
        run(torch.randn(batch, 4))
    before, x = einloom.stats()["kernels_compiled"], torch.randn(37, 4)
    assert_close(run(x), model(x))
    assert einloom.stats()["kernels_compiled"] == before


def test_weights_changed_through_data_are_seen_unless_frozen(target):
    model, x = nn.Linear(3, 2).requires_grad_(False), torch.randn(4, 3)
    run = compiled(model, target)
    run(x)
    model.weight.data.mul_(2)
    assert_close(run(x), model(x))


def test_freeze_tells_modules_apart_and_sees_new_state(target):
    first, second, x = small_network().eval(), small_network().eval(), torch.randn(2, 2, 4, 4)
    run = compiled(lambda model, x: model(x), target, freeze=True)
    with torch.no_grad():
        for model in (first, second, first):
            assert_close(run(model, x), model(x))
        first.load_state_dict(second.state_dict())
        assert_close(run(first, x), second(x))


@pytest.mark.parametrize("change", ["fused step", "statistics", "compiled statistics", "new data"])
def test_freeze_sees_changes_that_have_no_version(change):
    net, x = nn.Sequential(nn.Linear(16, 8), nn.BatchNorm1d(8)).eval(), torch.randn(4, 16)
    fast, optimizer = compiled(lambda x: net(x), None, freeze=True), torch.optim.Adam(net.parameters(), 0.1, fused=True)
    for _ in range(2):
        with torch.no_grad():
            torch.testing.assert_close(fast(x), net(x))
        if change == "fused step":
            net(x).sum().backward()
            optimizer.step()
        elif change == "new data":
            net[0].weight.data = torch.randn(8, 16)
        else:
            (net if change == "statistics" else compiled(net)).train()(x)
            net.eval()


@pytest.mark.parametrize("is_trained", [False, True])
def test_a_write_through_data_keeps_the_version(is_trained):
    def function(x, code):
        y = x @ code
        code.data.mul_(0.5)
        code.data[0].add_(x[0].detach())
        return y + code[0], code.data

    check(lambda: (function, [leaf(2, 3), torch.randn(3, 3, requires_grad=is_trained)]), lambda f: compiled(f, None))
    code = torch.ones(3, 3, requires_grad=is_trained)
    compiled(function)(leaf(2, 3), code)[1].add_(1)
    assert code._version == 0


def test_a_moving_average_through_data_stays_outside_autograd():
    def function(x, average, count):
        average.data.mul_(0.9).add_(x.sum(0), alpha=0.1)
        count.detach().add_(x[0])
        return x * average + count

    check(lambda: (function, [leaf(2, 3), torch.ones(3), torch.ones(3)]))
    with pytest.raises(Exception, match="makes a detached tensor require grad"):
        compiled(lambda x, average: average.data.add_(x) * 2)(leaf(3), torch.ones(3))


@pytest.mark.parametrize("loss", [F.mse_loss, F.binary_cross_entropy, F.smooth_l1_loss, lambda x, y: (x - y).std()])
def test_pytorchs_derivatives_leave_the_batch_size_free(loss):
    function = compiled(lambda x, y: loss(x.clamp(0.1, 0.9), y) + x.logsumexp(1).max(), dynamic=True)
    function(torch.rand(4, 3, requires_grad=True), torch.rand(4, 3))
    with torch.compiler.set_stance("fail_on_recompile"):
        function(torch.rand(7, 3, requires_grad=True), torch.rand(7, 3)).backward()


def test_running_statistics_stay_outside_autograd():
    def function(x, mean, variance):
        return torch.native_batch_norm(x, None, None, mean, variance, True, 0.1, 1e-5)

    check(lambda: (function, [leaf(4, 3), torch.zeros(3), torch.ones(3)]))
    norm, x = nn.BatchNorm1d(3), leaf(4, 3)
    (norm(x).square() + compiled(lambda x: norm(x))(x)).sum().backward()  # Eager batch_norm saves the statistics.
    assert not norm.running_mean.requires_grad


def test_fast_math_is_passed_on():
    x, w = torch.randn(2, 64, 32, 32), torch.randn(64, 64, 3, 3) / 24
    exact, fast = (compiled(lambda x, w: torch.conv2d(x, w), None, fast_math=choice)(x, w) for choice in (False, True))
    torch.testing.assert_close(fast, exact, rtol=0, atol=1e-3)
    assert not fast.equal(exact)


def test_freeze_leaves_trained_parameters_alone():
    def make():
        model = small_network()
        model[0].requires_grad_(False)
        return model, (torch.randn(3, 2, 4, 4),)

    check(make, lambda model: compiled(model, freeze=True))


def with_missing_operators(x):
    y = x.exp().matrix_exp()
    y[0] *= 2
    return ((y / 100).matrix_exp() + torch.linalg.inv_ex(x * x).inverse).sin()


def test_missing_operators_run_in_pytorch_with_one_warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check(lambda: (with_missing_operators, (leaf(2, 2),)), lambda function: compiled(function, strict=False))
    (message,) = [str(warning.message) for warning in caught if "Einloom" in str(warning.message)]
    assert "compile aten.linalg_matrix_exp, aten.linalg_inv_ex:" in message


def test_strict_lists_every_missing_operator():
    with pytest.raises(Exception, match="cannot compile aten.linalg_matrix_exp, aten.linalg_inv_ex"):
        compiled(with_missing_operators)(torch.randn(2, 2))


@pytest.mark.filterwarnings("ignore:Einloom cannot")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[x > 0].exp() * 2,
        lambda x: x.new_ones((x > 0).sum().item()) * x.sum().item(),
        lambda x: torch.fft.rfft(x * 2).abs() + 1,
        lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * 2,)) + 1,
        lambda x: torch.func.grad(lambda y: y.sin().sum())(x),
        lambda x: torch.vmap(lambda row: row * row.sum())(x.view(2, 3)),
        lambda x: (x * 2).as_strided((2, 2), (1, 2)) + 1,
    ],
    ids=["mask", "item", "complex", "cond", "grad", "vmap", "as_strided"],
)
def test_the_long_tail_is_right_without_strict(function):
    check(lambda: (function, (leaf(6),)), lambda f: compiled(f, fullgraph=True, strict=False))


@pytest.mark.parametrize("arguments", [{"options": {"frozen": True}}, {"mode": "max-autotune"}])
def test_unknown_options_are_refused(arguments):
    with pytest.raises(Exception, match="strict, freeze, target"):
        torch.compile(lambda x: x + 1, backend="einloom", **arguments)(torch.ones(2))


def test_dumped_text_runs_by_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("EINLOOM_DUMP", str(tmp_path))
    x = torch.randn(3, 4)
    expected = compiled(lambda x: F.hardtanh(x).sum(1))(x)
    (path,) = tmp_path.glob("graph_*.ein")
    assert_close(einloom.load(path, target="reference").main(x), expected)
