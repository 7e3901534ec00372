"""Find an order of execution."""

from graphfold.errors import GraphfoldError
from graphfold.ir.node import Node

_UNSEEN, _ENTERED = -1, -2  # The `order` of a node that has not been placed yet.


def in_order(nodes: list[Node]) -> list[Node]:
    """The nodes, each after all that it needs and numbered so, close to their present order."""
    for node in nodes:
        node.order = _UNSEEN
    ordered: list[Node] = []
    for node in nodes:
        if node.order != _UNSEEN:
            continue
        is_ready = True  # As a rule, all that it needs came before it.
        for value in node.inputs:
            if value.node.order < 0:
                is_ready = False
        if node.control_inputs:
            for other in node.control_inputs:
                if other.order < 0:
                    is_ready = False
        if is_ready:
            node.order = len(ordered)
            ordered.append(node)
        else:
            _place_after_sources(node, ordered)
    return ordered


def _place_after_sources(root: Node, ordered: list[Node]) -> None:
    """Append a node to an order of execution, after those of its ancestors that are missing."""
    stack = [root]
    while stack:
        node = stack[-1]
        if node.order == _UNSEEN:
            node.order = _ENTERED
            depth = len(stack)
            for source in reversed(node.sources()):
                if source.order >= 0 or source.leads_back_to(node):
                    continue
                if source.order == _ENTERED:
                    raise GraphfoldError(
                        f"node {source.name!r} depends on itself outside a loop, "
                        "so TensorFlow cannot run this graph. Export the model again."
                    )
                stack.append(source)
            if len(stack) > depth:
                continue
        if stack.pop().order == _ENTERED:
            node.order = len(ordered)
            ordered.append(node)
