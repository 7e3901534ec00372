"""Show how graphfold's time and memory grow from small GraphDefs to larger ones of the same name.

The two sizes run in turn, as whole processes, and the best time of each counts.
"""

import argparse
import compileall
import math
import tempfile
from pathlib import Path

from compare import GRAPHFOLD, measure, print_row

import graphfold


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("small", type=Path, help="the folder of the small graphs")
    parser.add_argument("large", nargs="+", type=Path, help="the large graphs")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    compileall.compile_dir(Path(graphfold.__file__).parent, quiet=1)
    print_row(["Graph", "Small", "Large", "Ratio", "Small", "Large", "Ratio"])
    print_row(["---"] + ["---:"] * 6)
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out.pb")
        for large in options.large:
            commands = [[*GRAPHFOLD, str(m), str(out)] for m in (options.small / large.name, large)]
            runs = [
                [measure(command, out, math.inf, poll=0.002) for command in commands]
                for _ in range(options.repeats)
            ]
            (short, little), (long, much) = map(min, zip(*runs))
            times = [f"{short:.2f} s", f"{long:.1f} s", f"{long / short:.1f}"]
            memory = [f"{little:.0f} MB", f"{much:.0f} MB", f"{much / little:.1f}"]
            print_row([large.stem, *times, *memory])


if __name__ == "__main__":
    main()
