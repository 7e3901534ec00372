"""The `dnn` module of OpenCV 4, which takes many a node that it then computes wrongly."""

from graphfold.ir.graph import Node, Value
from graphfold.targets import limits
from graphfold.targets.target import FOR_CONVERTERS, Target, names

# These have a layer of the same name, which takes its inputs in another sense.
_NAMESAKES = names("DepthToSpace Einsum Gather Requantize SpaceToDepth Tile TopK")
_L2_NORMALIZE = ("Rsqrt", "Maximum", "Sum", "Square")  # The last one first.
_MASKS = ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def _misread(node: Node) -> str:
    if node.op in _NAMESAKES:
        return "as TensorFlow means it"
    if set(node.attrs.get("dilations", ())) - {1}:
        return "with dilations"
    if node.op == "StridedSlice":
        if any(map(node.attr, _MASKS)) or set(node.inputs[3].ints() or ()) != {1}:
            return "with steps, an ellipsis or other axes"
    if node.op in ("Sub", "RealDiv") and node.inputs[0].op == "Const":
        return "with a constant on the left"
    if node.op in ("Add", "AddV2") and all(value.const is None for value in node.inputs):
        if any(map(takes_bias, node.inputs)):
            return "of a weighted tensor and one that is no constant"
    if node.op == "MirrorPad" and node.attr("mode") != b"REFLECT":
        return "in symmetric mode"
    if node.op in ("Mean", "Sum", "Max") and node.inputs[0].rank not in (None, 4):
        return "of a tensor that is no image"
    return ""


def takes_bias(value: Value) -> bool:
    """Whether OpenCV takes whatever is added to it for a constant bias."""
    has_weights = any(v.const is not None and v.const.size > 1 for v in value.node.inputs)
    return value.op in ("Mul", "MatMul") and has_weights


def is_in_l2_normalize(node: Node) -> bool:
    """Whether it is in `rsqrt(max(sum(square(x)), c))`, which OpenCV reads only as a whole."""
    if node.op not in _L2_NORMALIZE:
        return False
    for _ in range(_L2_NORMALIZE.index(node.op)):
        if node.op not in _L2_NORMALIZE or len(node.output.uses) != 1:
            return False
        (node,) = node.output.readers
    for op in _L2_NORMALIZE[:-1]:
        if node.op != op or not node.inputs:
            return False
        node = node.inputs[0].node
    return node.op == _L2_NORMALIZE[-1]


def _control_edges(node: Node) -> str:
    return "with a control edge" if node.control_inputs else ""


TARGET = Target(
    "opencv",
    "OpenCV",
    adds=FOR_CONVERTERS
    | names("float32_layers dilation_as_blocks plain_slice repeat_as_resize merge_resizes")
    | names("erfc_as_erf difference_then_square root_then_reciprocal one_over_x")
    | names("einsum_as_matmul basic_layers")
    | names("negation_as_product sum_as_list bound_as_clip power_as_product split_as_slices"),
    cannot_bear=names("fusion_barrier shield_outputs dilate_convolution transpose_into_einsum"),
    limits=(limits.narrow_floats, _misread, _control_edges),
    fuses=is_in_l2_normalize,
    reads_variables=False,
    needs_dense_constants=True,
    feeds_defaults=False,
    need_sizes=names("BatchMatMulV2 Cast DepthToSpace Einsum GatherV2 Max Mean Min SpaceToDepth")
    | names("Add AddV2 Sum Tile Unpack"),
)
