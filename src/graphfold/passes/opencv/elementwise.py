"""Elementwise ops. Integers and booleans are floats too, as all is in OpenCV."""

import math
from typing import Any

import numpy as np

from graphfold.ir import dtypes
from graphfold.ir.dtypes import Array
from graphfold.ir.graph import Node, Value
from graphfold.passes.opencv.layers import Data, Layers, Sizes, around, require
from graphfold.passes.opencv.translations import translates

_KEEP_FINITE = ("Reshape", "Transpose", "BiasAdd", "Add", "AddV2", "AddN", "Sub", "Mul", "Relu")
_LAYER_OUTPUTS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "Einsum", "Conv2D", "Softmax")
_DEEPEST_BRANCH = 8


def unary(make: Layers, op: str, data: Data, *constants: float, **attrs: Any) -> Data:
    others = map(make.floats, constants)
    if data.flat is None and data.image is not None:
        return Data(data.shape, image=make.add(op, data.shape, data.image, *others, **attrs))
    rows = make.rows(data)
    return Data(data.shape, make.add(op, _sizes(rows), rows, *others, **attrs))


def _sizes(value: Value) -> Sizes:
    return tuple(size for size in value.shape or () if isinstance(size, int))


def binary(make: Layers, op: str, left: Data, right: Data | float) -> Data:
    """An `AddN`, `Sub`, `Mul` or `RealDiv` that broadcasts."""
    right = right if isinstance(right, Data) else Data.of(right)
    shape = np.broadcast_shapes(left.shape, right.shape)
    if right.const is not None:
        return _with_constant(make, op, make.broadcast(left, shape), right.const)
    if left.const is not None and op == "Sub":
        return binary(make, "AddN", binary(make, "Mul", right, -1), left)
    if left.const is not None and op == "RealDiv":
        return binary(make, "Mul", unary(make, "Reciprocal", right), left)
    if left.const is not None:
        return binary(make, op, right, left)
    left, right = make.broadcast(left, shape), make.broadcast(right, shape)
    if left.image is not None and right.image is not None and None in (left.flat, right.flat):
        return Data(shape, image=make.add(op, shape, left.image, right.image))
    rows = make.rows(left)
    return Data(shape, make.add(op, _sizes(rows), rows, make.view(right, _sizes(rows))))


def _with_constant(make: Layers, op: str, data: Data, constant: Array) -> Data:
    """OpenCV lines a constant up with the second axis, and adds one only as part of a scaling."""
    values = np.array(constant, np.float32, ndmin=len(data.shape))
    if op == "AddN":  # An addition could be taken for the bias of the layer before.
        op, values = "Sub", -values
    if values.size == 1:
        return unary(make, op, data, values.item())
    axes = [axis for axis, size in enumerate(values.shape) if size > 1]
    span = range(axes[0], axes[-1] + 1)
    filled = [size if axis in span else 1 for axis, size in enumerate(data.shape)]
    column = np.broadcast_to(values, filled).reshape(-1, 1)
    sizes = around(data.shape, axes[0], axes[-1])
    view = make.view(data, sizes)
    if op != "Sub":
        return Data(data.shape, make.add(op, sizes, view, make.floats(column)))
    scaled = make.add("Mul", sizes, view, make.floats(np.ones_like(column)))
    return Data(data.shape, make.add("Add", sizes, scaled, make.floats(-column)))


def negated(make: Layers, data: Data) -> Data:
    return Data.of(-1.0 * data.const) if data.const is not None else binary(make, "Mul", data, -1)


def one_minus(make: Layers, data: Data) -> Data:
    if data.const is not None:
        return Data.of(1.0 - data.const)
    return binary(make, "Sub", Data.of(1), data)


def is_nonzero(make: Layers, data: Data) -> Data:
    if data.const is not None:
        return Data.of(data.const != 0)
    return unary(make, "Abs", unary(make, "Sign", data))


def is_positive(make: Layers, data: Data) -> Data:
    return unary(make, "Relu", unary(make, "Sign", data))


def largest(make: Layers, rows: Data) -> Data:
    """The maximum of each row, by pooling."""
    count, length = rows.shape
    window = {"ksize": (1, 1, length, 1), "strides": (1, 1, 1, 1), "padding": b"VALID"}
    image, shape = make.image(make.reshaped(rows, (count, 1, length, 1))), (count, 1, 1, 1)
    return Data(shape, image=make.add("MaxPool", shape, image, data_format=b"NHWC", **window))


@translates(
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Exp Floor Log Relu Relu6 Selu "
    "Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square Tan Tanh Reciprocal"
)
def _namesake(make: Layers, node: Node, data: Data) -> Data:
    require(node.op != "Reciprocal" or _has_floats(node), "whole quotients")
    return unary(make, node.op, data)


def _has_floats(node: Node) -> bool:
    return node.inputs[0].dtype is dtypes.FLOAT32


@translates("LeakyRelu")
def _leaky_relu(make: Layers, node: Node, data: Data) -> Data:
    return unary(make, node.op, data, alpha=node.attr("alpha"))


@translates("Rsqrt")
def _rsqrt(make: Layers, node: Node, data: Data) -> Data:
    return unary(make, "Reciprocal", unary(make, "Sqrt", data))


@translates("Neg")
def _negate(make: Layers, node: Node, data: Data) -> Data:
    return negated(make, data)


