"""Arguments, results and errors of calls from Python."""

import collections
import concurrent.futures
import copy
import enum
import inspect
import threading

import numpy as np
import pytest
import torch

import einloom

TEXT = '''
def add(a, b):
    """Adds."""
    return a + b

def same(x):
    return x

def scale(x, by=2, power: int = 1):
    return x ** power * by

def tail(x):
    return x[1:, ::2]

def backwards(x):
    return x[::-1]

def twins(x):
    return x + 1, x + 1

def assign(to, source):
    to[...] = source

def bump_both(a, b):
    a += 1
    b *= a

def nest(weights, pair):
    return {"sum": weights["w"] + pair[0], "more": [pair[1], None, (weights["w"].shape[0], "text", True)]}

def pick(x, ids):
    y[i] = x[ids[i]]
    return y

def convert(x, dtype):
    return x.astype(dtype), x.dtype

def numbers(n, rate, flag):
    return n + 1, rate * 2, flag
'''
DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split()  # noqa: SIM905
equal = np.testing.assert_array_equal


@pytest.fixture
def ops(target):
    return einloom.compile(TEXT, target=target)


@pytest.fixture
def reference():
    return einloom.compile(TEXT, target="reference")


def grid(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def test_results_belong_to_the_arguments_library(ops):
    x = grid(2, 3)
    y = ops.add(x, x)
    assert type(y) is np.ndarray and y.flags.owndata and y.flags.c_contiguous
    equal(y, 2 * x)
    for other in (x, torch.from_numpy(x)):
        assert torch.equal(ops.add(torch.from_numpy(x), other), torch.from_numpy(2 * x))


@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_passes_both_ways(reference, name):
    x = np.array([0, 1, 1], name)
    y, dtype = reference.convert(x, np.dtype(name))
    assert y.dtype == dtype == x.dtype and y.tolist() == x.tolist()
    y, dtype = reference.convert(torch.from_numpy(x), getattr(torch, name))
    assert y.dtype == dtype == getattr(torch, name) and y.tolist() == x.tolist()


def test_bf16(ops):
    x = torch.tensor([1.5, -2, 256], dtype=torch.bfloat16)
    assert torch.equal(ops.add(x, x), x + x)
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    y = ops.add(np.array([1.5, -2], bfloat16), np.array([1, 1], bfloat16))
    assert y.dtype == bfloat16 and y.tolist() == [2.5, -1]


@pytest.mark.parametrize(
    "view",
    [
        np.transpose,
        lambda x: x[::-1, 1::2],
        lambda x: np.broadcast_to(x[0], (3, 6)),
        lambda x: x[:0],
        lambda x: x[1, 2, ...],
    ],
)
def test_any_strides(ops, view):
    x = view(grid(4, 6))
    equal(ops.add(x, x), x + x, strict=False)


def test_tensors_with_offsets_and_strides(ops):
    x = torch.arange(24.0).reshape(4, 6)[1:, ::2].T
    assert torch.equal(ops.add(x, x[:1].expand(3, 3)), x + x[:1])


def misaligned(x):
    """A copy of the array at an odd address."""
    moved = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


def misaligned_tensor(x):
    return torch.frombuffer(misaligned(x), dtype=torch.float32).view(x.shape)


AWKWARD = {
    "misaligned array": misaligned,
    "swapped array": lambda x: x.astype(">f4"),
    "misaligned tensor": misaligned_tensor,
    "negated tensor": lambda x: torch.complex(*torch.tensor(np.array([x, -x]))).conj().imag,
}


@pytest.mark.parametrize("make", AWKWARD.values(), ids=AWKWARD)
def test_awkward_tensors_are_read_written_viewed_and_frozen(ops, make):
    x, want = make(grid(2, 4)), grid(2, 4)
    frozen = ops.add.freeze(a=x)
    equal(ops.add(x, b=x), 2 * want)
    equal(frozen(x), 2 * want)
    assert ops.same(x) is x
    ops.tail(x)[...] = want[1:, ::2] = 9
    assert x.tolist() == want.tolist()
    ops.bump_both(x, x)
    assert x.tolist() == ((want + 1) ** 2).tolist()
    equal(frozen(want), (want + 1) ** 2 + want)
    with pytest.raises(einloom.Error, match="`to` is written, and overlaps `source`"):
        ops.assign(x[0, 1:], x[0, :3])


def test_a_field_of_packed_records_is_written(reference):
    records = np.zeros(3, "u1,f4")
    reference.assign(records["f1"], grid(3))
    assert records.tolist() == [(0, 0), (0, 1), (0, 2)]
    records.flags.writeable = False
    with pytest.raises(einloom.Error, match="read-only"):
        reference.assign(records["f1"], grid(3))


@pytest.mark.parametrize("kind", ["misaligned tensor", "negated tensor"])
def test_awkward_tensors_and_seeds_have_gradients(ops, kind):
    x, seed = AWKWARD[kind](grid(3)).requires_grad_(), AWKWARD[kind](grid(3) + 1)
    assert torch.autograd.grad(ops.scale(x, power=2), x, seed)[0].tolist() == [0, 8, 24]
    (first,) = torch.autograd.grad(ops.scale(x, power=2), x, seed, create_graph=True)
    assert torch.autograd.grad(first.sum(), x)[0].tolist() == [4, 8, 12]


def test_a_tensor_of_lazy_zeros(reference):
    assert reference.add(torch._efficientzerotensor(2), torch.ones(2)).tolist() == [1, 1]


def test_names_and_defaults(reference):
    x = grid(3)
    equal(reference.scale(x), 2 * x)
    equal(reference.scale(power=2, x=x), 2 * x**2)
    equal(reference.scale(x, np.float32(0.5), power=np.int64(2)), x**2 / 2)
    equal(reference.scale(x, power=enum.IntEnum("Power", ["one", "two"]).two), 2 * x**2)


def test_collections(ops):
    w = grid(3)
    result = ops.nest(collections.OrderedDict(w=w), [w, w])
    assert list(result) == ["sum", "more"]
    equal(result["sum"], 2 * w)
    assert result["more"][0] is w and result["more"][1:] == [None, (3, "text", True)]


def test_numbers_come_back_as_numbers(ops):
    for given in [(4, 0.25, True), (-(2**40), 1e100, False)]:
        result = ops.numbers(*given)
        assert result == (given[0] + 1, given[1] * 2, given[2])
        assert [type(x) for x in result] == [int, float, bool]


def test_a_returned_view_shares_memory(ops):
    x = grid(3, 4)
    assert ops.same(x) is x
    ops.tail(x)[...] = -1
    assert np.argwhere(x == -1).tolist() == [[1, 0], [1, 2], [2, 0], [2, 2]]
    assert ops.backwards(x).base is not None and np.shares_memory(ops.backwards(x), x)
    equal(ops.backwards(x), x[::-1])
    x.flags.writeable = False
    assert not ops.tail(x).flags.writeable

    tensor = torch.arange(20.0).reshape(5, 4)[2:]
    assert ops.tail(tensor).data_ptr() == tensor[1:].data_ptr() and torch.equal(ops.tail(tensor), tensor[1:, ::2])
    assert torch.equal(ops.backwards(tensor), tensor.flip(0))


def test_separate_results_share_nothing(ops):
    first, second = ops.twins(grid(3))
    equal(first, second)
    assert not np.shares_memory(first, second)


@pytest.mark.parametrize(
    "split",
    [
        lambda x: (x[:4], x[4:8]),
        lambda x: (x[1:5], x[:4]),
        lambda x: (x[:4], x[2:6]),
        lambda x: (x[:4], x[:4]),
        lambda x: (x[:4], x[3::-1]),
        lambda x: (x[0:8:2], x[1:8:2]),
    ],
)
def test_overlapping_arguments_give_numpys_result(ops, split):
    ops.bump_both(grid(4), grid(4))  # What was specialised for separate arguments must not serve these.
    got, want = grid(8), grid(8)
    ops.bump_both(*split(got))
    a, b = split(want)
    a += 1
    b *= a
    equal(got, want)


@pytest.mark.filterwarnings("ignore:.*has been specialised")
def test_random_windows_of_one_array_give_numpys_result(reference):
    random = np.random.default_rng(0)
    for _ in range(300):
        got, want = grid(6, 8), grid(6, 8)
        shape = random.integers(1, 4, 2)
        windows = []
        for steps in random.choice([-2, -1, 1, 2], (2, 2)):
            starts = random.integers(0, got.shape - abs(steps) * (shape - 1))
            windows.append(tuple(slice(start, None, abs(step)) for start, step in zip(starts, steps, strict=True)))
            windows.append(
                tuple(
                    slice(size) if step > 0 else slice(size - 1, None, -1)
                    for size, step in zip(shape, steps, strict=True)
                )
            )
        reference.bump_both(got[windows[0]][windows[1]], got[windows[2]][windows[3]])
        a, b = want[windows[0]][windows[1]], want[windows[2]][windows[3]]
        a += 1
        b *= a
        equal(got, want)


def test_a_read_only_array_is_refused_before_anything_changes(ops):
    a, b = grid(3), grid(3)
    ops.bump_both(grid(3), grid(3))
    b.flags.writeable = False
    with pytest.raises(einloom.Error, match="read-only"):
        ops.bump_both(a, b)
    equal(a, grid(3))


def test_a_function_works_after_a_run_time_error(ops):
    with pytest.raises(einloom.Error, match="out of bounds"):
        ops.pick(grid(3), np.array([0, 3]))
    equal(ops.pick(grid(3), np.array([2, 1])), [2, 1])


def looped():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((), {}, "no value for `x`"),
        ((1, 2, 3, 4), {}, "takes 3 arguments, but was given 4"),
        ((1,), {"x": 1}, "two values for `x`"),
        ((1,), {"powre": 1}, "no parameter `powre`(.|\n)*did you mean `power`"),
        ((object(),), {}, "cannot be of type object"),
        ((2**63,), {}, "does not fit in i64"),
        (({1: 2},), {}, "keys must be strings"),
        (("a\0b",), {}, "holds a zero"),
        ((looped(),), {}, "holds itself"),
        ((np.zeros(2, complex),), {}, "complex128 is not supported"),
        ((np.zeros((1,) * 33),), {}, "has 33 axes"),
        ((torch.zeros(2, dtype=torch.complex64),), {}, "complex64 is not supported"),
        ((torch.zeros(2, device="meta"),), {}, "on meta"),
        ((torch.zeros(2).to_sparse(),), {}, "no plain strided memory"),
    ],
)
def test_bad_arguments(reference, args, kwargs, message):
    with pytest.raises(einloom.Error, match=message):
        reference.scale(*args, **kwargs)


