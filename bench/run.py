"""Runs the benchmark with empty caches, and writes its tables and chart.

run.py                     the suites that programs.ein covers, and every study
run.py views calls         only those
run.py inference training  whole models, through torch.compile and ONNX
run.py tuning --scale 0.1  the tuner's studies, with a tenth of their budgets
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import torch
from compare import OURS, PEERS, Row, keep_freed_memory
from floors import Machine
from matplotlib.figure import Figure
from studies import STUDIES, Table
from tuning_studies import TUNING_STUDIES
from workloads import SUITES

HERE = Path(__file__).parent
MODEL_SUITES = ("inference", "training")


def compare(suite: str, folder: Path, python: Path) -> dict[str, Row]:
    """Each suite has a process of its own. Inductor vectorises with conda-forge's PyTorch only if SLEEF is loaded."""
    preloaded = [*map(str, python.parents[1].glob("lib/libsleef.so")), os.environ.get("LD_PRELOAD", "")]
    environment = os.environ | {"LD_PRELOAD": " ".join(preloaded).strip()}
    ours = ("compile", "onnx") if suite in MODEL_SUITES else ("ein",)
    figures = folder / f"{suite}.json"
    figures.unlink(missing_ok=True)
    command = [python, HERE / "compare.py", suite, "--cold", "--json", figures, "--with", *PEERS, *ours]
    status = subprocess.run(command, env=environment).returncode
    rows: dict[str, Row] = json.loads(figures.read_text())[suite] if figures.exists() else {}
    if rows.keys() != SUITES[suite].keys():
        sys.exit(f"compare.py stopped in the {suite} suite, with status {status}")
    return rows


def hardest(suite: str, folder: Path, pythons: list[Path]) -> dict[str, Row]:
    """Each workload's figures come from the one run in which we gain least."""

    def gain(row: Row) -> float:
        return math.prod(row[kind].get("speedup", 0) for kind in OURS if kind in row)

    runs = [compare(suite, folder, python) for python in pythons]
    rows = {name: min((run[name] for run in runs), key=gain) for name in SUITES[suite]}
    (folder / f"{suite}.json").write_text(json.dumps({suite: rows}))
    return rows


def figure(row: Row, kind: str, key: str, form: str) -> str:
    cell = row.get(kind, {})
    return "failed" if "failed" in cell else form.format(cell[key]) if key in cell else "–"


def suite_table(suite: str, rows: dict[str, Row], machine: Machine) -> Table:
    kinds = [kind for kind in PEERS + OURS if any(kind in row for row in rows.values())]
    table = []
    for name, row in rows.items():
        floor = machine.floor_ms(name, SUITES[suite][name])
        line = {"Workload": name} | {f"{kind}, ms": figure(row, kind, "ms", "{:.3g}") for kind in kinds}
        line["Floor, ms"] = f"{floor:.2g}"
        for kind in (kind for kind in kinds if kind in OURS):
            line[f"{kind} speed-up"] = figure(row, kind, "speedup", "{:.2f}×")
            line[f"Floor / {kind}"] = f"{floor / row[kind]['ms']:.0%}" if "ms" in row.get(kind, {}) else "–"
            line[f"{kind} first call, s"] = figure(row, kind, "first_s", "{:.1f}")
        table.append(line | {"inductor first call, s": figure(row, "inductor", "first_s", "{:.1f}")})
    return table


def summary_table(results: dict[str, dict[str, Row]]) -> Table:
    table = []
    for suite, rows in results.items():
        for kind in OURS:
            timed = [row for row in rows.values() if "speedup" in row.get(kind, {})]
            if not timed:
                continue
            speedups = [row[kind]["speedup"] for row in timed]
            both = [row for row in timed if "first_s" in row["inductor"]]
            first_calls = [sum(row[side]["first_s"] for row in both) for side in (kind, "inductor")]
            table.append(
                {
                    "Suite": f"{suite}, {kind}",
                    "Timed": f"{len(timed)} of {len(rows)}",
                    "Geometric mean": f"{statistics.geometric_mean(speedups):.2f}×",
                    "Worst": f"{min(speedups):.2f}×",
                    "First calls, s": f"{first_calls[0]:.1f}",
                    "Inductor's, s": f"{first_calls[1]:.1f}",
                }
            )
    return table


