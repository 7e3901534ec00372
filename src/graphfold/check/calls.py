"""What to feed and what to fetch, worked out from the original and the flags."""

from typing import NamedTuple

import numpy as np

from graphfold.check.feeds import Feed, Input
from graphfold.errors import GraphfoldError
from graphfold.inspection.model import Model, Signature
from graphfold.inspection.reach import downstream, running, upstream
from graphfold.ir.graph import PLACEHOLDERS, Node, Value
from graphfold.passes.cut import pin_value
from graphfold.passes.ends import Lookup, keep_outputs, unread_nodes
from graphfold.request import EVERY_INPUT, Request
from graphfold.rewrite.analysis import analyze

# A check must leave the disk alone, and has no checkpoint to restore unless it is given one.
_FILE_OPS = ("Save", "Restore", "Write", "MergeV2Checkpoints", "CreateSummary", "DatasetToTFRecord")


class Call(NamedTuple):
    """One way to use a model. Its tensors are named as in the original."""

    signature: str  # Empty where tensors are named directly.
    inputs: list[Input]
    pinned: Feed  # By tensor, from `--set`.
    outputs: dict[str, str]  # Tensors by their labels.
    targets: list[str]  # The outputs that have no value to fetch.


def plan_calls(model: Model, request: Request, notes: list[str]) -> list[Call]:
    analyze(model.program)
    planner = _Planner(model, request, notes)
    chosen = model.chosen(request.signatures) if request.outputs is None else {}
    if not chosen:
        names = keep_outputs(model.program.graph, planner.lookup, request.outputs)
        chosen = {"": Signature({}, {name: name for name in names})}
    return [call for key, ends in chosen.items() if (call := planner.plan(key, ends))]


class _Planner:
    def __init__(self, model: Model, request: Request, notes: list[str]) -> None:
        self.lookup = Lookup(model.program.graph)
        self._model, self._request, self._notes = model, request, notes
        self._listed = [self._value(name, "--inputs") for name in request.inputs or ()]
        self._pinned = {self._value(n, "--set"): given for n, given in request.values.items()}
        self._shapes = {
            self._value(name, "--input-shape"): shape
            for name, shape in request.input_shapes.items()
            if name != EVERY_INPUT
        }
        self._fed = {*self._listed, *self._pinned}
        file_users = running(model.program, lambda node: node.op.startswith(_FILE_OPS))
        self._file_users = downstream(file_users, self._fed)

    def _value(self, name: str, flag: str) -> Value:
        return self.lookup.value(self._model.tensor_for(name), flag)

    def plan(self, key: str, ends: Signature) -> Call | None:
        outputs, targets, roots, left_out = {}, [], [], []
        for label, name in ends.outputs.items():
            node = self.lookup.node(name, "--outputs")
            value = None if name == node.name else self.lookup.value(name, "--outputs")
            if node in self._file_users:
                left_out.append(label)
                continue
            roots += [node] if value not in self._fed else []
            if value is not None and _is_comparable(value):
                outputs[label] = name
            else:
                targets.append(node.name)
        if left_out:
            self._notes.append(f"Not run, since they write or restore files: {spell(left_out)}.")
        needed = upstream(roots, self._fed)
        labels = {self.lookup.value(name, "signature"): k for k, name in ends.inputs.items()}
        slots = [node.output for node in self._model.program.graph if self._is_open(node, needed)]
        fed = [v for v in dict.fromkeys([*labels, *self._listed, *slots]) if v not in self._pinned]
        if opaque := [value.name for value in fed if not value.dtype.has_values]:
            self._notes.append(f"No value can be made for {spell(opaque)}.")
            return None
        inputs = [self._input(labels.get(value, value.name), value) for value in fed]
        pinned = {
            value.name: np.array(given, value.dtype.numpy) for value, given in self._pinned.items()
        }
        return Call(key, inputs, pinned, outputs, targets) if outputs or targets else None

    def _is_open(self, node: Node, needed: set[Node]) -> bool:
        if node.op not in PLACEHOLDERS or node not in needed or not node.outputs:
            return False
        is_free = self._request.inputs is None and not self._model.signatures
        return is_free or node.op != "PlaceholderWithDefault"

    def _input(self, label: str, value: Value) -> Input:
        shape = self._shapes.get(value, self._request.input_shapes.get(EVERY_INPUT))
        has_default = value.op == "PlaceholderWithDefault" and shape is None
        if shape is None:
            known = value.shape
            if known is None and value.op == "PlaceholderWithDefault":
                known = value.node.inputs[0].shape
            if known is not None:
                shape = tuple(size if isinstance(size, int) else None for size in known)
        return Input(label, value.name, value.dtype, shape, has_default)


def _is_comparable(value: Value) -> bool:
    """A summary is a string, in which rounding would look like a fault."""
    return value.dtype.has_values and "Summary" not in value.op


def spell(names: list[str]) -> str:
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return ", ".join(map(repr, names[:3])) + more


def complete_request(original: Model, other: Model, request: Request, notes: list[str]) -> Request:
    """For two given models: take the ends that the flags leave open from what both have."""
    scratch = Model(original.source, original.tags or None)
    analyze(scratch.program)
    lookup = Lookup(scratch.program.graph)
    for name, given in request.values.items():  # This rejects a value that does not fit.
        pin_value(scratch.program.graph, lookup.value(scratch.tensor_for(name), "--set"), given)
    if original.signatures and request.outputs is None:
        return request
    ours, theirs = original.program.graph.by_name(), other.program.graph.by_name()
    if request.outputs is None:
        unread = [node.name for node in unread_nodes(original.program.graph)]
        if lacking := [name for name in unread if name not in theirs]:
            notes.append(f"{other.source.label} lacks {spell(lacking)}, which nothing reads.")
        unread += [node.name for node in unread_nodes(other.program.graph)]
        shared = [theirs[name] for name in unread if name in ours and name in theirs]
        names = [v.name for node in shared for v in node.outputs[: len(ours[node.name].outputs)]]
        names += [node.name for node in shared if not node.outputs]
        if not names:
            raise GraphfoldError("the two models have no output in common. Are they one model?")
        request = request._replace(outputs=tuple(dict.fromkeys(names)))
    if request.inputs is None:
        pinned = {lookup.node(scratch.tensor_for(name), "--set").name for name in request.values}
        inputs = [
            value.name
            for node in theirs.values()
            if node.name in ours and node.name not in pinned
            for value in _feedable(node)
        ]
        request = request._replace(inputs=tuple(inputs))
    return request


def _feedable(node: Node) -> list[Value]:
    """A placeholder's tensor; or the ports of a node that `--inputs` has cut."""
    if node.op == "IdentityN":
        cut = [slot.node.name.startswith(f"{node.name}/port_") for slot in node.inputs]
        return [value for value, is_cut in zip(node.outputs, cut) if is_cut and value.uses]
    return node.outputs if node.op in PLACEHOLDERS and node.is_read() else []
