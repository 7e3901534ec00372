"""What the ops on the tensor arrays of TensorFlow 1 compute, in the form of `tensor_lists`.

TensorFlow keeps an array behind its handle, and orders the ops on it by a float, the flow. Here
the flow carries the elements, so an op sees just the writes that it is ordered after. An element is
written only once, so other writes can show only in an element that is missing, or in the length.
The handle watches for that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from graphfold.errors import Refusal
from graphfold.ir import dtypes
from graphfold.ir.graph import Node
from graphfold.ir.tensor import Tensor
from graphfold.ops.arrays.facts import require
from graphfold.ops.network.tensor_lists import (
    TensorList,
    integer,
    integers,
    new_list,
    parts_of,
    rows_of,
)


class Handle:
    def __init__(self, node: Node) -> None:
        self.grows: bool = node.attr("dynamic_size")
        self.has_one_shape: bool = node.attr("identical_element_shapes")
        self.clears: bool = node.attr("clear_after_read")
        self.cleared: set[int] = set()
        self.written: set[int] = set()
        self.missed: set[int] = set()  # The elements that were read as zeros.
        self.lengths: set[int] = set()  # Those that an op has seen.

    def note_read(self, places: Sequence[int]) -> None:
        if self.clears:
            require(_are_new(places, self.cleared), "it reads an element that a read has cleared")
            self.cleared.update(places)

    def require_no_race(self) -> None:
        has_grown = self.lengths and max(self.written, default=-1) >= min(self.lengths)
        if has_grown or not self.written.isdisjoint(self.missed):
            raise Refusal("what it reads of a tensor array may depend on the order of the writes")


def _are_new(places: Sequence[int], earlier: set[int]) -> bool:
    return earlier.isdisjoint(places) and len(set(places)) == len(places)


@dataclass(frozen=True)
class Flow:
    handle: Handle
    held: TensorList


def _held(handle: Handle, flow: Flow | Tensor) -> TensorList:
    if not isinstance(flow, Flow) or flow.handle is not handle:
        raise Refusal("its flow does not come from its tensor array")
    return flow.held


def _new(node: Node, length: Tensor) -> list[Any]:
    handle, blank = Handle(node), new_list(node.attr("dtype"), node.attr("element_shape").dims)
    return [handle, Flow(handle, blank.resized(integer(length)))]


def _written(handle: Handle, flow: Flow, indices: Sequence[int], items: list[Tensor]) -> Flow:
    old = _held(handle, flow)
    if handle.has_one_shape and items:
        old = replace(old, element_shape=old.shape_of(None, (items[0],)))
    new = old.written(indices, items, handle.grows)
    require(_are_new(indices, handle.written), "it writes an element twice")
    handle.written.update(indices)
    handle.require_no_race()
    return Flow(handle, new)


def _split(node: Node, handle: Handle, tensor: Tensor, lengths: Tensor, flow: Flow) -> Flow:
    parts = parts_of(tensor, lengths)
    result = _written(handle, flow, range(len(parts)), parts)
    require(len(result.held.elements) == len(parts), "its array has another length")
    return result


def _gather(node: Node, handle: Handle, indices: Tensor, flow: Flow) -> Tensor:
    held, is_one = _held(handle, flow), node.op == "TensorArrayReadV3"
    places = [integer(indices)] if is_one else integers(indices)
    asked = None if is_one else node.attr("element_shape").dims
    if missed := {place for place, item in zip(places, held.picked(places)) if item is None}:
        # TensorFlow does not take the shape of zeros from their neighbours.
        held.shape_of(asked, ())
        handle.missed |= missed
        handle.require_no_race()
    handle.note_read(places)
    rows = held.stacked(places, asked)
    return rows.reshaped(rows.shape[1:]) if is_one else rows


def _measured(handle: Handle, flow: Flow) -> TensorList:
    held = _held(handle, flow)
    handle.lengths.add(len(held.elements))
    handle.require_no_race()
    return held


def _concat(node: Node, handle: Handle, flow: Flow) -> list[Tensor]:
    held = _measured(handle, flow)
    handle.note_read(range(len(held.elements)))
    return held.concatenated(node.attr("element_shape_except0").dims)


ARRAY_OPS: dict[str, Callable[..., Any]] = {
    "TensorArrayV3": _new,
    "TensorArrayWriteV3": lambda node, handle, index, item, flow: _written(
        handle, flow, [integer(index)], [item]
    ),
    "TensorArrayScatterV3": lambda node, handle, indices, tensor, flow: _written(
        handle, flow, integers(indices), rows_of(tensor)
    ),
    "TensorArraySplitV3": _split,
    "TensorArrayReadV3": _gather,
    "TensorArrayGatherV3": _gather,
    "TensorArrayConcatV3": _concat,
    "TensorArraySizeV3": lambda node, handle, flow: Tensor.of(
        len(_measured(handle, flow).elements), dtypes.INT32
    ),
    "TensorArrayCloseV3": lambda node, handle: [],
}
