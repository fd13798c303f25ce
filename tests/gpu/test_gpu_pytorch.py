"""PyTorch's rules for CUDA tensors. These run on a real GPU, or with --emulate."""

import contextlib
import copy
import gc
import math
import sqlite3

import emulator
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from cuda_support import own_allocations
from torch import nn

import einloom

TEXT = """
def scaled(x, rate):
    return x * rate

def layers(x, w):
    return tanh(tanh(x @ w) @ w)

def lookup(table, ids):
    return table[ids] * 2

def accumulate(table, ids, x):
    table[ids[n], c] += x[n, c]

def walk(table, ids):
    total = zeros(table.shape[1])
    for n in range(len(ids)):
        total = tanh(total + table[ids[n]])
    return total

def loss(x, labels):
    return cross_entropy(x, labels)

def both(x):
    return sum(x * x), x * 2

def repeated(x, counts, ids):
    for n in range(counts[ids[0]]):
        x = x * 2
    return x

def step(w, table, ids, labels, rate):
    w -= rate * grad(cross_entropy(tanh(embedding(ids, table)) @ w, labels), w)

def outer(x):
    y[i, j] = sin(x[i] * x[j])
    return sort(y, -1)[:, 0]
"""
OPS = einloom.compile(TEXT)
EMULATE = """import ctypes, emulator
emulator.driver = ctypes.CDLL("libcuda.so.1")
from emulator.pytorch import gpu
gpu.is_on = True"""


def normal(cuda, *shape, **options):
    return torch.randn(shape, device=cuda.device, **options)


def integers(cuda, *values):
    return torch.tensor(values, device=cuda.device)


def layers(x, w):
    return torch.tanh(torch.tanh(x @ w) @ w)


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def compiled(function):
    return torch.compile(function, backend="einloom", options={"strict": True})


@pytest.fixture
def emulated(cuda):
    if cuda.is_real:
        pytest.skip("it changes the emulator")
    return cuda.gpu


@pytest.fixture
def real(cuda):
    if not cuda.is_real:
        pytest.skip("it needs PyTorch's own CUDA code")
    return cuda


class Model(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.embedding = nn.Embedding(11, 16)
        self.body = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 24), nn.GELU(), nn.Dropout(dropout), nn.Linear(24, 7))

    def forward(self, ids, labels, scale):
        return F.cross_entropy(self.body(self.embedding(ids) * scale).max(1)[0], labels)


def batch(cuda):
    return torch.randint(11, (6, 5), device=cuda.device), torch.randint(7, (6,), device=cuda.device)


# A warm call neither waits nor transfers.


def test_a_warm_training_step_of_a_compiled_model(cuda):
    model = Model(dropout=0.1).to(cuda.device)
    optimizer, run, data = torch.optim.SGD(model.parameters(), lr=0.1), compiled(model), batch(cuda)

    def step(scale):
        optimizer.zero_grad()
        run(*data, scale).backward()
        optimizer.step()

    for scale in (1.0, 1.5, 2.0, 2.5):
        step(scale)
    with cuda.unattended():
        step(3.0)
    model.eval()
    found, expected = (torch.autograd.grad(f(*data, 0.7), model.parameters()) for f in (run, model))
    assert_close(found, expected)


def test_a_warm_training_step_in_the_language(cuda):
    w, table, ids, labels = normal(cuda, 8, 5), normal(cuda, 9, 8), integers(cuda, 3, 8, 0), integers(cuda, 4, 0, 2)
    expected = w.clone().requires_grad_()
    OPS.step(w, table, ids, labels, 0.5)
    with cuda.unattended():
        OPS.step(w, table, ids, labels, 2.5)
    for rate in (0.5, 2.5):
        expected = (
            expected - rate * torch.autograd.grad(F.cross_entropy(table[ids].tanh() @ expected, labels), expected)[0]
        )
    assert_close(w, expected)


def test_an_unused_result_a_loop_and_a_side_stream(cuda):
    x, ids = normal(cuda, 9, 8, requires_grad=True), integers(cuda, 3, 8, 0)

    def work():
        return torch.autograd.grad(OPS.both(x)[0] + OPS.walk(x, ids).sum(), x)

    with cuda.side_stream():
        work(), work()
        with cuda.unattended():
            found = work()
    total = torch.tanh(torch.tanh(torch.tanh(x[3]) + x[8]) + x[0])
    assert_close(found, torch.autograd.grad(x.square().sum() + total.sum(), x))


