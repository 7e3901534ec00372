"""Show how graphfold's CPU time and memory grow when a model gets ten times as large.

Each run is a whole process, and the best of each size counts. The growth is that of what a run
takes beyond one on a trivial graph. It needs Linux.
"""

import argparse
import compileall
import math
import tempfile
from pathlib import Path

import shapes
from compare import GRAPHFOLD, cpu_cost, print_row

import graphfold

SHAPES = {shape.__name__: shape for shape in shapes.SIZES}


def cost(model):
    """CPU seconds, and peak anonymous megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, f"out{'.pb' if model.suffix else ''}")
        return cpu_cost([*GRAPHFOLD, str(model), str(out)], out, math.inf, poll=0.005)


def best_cost(model, repeats):
    return map(min, zip(*[cost(model) for _ in range(repeats)]))


def growth(trivial, small, large, noise):
    return f"{(large - trivial) / max(small - trivial, noise):.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=", ".join(SHAPES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the large models")
    options = parser.parse_args()
    if unknown := set(options.shapes) - set(SHAPES):
        parser.error(f"there is no shape {min(unknown)}. Choose from {', '.join(SHAPES)}.")
    compileall.compile_dir(Path(graphfold.__file__).parent, quiet=1)
    print_row(["Shape", "N", "Time at N", "At 10 N", "Growth", "Memory at N", "At 10 N", "Growth"])
    print_row(["---"] + ["---:"] * 7)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        trivial = shapes.write(shapes.nothing_to_fold, 1, folder / "trivial")
        start, base = best_cost(trivial, repeats=5)
        for shape in [SHAPES[name] for name in options.shapes or SHAPES]:
            size = shapes.SIZES[shape]
            small = shapes.write(shape, size, folder / "small")
            large = shapes.write(shape, 10 * size, options.keep or folder / "large")
            short, little = best_cost(small, options.repeats)
            long, much = best_cost(large, options.repeats)
            times = [f"{short:.2f} s", f"{long:.1f} s", growth(start, short, long, noise=0.05)]
            memory = [f"{little:.0f} MB", f"{much:.0f} MB", growth(base, little, much, noise=2)]
            print_row([f"`{shape.__name__}`", f"{size:,}", *times, *memory])


if __name__ == "__main__":
    main()
