"""Where OpenCV knows each op, but may lose track of the layout or line operands up wrongly.

A needless doubt costs only speed, since the graph is then rebuilt.
"""

from graphfold.ir.graph import Graph, Node, ancestors
from graphfold.targets.opencv import takes_bias

_GATED = ("Conv2D", "Mul")  # They rightly read a vector that was reshaped to one pixel.
_TAKE_BIAS = ("MatMul", "Conv2D", "Conv2DBackpropInput", "DepthwiseConv2dNative")


def may_be_misread(graph: Graph) -> bool:
    nodes = [node for node in graph if node.is_open() and node.outputs]
    inputs = [node for node in nodes if node.op == "Placeholder"]
    outputs = [node for node in nodes if node.preserved and node.inputs]
    # It learns that an input is an image only from a later node that names a layout.
    images = ancestors(node for node in nodes if "data_format" in node.attrs)
    for node in inputs:
        if (node.output.rank == 4) != (node in images):
            if node.output.rank == 4 or any(other.op == "Reshape" for other in images):
                return True
    if len(outputs) > 1 and any(map(_is_merged, outputs)):  # Its name would be gone.
        return True
    return any(_is_doubtful(node) for node in nodes if node.inputs)


def _is_doubtful(node: Node) -> bool:
    source, shape = node.inputs[0].node, node.output.shape or ()
    before, after = node.inputs[0].rank, len(shape)
    match node.op:
        case "Transpose":
            return after == 4 and node.inputs[1].ints() not in ((0, 3, 1, 2), (0, 2, 3, 1))
        case "Reshape":
            # The `data_format` of a bias has a tensor of any rank pass for an image.
            seems_image = source.op == "BiasAdd" and before != 4 and not _is_merged(source)
            is_gate = shape[:3] == (1, 1, 1) and all(r.op in _GATED for r in node.output.readers)
            return seems_image or (after > 3 and not is_gate)
        case "ExpandDims" | "Pack" | "BatchMatMul":
            return True
        case "Squeeze":
            return (before, after) != (4, 2)
        case "Softmax":
            return after == 4
        case "FusedBatchNorm" | "FusedBatchNormV3":
            return shape[-1:] == (1,)  # It overlooks a scale or an offset of one element.
        case "MatMul":
            is_turned = node.attr("transpose_a") or node.attr("transpose_b")
            return is_turned or node.inputs[1].const is None
        case "Add" | "AddV2" | "BiasAdd" | "Sub" | "Mul" | "RealDiv":
            return _may_be_misaligned(node)
    return False


def _is_merged(node: Node) -> bool:
    """Whether OpenCV takes it for the bias of the layer before it."""
    if node.op == "BiasAdd":
        return node.inputs[0].op in _TAKE_BIAS
    return node.op in ("Add", "AddV2") and any(map(takes_bias, node.inputs))


def _may_be_misaligned(node: Node) -> bool:
    """A constant is lined up with the channels of an image, or the columns of a matrix."""
    shape = node.output.shape or ()
    constant = next((value.const for value in node.inputs if value.const is not None), None)
    is_merged = _is_merged(node)
    if constant is None:
        gate = (*shape[:1], 1, 1, *shape[3:]) if node.op == "Mul" and len(shape) == 4 else shape
        return is_merged or any(value.shape not in (shape, gate) for value in node.inputs)
    if is_merged and not all(value.const or value.is_single_use for value in node.inputs):
        return True
    if constant.size == 1:
        return is_merged and shape[-1:] != (1,)
    if len(shape) not in (2, 4) or not constant.size == constant.shape[-1] == shape[-1]:
        return True
    return node.op not in ("Mul", "RealDiv") and not is_merged and shape[0] != 1
