"""Ops that Grappler takes out with their control inputs, such as two `Neg`s in a row."""

from graphfold.ir.graph import MERGES, Node, Value
from graphfold.ir.tensor import Tensor
from graphfold.ops.effects import STRUCTURED
from graphfold.ops.marks import hides_path

TRANSPOSES = frozenset({"Transpose", "ConjugateTranspose"})
INVOLUTIONS = frozenset({"Neg", "Reciprocal", "Invert", "LogicalNot", "Conj"})
# With a constant 0, 1 or -1, it first makes a `Neg` or a `Reciprocal` of these.
_SPELLED_OUT = frozenset({"Sub", "Div", "RealDiv", "Pow"})
CANCELLING = TRANSPOSES | INVOLUTIONS | _SPELLED_OUT | {"Bitcast"}
# A sparse segment sum reads past these, straight to the table and the indices.
_LOOKUPS = frozenset({"Cast", "Gather", "GatherV2", "ResourceGather", "Unique"})
SKIPPABLE = CANCELLING | _LOOKUPS
_COMPARISONS = ("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual")


def cancelling_op(node: Node) -> str:
    """The op that Grappler takes a node for, if two of those may cancel. Otherwise ""."""
    if node.op not in CANCELLING or node.signature is None:
        return ""
    if node.op not in _SPELLED_OUT:
        return node.op
    first, second = node.inputs
    if node.op == "Sub":
        return "Neg" if is_seen_as(first, 0) else ""
    is_reciprocal = is_seen_as(second, -1) if node.op == "Pow" else is_seen_as(first, 1)
    return "Reciprocal" if is_reciprocal else ""


def seen_constant(value: Value) -> Tensor | None:
    """Grappler also sees a constant that is excluded, or whose facts are not yet inferred."""
    tensor = value.node.attrs.get("value") if value.op == "Const" else value.const
    return tensor if isinstance(tensor, Tensor) else None


def is_seen_as(value: Value, number: float) -> bool:
    tensor = seen_constant(value)
    return tensor is not None and bool(tensor.uniform() == number)


def may_be_skipped(node: Node) -> bool:
    """Whether Grappler may have the node's readers read its operand, and wait for nothing else."""
    if node.op not in SKIPPABLE or node.signature is None:
        return False
    if node.op in ("Cast", "Bitcast") and node.output.dtype is node.inputs[0].dtype:
        return True
    if node.op in _LOOKUPS:
        readers = (reader for value in node.outputs for reader in value.readers)
        return any(reader.op.startswith("SparseSegment") for reader in readers)
    if node.op == "LogicalNot" and node.inputs[0].behind(("Identity",)).op in _COMPARISONS:
        return True
    return _may_meet_its_twin(node)


def _may_meet_its_twin(node: Node) -> bool:
    """Whether a node is next to its twin, or to what Grappler may inline or skip."""
    op = cancelling_op(node)
    neighbours = [operand(node).behind(("Identity",)).node, *node.output.readers] if op else []
    return any(cancelling_op(other) == op or _may_dissolve(other) for other in neighbours)


def _may_dissolve(node: Node) -> bool:
    if hides_path(node):
        return False
    return node.op in STRUCTURED or node.op in MERGES or (node.opaque and bool(node.inputs))


def operand_index(node: Node) -> int:
    return int(node.op in _SPELLED_OUT and node.op != "Pow")


def operand(node: Node) -> Value:
    return node.inputs[operand_index(node)]
