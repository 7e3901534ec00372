"""Turn the operands that a rule returns into nodes."""

from collections.abc import Sequence

from graphfold.ir.attrs import Attrs
from graphfold.ir.graph import MERGED_BY_ONEDNN, Node, Value, typed_attrs
from graphfold.ir.tensor import Tensor
from graphfold.rewrite.control_deps import IN_LOOP
from graphfold.rewrite.registry import New, NewOutput, Operand
from graphfold.rewrite.worklist import Worklist


def contents(operands: Sequence[Operand | None]) -> tuple[list[Value], list[Tensor]]:
    """The existing values that a replacement reads, its leaves; and the constants that it adds."""
    leaves, tensors, seen = [], [], set()
    pending = [*operands]
    for operand in pending:
        if operand is None:
            continue
        if isinstance(operand, Value):
            leaves.append(operand)
        elif isinstance(operand, Tensor):
            tensors.append(operand)
        elif isinstance(operand, NewOutput):
            pending.append(operand.new)
        elif operand not in seen:
            seen.add(operand)
            pending += operand.inputs
    return leaves, tensors


def attrs_of(new: New, inputs: list[Value]) -> Attrs:
    """A copy keeps the bytes of the attributes that do not change."""
    attrs = typed_attrs(new.op, [value.dtype for value in inputs], new.attrs)
    like = new.like
    if like is None:
        return attrs
    defaults = like.signature.defaults if like.signature else {}
    present = {**defaults, **like.attrs}
    changes = {name: value for name, value in attrs.items() if present.get(name) != value}
    unchanged = like.attrs.without("_output_shapes")
    return unchanged.updated(changes) if changes else unchanged


class Builder:
    """Makes the nodes of one replacement, in the place of one node. Each `New` is made once."""

    def __init__(self, work: Worklist, place: Node) -> None:
        self._work, self._place = work, place
        self._built: dict[New, Node] = {}
        self.made: list[Node] = []

    def value(self, operand: Operand, controls: list[Node]) -> Value:
        """Each op that this makes waits for `controls`."""
        if isinstance(operand, Value):
            return operand
        if isinstance(operand, Tensor):
            anchors = self._frame_anchor(self._place.inputs)
            return self.constant(self._place.name, operand, anchors + controls)
        if isinstance(operand, NewOutput):
            return self._node(operand.new, controls).outputs[operand.port]
        return self._node(operand, controls).output

    def constant(self, name: str, tensor: Tensor, controls: list[Node]) -> Value:
        return self._adopt(self._work.graph.add_constant(name, tensor), self._place, controls)

    def inputs(self, new: New, controls: list[Node]) -> list[Value]:
        inputs = []
        for index, operand in enumerate(new.inputs):
            if isinstance(operand, Tensor):
                anchors = self._frame_anchor([new])
                inputs.append(self.constant(self._constant_name(new, index), operand, anchors))
            else:
                inputs.append(self.value(operand, controls))
        return inputs

    def _node(self, new: New, controls: list[Node]) -> Node:
        if new not in self._built:
            inputs = self.inputs(new, controls)
            name = new.like.name if new.like else f"{self._place.name}/{new.op}"
            made = self._work.graph.add_with(name, new.op, inputs, attrs_of(new, inputs))
            self._built[new] = self._adopt(made, new.like or self._place, controls).node
        return self._built[new]

    def _adopt(self, made: Node, placed_as: Node, controls: list[Node]) -> Value:
        self.made.append(made)
        return self._work.adopt(made, self._place, placed_as.device, controls)

    def _constant_name(self, new: New, index: int) -> str:
        """New weights wish for the name of the old ones."""
        old = new.like.inputs[index : index + 1] if new.like else []
        if old and old[0].const:
            return old[0].node.name
        return f"{self._place.name}/constant"

    def _frame_anchor(self, beside: Sequence[Operand]) -> list[Node]:
        """A constant in a loop must wait for some node of that loop."""
        if not self._place.control_deps & IN_LOOP:
            return []
        leaves = contents(beside)[0] or self._place.inputs
        leaf = min(leaves, key=lambda value: value.needs_anchor)
        return [self._work.anchor(leaf.behind(MERGED_BY_ONEDNN))]
