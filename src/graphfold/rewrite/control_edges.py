"""Edits of control edges, which no rule can express. The driver makes them as it sweeps.

Each takes one node and says whether it changed anything.
"""

import itertools
import operator
from collections.abc import Callable

from graphfold.ir.graph import (
    ARGUMENT,
    CONTROL_RESULT,
    MERGED_BY_ONEDNN,
    MERGES,
    Node,
    Value,
    ancestors,
)
from graphfold.ops.effects import STRUCTURED
from graphfold.ops.marks import LOWERED, unknown_mark
from graphfold.rewrite.cancelling import cancelling_op, may_be_skipped
from graphfold.rewrite.control_deps import (
    UNTRACKED,
    deps_of_kept_inputs,
    may_lose_inputs,
    selector_deps,
)
from graphfold.rewrite.registry import named_pass
from graphfold.rewrite.worklist import Worklist

EdgeRule = Callable[[Node, Worklist], bool]
# Control edges are moved only in bundles this small, so that a chain cannot pile them up.
MOST_MOVED_EDGES = 16
# Grappler may replace each of these by a product and a sum, and then drops its control inputs.
BATCH_NORMS = frozenset({"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"})
CONCATS = frozenset({"Concat", "ConcatV2"})
_IGNORING_DEAD_INPUTS = MERGES | {"ControlTrigger"}
_DEPS = operator.attrgetter("control_deps")


def takes_no_control_edges(node: Node) -> bool:
    """Whether Grappler would drop the node's control inputs, or take them for data."""
    if may_be_skipped(node) or (node.opaque and cancelling_op(node)):
        return True
    if node.op not in CONCATS:
        return node.op in BATCH_NORMS
    # Where it joins constants that are side by side, it counts all inputs as parts.
    parts = node.inputs[1:] if node.op == "Concat" else node.inputs[:-1]
    has_run = any(a.op == b.op == "Const" for a, b in itertools.pairwise(parts))
    return has_run and any(part.op != "Const" for part in parts)


def ignores_dead_inputs(node: Node) -> bool:
    return node.op in _IGNORING_DEAD_INPUTS or (node.signature is None and node.is_internal())


@named_pass
def avoid_merged_ops(node: Node, work: Worklist) -> bool:
    """In place of an op that oneDNN may merge with another, a node waits for that op's inputs."""
    if node.op == CONTROL_RESULT:
        return False
    changed = False
    pending = list(node.control_inputs)
    for other in pending:
        if other.op not in MERGED_BY_ONEDNN or other not in node.control_inputs:
            continue
        if other.is_read() and _can_pass_over(other, node):
            changed = True
            node.remove_control_input(other)
            for source in work.anchors([*other.inputs, *other.control_inputs]):
                node.add_control_input(source)
                pending.append(source)
    if changed:
        work.refresh(node)
    return changed


def would_wait_for_itself(first: Node, second: Node) -> bool:
    """Whether, once oneDNN has merged two nodes, an edge that must stay would close a cycle."""
    waiters = [other for other in first.control_outputs if not _can_pass_over(first, other)]
    others = (source for source in second.sources() if source is not first)
    return bool(waiters) and not ancestors(others).isdisjoint(waiters)


def _can_pass_over(awaited: Node, waiter: Node) -> bool:
    """Whether `waiter` may start before `awaited` has run."""
    if not awaited.opaque and not any(map(_may_become_variable, awaited.inputs)):
        return True
    is_operand = waiter.op == "Const" and not waiter.control_outputs and not waiter.preserved
    return is_operand and all(awaited in reader.sources() for reader in waiter.output.readers)


@named_pass
def idle_control_edges(node: Node, work: Worklist) -> bool:
    """A control edge goes unless it leads to an effect, a branch or a loop that no other does."""
    if node.opaque and unknown_mark(node):  # An edge may be what ties it to its cluster.
        return False
    idle = _idle_inputs(node, work.deps.gates)
    if not idle:
        return False
    for other in idle:
        node.remove_control_input(other)
    work.release(idle)
    return True


def _idle_inputs(node: Node, gates: int) -> list[Node]:
    controls = node.control_inputs
    if ignores_dead_inputs(node):
        return [other for other in controls if not other.control_deps]
    if node.op == CONTROL_RESULT and any(other.op == ARGUMENT for other in controls):
        return [other for other in controls if other.op == ARGUMENT]  # An argument does not run.
    have, idle = _deps_through_data(node, gates) if node.inputs else 0, []
    # A later node may imply an earlier one, but not the other way round. Its mask is the larger.
    for other in sorted(controls, key=_DEPS, reverse=True) if len(controls) > 1 else controls:
        deps = other.control_deps
        if deps & UNTRACKED:
            if node.op not in STRUCTURED and any(value.node is other for value in node.inputs):
                idle.append(other)
        elif deps & have == deps:
            idle.append(other)
        have |= deps
    return idle


def _deps_through_data(node: Node, gates: int) -> int:
    """What all of a node is sure to depend on, even once TensorFlow has taken it apart."""
    if node.op == "IdentityN" or may_lose_inputs(node):
        return deps_of_kept_inputs(node)
    if node.op in STRUCTURED:
        # An input comes only before the part that reads it. Once lowered, it gates only that too.
        is_lowered = LOWERED in node.attrs.decoded  # Even if false: `whole_loops` sets that last.
        return selector_deps(node) | (0 if is_lowered else deps_of_kept_inputs(node) & gates)
    have = 0
    for value in node.inputs:
        have |= value.control_deps
    return have


@named_pass
def dissolve_no_op(no_op: Node, work: Worklist) -> bool:
    """What waits for a `NoOp` waits for that node's own control inputs."""
    controls, waiters = [*no_op.control_inputs], [*no_op.control_outputs]
    if waiters and (len(controls) - 1) * (len(waiters) - 1) >= MOST_MOVED_EDGES:
        return False
    for waiter in waiters:
        waiter.remove_control_input(no_op)
        for other in controls:
            waiter.add_control_input(other)
        work.push(waiter)
    if waiters:  # They keep all that it waited for.
        work.graph.remove(no_op)
    else:
        work.release([no_op])
    return bool(waiters)


def _may_become_variable(value: Value) -> bool:
    """Grappler moves a product into a convolution's filter, which then reads the other factor."""
    value = value.behind(("Transpose", "Reshape"))
    factors = value.node.inputs if value.op == "Mul" else []
    return any(source.may_alias_variable for source in [value, *factors])