@translates("ClipByValue")
def _clip(make: Layers, node: Node, data: Data, *bounds: Data) -> Data:
    limits = [float(b.const.item()) for b in bounds if b.const is not None and b.size == 1]
    require(len(limits) == 2, "bounds that are no numbers")
    return unary(make, node.op, data, *limits)


@translates("Add AddV2 AddN Sub Mul RealDiv LogicalAnd")
def _arithmetic(make: Layers, node: Node, first: Data, *others: Data) -> Data:
    require(node.op != "RealDiv" or _has_floats(node), "whole quotients")
    op = {"Add": "AddN", "AddV2": "AddN", "LogicalAnd": "Mul"}.get(node.op, node.op)
    for other in others:
        first = binary(make, op, first, other)
    return first


@translates("BiasAdd")
def _bias(make: Layers, node: Node, data: Data, bias: Data) -> Data:
    require(node.attr("data_format") == b"NHWC", "channels first")
    source = node.inputs[0]
    is_convolved = source.op.startswith(("Conv2D", "DepthwiseConv2d")) and source.is_single_use
    if is_convolved and data.image is not None and bias.const is not None:  # It merges the two.
        operands = data.image, make.floats(bias.const)
        return Data(data.shape, image=make.add(node.op, data.shape, *operands, data_format=b"NHWC"))
    return binary(make, "AddN", data, bias)


@translates("DivNoNan")
def _divide_or_zero(make: Layers, node: Node, dividend: Data, divisor: Data) -> Data:
    require(divisor.const is None, "a constant divisor that may be zero")
    counts = is_nonzero(make, divisor)
    safe = binary(make, "AddN", divisor, one_minus(make, counts))
    return binary(make, "RealDiv", binary(make, "Mul", dividend, counts), safe)


@translates("Atan2")
def _angle(make: Layers, node: Node, y: Data, x: Data) -> Data:
    require(x.const is None and y.const is None, "the angle of a constant")
    distance = binary(make, "AddN", unary(make, "Abs", x), unary(make, "Abs", y))
    run = binary(make, "AddN", x, one_minus(make, is_nonzero(make, distance)))
    is_left, is_below = (is_positive(make, negated(make, part)) for part in (x, y))
    turn = binary(make, "AddN", binary(make, "Mul", is_below, -2 * math.pi), math.pi)
    slope = unary(make, "Atan", binary(make, "RealDiv", y, run))
    return binary(make, "AddN", slope, binary(make, "Mul", is_left, turn))


@translates("Maximum Minimum LogicalOr")
def _extreme(make: Layers, node: Node, *operands: Data) -> Data:
    shape = np.broadcast_shapes(*(data.shape for data in operands))
    is_least = node.op == "Minimum"
    signed = [negated(make, data) if is_least else data for data in operands]
    columns = [make.reshaped(make.broadcast(data, shape), (math.prod(shape), 1)) for data in signed]
    result = make.reshaped(largest(make, make.joined(columns, 1)), shape)
    return negated(make, result) if is_least else result


@translates("Less Greater LessEqual GreaterEqual Equal NotEqual")
def _compare(make: Layers, node: Node, left: Data, right: Data) -> Data:
    if node.op in ("Less", "GreaterEqual"):
        left, right = right, left
    test = is_nonzero if node.op in ("Equal", "NotEqual") else is_positive
    holds = test(make, binary(make, "Sub", left, right))
    return holds if node.op in ("Less", "Greater", "NotEqual") else one_minus(make, holds)


@translates("LogicalNot")
def _invert(make: Layers, node: Node, data: Data) -> Data:
    return one_minus(make, data)


@translates("Cast")
def _cast(make: Layers, node: Node, data: Data) -> Data:
    dtype = node.output.dtype
    if data.const is not None:  # It is left only where TensorFlow's result is undefined.
        return Data.of(np.nan_to_num(data.const, posinf=0, neginf=0).astype(dtype.numpy))
    if dtype is dtypes.BOOL:
        return is_nonzero(make, data)
    if dtype.is_integer and _has_floats(node):
        whole = unary(make, "Floor", unary(make, "Abs", data))
        return binary(make, "Mul", whole, unary(make, "Sign", data))
    return data


@translates("Select SelectV2")
def _select(make: Layers, node: Node, condition: Data, *branches: Data) -> Data:
    """Each branch is multiplied by 0 or 1, which would not hide a NaN or an infinity."""
    is_finite = all(_is_finite(value, _DEEPEST_BRANCH) for value in node.inputs[1:])
    require(is_finite, "a choice between values that may be NaN or infinite")
    if node.op == "Select":
        missing = len(branches[0].shape) - len(condition.shape)
        condition = make.reshaped(condition, condition.shape + (1,) * missing)
    first, second = (
        binary(make, "Mul", branch, weight)
        if branch.const is None or weight.const is None
        else Data.of(branch.const * weight.const)
        for branch, weight in zip(branches, (condition, one_minus(make, condition)))
    )
    return binary(make, "AddN", first, second)


def _is_finite(value: Value, depth: int) -> bool:
    """A layer's output counts as finite. An input, or what a guarded op computes, does not."""
    if value.const is not None:
        return bool(np.isfinite(value.const.stored()).all())
    if not value.dtype.is_float or value.op in _LAYER_OUTPUTS:
        return True
    if not depth or value.op not in (*_KEEP_FINITE, "Cast", "GatherV2", "SelectV2"):
        return False
    return all(_is_finite(operand, depth - 1) for operand in value.node.inputs)
