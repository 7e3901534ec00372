"""What became of each node of the original.

A run pays nothing for this: it is worked out afterwards, from the journal and the two graphs.
"""

from collections import Counter
from typing import NamedTuple

from graphfold.formats.node_reader import split_port
from graphfold.ir.graph import PLACEHOLDERS, Graph, Node
from graphfold.ir.program import FUNCTION_ENDS, Program
from graphfold.rewrite.journal import Edit, Journal

MEANINGS = {
    "kept": "stays as it is",
    "rewritten": "stays, as another op or with other values",
    "renamed": "stays, under the name of the output that read it",
    "folded": "became a constant",
    "replaced": "went, and its readers read another tensor",
    "absorbed": "went when a later node was rewritten",
    "inlined": "went with a call that became the function's body",
    "dropped": "went with a function that nothing calls any more",
    "unneeded": "went because no output needs it",
    "input": "became an input",
    "fixed": "became a constant, by --set or by freezing",
}


class Fate(NamedTuple):
    function: str
    node: Node  # In the original.
    kind: str  # A key of MEANINGS.
    edits: list[Edit]  # Its own; or, if it was absorbed, those of the node that absorbed it.
    into: str = ""  # The tensor that replaced it, or the node or function that took it in.
    survivor: Node | None = None  # What bears its name in the result.

    @property
    def rules(self) -> list[str]:
        return list(dict.fromkeys(edit.rule for edit in self.edits))


class Fates:
    def __init__(self, original: Program, result: Program, journal: Journal) -> None:
        self._edits: dict[tuple[str, str], list[Edit]] = {}
        for edit in journal.edits:
            self._edits.setdefault((edit.function, edit.node), []).append(edit)
        self._unneeded = {node.name for node in journal.unneeded}
        self._result = {graph.name: graph.by_name() for graph in result.graphs()}
        self._callers = self._inlining_callers(original)
        graphs = list(original.graphs())
        self._namesakes = Counter(
            (self._hosts(graph.name)[-1], node.name) for graph in graphs for node in _nodes(graph)
        )
        self.all = [fate for graph in graphs for fate in self._of_graph(graph)]

    def tensor_in_result(self, fate: Fate) -> Node | None:
        """The node that stands for one which was replaced, if that is still there."""
        hosts, name = self._hosts(fate.function), split_port(fate.into)[0]
        later = [e for host in hosts for e in self._edits.get((host, name), ()) if _forwards(e)]
        nodes = self._result.get(hosts[-1], {})
        return nodes.get(name) or (nodes.get(_target(later[-1])) if later else None)

    def _inlining_callers(self, original: Program) -> dict[str, str]:
        """For each function that has gone into a caller, the name of that caller."""
        callers = {}
        for graph in original.graphs():
            for node in graph if original.functions else ():
                edits = self._edits.get((graph.name, node.name), ())
                if any(edit.rule == "inline_calls" for edit in edits):
                    callees = original.callees(node)
                    # Of an If that became a call, the journal does not tell which branch it was.
                    if len(callees) == 1 and callees[0].name not in self._result:
                        callers[callees[0].name] = graph.name
        return callers

    def _hosts(self, function: str) -> list[str]:
        """A function, and the graphs into which its nodes were moved, one after the other."""
        hosts = [function]
        while hosts[-1] in self._callers and self._callers[hosts[-1]] not in hosts:
            hosts.append(self._callers[hosts[-1]])
        return hosts

    def _of_graph(self, graph: Graph) -> list[Fate]:
        nodes, hosts = _nodes(graph), self._hosts(graph.name)
        fates = {node: self._of_node(node, hosts) for node in nodes}
        for node in reversed(graph.sort()):
            if node in fates and fates[node].kind == "absorbed":
                fates[node] = _with_cause(fates[node], fates)
        return list(fates.values())

    def _of_node(self, node: Node, hosts: list[str]) -> Fate:
        function = hosts[0]
        if not function and node.name in self._unneeded:
            return Fate(function, node, "unneeded", [])
        if len(hosts) > 1 and self._namesakes[hosts[-1], node.name] > 1:
            return Fate(function, node, "inlined", [], hosts[1])  # Its trail is another's too.
        if hosts[-1] not in self._result:
            return Fate(function, node, "dropped", [])
        survivor = self._result[hosts[-1]].get(node.name)
        edits = [edit for host in hosts for edit in self._edits.get((host, node.name), ())]
        # A new node may have taken the name, so the trail starts and ends where this one's does.
        while edits and edits[0].op not in (node.op, "Const", "Identity"):
            del edits[0]
        forwards = [edit for edit in edits if _forwards(edit)]
        if survivor is not None and not (forwards and survivor.op == "Const" != node.op):
            return Fate(function, node, _kind_of_change(node, survivor, edits), edits, "", survivor)
        if any(edit.outcome == "Const" for edit in edits) or survivor is not None:
            return Fate(function, node, "folded", edits, "", survivor)
        if any(edit.rule == "inline_calls" for edit in edits):
            return Fate(function, node, "inlined", edits)
        if forwards and forwards[-1].rule == "name_outputs":
            heir = self._result[""].get(_target(forwards[-1]))
            return Fate(function, node, "renamed", edits, _target(forwards[-1]), heir)
        if forwards:
            return Fate(function, node, "replaced", edits, forwards[-1].outcome[2:])
        return Fate(function, node, "absorbed", edits)


def _nodes(graph: Graph) -> list[Node]:
    return [node for node in graph if node.op not in FUNCTION_ENDS]


def _forwards(edit: Edit) -> bool:
    return edit.outcome.startswith("= ")


def _target(edit: Edit) -> str:
    return split_port(edit.outcome[2:])[0]


def _kind_of_change(node: Node, survivor: Node, edits: list[Edit]) -> str:
    if survivor.op in PLACEHOLDERS and node.op not in PLACEHOLDERS:
        return "input"
    if survivor.op == "Const" != node.op:
        return "folded" if edits else "fixed"
    if survivor.op == "Const":  # Only values that came from the file are still encoded.
        return "kept" if "value" in survivor.attrs.encoded else "rewritten"
    is_edited = any(edit.rule != "idle_control_edges" for edit in edits)
    return "rewritten" if is_edited or survivor.op != node.op else "kept"


def _with_cause(fate: Fate, fates: dict[Node, Fate]) -> Fate:
    """Name the later node whose edit left this one unread."""
    readers = [reader for value in fate.node.outputs for reader in value.readers]
    later = [fates[node] for node in [*readers, *fate.node.waiters] if node in fates]
    for other in later:
        if other.edits and other.kind not in ("kept", "unneeded"):
            is_passed_on = other.kind == "absorbed" and other.into
            into = other.into if is_passed_on else other.node.name
            return fate._replace(edits=other.edits, into=into)
    return fate
