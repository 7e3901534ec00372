"""A graph in, a GraphDef out."""

import os

from graphfold.conversions.run import Optimized, Run
from graphfold.errors import GraphfoldError
from graphfold.formats import files, graphdef, text, wire
from graphfold.formats.sources import GRAPH_DEF, MODEL_FILES
from graphfold.ir.program import Program
from graphfold.passes.ends import Ends
from graphfold.passes.finish import drop_recorded_shapes
from graphfold.passes.prepare import prepare


def check_size(pieces: list[wire.Piece], message: str) -> None:
    if (size := wire.length(pieces)) > wire.LARGEST_MESSAGE:
        raise GraphfoldError(
            f"the result would take {size:,} bytes, and {message} holds at most 2 GiB. Write a "
            "frozen SavedModel, which can keep large tensors apart: give a folder and --freeze."
        )


class OptimizedGraph(Optimized):
    kind = GRAPH_DEF

    def __init__(self, program: Program, ends: Ends, dense_limit: int = 0) -> None:
        self.programs, self.ends = [program], ends
        self._pieces = graphdef.encode(program, dense_limit)
        check_size(self._pieces, "a GraphDef")

    def size(self) -> int:
        return wire.length(self._pieces)

    def message(self) -> bytes:
        return wire.join(self._pieces)

    def write(self, path: str) -> None:
        if os.path.basename(path) in MODEL_FILES:
            raise GraphfoldError(
                f"{path!r} would hold a GraphDef under a SavedModel's name. "
                "Give the folder as OUT, or name the file otherwise."
            )
        if path.lower().endswith(".pbtxt"):
            files.write_file(path, [text.from_binary(self.message(), "GraphDef")])
        else:
            files.write_file(path, self._pieces)


def optimize_graph(run: Run) -> Optimized:
    program = run.source.decode()
    run.take_in([program])
    ends = prepare(program, run.request, run.journal)
    run.optimize(program)
    drop_recorded_shapes(program)
    return OptimizedGraph(program, ends, run.dense_limit)