@pytest.mark.parametrize("rate", [0.1, 2.0, -3e300, -0.0, math.inf, math.nan, 5e-324])
def test_a_float_argument_arrives_whole(cuda, rate):
    x = torch.ones(3, dtype=torch.float64, device=cuda.device, requires_grad=True)
    y = OPS.scaled(x, rate)
    for found in (y, *torch.autograd.grad(y.sum(), x)):
        torch.testing.assert_close(found, torch.full_like(x, rate), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.int8, torch.uint8, torch.int64, torch.float16, torch.bfloat16, torch.float32], ids=str
)
def test_a_scalar_tensor_on_the_host_travels_in_the_launch(cuda, dtype):
    x, rate = normal(cuda, 5, requires_grad=True), cuda.host(torch.tensor(-3).to(dtype))
    scaled = einloom.compile(TEXT).scaled
    y = scaled(x, rate)
    assert_close([y, *torch.autograd.grad(y.sum(), x)], [x * rate.item(), torch.full_like(x, rate.item())])
    if not cuda.is_real:
        with cuda.unattended():
            scaled(x, rate)


def test_convolution_and_batch_norm(cuda):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()).to(cuda.device, torch.float64)
    x, run = normal(cuda, 4, 3, 9, 9, dtype=torch.float64), compiled(model)
    expected = torch.autograd.grad(model(x).square().sum(), model.parameters())
    torch.autograd.grad(run(x).square().sum(), model.parameters())
    with cuda.unattended():
        found = torch.autograd.grad(run(x).square().sum(), model.parameters())
    torch.testing.assert_close(found, expected)


# Memory.


def test_workspace_and_saved_tensors_are_pytorchs(cuda):
    x, w = normal(cuda, 300, 32), normal(cuda, 32, 32, requires_grad=True)
    torch.autograd.grad(OPS.layers(x, w).sum(), w)
    before, allocations = cuda.allocated_bytes(), own_allocations()
    y = OPS.layers(x, w)
    assert cuda.allocated_bytes() - before >= x.nbytes + (y.nbytes if cuda.is_real else 0)
    found = torch.autograd.grad(y.sum(), w)[0].cpu()
    del y
    assert (cuda.allocated_bytes(), own_allocations()) == (before, allocations)
    torch.testing.assert_close(found, torch.autograd.grad(layers(x, w).sum(), w)[0].cpu(), atol=1e-2, rtol=1e-3)


def test_a_full_gpu_raises_pytorchs_error(cuda):
    with pytest.raises(torch.OutOfMemoryError, match="out of memory"):
        OPS.outer(normal(cuda, 400_000))
    assert_close(OPS.scaled(x := normal(cuda, 3), 2.0), 2 * x)


# Graphs.


@pytest.mark.parametrize("is_warm", [True, False])
def test_a_replay_outlasts_other_calls_and_the_function(cuda, is_warm):
    x, w = normal(cuda, 20, 16), normal(cuda, 16, 16) / 4
    function = einloom.compile("def f(x, w): return tanh(x @ tanh(w @ w)) @ w * tensor([2.0] * 16)").f.freeze(w=w)
    if is_warm:
        with cuda.side_stream():
            function(x)
    with cuda.capture() as graph:
        y = function(x)
    del function
    for _ in range(20):  # Enough for the kernels of freed functions to be unloaded.
        einloom.compile(TEXT).layers.freeze(w=w)(normal(cuda, 90, 16))
    gc.collect()
    einloom.compile(TEXT).layers.freeze(w=w)(normal(cuda, 90, 16))
    cuda.release_cache()
    x.normal_()
    graph.replay()
    assert_close(y, torch.tanh(x @ torch.tanh(w @ w)) @ w * 2)


def test_a_function_may_be_freed_during_a_capture(cuda):
    x, w = normal(cuda, 20, 16), normal(cuda, 16, 16) / 4
    doomed = einloom.compile("def f(x, w): return tanh(x @ tanh(w @ w)) @ w").f.freeze(w=w)
    doomed(x), doomed(cuda.host(x)), OPS.layers(x, w)
    with cuda.capture() as graph:
        del doomed
        gc.collect()
        y = OPS.layers(x, w)
    graph.replay()
    assert_close(y, layers(x, w))


