"""Shapes that stay the same from one iteration of a TensorFlow 1 loop to the next."""

from graphfold.ir.graph import BACK_EDGES, Graph, Node
from graphfold.ops.inference import infer_stale


def find_invariant_shapes(graph: Graph, exact: bool = False) -> bool:
    """Assume that no size varies, and give up those that do. Returns whether that told anything.

    No rule runs meanwhile, since the assumption is not yet known to be true.
    """
    nodes = graph.sort()
    before = {node: node.varying for node in nodes if node.is_loop_merge()}
    for merge in before:
        merge.stale |= merge.varying != frozenset()
        merge.varying = frozenset()
    settled = False
    while not settled:
        infer_stale(nodes, exact)
        settled = True
        for merge in before:
            varying = _varying_axes(merge)
            if varying != merge.varying:
                merge.varying, merge.stale, settled = varying, True, False
    return any(merge.varying != varying for merge, varying in before.items())


def _varying_axes(merge: Node) -> frozenset[int] | None:
    shape, varying = merge.output.shape, merge.varying
    for value in merge.inputs:
        if value.op in BACK_EDGES:
            if varying is None or shape is None or value.shape is None or value.rank != len(shape):
                return None
            varying |= {axis for axis, dim in enumerate(shape) if dim != value.shape[axis]}
    return varying
