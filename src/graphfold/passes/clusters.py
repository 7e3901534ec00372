"""The clusters that TensorFlow chose for XLA in the run from which a graph was dumped."""

from graphfold.ir.graph import Graph
from graphfold.options import Math
from graphfold.rewrite.context import Context
from graphfold.rewrite.journal import Became
from graphfold.rewrite.registry import named_pass

_CLUSTER = "_XlaCluster"


@named_pass
def chosen_clusters(top: Graph, context: Context) -> bool:
    """The marks of XLA's automatic clustering go, since TensorFlow clusters anew as it loads."""
    marked = [node for node in top if _CLUSTER in node.attrs.decoded]
    if not marked or context.options.math is Math.EXACT:  # XLA's kernels may round otherwise.
        return False
    # It is one edit, because part of a cluster may form a cycle with the rest.
    if not context.journal.begin(marked[0], "chosen_clusters"):
        return False
    for node in marked:
        node.attrs = node.attrs.without(_CLUSTER)
    context.journal.record(Became(marked[0].op))
    return True
