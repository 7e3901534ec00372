"""Forms of known ops that some consumers cannot read."""

import math

from graphfold.ir import dtypes
from graphfold.ir.graph import PLACEHOLDERS, Node

UNKNOWN_SIZES = "with unknown sizes"
UNSORTED = "in the order that TensorFlow leaves when it does not sort"
_ONLY_STORE = PLACEHOLDERS | {"Cast", "Const", "Identity", "Reshape", "ReadVariableOp"}


def _computes_in(node: Node, dtype: dtypes.DType) -> str:
    if node.op not in _ONLY_STORE and node.attrs.get("T") is dtype:
        return f"of {dtype}"
    return ""


def bfloat16(node: Node) -> str:
    return _computes_in(node, dtypes.BFLOAT16)


def narrow_floats(node: Node) -> str:
    return _computes_in(node, dtypes.FLOAT16) or bfloat16(node)


def list_of_unknown_shape(node: Node) -> str:
    if node.op != "TensorListReserve":
        return ""
    sizes = node.inputs[0].ints()
    # The converter finds a shape of unknown rank by itself, from the first item.
    if sizes is None or (-1 in sizes and node.inputs[0].shape != ()):
        return UNKNOWN_SIZES
    return ""


def input_of_unknown_rank(node: Node) -> str:
    return UNKNOWN_SIZES if node.op == "Placeholder" and node.output.rank is None else ""


def unsorted_top_k(node: Node) -> str:
    """Any order is right for the op, but the layers after it may have learned TensorFlow's."""
    is_free = node.op == "TopKV2" and not node.attr("sorted") and node.inputs[1].scalar() != 1
    return UNSORTED if is_free else ""


def channels_first_volume(node: Node) -> str:
    return "with channels first" if node.attrs.get("data_format") == b"NCDHW" else ""


def outside_gelu(node: Node) -> str:
    return "outside a GELU" if node.op in ("Erf", "Erfc") and not is_in_gelu(node) else ""


def is_in_gelu(node: Node) -> bool:
    """Whether it is the `erf(x / sqrt(2)) + 1` or the `erfc(-x / sqrt(2))` of a product."""
    scaling = node.inputs[0].made_by("Mul", "Div", "RealDiv")
    factors = [value.uniform() for value in scaling.inputs] if scaling else []
    wanted = 0.5**0.5 if scaling and scaling.op == "Mul" else 2**0.5
    if not any(f is not None and math.isclose(f, wanted, rel_tol=1e-6) for f in factors):
        return False
    if node.op == "Erfc":
        return _is_factor(node)
    return all(_adds_one(total) and _is_factor(total) for total in node.output.readers)


def _adds_one(node: Node) -> bool:
    return node.op in ("Add", "AddV2") and any(value.is_all(1) for value in node.inputs)


def _is_factor(node: Node) -> bool:
    return any(reader.op == "Mul" for reader in node.output.readers)
