"""Check and time modern.ein, forward and backward, beside the best PyTorch form that we know.

    modern.py [NAME...] [--with eager inductor]

Values and gradients are checked at a small size, against f64. Each contender is then timed at full size, in a process
of its own. Its memory is how far the resident peak rises over that of the inputs.
"""

import argparse
import math
import multiprocessing
import statistics
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from compare import Function, Step, keep_freed_memory, make_step, seconds_per_call, worst_error
from torch import Tensor
from torch.utils.checkpoint import checkpoint

Inputs = Sequence[Any]


class Workload(NamedTuple):
    reference: Function
    make_inputs: Callable[[bool], Inputs]  # At full size, or small.
    inductor: tuple[str, ...]  # The devices where it takes part. It unrolls loops, and takes minutes over long ones.


WORKLOADS: dict[str, Workload] = {}


def workload(
    make_inputs: Callable[[bool], Inputs], inductor: tuple[str, ...] = ("cpu", "cuda")
) -> Callable[[Function], Function]:
    def register(reference: Function) -> Function:
        WORKLOADS[reference.__name__] = Workload(reference, make_inputs, inductor)
        return reference

    return register


def leaf(*shape: int, scale: float = 1.0) -> Tensor:
    return (torch.randn(*shape) * scale).requires_grad_()


def delta_inputs(full: bool) -> Inputs:
    B, H, T, K = (2, 4, 1024, 64) if full else (1, 2, 128, 16)
    q, k = (F.normalize(torch.randn(B, H, T, K), dim=-1) for _ in "qk")
    gates = -0.1 * torch.rand(B, H, T), torch.rand(B, H, T)
    return [x.requires_grad_() for x in (q, k, torch.randn(B, H, T, K), *gates)]


