"""Tensor arrays, tensor lists and lookup tables."""

from graphfold.errors import Invalid, Unloadable
from graphfold.ir.dims import LooseShape
from graphfold.ir.graph import Node, Value
from graphfold.ops.arrays.facts import ranked, same_shape, vector
from graphfold.ops.network.variables import origin, scalar
from graphfold.ops.registry import Inferred, shape

shape("TensorArraySizeV3", "TensorListLength", "LookupTableSizeV2")(scalar)
shape("TensorListReserve", "TensorListFromTensor", "TensorListSetItem")(scalar)


@shape("TensorArrayV3")
def new_array(node: Node) -> list[Inferred]:
    return [None, ()]


@shape("TensorArrayWriteV3", "TensorArrayScatterV3")
def flow(node: Node) -> LooseShape | None:
    return node.inputs[3].shape


@shape("TensorArrayReadV3")
def array_element(node: Node) -> LooseShape | None:
    """An array refuses elements that do not have the shape it was made with."""
    array = origin(node.inputs[0]).made_by("TensorArrayV3")
    return array.attr("element_shape").dims if array else None


@shape("TensorArrayGatherV3")
def array_elements(node: Node) -> LooseShape | None:
    each = same_shape((array_element(node), node.attr("element_shape").dims))
    return None if each is None else (*ranked(node.inputs[1], 1), *each)


@shape("TensorListGetItem")
def list_item(node: Node) -> None:
    """Its kernel does not check the element shape that it is given, so that says nothing."""
    _require_loadable(node.inputs[0], node.inputs[2])


def _require_loadable(handle: Value, element_shape: Value) -> None:
    """As it loads a graph, TensorFlow compares that shape with the one that the list has."""
    source, shapes = handle.node, [_given_shape(element_shape)]
    if source.op == "TensorListFromTensor":
        rows = source.inputs[0].shape
        shapes += [rows[1:] if rows else None, _given_shape(source.inputs[1])]
    try:
        same_shape(tuple(shapes))
    except Invalid as error:
        raise Unloadable(error.reason) from None


def _given_shape(element_shape: Value) -> LooseShape | None:
    sizes = element_shape.ints() if element_shape.rank == 1 else None
    return None if sizes is None else tuple(None if size < 0 else size for size in sizes)


@shape("TensorListStack")
def list_stack(node: Node) -> LooseShape | None:
    _require_loadable(*node.inputs)
    each = vector(node.inputs[1])
    if each is None:
        return None
    wanted = (node.attr("num_elements"), *each)
    return tuple(None if isinstance(dim, int) and dim < 0 else dim for dim in wanted)


@shape("LookupTableFindV2")
def find(node: Node) -> LooseShape | None:
    """Other kinds of table may have vectors for keys or values."""
    return node.inputs[1].shape if origin(node.inputs[0]).made_by("HashTableV2") else None
