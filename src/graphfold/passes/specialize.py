"""Carry constants and shapes into function bodies, and shapes back out."""

from collections.abc import Sequence

from graphfold.errors import Refusal
from graphfold.ir import dtypes
from graphfold.ir.dims import LooseShape
from graphfold.ir.graph import Graph, Node, Value
from graphfold.ir.program import RESULT, Body, Function
from graphfold.ir.tensor import SMALL, Tensor
from graphfold.ops.effects import CALLS, CASES, IFS, WHILES
from graphfold.ops.inference import infer_stale
from graphfold.options import Math
from graphfold.passes.calls import CallGraph, passed_values, returns_fit
from graphfold.rewrite.context import Context
from graphfold.rewrite.registry import step


def loop_body(node: Node, context: Context) -> Body | None:
    """The body of a well-formed `While`."""
    function = context.program.functions.get(node.attr("body").name) if node.signature else None
    if function is None or passed_values(node, function) is None:
        return None
    return function.body if returns_fit(node, function) else None


def is_invariant(body: Body, index: int) -> bool:
    return body.results[index].inputs[0] is body.arguments[index].output


def _common(shapes: Sequence[LooseShape | None]) -> LooseShape | None:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes) or len({len(shape) for shape in known}) != 1:
        return None
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*known))


def _shape(value: Value | None) -> LooseShape | None:
    if value is None:
        return None
    return value.declared if value.dtype is dtypes.RESOURCE else value.shape


def _declare(values: Sequence[Value], shapes: Sequence[LooseShape | None]) -> bool:
    changed = False
    for value, shape in zip(values, shapes):
        if value.declared != shape:
            value.declared, value.node.stale, changed = shape, True, True
            for reader, _ in value.uses:  # A handle's own facts do not change.
                reader.stale = True
    return changed


def _loop_shapes(node: Node, calls: CallGraph, context: Context) -> list[LooseShape | None]:
    """The shapes that hold in every iteration: assume all do, and give up those that do not."""
    body = loop_body(node, context)
    shapes = [_shape(value) for value in node.inputs]
    if body is None:
        return [None] * len(shapes)
    if not calls.owns_callees(node):
        return [shape if is_invariant(body, i) else None for i, shape in enumerate(shapes)]
    arguments, nodes = [end.output for end in body.arguments], body.graph.sort()
    before = [value.declared for value in arguments]
    exact = context.settings.math is Math.EXACT
    while True:
        _declare(arguments, shapes)
        infer_stale(nodes, exact)
        after = [_shape(end.inputs[0]) for end in body.results]
        widened = [_common(pair) for pair in zip(shapes, after)]
        if widened == shapes:
            _declare(arguments, before)
            return shapes
        shapes = widened


def pass_shapes_in(function: Function, calls: CallGraph, context: Context) -> bool:
    """Declare what all callers agree on about the arguments. Returns whether that is news."""
    if not calls.is_closed(function) or not calls.sites[function]:
        return False
    rows = []
    for node, _ in calls.sites[function]:
        passed = passed_values(node, function) if node.alive else None
        if passed is None:
            return False
        is_loop = node.op in WHILES
        rows.append(_loop_shapes(node, calls, context) if is_loop else list(map(_shape, passed)))
    arguments = [end.output for end in function.body.arguments]
    return _declare(arguments, [_common(column) for column in zip(*rows)])


def pass_shapes_out(calls: CallGraph, context: Context) -> set[Graph]:
    """Declare the shapes of what calls, conditionals and loops return."""
    changed = set()
    for node, graph in calls.all_sites:
        callees = context.program.callees(node)
        if not node.alive or not all(calls.is_closed(callee) for callee in callees):
            continue
        if node.op in WHILES and (body := loop_body(node, context)):
            shapes = [end.output.declared for end in body.arguments]
        elif node.op in CALLS or node.op in IFS or node.op in CASES:
            if len(callees) < len(node.attrs.functions()):
                continue
            if not all(returns_fit(node, callee) for callee in callees):
                continue
            rows = [[end.inputs[0].shape for end in callee.body.results] for callee in callees]
            shapes = [_common(column) for column in zip(*rows)]
        else:
            continue
        # A size that arises in a body is another in each call.
        outer = {dim for value in node.inputs for dim in value.shape or ()}
        shapes = [
            shape and tuple(dim if isinstance(dim, int) or dim in outer else None for dim in shape)
            if value.dtype.has_values
            else None
            for value, shape in zip(node.outputs, shapes)
        ]
        if _declare(node.outputs, shapes):
            changed.add(graph)
    return changed


@step
def pass_constants(function: Function, calls: CallGraph, context: Context) -> bool:
    """A constant that every caller passes to a function moves into its body."""
    if not calls.is_closed(function) or not calls.sites[function]:
        return False
    rows = [_constant_arguments(site.node, function, context) for site in calls.sites[function]]
    body, journal, changed = function.body, context.journal, False
    for argument, values in zip(body.arguments, zip(*rows)):
        tensor = values[0].const if values[0] else None
        # A loop's body must go on returning its argument, or that is no longer known to be fixed.
        uses = [use for use in argument.output.uses if use[0].op != RESULT]
        if tensor is None or not uses or journal.is_full:
            continue
        if not all(value and value.const and value.const.same_bits(tensor) for value in values):
            continue
        try:
            _afford(tensor, values[0], function, calls, context)
        except Refusal as refusal:
            journal.refuse(argument, "pass_constants", refusal)
            continue
        constant = body.graph.add_constant(argument.name, tensor).output
        for reader, index in uses:
            reader.set_input(index, constant)
            reader.stale = changed = True
        journal.record(argument.name, argument.op, "pass_constants", "Const")
    return changed


def _constant_arguments(node: Node, function: Function, context: Context) -> list[Value | None]:
    passed = passed_values(node, function) if node.alive else None
    if passed is None:
        return []
    if node.op not in WHILES:
        return passed
    body = loop_body(node, context)
    return [v if body and is_invariant(body, i) else None for i, v in enumerate(passed)]


def _afford(
    tensor: Tensor, value: Value, function: Function, calls: CallGraph, context: Context
) -> None:
    """A constant that only moves is free; one that must also stay outside, or be copied, is not."""
    if tensor.size <= SMALL:
        return
    node, index = next(iter(value.uses))
    if value.is_private and value.op == "Const" and calls.owns_callees(node):
        index -= node.op in IFS or node.op in CASES
        others = [f for f in context.program.callees(node) if f is not function]
        is_trimmed = node.op in CALLS | IFS | CASES | WHILES and not context.settings.trainable
        stays = node.op in WHILES and (node.outputs[index].uses or node.outputs[index].kept)
        if is_trimmed and not stays and not any(f.body.arguments[index].is_read() for f in others):
            return
    context.budget.grow(context.budget.size(tensor))