def test_docstring(reference):
    assert (reference.add.__doc__, reference.same.__doc__) == ("Adds.", None)


def test_modules(tmp_path):
    (tmp_path / "base.ein").write_text("def twice(x):\n    return 2 * x\n")
    (tmp_path / "ops.ein").write_text("from base import twice\n\ndef quadruple(x):\n    return twice(twice(x))\n")
    ops = einloom.load(tmp_path / "ops.ein")
    assert dir(ops) == ["quadruple"] and ops.quadruple is ops.quadruple
    assert repr(ops.quadruple) == "<einloom.Function quadruple(x)>"
    assert copy.deepcopy([ops, ops.quadruple]) == [ops, ops.quadruple]
    equal(ops.quadruple.on("reference")(grid(2)), [0, 4])
    assert not hasattr(ops, "missing")
    with pytest.raises(einloom.Error, match="did you mean `quadruple`"):
        ops.quadrupel  # noqa: B018
    with pytest.raises(einloom.Error, match="absent.ein"):
        einloom.load(tmp_path / "absent.ein")
    with pytest.raises(einloom.Error, match="<string>:1:"):
        einloom.compile("def broken(:")
    with pytest.raises(einloom.Error, match="no_such_target"):
        ops.quadruple.on("no_such_target")


@einloom.jit
def outer(x):
    """Calls a function that is defined later."""
    return inner(x) + 1


