"""A graph model of TensorFlow.js.

It reads many ops without some of their attributes, inputs or outputs, and says nothing. The limits
name those forms. `conversions/tfjs/` mends others as it writes a `model.json`.
"""

from graphfold.ir import dtypes
from graphfold.ir.graph import Node
from graphfold.targets import limits
from graphfold.targets.target import FOR_CONVERTERS, Target, names

_CONVOLUTIONS = names("Conv2D Conv3D")
_POOLS = names("AvgPool AvgPool3D MaxPool MaxPool3D MaxPoolWithArgmax")
_BATCH_NORMS = names("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
# How many of their first outputs these ops give rightly.
_OUTPUTS_GIVEN = dict.fromkeys(_BATCH_NORMS, 1) | {
    "Merge": 1,
    "NonMaxSuppressionV5": 2,
    "TensorArrayConcatV3": 1,
    "TensorListConcat": 1,
    "TensorListConcatV2": 1,
    "TensorListPopBack": 0,
}
_PASS_LISTS = names(
    "Identity IdentityN Enter Exit Switch Merge NextIteration If StatelessIf While StatelessWhile"
)
_REFUSE_STRINGS = names(
    "Add BroadcastTo Gather GatherV2 Pad PadV2 ReverseV2 Select SelectV2 Split SplitV Transpose"
)
_READ_IN_LOWER_CASE = {
    "StaticRegexReplace": ("pattern", "rewrite"),
    "StringNGrams": ("separator", "left_pad", "right_pad"),
}


def _types(node: Node) -> str:
    for value in (*node.inputs, *node.outputs):
        if value.dtype.kind in ("quantized", "narrow"):
            return f"of {value.dtype}"
        if value.dtype is dtypes.STRING and node.op in _REFUSE_STRINGS:
            return "of strings"
        is_list_op = "TensorList" in node.op or node.op in _PASS_LISTS
        if value.dtype is dtypes.VARIANT and not is_list_op:
            return "of a list"
    if node.op == "Exp" and node.output.dtype.is_complex:
        return "of complex numbers"
    if node.op == "Mean" and node.output.dtype.is_integer:
        return "of integers"
    return ""


def _outputs(node: Node) -> str:
    lacking = node.outputs[_OUTPUTS_GIVEN.get(node.op, len(node.outputs)) :]
    return next((f"with its output {v.port}" for v in lacking if v.uses or v.preserved), "")


def _windows(node: Node) -> str:
    if node.attrs.get("data_format", b"").startswith(b"NC"):
        return "with channels first"
    is_dilated = set(node.attrs.get("dilations", ())) - {1}
    if is_dilated and (
        node.op == "Conv2DBackpropInput" or set(node.attrs.get("strides", ())) - {1}
    ):
        return (
            "with dilations" if node.op == "Conv2DBackpropInput" else "with strides and dilations"
        )
    if node.op in _POOLS:
        if node.attr("padding") == b"EXPLICIT":
            return "with explicit padding"
        if any({*sizes[:1], *sizes[-1:]} != {1} for sizes in map(node.attr, ("ksize", "strides"))):
            return "across the batch or channels"
    if node.op in _CONVOLUTIONS:
        image, weights = (value.shape for value in node.inputs[:2])
        if image and weights and len(weights) > 1:
            if len(image) > len(weights):
                return "with several batch axes"
            if isinstance(image[-1], int) and isinstance(weights[-2], int):
                return "in groups" if image[-1] != weights[-2] else ""
    return ""


def _ignored_settings(node: Node) -> str:
    match node.op:
        case op if op in _BATCH_NORMS and node.attr("is_training"):
            return "in training mode"
        case "FakeQuantWithMinMaxVars":
            return "but for passing its input on"
        case "OneHot" if node.attr("axis") not in (-1, node.inputs[0].rank):
            return "along an inner axis"
        case "NonMaxSuppressionV5" if node.attr("pad_to_max_output_size"):
            return "with padding"
        case "RandomUniformInt":
            return "with bounds as inputs"
        case "StringToHashBucketFast" if node.attr("num_buckets") > 2**31:
            return "with buckets beyond int32"
        case "RFFT" | "IRFFT" if not _has_default_length(node):
            return "with a length of its own"
    return ""


def _has_default_length(node: Node) -> bool:
    shape, length = node.inputs[0].shape, node.inputs[1].scalar()
    if not shape or not isinstance(size := shape[-1], int):
        return False
    return length == (size if node.op == "RFFT" else 2 * (size - 1))


def _texts(node: Node) -> str:
    if any((text := node.attr(a)) != text.lower() for a in _READ_IN_LOWER_CASE.get(node.op, ())):
        return "with capital letters"
    if node.op == "Einsum":
        equation = node.attr("equation")
        terms = equation.lower().replace(b"->", b",").split(b",")
        is_confused = len(set(equation.lower())) < len(set(equation))
        if is_confused or any(len(set(term)) < len(term) for term in terms):
            return "with an ellipsis or a repeated letter"
    return ""


TARGET = Target(
    "tfjs",
    "TensorFlow.js",
    adds=FOR_CONVERTERS
    | names("squared_difference reciprocal_root center_before_scaling")
    | names("float32_layers channels_last split_groups erfc_as_erf einsum_as_matmul"),
    cannot_bear=names("transpose_into_einsum"),
    limits=(_types, _outputs, _windows, _ignored_settings, _texts, limits.unsorted_top_k),
    reads_variables=False,
)
