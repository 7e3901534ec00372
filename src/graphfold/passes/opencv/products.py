"""Products, reductions, lookups, and the layers that work on images."""

import math

import numpy as np

from graphfold.ir.graph import Node
from graphfold.passes.opencv.elementwise import binary, largest, negated, one_minus, unary
from graphfold.passes.opencv.layers import Data, Layers, require
from graphfold.passes.opencv.moves import taken
from graphfold.passes.opencv.translations import numbers, shape_of, translates

_LARGEST_ONE_HOT = 1 << 26


@translates("MatMul BatchMatMul BatchMatMulV2")
def _matmul(make: Layers, node: Node, left: Data, right: Data) -> Data:
    flips = ("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y")
    first, second = (
        [*range(2 - len(data.shape), 0), *(labels[::-1] if node.attr(flip) else labels)]
        for data, labels, flip in zip((left, right), ("ik", "kj"), flips)
    )
    result = [*range(2 - len(shape_of(node)), 0), *"ij"]
    return make.contracted(left, first, right, second, result)


@translates("Einsum")
def _einsum(make: Layers, node: Node, *operands: Data) -> Data:
    terms = node.attr("equation").decode("latin-1").replace("->", ",").split(",")
    require(len(operands) == 2 and len(terms) == 3, "an einsum without two operands")
    ranks = [len(data.shape) for data in operands] + [len(shape_of(node))]
    labels = []
    for term, rank in zip(terms, ranks):
        before, _, after = term.partition("...")
        labels.append([*before, *range(len(before + after) - rank, 0), *after])
        require(len(set(labels[-1])) == rank, "a diagonal")
    return make.contracted(operands[0], labels[0], operands[1], labels[1], labels[2])


@translates("Sum Mean Max Min Any All")
def _reduce(make: Layers, node: Node, data: Data, along: Data) -> Data:
    require(node.op != "Mean" or node.output.dtype.is_float, "whole quotients")
    axes = sorted({axis % len(data.shape) for axis in numbers(along)})
    kept = [axis for axis in range(len(data.shape)) if axis not in axes]
    length = math.prod(data.shape[axis] for axis in axes)
    rows = make.reshaped(make.transposed(data, kept + axes), (data.size // length, length))
    if node.op in ("Max", "Any"):
        result = largest(make, rows)
    elif node.op in ("Min", "All"):
        result = negated(make, largest(make, negated(make, rows)))
    else:
        result = make.contracted(rows, "ik", Data.of(np.ones(length, np.float32)), "k", "i")
    if node.op == "Mean":
        result = binary(make, "RealDiv", result, length)
    return make.reshaped(result, shape_of(node))


@translates("Softmax")
def _softmax(make: Layers, node: Node, data: Data) -> Data:
    rows = data.size // data.shape[-1], data.shape[-1]
    return Data(data.shape, make.add("Softmax", rows, make.view(data, rows)))


@translates("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _batch_norm(make: Layers, node: Node, data: Data, *settings: Data) -> Data:
    constants = [setting.const for setting in settings if setting.const is not None]
    require(len(constants) == 4 and not node.attr("is_training"), "statistics that are computed")
    require(node.attr("data_format").endswith(b"C"), "channels first")
    scale, offset, mean, variance = constants
    factor = Data.of(scale / np.sqrt(variance + node.attr("epsilon")))
    scaled = binary(make, "Mul", binary(make, "Sub", data, Data.of(mean)), factor)
    return binary(make, "AddN", scaled, Data.of(offset))


@translates("GatherV2")
def _gather(make: Layers, node: Node, table: Data, places: Data, along: Data) -> Data:
    """A lookup is the product of one-hot rows with the table."""
    require(not node.attr("batch_dims"), "a lookup in batches")
    axis = numbers(along)[0] % len(table.shape)
    size = table.shape[axis]
    if places.const is not None:
        require(all(0 <= place < size for place in numbers(places)), "an index out of range")
        return make.reshaped(taken(make, table, axis, numbers(places)), shape_of(node))
    require(table.const is not None and np.isfinite(table.const).all(), "a lookup in such a table")
    require(places.size * size <= _LARGEST_ONE_HOT and size < 2**24, "so large a lookup")
    column = make.reshaped(places, (places.size, 1))
    distances = unary(make, "Abs", binary(make, "Sub", column, Data.of(np.arange(size))))
    one_hot = unary(make, "Relu", one_minus(make, distances))
    labels = range(len(table.shape))
    result = ["row" if label == axis else label for label in labels]
    found = make.contracted(one_hot, ["row", axis], table, labels, result)
    return make.reshaped(found, shape_of(node))


@translates(
    "Conv2D DepthwiseConv2dNative Conv2DBackpropInput MaxPool AvgPool LRN "
    "ResizeBilinear ResizeNearestNeighbor"
)
def _image_layer(make: Layers, node: Node, *inputs: Data) -> Data:
    require(node.attrs.get("data_format", b"NHWC") == b"NHWC", "channels first")
    require(set(node.attrs.get("dilations", ())) <= {1}, "dilations")
    require(all(value.dtype.is_float for value in node.outputs), "integer images")
    place, operands = 2 if node.op == "Conv2DBackpropInput" else 0, []
    for index, (data, value) in enumerate(zip(inputs, node.inputs)):
        if index == place:
            require(len(data.shape) == 4, "several batch axes")
            operands.append(make.image(data))
        else:
            require(data.const is not None, "weights or sizes that are computed")
            operands.append((make.floats if value.dtype.is_float else make.ints)(data.const))
    attrs = {name: value for name, value in node.attrs.items() if name[0] != "_" and name != "T"}
    return Data(shape_of(node), image=make.add(node.op, shape_of(node), *operands, **attrs))
