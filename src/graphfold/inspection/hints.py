"""The flags that are likely to gain something on a model."""

import shlex
from collections import Counter

from graphfold.formats.sources import SAVED_MODEL
from graphfold.inspection.model import Model
from graphfold.ir import dims, dtypes
from graphfold.ir.graph import PLACEHOLDERS, REF_VARIABLES, SWITCHES, Node, Value
from graphfold.ops.effects import IFS
from graphfold.passes.input_shapes import spell_shape

_PASSES_ON = frozenset({"Identity", "Squeeze", "LogicalNot", "Cast", "Enter"})
_CHOOSERS = SWITCHES | IFS | {"Select", "SelectV2"}
_MANY_OUTPUTS = 8


def find_hints(model: Model, inputs: list[Value], unread: list[Node]) -> list[str]:
    ops = model.program.op_counts()
    slots = [value for value in inputs if value.op in PLACEHOLDERS]
    hints = [hint for value in slots if (hint := _mode_hint(value) or _dropout_hint(value))]
    if readers := [value for value in inputs if value.op not in PLACEHOLDERS]:
        names = ",".join(value.name for value in readers[:3]) + ",..." * bool(readers[3:])
        hints.append(f"It reads its data from a pipeline; try `--inputs {shlex.quote(names)}`.")
    if len(unread) > _MANY_OUTPUTS and not model.signatures:
        hints.append(f"Nothing reads {len(unread):,} nodes; choose among them with `--outputs`.")
    variables = sum(node.op in (*REF_VARIABLES, "VarHandleOp") for node in model.program.graph)
    if variables:
        flag = "--freeze" if model.source.kind == SAVED_MODEL else "--checkpoint PREFIX"
        hints.append(f"Nothing folds across its {variables:,} variable(s); try `{flag}`.")
    open_inputs = [value for value in slots if value.shape and not dims.is_static(value.shape)]
    if open_inputs and (measures := ops["Shape"] + ops["ShapeN"] + ops["Size"]):
        value = open_inputs[0]
        example = spell_shape(value.shape)[1:-1].replace("?", "N")
        hints.append(
            f"{measures:,} node(s) measure sizes as it runs; if yours are fixed, "
            f"try `--input-shape {shlex.quote(value.node.name)}={example}`."
        )
    return hints


def _mode_hint(value: Value) -> str:
    if value.dtype is not dtypes.BOOL or value.shape:
        return ""
    choosers, values = Counter[str](), [value]
    for carrier in values:
        for reader, index in carrier.uses:
            if reader.op in _CHOOSERS and index == (reader.op in SWITCHES):
                choosers[reader.op] += 1
            elif reader.op in _PASSES_ON:
                values.append(reader.output)
    if not choosers:
        return ""
    driven = " and ".join(f"{count:,} `{op}`" for op, count in choosers.most_common())
    nodes = "node" if choosers.total() == 1 else "nodes"
    name = value.node.name
    return f"`{name}` drives {driven} {nodes}; try `--set {shlex.quote(name)}=false`."


def _dropout_hint(value: Value) -> str:
    """TensorFlow 1 adds a keep probability to noise; TensorFlow 2 compares noise with a rate."""
    if not value.dtype.is_float or value.shape:
        return ""
    flipped = [r.output for r in value.readers if r.op == "Sub" and r.inputs[0].is_all(1)]
    flipped += [
        r.output for v in flipped for r in v.readers if r.op == "Sub" and r.inputs[0].is_all(1)
    ]
    for carrier in [value, *flipped]:
        for reader in carrier.readers:
            if reader.op in ("Add", "AddV2", "GreaterEqual") and any(map(_is_noise, reader.inputs)):
                is_flipped = carrier is not value and carrier.node.inputs[1] is value
                off = float((reader.op == "GreaterEqual") == is_flipped)
                name = value.node.name
                return f"`{name}` sets dropout; try `--set {shlex.quote(name)}={off}`."
    return ""


def _is_noise(value: Value) -> bool:
    """Uniform noise, perhaps scaled and shifted to its range."""
    for op in ("Add", "Mul"):
        if value.op.removesuffix("V2") == op:
            value = value.node.inputs[0]
    return value.op == "RandomUniform"