@einloom.jit
def inner(x):
    y[i] = 2 * x[i]  # noqa: F821
    return y  # noqa: F821


def test_jit_functions_call_one_another():
    @einloom.jit
    def local(x):
        return outer(x) * 10

    @einloom.jit
    def enclosing(x):
        return local(x)

    equal(enclosing(grid(2)), [10, 30])
    equal(inner.on("reference")(grid(2)), [0, 2])
    assert (outer.__name__, outer.__doc__) == ("outer", "Calls a function that is defined later.")


def test_jit_follows_a_helper_that_is_defined_again(monkeypatch):
    @einloom.jit
    def helper(x):
        return x + 10

    @einloom.jit(fast_math=bool(1))  # The language never sees these options.
    def caller(x):
        return helper(outer(x))

    x = torch.zeros(1)
    compiled = torch.compile(lambda x: caller(x), backend="einloom", fullgraph=True)
    frozen = caller.freeze(x=x)
    forms = [caller, caller.on("reference"), lambda x: frozen(), compiled]
    assert [form(x).item() for form in forms] == [11] * 4

    @einloom.jit
    def helper(x):  # noqa: F811
        return x + 20

    assert [form(x).item() for form in forms] == [21] * 4
    monkeypatch.setitem(globals(), "inner", einloom.compile("def five(x): return x + 5").five)
    assert [form(x).item() for form in forms] == [26] * 4
    helper = None  # noqa: F811
    assert caller(x).item() == 26


