"""Pick the conversion for a model's format and the format that is wanted."""

from graphfold.conversions.graph import optimize_graph
from graphfold.conversions.run import Optimized, Run
from graphfold.errors import GraphfoldError
from graphfold.formats.sources import GRAPH_DEF, SAVED_MODEL
from graphfold.formats.wire import WireError
from graphfold.passes.pipeline import computing


def convert(run: Run, kind: str) -> Optimized:
    if kind != GRAPH_DEF or run.source.kind == SAVED_MODEL:
        raise GraphfoldError("only a graph can be optimized. Give a .pb or .pbtxt file as OUT.")
    try:
        with computing():
            return optimize_graph(run)
    except WireError as error:  # Parts of a model are decoded only when they are needed.
        raise run.source.damaged(error) from None
