"""torch.func and the tracers see a function as they see the same steps in PyTorch."""

import io

import pytest
import torch
from torch import func
from torch.fx.experimental.proxy_tensor import make_fx

import einloom

OPS = einloom.compile("""
def layer(x, w, scale=1.0, power: int = 1):
    y[j] = tanh(scale * sum(x[k] * w[j, k])) ** power
    return y

def mixed(x, state):
    state += x * x
    return {"top": argmax(x), "rest": (x[1:], sin(state))}
""")
GENERATOR = torch.Generator().manual_seed(0)
X, W = (torch.randn(shape, dtype=torch.float64, generator=GENERATOR) for shape in [(5, 3), (2, 3)])


def layer(x, w, scale=1.0, power=1):
    return torch.tanh(scale * (w @ x)) ** power


def mixed(x, state):
    state += x * x
    return {"top": x.argmax(), "rest": (x[1:], state.sin())}


def total(f):
    return lambda x, w: f(x, w, 0.5, power=2).sum()


TRANSFORMS = {
    "vmap": lambda f: func.vmap(f, (1, None))(X.T, W),
    "vmap twice": lambda f: func.vmap(func.vmap(f, (0, None)), (None, 0))(X, torch.stack([W, -W])),
    "grad": lambda f: func.grad(total(f), (0, 1))(X[0], W),
    "vjp": lambda f: func.vjp(f, X[0], W)[1](W[:, 0]),
    "jvp": lambda f: func.jvp(f, (X[0], W), (X[1], W)),
    "for each example": lambda f: func.vmap(func.grad(total(f), 1), (0, None))(X, W),
    "grad of vmap": lambda f: func.grad(lambda w: func.vmap(total(f), (0, None))(X, w).sum())(W),
    "backward of vmap": lambda f: torch.autograd.grad(
        func.vmap(f, (0, None))(X, w := W.clone().requires_grad_()).sum(), w
    ),
    "jacrev": lambda f: func.jacrev(f)(X[0], W),
    "jacfwd": lambda f: func.jacfwd(f, 1)(X[0], W),
    "hessian": lambda f: func.hessian(total(f))(X[0], W),
    "linearize": lambda f: func.linearize(lambda x: f(x, W), X[0])[1](X[1]),
    "functionalize": lambda f: func.functionalize(f)(X[0], W),
    "make_fx": lambda f: make_fx(lambda x, w: f(x, w))(X[0], W)(X[1], W),
    "symbolic": lambda f: make_fx(lambda x, w: f(x, w), tracing_mode="symbolic")(X[0], W)(X[1], W),
    "pre_dispatch": lambda f: make_fx(lambda x, w: f(x, w), pre_dispatch=True)(X[0], W)(X[1], W),
    "make_fx of grad": lambda f: make_fx(func.grad(total(f)))(X[0], W)(X[1], W),
    "compiled vmap": lambda f: torch.compile(func.vmap(lambda x: f(x, W)), backend="aot_eager")(X),
}


@pytest.mark.filterwarnings("ignore:`torch.jit:DeprecationWarning", "ignore:Attempted to insert a get_attr")
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_it_agrees_with_pytorch(transform):
    torch.testing.assert_close(transform(OPS.layer), transform(layer))


def test_writes_views_and_collections():
    def run(f):
        state = torch.ones_like(X)
        slope = func.grad(lambda x: f(x, x * 2)["rest"][1].sum())(X[0])
        return func.vmap(f)(X, state), state, slope

    torch.testing.assert_close(run(OPS.mixed), run(mixed))


def test_a_batch_is_one_call_and_a_new_number_compiles_nothing():
    frozen = OPS.layer.freeze(w=W)
    graph = make_fx(func.vmap(lambda x: frozen(x, 0.5)))(X).graph
    assert [node.target for node in graph.nodes].count(torch.ops.einloom.call.default) == 1
    compiled = einloom.stats()["plans_made"]
    torch.testing.assert_close(func.vmap(lambda x: frozen(x, 0.25))(X), torch.tanh(0.25 * X @ W.T))
    assert einloom.stats()["plans_made"] == compiled


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(W.clone())

    def forward(self, x):
        return OPS.layer(x, self.w, 0.5) + 1


def test_an_exported_program_holds_the_function():
    saved = io.BytesIO()
    torch.export.save(torch.export.export(Model(), (X[0],)), saved)
    assert b"def layer" in saved.getvalue()
    einloom.register_operator()
    loaded, model = torch.export.load(io.BytesIO(saved.getvalue())).module(), Model()
    for module in (loaded, model):
        module(X[1]).sum().backward()
    torch.testing.assert_close((loaded(X[1]), loaded.w.grad), (layer(X[1], W, 0.5) + 1, model.w.grad))


def test_a_backward_pass_from_outside_the_transform_is_refused():
    x = X[0].clone().requires_grad_()
    y = OPS.layer(x, W)
    with pytest.raises(einloom.Error, match="call the function inside"):
        func.vmap(lambda seed: torch.autograd.grad(y, x, seed))(W.T)
