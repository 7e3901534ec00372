"""The record of what was done to which node, and of what was refused."""

from typing import NamedTuple

from graphfold.errors import Refusal
from graphfold.ir.graph import Node


class Edit(NamedTuple):
    function: str  # Empty for the top graph.
    node: str
    op: str
    rule: str
    outcome: str  # The op that the node became, or "= name" of what its readers now read.


class Refused(NamedTuple):
    function: str
    node: Node
    op: str
    rule: str
    reason: str
    remedy: str


class Journal:
    def __init__(self, step_limit: int | None = None) -> None:
        self.edits: list[Edit] = []
        self.warnings: list[str] = []
        self.unneeded: list[Node] = []  # Of the top graph: no output ever depended on them.
        self.dropped_functions: list[str] = []
        self.function = ""  # The one being rewritten.
        # The graph is valid after each edit, so a fault can be found by bisecting on this.
        self.step_limit = step_limit
        self._refused: dict[tuple[Node, str], Refused] = {}

    @property
    def is_full(self) -> bool:
        """Whether no further edit may be made."""
        return self.step_limit is not None and len(self.edits) >= self.step_limit

    def record(self, name: str, op: str, rule: str, outcome: str) -> None:
        self.edits.append(Edit(self.function, name, op, rule, outcome))

    def refuse(self, node: Node, rule: str, refusal: Refusal) -> None:
        entry = Refused(self.function, node, node.op, rule, refusal.reason, refusal.remedy)
        self._refused[node, rule] = entry

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def refusals(self) -> list[Refused]:
        """The refusals that still stand: their node is there, and is the op that it was."""
        entries = self._refused.values()
        return [entry for entry in entries if entry.node.alive and entry.node.op == entry.op]
