"""Run graphfold and one round of Grappler in turn, as whole processes, on binary GraphDefs.

Prints the best CPU time, the peak anonymous memory (which needs Linux) and the working ops left.
The outputs are the nodes that nothing reads.
"""

import argparse
import compileall
import math
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import graphfold
from graphfold.formats.sources import open_model
from graphfold.interface.graph_io import unread_nodes

GRAPPLER = [sys.executable, str(Path(__file__).with_name("grappler.py"))]
GRAPHFOLD = [sys.executable, "-m", "graphfold", "optimize"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def measure(command, out, limit, poll):
    """Seconds and peak anonymous megabytes. A process that is stopped leaves no `out`."""
    out.unlink(missing_ok=True)
    os.sync()  # So that no run pays for the writes of the one before.
    peak, start = 0, time.perf_counter()
    with subprocess.Popen(command, **QUIET) as process:
        while process.poll() is None:
            found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max(peak, int(found[1]) if found else 0)
            if time.perf_counter() - start > limit:
                process.kill()
                return limit, peak * 1024 / 1e6
            time.sleep(poll)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed with status {process.returncode}")
    return time.perf_counter() - start, peak * 1024 / 1e6


def cpu_cost(command, out, limit, poll):
    """As `measure`, but in CPU seconds, on which other work on the machine has less effect."""
    before = children_seconds()
    _, megabytes = measure(command, out, limit, poll)
    return children_seconds() - before, megabytes


def children_seconds():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def working_ops(path):
    if not path.exists():
        return "stopped"
    counts = open_model(path).decode().op_counts()
    return counts.total() - counts["Const"] - counts["Placeholder"]


def compare(model, out, options):
    outputs = ",".join(node.name for node in unread_nodes(open_model(model).decode().graph))
    ours = [*GRAPHFOLD, str(model), str(out), "--outputs", outputs]
    theirs = [*GRAPPLER, str(model), str(out), outputs]
    our_runs, their_runs, their_ops = [], [], None
    for _ in range(options.repeats):
        our_runs.append(cpu_cost(ours, out, options.limit, poll=0.002))
        our_ops = working_ops(out)
        if their_ops != "stopped":
            their_runs.append(cpu_cost(theirs, out, options.limit, poll=0.01))
            their_ops = working_ops(out)
    if options.settle:
        measure([*theirs, "--settle"], out, math.inf, poll=0.1)
        their_ops = working_ops(out)
    (our_time, _), (their_time, _) = min(our_runs), min(their_runs)
    memory = [f"{max(peak for _, peak in runs):,.0f} MB" for runs in (our_runs, their_runs)]
    times = [f"{our_time:.2f} s", f"{their_time:.1f} s", f"{their_time / our_time:.1f}"]
    return [model.stem, f"{model.stat().st_size / 1e6:.0f} MB", *times, *memory, our_ops, their_ops]


def print_row(cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--limit", type=float, default=60, help="stop a run after these seconds")
    parser.add_argument(
        "--settle", action="store_true", help="count Grappler's ops at a fixed point"
    )
    options = parser.parse_args()
    compileall.compile_dir(Path(graphfold.__file__).parent, quiet=1)
    header = ["Model", "File", "Time", "Grappler", "Ratio", "Memory", "Grappler", "Ops", "Grappler"]
    print_row(header)
    print_row(["---"] + ["---:"] * (len(header) - 1))
    with tempfile.TemporaryDirectory() as folder:
        for model in options.models:
            print_row(compare(model, Path(folder, "out.pb"), options))


if __name__ == "__main__":
    main()
