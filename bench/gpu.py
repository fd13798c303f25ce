"""Check and time Einloom on a GPU, beside eager PyTorch and Inductor.

    gpu.py operators modern products [--targets cuda_sm90] [--kernels]

Each workload has a process of its own. They all compile at once, and are then timed one at a time. A time is that of
many calls in a row, so it is the host's or the GPU's, whichever is longer. Results are checked against f64.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import modern
import torch
from compare import Function, Step, make_step, worst_error
from torch import Tensor
from workloads import SUITES

import einloom

HERE = Path(__file__).parent


class Workload(NamedTuple):
    suite: str
    make: Callable[[], tuple[Function, Sequence[Any]]]
    load: Callable[[], Any]  # Gives Einloom's function.
    inductor: bool = True


def from_file(file: str, name: str) -> Callable[[], Any]:
    return lambda: getattr(einloom.load(HERE / file), name)


def modern_workload(name: str) -> Workload:
    reference, make_inputs, inductor = modern.WORKLOADS[name]
    return Workload("modern", lambda: (reference, make_inputs(True)), from_file("modern.ein", name), "cuda" in inductor)


def product_workload(size: int, dtype: torch.dtype) -> Workload:
    return Workload(
        "products",
        lambda: (torch.matmul, [torch.randn(size, size, dtype=dtype) for _ in "ab"]),
        lambda: einloom.compile("def f(a, b): return (a.astype(f32) @ b.astype(f32)).astype(a.dtype)").f,
        inductor=False,
    )


WORKLOADS = {
    **{
        name: Workload(suite, make, from_file("programs.ein", name))
        for suite in ("operators", "networks", "views", "kernels")
        for name, make in SUITES[suite].items()
    },
    **{name: modern_workload(name) for name in modern.WORKLOADS},
    "bf16_4096": product_workload(4096, torch.bfloat16),
    "bf16_8192": product_workload(8192, torch.bfloat16),
    "f32_4096": product_workload(4096, torch.float32),
}


def fresh(workload: Workload, dtype: torch.dtype | None = None) -> tuple[Function, list[Any]]:
    torch.manual_seed(0)
    f, inputs = workload.make()

    def moved(x: Tensor) -> Tensor:
        return x.detach().to("cuda", dtype if x.is_floating_point() else None).requires_grad_(x.requires_grad)

    return f, [moved(x) if torch.is_tensor(x) else x for x in inputs]


def step_of(f: Function, inputs: Sequence[Any]) -> Step:
    return make_step(f, inputs, [x for x in inputs if getattr(x, "requires_grad", False)])


def seconds_per_call(step: Step, budget: float = 0.04) -> float:
    def run(calls: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    run(1)
    return run(max(2, round(budget / run(2))))


def list_kernels(report: Any) -> str:
    return "\n".join(
        f"    {n:3} {1e6 * kernel.seconds:9.1f} us {kernel.launches:5.0f}x {kernel.label[:40]:40} {kernel.loops[:110]}"
        for n, kernel in enumerate(report.kernels)
        if kernel.seconds
    )


def measure(workload: Workload, args: argparse.Namespace) -> Iterator[Any]:
    """Yields once everything is compiled and checked, and then the seconds of each contender, and remarks."""
    want = step_of(*fresh(workload, torch.float64))()
    reference, inputs = fresh(workload)
    tolerance = max(1e-3, 3 * worst_error(step_of(reference, inputs)(), want))
    functions = {"eager": reference} if "eager" in args.peers else {}
    if workload.inductor and "inductor" in args.peers:
        functions["inductor"] = torch.compile(reference, dynamic=False)
    functions |= {target: workload.load().on(target) for target in args.targets}
    steps, remarks = {}, []
    for kind, f in functions.items():
        try:
            step = step_of(f, fresh(workload)[1])
            if (error := worst_error(step(), want)) > tolerance:
                raise ValueError(f"its relative error is {error:.1e}")
            steps[kind] = step
        except Exception as error:
            remarks.append(f"    {kind} FAILED: {str(error).splitlines()[0][:200]}")
    torch.cuda.synchronize()
    yield None
    rounds = [{kind: seconds_per_call(step) for kind, step in steps.items()} for _ in range(3)]
    for target in args.targets if args.kernels else ():
        with torch.enable_grad():
            remarks += [f"  {target}", list_kernels(functions[target].profile(*inputs))] if target in steps else []
    yield {kind: statistics.median(times[kind] for times in rounds) for kind in steps}, remarks


def serve(name: str, args: argparse.Namespace, pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False  # Everyone computes in f32.
    torch.backends.cudnn.benchmark = True
    for answer in measure(WORKLOADS[name], args):
        pipe.send(answer)
        pipe.recv()


def receive(pipe: Connection) -> Any:
    try:
        return pipe.recv()
    except EOFError:
        return {}, ["    FAILED: its process has ended"]


def main() -> None:
    suites = list(dict.fromkeys(workload.suite for workload in WORKLOADS.values()))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="+", help=f"suites ({', '.join(suites)}) or single workloads")
    parser.add_argument("--with", dest="peers", nargs="*", choices=("eager", "inductor"), default=("eager", "inductor"))
    parser.add_argument("--targets", nargs="+", default=["cuda"], help="the first one's speed-ups are summed up")
    parser.add_argument("--kernels", action="store_true", help="also list the time of each of Einloom's kernels")
    args = parser.parse_args()
    if unknown := set(args.names).difference(suites, WORKLOADS):
        parser.error(f"no suite or workload named {', '.join(unknown)}")

    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    context, pipes = multiprocessing.get_context("fork"), {}
    for name in (name for name, workload in WORKLOADS.items() if {name, workload.suite}.intersection(args.names)):
        pipes[name], theirs = context.Pipe()
        context.Process(target=serve, args=(name, args, theirs), daemon=True).start()
        theirs.close()
    failures = {name: receive(pipe) for name, pipe in pipes.items()}

    speedups: dict[str, list[float]] = {}
    has_failed = False
    for name, pipe in pipes.items():
        if not failures[name]:
            pipe.send(None)
        seconds, remarks = failures[name] or receive(pipe)
        line = f"{name:22}" + " | ".join(f"{Path(kind).stem} {1e3 * time:.3f} ms" for kind, time in seconds.items())
        peer = min((seconds[peer] for peer in args.peers if peer in seconds), default=None)
        if peer and args.targets[0] in seconds:
            speedups.setdefault(WORKLOADS[name].suite, []).append(peer / seconds[args.targets[0]])
            line += f" = {speedups[WORKLOADS[name].suite][-1]:.2f}x"
        has_failed |= any(target not in seconds for target in args.targets)
        print(line, *remarks, sep="\n", flush=True)
    for suite, ratios in speedups.items():
        print(f"{suite}: {statistics.geometric_mean(ratios):.2f}x the faster peer, worst {min(ratios):.2f}x")
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
