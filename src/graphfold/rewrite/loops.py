"""What holds in every iteration of a TensorFlow 1 loop."""

from collections.abc import Hashable

from graphfold.ir.graph import BACK_EDGES, Graph, Node, redirect
from graphfold.ops.inference import infer_stale
from graphfold.rewrite.journal import Journal
from graphfold.rewrite.needs import DEAD, UNTRACKED
from graphfold.rewrite.registry import step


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


@step
def merge_loop_counters(graph: Graph, journal: Journal) -> None:
    """Two variables of a loop that start alike and add the same constant, or none, become one."""
    counters: dict[Hashable, list[tuple[Node, int, int]]] = {}
    for node in graph:
        found = _counter(node) if node.op == "Merge" else None
        if found is None or journal.is_full:
            continue
        key, own, needs = found
        twins = counters.setdefault(key, [])
        for twin, twin_own, twin_needs in twins:
            # Neither may be updated after a side effect, or under a gate, that the other is not.
            if needs | own | twin_own == twin_needs | own | twin_own:
                journal.record(node.name, node.op, "merge_loop_counters", f"= {twin.name}:0")
                redirect(node.output, twin.output)
                for waiter in list(node.waiters):
                    waiter.remove_control(node)
                    waiter.add_control(twin)
                break
        else:
            twins.append((node, own, needs))


def _counter(merge: Node) -> tuple[Hashable, int, int] | None:
    """What fixes a counter's values; what it needs in the body; and what its update needs."""
    if len(merge.inputs) != 2 or merge.controls or merge.kept or merge.pinned:
        return None
    start, back = merge.inputs
    if not start.made_by("Enter") or not back.made_by("NextIteration") or merge.outputs[1].uses:
        return None
    value, increment = back.node.inputs[0], None
    if addition := value.made_by("Add", "AddV2"):
        value, constant = addition.inputs
        if constant.const is None or constant.shape != ():
            return None
        increment = constant.const.key()
    switch = value.made_by("Switch")
    if switch is None or not value.port or switch.inputs[0] is not merge.output:
        return None
    if back.needs & (DEAD | UNTRACKED) or start.volatile:
        return None
    return (start, switch.inputs[1], increment), value.needs | merge.needs, back.needs
