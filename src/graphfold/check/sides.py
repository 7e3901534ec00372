"""One of the two models of a check, as TensorFlow is to load and call it."""

import os

from graphfold.check.calls import Call
from graphfold.check.feeds import Feed
from graphfold.check.jobs import Setup, Step, Way
from graphfold.errors import GraphfoldError
from graphfold.formats import files
from graphfold.formats.node_reader import split_port
from graphfold.formats.sources import SAVED_MODEL
from graphfold.inspection.model import Model
from graphfold.inspection.reach import downstream, running, upstream
from graphfold.ir.graph import PLACEHOLDERS, REF_VARIABLES, Node
from graphfold.passes.ends import unread_nodes
from graphfold.request import Request


class Missing(Exception):
    """The model lacks something by which the original is used."""


class Side:
    def __init__(
        self, model: Model, original: Model, calls: list[Call], request: Request, folder: str
    ) -> None:
        self.model = model
        self._nodes = model.program.graph.by_name()
        self._originals = original.program.graph.by_name()
        self._original = original
        names = [self._tensor(c, p.label, p.tensor, False) for c in calls for p in c.inputs]
        names += [name for call in calls for name in self._pinned(call)]
        fed = [self._node(name).outputs[split_port(name)[1] or 0] for name in names]
        names = [self._tensor(c, *output, True) for c in calls for output in c.outputs.items()]
        targets = [self._node(name) for c in calls for name in self._targets(c)]
        self._first = self._initializers(targets)
        roots = [*map(self._node, names), *targets, *self._first]
        self.needed = upstream(roots, set(fed))
        whole = {value.node: value for value in fed if len(value.node.outputs) == 1}
        self.setup = Setup(
            model.source.kind,
            self._path(folder),
            model.tags,
            tuple(node.name for node in self._first),
            {
                node.name: (node.name, "")
                for node in self.needed - whole.keys()
                if _is_variable(node)
            },
            request.checkpoint,
            checks_shapes=not request.input_shapes,
        )
        part = upstream([*roots, *[value.node for value in fed]], set(whole.values()))
        self.part = self.setup._replace(
            only=frozenset(node.name for node in part),
            cut={node.name: v.dtype.code for node, v in whole.items() if v.op not in PLACEHOLDERS},
        )

    def _path(self, folder: str) -> str:
        source = self.model.source
        if source.kind == SAVED_MODEL:
            if not os.path.basename(source.path).startswith("saved_model.pb"):
                raise GraphfoldError(
                    "TensorFlow can run a SavedModel only from its folder. Give that."
                )
            return os.path.dirname(source.path) or "."
        if os.path.isfile(source.path) and not source.is_text:
            return source.path
        path = os.path.join(folder, f"{id(self)}.pb")
        files.write_file(path, [source.data])
        return path

    def _initializers(self, targets: list[Node]) -> list[Node]:
        """What runs once. Random first values would hide a fault, so others then replace them."""
        program = self.model.program
        if self.model.source.kind == SAVED_MODEL:
            return []
        slots = [node for node in program.graph if node.op in ("Placeholder", "PlaceholderV2")]
        drawing = downstream(running(program, is_random)) - downstream(slots)
        found = [node for node in targets if node in drawing]
        if self._original.source.kind == SAVED_MODEL:  # Its loader runs them unasked.
            found += [node for node in unread_nodes(program.graph) if not node.outputs]
        return found

    def step(self, call: Call, feed: Feed, way: Way) -> Step:
        if way is Way.LOADER:
            pinned = {
                key: call.pinned[name]
                for key, name in self._original.signatures[call.signature].inputs.items()
                if name in call.pinned and key in self.model.signatures[call.signature].inputs
            }
            return Step(call.signature, feed | pinned, [], list(call.outputs))
        feeds = {
            self._tensor(call, port.label, port.tensor, False): feed[port.label]
            for port in call.inputs
            if port.label in feed
        }
        targets = [name for name in self._targets(call) if self._node(name) not in self._first]
        fetches = [self._tensor(call, label, name, True) for label, name in call.outputs.items()]
        return Step(call.signature, feeds | self._pinned(call), targets, fetches)

    def _targets(self, call: Call) -> list[str]:
        is_renamed = call.signature and call.signature not in self.model.signatures
        return [name for name in call.targets if not is_renamed or name in self._nodes]

    def _pinned(self, call: Call) -> Feed:
        """The values of `--set`, for the tensors that are not yet constants here."""
        return {
            name: array
            for name, array in call.pinned.items()
            if (node := self._nodes.get(split_port(name)[0]))
            if node.op == self._originals[node.name].op
            if node.op != "Const" or self.model is self._original
        }

    def _tensor(self, call: Call, label: str, tensor: str, is_output: bool) -> str:
        """This model's name for a tensor of the original."""
        if call.signature and label != tensor:
            if signature := self.model.signatures.get(call.signature):
                tensors = signature.outputs if is_output else signature.inputs
                if label not in tensors:
                    raise Missing(f"its signature {call.signature!r} has no {label!r}")
                return tensors[label]
            if self.model.signatures:
                raise Missing(f"it has no signature {call.signature!r}")
            if label in self._nodes:
                tensor = f"{label}:0"
        node = self._node(tensor)
        if (split_port(tensor)[1] or 0) >= len(node.outputs):
            raise Missing(f"it has no tensor {tensor!r}")
        return tensor

    def _node(self, name: str) -> Node:
        node = self._nodes.get(split_port(name)[0])
        if node is None:
            raise Missing(f"it has no node {split_port(name)[0]!r}")
        return node


def is_random(node: Node) -> bool:
    has_seed = node.signature is not None and "seed" in node.signature.kinds
    return has_seed or node.op == "Timestamp"


def _is_variable(node: Node) -> bool:
    return node.op in REF_VARIABLES or node.op == "VarHandleOp"
