"""Give models to the real converters: as they are, optimized by default, and with --target.

A cell has those three verdicts, and a star if graphfold named a blocker of the last beforehand.
The exit status is 1 if a result does worse than its original, or fails unannounced.
"""

import argparse
import json
import sys
from fnmatch import fnmatch
from pathlib import Path

import consumers
from cells import Cells, load_graphfold
from processes import Failed, Memory
from rows import read_rows
from verdicts import STAGES, findings, totals

_CELL_WIDTH = 21


def parse_arguments():
    def listed(text):
        return [word.strip() for word in text.split(",") if word.strip()]

    parser = argparse.ArgumentParser(description=__doc__)
    folders = "with SavedModels NAME and feeds NAME.npz, or with a suite.json"
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help=folders)
    parser.add_argument("--rows", type=listed, default=["*"], help="names or patterns, with commas")
    columns = list(consumers.CONSUMERS)
    parser.add_argument("--columns", type=listed, default=columns, help=",".join(columns))
    parser.add_argument("--seconds", type=float, default=600, help="the limit for one conversion")
    cache = Path(__file__).parents[1] / "build" / "matrix"
    parser.add_argument("--cache", type=Path, default=cache, help="where verdicts are remembered")
    parser.add_argument("--json", type=Path, help="write each cell here, with its reasons")
    arguments = parser.parse_args()
    for name in set(arguments.columns) - set(columns):
        parser.error(f"--columns: {name!r} is none of {', '.join(columns)}")
    return arguments


def choose_rows(folders, patterns):
    def is_chosen(name):
        return any(fnmatch(name, pattern) for pattern in patterns)

    rows = []
    for folder in folders:
        found, others = read_rows(folder.resolve())
        if not found:
            sys.exit(f"{folder} has neither NAME.npz files nor a suite.json with usable cases.")
        rows += [row for row in found if is_chosen(row.name)]
        if left_out := list(filter(is_chosen, others)):
            print(f"Left out, as no converter takes them whole: {', '.join(left_out)}\n")
    for pattern in patterns:
        if not any(fnmatch(row.name, pattern) for row in rows):
            sys.exit(f"--rows: no row is named {pattern!r}.")
    return rows


def main():
    arguments = parse_arguments()
    rows = choose_rows(arguments.folders, arguments.rows)
    try:
        versions = {name: consumers.load(name) for name in arguments.columns}
    except ImportError as error:
        sys.exit(f"A consumer is missing: {error}. Run `make matrix`, or choose other --columns.")
    load_graphfold()
    memory, width = Memory(arguments.cache, arguments.seconds), max(len(row.name) for row in rows)
    print(f"Each cell: {', '.join(STAGES)}; * if graphfold named a blocker\n")
    print(" " * width, *(f" {name:{_CELL_WIDTH - 2}}" for name in versions))
    cells, has_gaps = [], False
    for row in rows:
        print(f"{row.name:{width}}", end="", flush=True)
        try:
            of_row = Cells(row, memory, arguments.seconds)
        except Failed as error:
            print(f"  TensorFlow cannot run it: {error}")
            has_gaps = True
            continue
        for name in versions:
            cells.append(of_row.cell(name, versions[name]))
            print(f"  {cells[-1]!s:{_CELL_WIDTH - 2}}", end="", flush=True)
        print()
        if arguments.json:
            arguments.json.write_text(json.dumps([cell._asdict() for cell in cells], indent=1))
    print("", *totals(cells), *findings(cells), sep="\n")
    return int(has_gaps or any(cell.worse() or cell.is_unannounced for cell in cells))


if __name__ == "__main__":
    sys.exit(main())
