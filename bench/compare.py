"""Check and time Einloom beside its peers on workloads.py, in one run.

    compare.py operators views --with eager inductor ein

Contenders: eager, inductor, onnxruntime, openvino (the peers); ein (programs.ein),
compile (the torch.compile backend, no fallback), onnx (Einloom on the exported model).
A speed-up is the fastest peer's time over ours. Wrong results are never timed.
"""

import argparse
import ctypes
import json
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., Any]
Maker = Callable[[], tuple[Function, Sequence[Tensor]]]
Step = Callable[[], list[Any]]
Row = dict[str, dict[str, Any]]  # The figures of each contender on one workload.

PEERS = ("eager", "inductor", "onnxruntime", "openvino")
OURS = ("ein", "compile", "onnx")


def keep_freed_memory() -> None:
    """Stop glibc from unmapping large blocks: page faults would flatter us against the peers."""
    m_trim_threshold, m_mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(m_mmap_max, 0)
    libc.mallopt(m_trim_threshold, 2**31 - 1)


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (tuple, list)) else [value]


def fresh(make: Maker, dtype: torch.dtype | None = None) -> tuple[Function, Sequence[Tensor], list[Tensor]]:
    """Build the workload anew, so that no contender sees another's writes."""
    torch.manual_seed(0)
    f, inputs = make()
    is_module = isinstance(f, torch.nn.Module)
    if dtype:
        f = f.to(dtype) if is_module else f
        inputs = [x.detach().to(dtype).requires_grad_(x.requires_grad) if x.is_floating_point() else x for x in inputs]
    leaves = [x for x in (*inputs, *(f.parameters() if is_module else ())) if x.requires_grad]
    return f, inputs, leaves


def make_step(f: Function, inputs: Sequence[Tensor], leaves: Sequence[Tensor]) -> Step:
    """Return a function that does one step and gives outputs, then gradients."""
    seeds: list[Tensor] = []

    def infer() -> list[Any]:
        return as_list(f(*inputs))

    def train() -> list[Any]:
        with torch.enable_grad():
            outputs = as_list(f(*inputs))
        if not seeds:
            source = torch.Generator().manual_seed(1)
            seeds.extend(torch.randn(y.shape, generator=source).to(y) for y in outputs)
        return outputs + list(torch.autograd.grad(outputs, leaves, seeds))

    return train if leaves else infer


class AsModule(torch.nn.Module):
    def __init__(self, f: Function) -> None:
        super().__init__()
        self.f = f

    def forward(self, *inputs: Tensor) -> Any:
        return self.f(*inputs)


class OpenVinoSession:
    """OpenVINO behind ONNX Runtime's `run`. Left alone, it computes an f32 model in bf16 where it can."""

    def __init__(self, path: str) -> None:
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # Or importing it reports usage.
        import openvino

        settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
        # Pinning would also bind this thread, on which the other contenders run.
        threads = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "ENABLE_CPU_PINNING": False}
        self.request = openvino.Core().compile_model(path, "CPU", settings | threads).create_infer_request()

    def run(self, _outputs: None, feeds: dict[str, Any]) -> list[Any]:
        return list(self.request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple())


def through_onnx(session_type: Callable[[str], Any], f: Function, inputs: Sequence[Tensor]) -> Function:
    names = [f"x{n}" for n in range(len(inputs))]
    torch.backends.mha.set_fastpath_enabled(False)
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.onnx"
        torch.onnx.export(AsModule(f).eval(), tuple(inputs), path, input_names=names, opset_version=17, dynamo=False)
        session = session_type(path)
    torch.backends.mha.set_fastpath_enabled(True)
    feeds = {name: x.numpy() for name, x in zip(names, inputs, strict=True)}
    return lambda *_: session.run(None, feeds)


def contender(
    kind: str, name: str, suite: str, f: Function, inputs: Sequence[Tensor], programs: Path | None
) -> Function | None:
    """Return the contender's version of f, or None where it does not take part."""
    if kind == "eager":
        return f
    if kind == "inductor":
        from torch._inductor.cpu_vec_isa import pick_vec_isa

        if not pick_vec_isa():  # It would silently run scalar code, and flatter us.
            sys.exit("Inductor cannot vectorise here; with conda-forge's PyTorch, set LD_PRELOAD to its libsleef.so")
        torch._inductor.config.freezing = suite == "inference"
        return torch.compile(f, dynamic=False)
    if kind == "compile":
        options = {"strict": True, "freeze": suite == "inference"}
        return torch.compile(f, dynamic=False, backend="einloom", options=options)
    if kind == "ein":
        import einloom

        return None if isinstance(f, torch.nn.Module) else getattr(einloom.load(programs), name)
    if suite not in ("kernels", "inference"):
        return None
    if kind == "openvino":
        return through_onnx(OpenVinoSession, f, inputs)
    if kind == "onnxruntime":
        from onnxruntime import InferenceSession
    else:
        from einloom.onnx import InferenceSession
    return through_onnx(InferenceSession, f, inputs)


def worst_error(got: Sequence[Any], want: Sequence[Tensor]) -> float:
    if [tuple(x.shape) for x in got] != [tuple(x.shape) for x in want]:
        return float("inf")
    floor = 1e-4 * max(y.norm() for y in want)  # Some gradients are zero but for rounding.
    errors = [(torch.as_tensor(x).double() - y).norm() / max(y.norm(), floor) for x, y in zip(got, want, strict=True)]
    return torch.stack(errors).nan_to_num(float("inf")).max().item()


