"""Remove the arguments, results and functions that nothing uses."""

from collections.abc import Sequence
from typing import Any

from graphfold.ir.attrs import Attrs
from graphfold.ir.graph import Graph, Node, ancestors
from graphfold.ir.program import Body, Function
from graphfold.ops.effects import CALLS, CASES, IFS, WHILES
from graphfold.passes.calls import CallGraph, anchor
from graphfold.rewrite.callees import fits, loop_body
from graphfold.rewrite.context import Context
from graphfold.rewrite.registry import step

# Converters take a loop's first two variables to be its counter and its limit.
LOOP_HEADER = 2
# These describe inputs or outputs by position, and TensorFlow does without them.
_POSITIONAL = ("_output_shapes", "_read_only_resource_inputs", "_num_original_outputs")


@step
def unused_functions(context: Context) -> None:
    """A function that nothing calls goes."""
    program = context.program
    used = {function.name for function in program.reachable_functions()}
    for name in [name for name in program.functions if name not in used]:
        context.journal.dropped_functions.append(name)
        del program.functions[name]
    program.gradients = [pair for pair in program.gradients if pair[0] in used]


@step
def unused_ends(calls: CallGraph, context: Context) -> set[Graph]:
    """A call, conditional or loop loses the arguments, results and variables that are not used."""
    journal, edited = context.journal, set()
    for node, graph in calls.all_sites:
        if not node.alive or journal.is_full or not calls.owns_callees(node):
            continue
        callees = context.program.callees(node)
        if any("_hostmem" in name for name in node.attrs):
            continue
        if node.op in WHILES:
            changed = _trim_loop(node, graph, callees, context)
        elif node.op in CALLS or node.op in IFS or node.op in CASES:
            changed = all(fits(node, f) for f in callees) and _trim(node, graph, callees)
        else:
            continue
        if changed:
            journal.function = graph.name
            journal.record(node.name, node.op, "unused_ends", node.op)
            edited |= {graph, *(callee.body.graph for callee in callees)}
    return edited


def _wanted_outputs(node: Node) -> set[int]:
    """An output that is fetched by its number keeps that number."""
    last_kept = max((value.port for value in node.outputs if value.kept), default=-1)
    return {value.port for value in node.outputs if value.uses or value.port <= last_kept}


def _trim(node: Node, graph: Graph, callees: list[Function]) -> bool:
    first = 0 if node.op in CALLS else 1
    outputs = sorted(_wanted_outputs(node))
    for callee in callees:
        _keep_results(callee.body, outputs)
    count = len(node.inputs) - first
    used = [i for i in range(count) if any(_is_used(f.body.arguments[i]) for f in callees)]
    if len(used) == count and len(outputs) == len(node.outputs):
        return False
    for callee in callees:
        _keep_arguments(callee, used)
    attrs = _picked(_picked(node.attrs, used, "Tin"), outputs, "Tout", "output_shapes")
    _keep_ports(node, graph, [*range(first), *[first + i for i in used]], outputs, attrs)
    return True


def _is_used(argument: Node) -> bool:
    return bool(argument.output.uses or argument.waiters)


def _trim_loop(node: Node, graph: Graph, callees: list[Function], context: Context) -> bool:
    body = loop_body(node, context.program)
    if body is None or len(callees) != 2:
        return False
    condition = next(callee.body for callee in callees if callee.body is not body)
    live = _wanted_outputs(node) | set(range(min(LOOP_HEADER, len(node.inputs))))
    live |= {i for i, argument in enumerate(condition.arguments) if _is_used(argument)}
    # A value that has a side effect upstream is computed for that effect's sake.
    live |= {i for i, end in enumerate(body.results) if end.inputs[0].needs}
    while True:
        needed = ancestors([*body.control_results, *[body.results[i] for i in live]])
        found = {i for i, argument in enumerate(body.arguments) if argument in needed}
        if found <= live:
            break
        live |= found
    if len(live) == len(node.inputs):
        return False
    kept = sorted(live)
    _keep_results(body, kept)
    for callee in callees:
        _keep_arguments(callee, kept)
    _keep_ports(node, graph, kept, kept, _picked(node.attrs, kept, "T", "output_shapes"))
    return True


def _keep_results(body: Body, indices: list[int]) -> None:
    if len(indices) == len(body.results):
        return
    kept = [body.results[index] for index in indices]
    for end in [end for end in body.results if end not in kept]:
        if end.inputs[0].needs:
            body.await_instead(end)
        body.graph.remove(end)
    body.results = kept
    body.graph.prune()


def _keep_arguments(function: Function, indices: list[int]) -> None:
    body = function.body
    kept = [body.arguments[index] for index in indices]
    for end in set(body.arguments).difference(kept):
        body.graph.remove(end)
    body.arguments = kept
    function.attrs = _picked(function.attrs, indices, "_input_shapes")


def _picked(attrs: Attrs, indices: Sequence[int], *names: str) -> Attrs:
    """`attrs`, in which each named list is cut down to the items at `indices`."""
    changes: dict[str, Any] = {}
    for name in names:
        if items := attrs.get(name):
            changes[name] = tuple(items[index] for index in indices if index < len(items))
    return attrs.updated(changes)


def _keep_ports(
    node: Node, graph: Graph, inputs: list[int], outputs: list[int], attrs: Attrs
) -> None:
    for index in sorted(set(range(len(node.inputs))).difference(inputs)):
        node.add_control(anchor(graph, node.inputs[index]))
    node.outputs = [node.outputs[port] for port in outputs]
    for port, value in enumerate(node.outputs):
        value.port = port
    node.become(node.op, [node.inputs[index] for index in inputs], attrs.without(*_POSITIONAL))