def test_a_graph_lets_go_of_what_it_held(cuda, emulated):
    x, w = normal(cuda, 2, 64), normal(cuda, 64, 64)
    function = einloom.compile("def f(x, w): return x @ tanh(w @ w)").f.freeze(w=w)
    with cuda.capture() as graph:
        function(x)
    del function
    gc.collect()
    held = emulator.counts()["bytes_held"]
    del graph
    einloom.synchronize()
    assert held - emulator.counts()["bytes_held"] >= w.nbytes


def test_a_captured_backward_pass(cuda):
    x, w = normal(cuda, 20, 16), (normal(cuda, 16, 16) / 4).requires_grad_()
    seed = normal(cuda, 20, 16)
    with cuda.side_stream():
        torch.autograd.grad(OPS.layers(x, w), w, seed)
    with cuda.capture() as graph:
        found = torch.autograd.grad(OPS.layers(x, w), w, seed)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert_close(found, torch.autograd.grad(layers(x, w), w, seed))


def test_a_captured_step_with_a_float_and_checks(cuda):
    w, table, ids, labels = normal(cuda, 8, 5), normal(cuda, 9, 8), integers(cuda, 3, 8, 0), integers(cuda, 4, 0, 2)
    expected = w.clone()
    for _ in range(3):
        OPS.step(expected, table, ids, labels, 0.5)
    with cuda.capture() as graph:
        OPS.step(w, table, ids, labels, 0.5)
    for _ in range(3):
        graph.replay()
    assert_close(w, expected)
    labels[1] = 77
    graph.replay()
    labels[1] = 0
    graph.replay()
    with pytest.raises(einloom.Error, match="77"):
        einloom.synchronize()


def test_a_call_that_needs_the_host_is_not_captured(cuda):
    x, on_host = normal(cuda, 5), cuda.host(torch.ones(5))
    OPS.scaled(x, on_host), OPS.scaled(x, 2.0)
    with cuda.capture() as graph:
        with pytest.raises(einloom.Error, match="cannot capture this call, since it copies `rate` from the host"):
            OPS.scaled(x, on_host)
        y = OPS.scaled(x, 2.0)
    graph.replay()
    assert_close(y, 2 * x)


def test_a_captured_training_step_of_a_compiled_model(real):
    models = [model := Model().cuda(), copy.deepcopy(model)]
    optimizers, data = [torch.optim.SGD(model.parameters(), lr=0.1) for model in models], batch(real)

    def step(run, optimizer):
        optimizer.zero_grad()
        run(*data, 1.0).backward()
        optimizer.step()

    with real.side_stream():
        step(run := compiled(model), optimizers[0])
    with real.capture() as graph:
        step(run, optimizers[0])
    for _ in range(3):
        graph.replay()
    for _ in range(4):
        step(models[1], optimizers[1])
    assert_close(*(list(model.parameters()) for model in models))


# Checks.


@pytest.mark.parametrize("position", [9, -(2**40), 2**62])
@pytest.mark.parametrize("name", ["lookup", "walk"])
def test_a_failed_check_is_reported_later_with_its_usual_message(cuda, name, position):
    function, table, ids = getattr(OPS, name), normal(cuda, 9, 8), integers(cuda, 3, position, 0)
    with pytest.raises(einloom.Error) as usual:
        function(cuda.host(table), cuda.host(ids))
    function(table, ids)
    with pytest.raises(einloom.Error) as late:
        einloom.synchronize()
    assert str(late.value).startswith(str(usual.value))
    function(table, integers(cuda, 3, 1, 0))
    einloom.synchronize()


def test_the_next_call_reports_it(cuda):
    x = normal(cuda, 5)
    OPS.scaled(x, 2.0)
    einloom.compile(TEXT).lookup(x, integers(cuda, 6)).cpu()
    gc.collect()
    with pytest.raises(einloom.Error, match="reads position 6"):
        OPS.scaled(x, 2.0)
    assert_close(OPS.scaled(x, 2.0), 2 * x)


def test_a_failure_in_the_last_call_is_reported_at_exit(cuda, run_python):
    start = "" if cuda.is_real else EMULATE
    code = f"""{start}
import einloom, torch
x, ids = torch.ones(3, device="{cuda.device}"), torch.tensor([8], device="{cuda.device}")
einloom.compile("def f(x, ids): return x[ids]").f(x, ids).cpu()"""
    assert "reads position 8" in run_python(code)


def test_a_call_that_waits_reports_its_own(cuda):
    with pytest.raises(einloom.Error, match="position 12"):
        OPS.repeated(normal(cuda, 9), integers(cuda, 1, 2), integers(cuda, 12))