@workload(delta_inputs, inductor=())
def delta_rule(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, C: int = 64) -> Tensor:
    """In chunks, which is over ten times as fast in PyTorch as step by step."""
    B, H, T, K = q.shape
    q, k, v = (x.reshape(B, H, T // C, C, -1) for x in (q, k, v))
    beta, g = beta.reshape(B, H, -1, C, 1), g.reshape(B, H, -1, C).cumsum(-1)
    decay = (g[..., None] - g[..., None, :]).tril().exp().tril()
    a, eye = ((k * beta) @ k.mT * decay).tril(-1), torch.eye(C, dtype=q.dtype, device=q.device)
    inverse = torch.linalg.solve_triangular(a + eye, eye.expand_as(a), upper=False, unitriangular=True)
    u, w = inverse @ (v * beta), inverse @ (k * beta * g.exp()[..., None])
    scores, qg, kg = q @ k.mT * decay, q * g.exp()[..., None], k * (g[..., -1:] - g).exp()[..., None]
    s, o = q.new_zeros(B, H, K, v.shape[-1]), []
    for un, wn, sn, qn, kn, gn in zip(*(x.unbind(2) for x in (u, w, scores, qg, kg, g[..., -1].exp())), strict=True):
        fresh = un - wn @ s
        o.append(qn @ s + sn @ fresh)
        s = s * gn[..., None, None] + kn.mT @ fresh
    return torch.stack(o, 2).reshape(B, H, T, -1)


def attention_inputs(full: bool) -> Inputs:
    shape = (1, 8, 2048, 64) if full else (1, 2, 512, 16)
    return leaf(*shape), leaf(*shape), leaf(*shape), 2.0 ** -torch.arange(1.0, shape[1] + 1) / 16


@workload(lambda full: attention_inputs(full)[:3])
def causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def capped(q: Tensor, keys: Tensor, slope: Tensor, gap: Tensor, hidden: Tensor) -> Tensor:
    s = 30 * torch.tanh((q / (30 * math.sqrt(q.shape[-1]))) @ keys) - slope * gap
    return s.masked_fill(hidden, -math.inf).softmax(-1)


@workload(attention_inputs)
def capped_attention(q: Tensor, k: Tensor, v: Tensor, slope: Tensor) -> Tensor:
    places = torch.arange(q.shape[2], device=q.device)
    gap = places[:, None] - places
    return capped(q, k.mT, slope[:, None, None], gap, gap < 0) @ v


@workload(attention_inputs)
def sliding_attention(q: Tensor, k: Tensor, v: Tensor, slope: Tensor, W: int = 256) -> Tensor:
    """In blocks, so that most masked scores are never computed."""
    B, H, T, D = q.shape
    keys, values = (F.pad(x, (0, 0, W, 0)).unfold(2, 2 * W, W) for x in (k, v))
    blocks, rows, columns = (torch.arange(count, device=q.device) for count in (T // W, W, 2 * W))
    gap = rows[:, None] + W - columns
    hidden = (gap < 0) | (gap >= W) | (blocks[:, None, None] * W + columns < W)
    p = capped(q.reshape(B, H, -1, W, D), keys, slope[:, None, None, None], gap, hidden)
    return (p @ values.mT).reshape(B, H, T, D)


def vocabulary_inputs(full: bool) -> Inputs:
    N, D, V = (2048, 128, 50257) if full else (512, 32, 1001)
    return leaf(N, D), leaf(V, D, scale=0.05), torch.randint(V, (N,))


@workload(vocabulary_inputs)
def linear_cross_entropy(x: Tensor, w: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(F.linear(x, w), labels)


def speech_inputs(full: bool) -> Inputs:
    T, B, C, L = (400, 16, 64, 80) if full else (30, 3, 7, 6)
    frames, lengths = torch.randint(T * 3 // 4, T + 1, (B,)), torch.randint(L // 2, L + 1, (B,))
    return leaf(T, B, C), torch.randint(1, C, (B, L)), frames, lengths


@workload(speech_inputs, inductor=())
def ctc(logits: Tensor, labels: Tensor, frames: Tensor, lengths: Tensor) -> Tensor:
    return F.ctc_loss(logits.log_softmax(-1), labels, frames, lengths, reduction="none")


def point_inputs(full: bool) -> Inputs:
    n = 10000 if full else 300
    return torch.rand(n, 3).requires_grad_(), torch.rand(n, 3).requires_grad_(), leaf(n)


def in_parts(f: Function, x: Tensor) -> Tensor:
    """Parts that stay in the cache, computed again in the backward pass. A GPU is faster on the whole."""
    if x.is_cuda:
        return f(x)
    return torch.cat(
        [checkpoint(f, part, use_reentrant=False) if x.requires_grad else f(part) for part in x.split(200)]
    )


@workload(point_inputs, inductor=("cuda",))
def kernel_sum(x: Tensor, y: Tensor, b: Tensor) -> Tensor:
    if torch.compiler.is_compiling():  # On a GPU, Inductor fuses the plain formula.
        return (((x[:, None] - y).square().sum(2) * -8).exp() * b).sum(1)
    norms = (y * y).sum(1)
    return in_parts(lambda c: (torch.addmm((c * c).sum(1)[:, None] + norms, c, y.T, alpha=-2) * -8).exp() @ b, x)


def softmin(x: Tensor, y: Tensor, g: Tensor, eps: float) -> Tensor:
    if torch.compiler.is_compiling():
        return -eps * (((g - (x[:, None] - y).square().sum(2) / 2) / eps).logsumexp(1) - math.log(len(y)))
    h = (g - (y * y).sum(1) / 2) / eps
    totals = in_parts(lambda c: torch.addmm(h, c, y.T, alpha=1 / eps).logsumexp(1), x)
    return (x * x).sum(1) / 2 - eps * (totals - math.log(len(y)))


@workload(lambda full: point_inputs(full)[:2], inductor=("cuda",))
def sinkhorn(x: Tensor, y: Tensor, eps: float = 0.05, steps: int = 3) -> Tensor:
    xs, ys, g = x.detach(), y.detach(), y.new_zeros(len(y))
    for _ in range(steps):
        f = softmin(xs, ys, g, eps)
        g = softmin(ys, xs, f, eps)
    return softmin(x, ys, g, eps).mean() + softmin(y, xs, f, eps).mean()


def spline_inputs(full: bool) -> Inputs:
    B, N, M = (512, 256, 256) if full else (9, 5, 7)
    grid = (torch.arange(-3, 9) * 0.4 - 1).repeat(N, 1)
    return leaf(B, N, scale=0.5), grid, leaf(M, N, 8, scale=0.1), leaf(M, N, scale=0.1)


@workload(spline_inputs)
def spline_layer(x: Tensor, grid: Tensor, w: Tensor, base: Tensor, order: int = 3) -> Tensor:
    z = x[..., None]
    basis = ((z >= grid[:, :-1]) & (z < grid[:, 1:])).to(x.dtype)
    for k in range(1, order + 1):
        rising = (z - grid[:, : -k - 1]) / (grid[:, k:-1] - grid[:, : -k - 1])
        falling = (grid[:, k + 1 :] - z) / (grid[:, k + 1 :] - grid[:, 1:-k])
        basis = rising * basis[..., :-1] + falling * basis[..., 1:]
    return F.linear(basis.flatten(1), w.flatten(1)) + F.linear(F.silu(x), base)


def splat_inputs(full: bool) -> Inputs:
    N, S = (1000, 128) if full else (20, 16)
    conic = torch.rand(N, 3) * torch.tensor([0.1, 0.04, 0.1]) + torch.tensor([0.05, -0.02, 0.05])
    return *(x.requires_grad_() for x in (torch.rand(N, 2) * S, conic, torch.rand(N, 3), torch.rand(N) * 0.9)), S


def opacities(mu: Tensor, conic: Tensor, opacity: Tensor, S: int) -> Tensor:
    r = torch.arange(S, dtype=mu.dtype, device=mu.device)
    dx, dy = (r - mu[:, :1])[:, None, :], (r - mu[:, 1:])[:, :, None]
    a, b, c = conic[:, :, None, None].unbind(1)
    return (opacity[:, None, None] * torch.exp(-0.5 * a * dx * dx - 0.5 * c * dy * dy - b * dx * dy)).flatten(1)


@workload(splat_inputs)
def splat_sum(mu: Tensor, conic: Tensor, color: Tensor, opacity: Tensor, S: int) -> Tensor:
    return (opacities(mu, conic, opacity, S).T @ color).reshape(S, S, 3)


@workload(splat_inputs, inductor=("cuda",))
def splat_composite(mu: Tensor, conic: Tensor, color: Tensor, opacity: Tensor, S: int) -> Tensor:
    alpha = opacities(mu, conic, opacity, S)
    through = F.pad((1 - alpha).cumprod(0), (0, 0, 1, -1), value=1.0)
    return ((alpha * through).T @ color).reshape(S, S, 3)


def sparse_inputs(full: bool) -> Inputs:
    R, E, D = (20000, 400000, 64) if full else (30, 200, 8)
    places = torch.randint(R * R, (E,)).unique()
    starts = F.pad(torch.bincount(places // R, minlength=R).cumsum(0), (1, 0))
    return starts, places % R, leaf(len(places)), leaf(R, D)


@workload(sparse_inputs, inductor=("cuda",))
def sparse_product(starts: Tensor, columns: Tensor, values: Tensor, x: Tensor) -> Tensor:
    return F.embedding_bag(columns, x, starts, mode="sum", per_sample_weights=values, include_last_offset=True)


def fixed_point_inputs(full: bool) -> Inputs:
    B, D = (256, 256) if full else (4, 16)
    return leaf(B, D), leaf(D, D, scale=0.6 / math.sqrt(D))


@workload(fixed_point_inputs, inductor=())
def fixed_point(x: Tensor, w: Tensor, most: int = 200) -> Tensor:
    z = torch.zeros_like(x)
    for _ in range(most):
        z, old = torch.tanh(torch.addmm(x, z, w)), z
        if (z - old).abs().max() < 1e-5:
            break
    return z


def megabytes(key: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(key)) / 1024


def step_of(f: Function, name: str, full: bool, dtype: torch.dtype = torch.float32) -> Step:
    torch.manual_seed(0)
    inputs = [
        x.detach().to(dtype).requires_grad_(x.requires_grad) if torch.is_tensor(x) and x.is_floating_point() else x
        for x in WORKLOADS[name].make_inputs(full)
    ]
    return make_step(f, inputs, [x for x in inputs if getattr(x, "requires_grad", False)])


def measure(name: str, kind: str) -> tuple[float, float]:
    """Milliseconds and megabytes."""
    keep_freed_memory()
    warnings.simplefilter("ignore")
    f = reference = WORKLOADS[name].reference
    if kind == "inductor":
        f = torch.compile(reference, dynamic=False)
    if kind == "ein":
        import einloom

        f = getattr(einloom.load(Path(__file__).with_suffix(".ein")), name)
        error = worst_error(step_of(f, name, False)(), step_of(reference, name, False, torch.float64)())
        assert error < 1e-3, f"{name} is wrong, with a relative error of {error:.1e}"
    else:
        step_of(reference, name, False)()  # So that loading PyTorch's kernels counts for no contender.
    step = step_of(f, name, True)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = megabytes("VmRSS")
    return 1e3 * seconds_per_call(step, 0.5), megabytes("VmHWM") - before


def measure_apart(name: str, kind: str) -> tuple[float, float]:
    """In a forked process, Einloom would keep to one thread."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, name, kind).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(WORKLOADS))
    parser.add_argument("--with", dest="peers", nargs="+", choices=("eager", "inductor"), default=("eager", "inductor"))
    args = parser.parse_args()
    if unknown := set(args.names).difference(WORKLOADS):
        parser.error(f"no workload named {', '.join(unknown)}")
    speedups = []
    for name in args.names or WORKLOADS:
        peers = [peer for peer in args.peers if peer == "eager" or "cpu" in WORKLOADS[name].inductor] or ["eager"]
        row = {kind: measure_apart(name, kind) for kind in (*peers, "ein")}
        speedups.append(min(row[peer][0] for peer in peers) / row["ein"][0])
        cells = " | ".join(f"{kind} {ms:.1f} ms, {mb:.0f} MB" for kind, (ms, mb) in row.items())
        print(f"{name:22}{cells} = {speedups[-1]:.2f}x", flush=True)
    print(f"{statistics.geometric_mean(speedups):.2f}x the fastest peer, worst {min(speedups):.2f}x")


if __name__ == "__main__":
    main()