def markdown(title: str, table: Table) -> str:
    columns = list(table[0]) if table else []
    lines = [columns, ["---"] * len(columns), *([row[column] for column in columns] for row in table)]
    return f"## {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def draw_chart(results: dict[str, dict[str, Row]], path: Path) -> None:
    chart = Figure(figsize=(7, 1.2 + 0.24 * sum(map(len, results.values()))), layout="constrained")
    axes = chart.subplots()
    for suite, rows in results.items():
        speedups = {
            name if kind == "ein" else f"{name} ({kind})": cell["speedup"]
            for name, row in rows.items()
            for kind, cell in row.items()
            if "speedup" in cell
        }
        bars = axes.barh(list(speedups), [speedup - 1 for speedup in speedups.values()], left=1, label=suite)
        axes.bar_label(bars, [f"{speedup:.1f}×" for speedup in speedups.values()], padding=3, fontsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_xlabel("Speed-up over the fastest of eager, Inductor, ONNX Runtime and OpenVINO")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.use_sticky_edges = False
    axes.margins(x=0.12, y=0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    chart.legend(loc="outside upper center", ncols=len(results), frameon=False)
    chart.savefig(path)


def run(names: list[str], folder: Path, scale: float, pythons: list[Path]) -> bool:
    machine = Machine(folder)
    results = {suite: hardest(suite, folder, pythons) for suite in SUITES if suite in names}
    sections = [
        f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}, PyTorch {torch.__version__}. "
        f"Measured multiply-add peak: {machine.peak / 1e9:.0f} GFLOP/s.\n"
    ]
    if results:
        sections.append(markdown("Speed-up over the fastest peer", summary_table(results)))
        sections += [markdown(suite, suite_table(suite, rows, machine)) for suite, rows in results.items()]
        draw_chart(results, folder / "speedups.svg")
    print(*sections, sep="\n", flush=True)
    for title, study in (STUDIES[name] for name in STUDIES if name in names):
        sections.append(markdown(title, study()))
        print(sections[-1], flush=True)
    for title, scaled in (TUNING_STUDIES[name] for name in TUNING_STUDIES if {name, "tuning"}.intersection(names)):
        sections.append(markdown(title, scaled(scale)))
        print(sections[-1], flush=True)
    (folder / "results.md").write_text("\n".join(sections))
    print(f"The tables, the chart and every figure are in {folder}")
    return not any("failed" in cell for rows in results.values() for row in rows.values() for cell in row.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"suites ({', '.join(SUITES)}) and studies ({', '.join(STUDIES)})")
    parser.add_argument("-o", "--output", type=Path, default=HERE.parent / "build/bench", help="a folder")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the budgets of the tuning studies")
    parser.add_argument("--also", type=Path, metavar="PYTHON", help="runs the suites with its build of PyTorch too")
    options = parser.parse_args()
    if unknown := set(options.names).difference(SUITES, STUDIES, TUNING_STUDIES, ["tuning"]):
        parser.error(f"no suite or study named {', '.join(sorted(unknown))}")

    keep_freed_memory()
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    options.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as caches:
        os.environ.update(EINLOOM_CACHE=caches, EINLOOM_DB=f"{caches}/tuning.db")
        names = options.names or [name for name in (*SUITES, *STUDIES) if name not in MODEL_SUITES]
        pythons = [Path(python).absolute() for python in (sys.executable, options.also) if python]
        sys.exit(0 if run(names, options.output, options.scale, pythons) else 1)


if __name__ == "__main__":
    main()
