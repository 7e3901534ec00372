"""OpenVINO's converter, and then its CPU plugin."""

from graphfold.ir.graph import Node
from graphfold.targets.limits import UNKNOWN_SIZES
from graphfold.targets.target import FOR_CONVERTERS, Target, names


def _odd_input(node: Node) -> str:
    if node.op == "PlaceholderWithDefault" and node.output.may_be_fed:
        return "as an input"  # It takes the default, without a word.
    return UNKNOWN_SIZES if node.op == "Placeholder" and node.output.rank is None else ""


TARGET = Target(
    "openvino",
    "OpenVINO",
    adds=FOR_CONVERTERS | names("pad_after_expansion"),
    cannot_bear=names("subtract_epsilon"),  # It fuses a normalization only if that is a sum.
    limits=(_odd_input,),
)
