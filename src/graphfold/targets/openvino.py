"""OpenVINO's converter, and then its CPU plugin."""

from graphfold.ir.graph import Node, descendants
from graphfold.targets import limits
from graphfold.targets.target import FOR_CONVERTERS, Target, names


def _odd_input(node: Node) -> str:
    if node.op == "PlaceholderWithDefault" and node.output.may_be_fed:
        return "as an input"  # It takes the default, without a word.
    return limits.input_of_unknown_rank(node)


def _complex(node: Node) -> str:
    """It keeps the two parts apart itself, but not through these ops."""
    is_complex = node.op in ("Cast", "Const", "Exp") and node.output.dtype.is_complex
    return "of complex numbers" if is_complex else ""


def _empty_batch(node: Node) -> str:
    """Where one side's rank is unknown, it takes the other's shape. No pool may then be empty."""
    if node.op != "Merge" or all(value.rank is not None for value in node.inputs):
        return ""
    if not any(value.const is not None and not value.const.size for value in node.inputs):
        return ""
    if any(later.op in ("MaxPool", "AvgPool") for later in descendants([node])):
        return "of an empty constant and a tensor of unknown rank, before a pool"
    return ""


TARGET = Target(
    "openvino",
    "OpenVINO",
    adds=FOR_CONVERTERS | names("pad_after_expansion unread_outputs"),
    cannot_bear=names("subtract_epsilon"),  # It fuses a normalization only if that is a sum.
    limits=(_odd_input, _complex, _empty_batch, limits.unsorted_top_k),
    feeds_defaults=False,
)
