"""Pairs of ops that TensorFlow has one standard op for."""

from graphfold.ir import dtypes
from graphfold.ir.graph import Node
from graphfold.options import Math
from graphfold.rewrite.registry import New, Replacement, rule
from graphfold.rules.matching import either_order, private


@rule("Square")
def squared_difference(node: Node) -> Replacement:
    """`square(x - y)` becomes `SquaredDifference`."""
    difference = private(node.inputs[0], "Sub")
    if difference is None or node.output.dtype not in (dtypes.FLOAT32, dtypes.FLOAT64):
        return None
    return New("SquaredDifference", *difference.inputs)


@rule("Reciprocal", "Inv", math=Math.DEFAULT)
def reciprocal_root(node: Node) -> Replacement:
    """`1 / sqrt(x)` becomes `Rsqrt`."""
    root = private(node.inputs[0], "Sqrt")
    if root is None or node.output.dtype not in (dtypes.FLOAT32, dtypes.FLOAT64):
        return None
    return New("Rsqrt", root.inputs[0])


@rule("Minimum", math=Math.DEFAULT)
def relu_up_to_six(node: Node) -> Replacement:
    """`min(relu(x), 6)` becomes `Relu6`."""
    for data, limit in either_order(node):
        relu = private(data, "Relu")
        if relu and limit.shape == () and limit.is_all(6) and data.dtype is dtypes.FLOAT32:
            return New("Relu6", relu.inputs[0])
    return None