def seconds_per_call(step: Callable[[], object], budget: float) -> float:
    time.sleep(0.3)  # Lets the previous contender's threads stop spinning.
    step()
    times, end = [], time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def two_steps(f: Function, inputs: Sequence[Tensor], leaves: Sequence[Tensor]) -> tuple[Step, list[Tensor], float]:
    """Run twice, changing the inputs in between, so that anything kept from the first call shows."""
    step = make_step(f, inputs, leaves)
    seen = [torch.as_tensor(x).clone() for x in (*step(), *inputs)]
    first_done = time.perf_counter()
    for x in {id(x): x for x in (*inputs, *leaves)}.values():
        x.data.mul_(0.9)
    seen += [torch.as_tensor(x).clone() for x in (*step(), *inputs)]
    return step, seen, first_done


def measure(name: str, suite: str, make: Maker, kinds: Sequence[str], programs: Path, rounds: int) -> Row:
    torch._dynamo.reset()
    want = two_steps(*fresh(make, torch.float64))[1]
    f, inputs, leaves = fresh(make)
    rounding = worst_error(two_steps(f, inputs, leaves)[1], want)
    tolerance = min(max(1e-3 if leaves else 1e-4, 10 * rounding), 0.1)

    row, steps = {}, {}
    for kind in kinds:
        f, inputs, leaves = fresh(make)
        try:
            start = time.perf_counter()
            version = contender(kind, name, suite, f, inputs, programs)
            if version is None:
                continue
            step, got, first_done = two_steps(version, inputs, leaves)
            row[kind] = {"first_s": first_done - start, "error": worst_error(got, want)}
        except Exception as error:
            row[kind] = {"failed": f"{type(error).__name__}: {error}".splitlines()[0][:160]}
            continue
        if row[kind]["error"] > tolerance or any(x.dtype != torch.float32 for x in got):
            row[kind]["failed"] = f"wrong result or dtype, relative error {row[kind]['error']:.1e}"
        else:
            steps[kind] = step
    timings = [{kind: seconds_per_call(step, 0.2) for kind, step in steps.items()} for _ in range(rounds)]
    for kind in steps:
        row[kind]["ms"] = 1e3 * statistics.median(t[kind] for t in timings)
    best_peer = min((row[kind]["ms"] for kind in steps if kind in PEERS), default=None)
    for kind in steps:
        if best_peer and kind in OURS:
            row[kind]["speedup"] = best_peer / row[kind]["ms"]
    return row


def describe(kind: str, cell: dict[str, Any]) -> str:
    if "failed" in cell:
        return f"{kind} FAILED ({cell['failed']})"
    speedup = f" = {cell['speedup']:.2f}x" if "speedup" in cell else ""
    return f"{kind} {cell['ms']:.3f} ms{speedup} (first {cell['first_s']:.1f} s)"


def start_cold(folder: str, kinds: Sequence[str]) -> None:
    """Point every cache at an empty folder, then pay each compiler's start-up once."""
    os.environ.update(
        TORCHINDUCTOR_CACHE_DIR=f"{folder}/inductor",
        EINLOOM_CACHE=f"{folder}/einloom",
        EINLOOM_DB=f"{folder}/tuning.db",
    )
    for kind in {"inductor", "compile"}.intersection(kinds):
        contender(kind, "", "", lambda x: x.sin() + 1, (), None)(torch.ones(64))


def summarize(suite: str, kind: str, rows: Iterable[Row], args: argparse.Namespace) -> bool:
    cells = [row[kind] for row in rows if kind in row]
    speedups = [cell["speedup"] for cell in cells if "speedup" in cell] or [0]
    mean = statistics.geometric_mean(speedups) if all(speedups) else 0
    failed = sum("failed" in cell for cell in cells)
    print(f"{suite}, {kind}: {mean:.2f}x the fastest peer, worst {min(speedups):.2f}x, {failed} of {len(cells)} failed")
    return mean >= args.at_least and min(speedups) >= args.nowhere_under


def main(suites: dict[str, dict[str, Maker]], programs: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="+", help=f"suites ({', '.join(suites)}) or single workloads")
    parser.add_argument("--with", dest="kinds", nargs="+", choices=PEERS + OURS, default=PEERS + OURS)
    parser.add_argument("--cold", action="store_true", help="empty caches, for first-call times that compare")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, help="also write every figure to this file")
    parser.add_argument("--at-least", type=float, default=0, help="fail under this geometric mean in any suite")
    parser.add_argument("--nowhere-under", type=float, default=0, help="fail under this speed-up in any workload")
    args = parser.parse_args()
    if unknown := set(args.names).difference(suites, *suites.values()):
        parser.error(f"no suite or workload named {', '.join(unknown)}")

    keep_freed_memory()
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    table = {}
    with tempfile.TemporaryDirectory() as folder:
        if args.cold:
            start_cold(folder, args.kinds)
        for suite, members in suites.items():
            for name in (name for name in members if {suite, name}.intersection(args.names)):
                row = measure(name, suite, members[name], args.kinds, programs, args.rounds)
                print(f"{name:20}", " | ".join(describe(*item) for item in row.items()), flush=True)
                table.setdefault(suite, {})[name] = row
                if args.json:
                    args.json.write_text(json.dumps(table, indent=1))

    held = [not any("failed" in cell for cell in row.values()) for rows in table.values() for row in rows.values()]
    held += [
        summarize(suite, kind, rows.values(), args)
        for suite, rows in table.items()
        for kind in OURS
        if any(kind in row for row in rows.values())
    ]
    sys.exit(0 if all(held) else 1)


if __name__ == "__main__":
    from workloads import SUITES

    main(SUITES, Path(__file__).with_name("programs.ein"))