def test_a_bad_write_stays_within_its_tensor(cuda):
    memory = torch.zeros(12, 4, device=cuda.device)
    OPS.accumulate(memory[4:8], integers(cuda, 4, -1, 2**33, 7), torch.ones(4, 4, device=cuda.device))
    with pytest.raises(einloom.Error, match="out of bounds"):
        einloom.synchronize()
    assert not memory.any()


def test_without_pytorchs_stream_a_failed_check_stops_the_call(cuda):
    table, ids, x = (einloom.DeviceArray(a, "cuda") for a in (np.zeros((3, 4)), np.array([1, 5]), np.ones((2, 4))))
    with pytest.raises(einloom.Error, match="writes position 5 of axis 0, whose length is 3"):
        OPS.accumulate(table, ids, x)
    assert not table.numpy().any()
    OPS.accumulate(table, einloom.DeviceArray(np.array([1, 1]), "cuda"), x)
    assert table.numpy().sum(1).tolist() == [0, 8, 0]


# Devices.


@pytest.mark.parametrize("target", [None, "cuda", "cuda_tf32"])
def test_a_target_without_a_number_means_the_tensors_device(cuda, emulated, monkeypatch, target):
    monkeypatch.setattr(emulated, "index", 1)
    x, w = normal(cuda, 32, 32), normal(cuda, 32, 32) / 6
    function = OPS.layers.on(target)
    before = einloom.stats()["devices"].get("cuda:1", {"launches": 0})["launches"]
    torch.testing.assert_close(function(x, w), layers(x, w), atol=1e-2, rtol=0)
    assert einloom.stats()["devices"]["cuda:1"]["launches"] > before
    assert function.source(x, w) == OPS.layers.on(f"{target or 'cuda'}:1").source(x, w)
    with pytest.raises(einloom.Error, match="another device"):
        OPS.layers.on("cuda:0")(x, w)


def test_rocm_is_refused_by_name(cuda, emulated, monkeypatch):
    monkeypatch.setattr(emulated, "device_type", 10)
    with pytest.raises(einloom.Error, match="ROCm"):
        OPS.scaled(normal(cuda, 3), 2.0)


def test_tuning_records_name_the_gpu(cuda, monkeypatch, tmp_path):
    monkeypatch.setenv("EINLOOM_DB", str(tmp_path / "tuning.db"))
    OPS.layers.tune(normal(cuda, 16, 16), normal(cuda, 16, 16), seconds=60, trials=2, progress=False)
    with contextlib.closing(sqlite3.connect(tmp_path / "tuning.db")) as database:
        (key,) = {key for (key,) in database.execute("SELECT target FROM trials")}
    assert key.split("/")[-1].startswith(torch.cuda.get_device_name() if cuda.is_real else "Emulated sm_")


# Randomness and determinism.


def test_seeds_follow_the_cuda_generator(real):
    run, x = compiled(lambda x: F.dropout(x, 0.5)), torch.ones(999, device="cuda")
    run(x)
    host_state = torch.get_rng_state()
    torch.cuda.manual_seed(5)
    first, second = run(x), run(x)
    torch.cuda.manual_seed(5)
    assert torch.equal(run(x), first) and not torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), host_state)

    with real.capture() as graph:
        y = run(x)
    torch.cuda.manual_seed(5)
    for expected in (first, second):
        graph.replay()
        assert torch.equal(y, expected)


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def test_deterministic_algorithms_are_honoured(cuda, monkeypatch, request):
    table, ids = normal(cuda, 3, 8, requires_grad=True), torch.randint(3, (2000,), device=cuda.device)
    seed = normal(cuda, 2000, 8) * torch.logspace(-3, 3, 2000, device=cuda.device)[:, None]

    def kernels():
        return OPS.lookup.source(table, ids).partition("#define KERNEL ")[2]

    assert "atomic_add_f32" in kernels()
    request.getfixturevalue("deterministic")
    assert "atomic_add_f32" not in kernels()
    first = torch.autograd.grad(OPS.lookup(table, ids), table, seed)[0]
    monkeypatch.setenv("EMULATOR_BACKWARDS", "1")
    for _ in range(3):
        assert torch.equal(torch.autograd.grad(OPS.lookup(table, ids), table, seed)[0], first)


def test_a_tensor_may_start_between_two_vectors(cuda):
    x = normal(cuda, 1 + 2**16)[1:]
    assert_close(OPS.scaled(x, 2.0), x * 2)
