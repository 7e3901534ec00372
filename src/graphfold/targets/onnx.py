"""tf2onnx, and then ONNX Runtime."""

from graphfold.ir import dims
from graphfold.ir.graph import Node
from graphfold.targets import limits
from graphfold.targets.target import FOR_CONVERTERS, Target, names


def _complex(node: Node) -> str:
    """ONNX has no complex ops. tf2onnx follows a transform only as far as its magnitude."""
    if node.op == "RFFT" and node.output.rank != 2 and not dims.is_static(node.output.shape):
        return limits.UNKNOWN_SIZES
    reads_complex = any(value.dtype.is_complex for value in node.inputs)
    return "of complex numbers" if reads_complex and node.op not in ("ComplexAbs", "FFT") else ""


# It makes a dilation by itself, and ONNX Runtime takes none with SAME padding on unknown sizes.
TARGET = Target(
    "onnx",
    "tf2onnx",
    adds=FOR_CONVERTERS
    | names("squared_difference reciprocal_root float32_layers erfc_as_erf")
    | names("pad_after_expansion branch_constants"),
    cannot_bear=names("dilate_convolution"),
    limits=(
        limits.bfloat16,
        limits.input_of_unknown_rank,  # It takes that for a scalar.
        limits.unsorted_top_k,
        _complex,
    ),
)