def test_jit_errors_give_the_python_files_line():
    @einloom.jit
    def wrong(x):
        return x + unknown(x)  # noqa: F821

    line = inspect.currentframe().f_lineno - 2
    with pytest.raises(einloom.Error, match=f"test_python_calls.py:{line}:20"):
        wrong(grid(2))


def test_frozen_arguments(ops):
    add = ops.add.freeze(a=grid(3))
    assert repr(add) == "<einloom.Function add(b)>"
    equal(add(grid(3)), [0, 2, 4])
    equal(add.on("reference")(b=grid(2, 3)), grid(3) + grid(2, 3))
    with pytest.raises(einloom.Error, match="read-only"):
        ops.assign.freeze(to=grid(3))(grid(3))


def test_only_a_frozen_argument_is_on_the_device():
    add = einloom.compile(TEXT).add.freeze(a=einloom.DeviceArray(grid(3), "simulator"))
    equal(add.with_fast_math()(grid(3)).numpy(), [0, 2, 4])


def step_fused(w):
    w.grad = torch.ones_like(w)
    torch.optim.SGD([w], 1, fused=True).step()


CHANGES = {
    "one element": lambda w: w[37, 41].add_(5),
    "fused optimiser": step_fused,
    "data": lambda w: w.data.mul_(2),
    "array": lambda w: np.negative(w.numpy(), out=w.numpy()),
    "moved": lambda w: w.share_memory_().data.add_(1),
}


def test_a_frozen_function_follows_its_tensors():
    layer = einloom.compile("def layer(x, w): return x @ exp(w)").layer
    x, w = torch.ones(2, 48), torch.zeros(48, 48)
    frozen = layer.freeze(w=w).with_fast_math(False)
    frozen(x)
    for name, change in CHANGES.items():
        change(w)
        assert torch.allclose(frozen(x), x @ w.exp()), name


def test_many_threads_share_one_function(ops):
    start, wrong = threading.Barrier(4), []

    def work(seed):
        start.wait()
        for n in range(200):
            x = grid(2 + (n + seed) % 5, 3) + seed
            if not np.array_equal(ops.scale(x, n), x * n):
                wrong.append((seed, n))
        return seed

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [0, 1, 2, 3]
    assert not wrong
