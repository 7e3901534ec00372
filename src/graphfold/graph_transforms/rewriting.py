"""Run chosen rules on the top graph, with the rewriter's care for everything around an edit."""

import contextlib
from collections.abc import Callable, Container, Iterator

from graphfold.errors import Refusal
from graphfold.graph_transforms.job import Job
from graphfold.ir.attrs import ShapeAttr
from graphfold.ir.graph import PLACEHOLDERS, Graph, Node, Value, redirect
from graphfold.ops.evaluation import MALFORMED
from graphfold.options import Settings
from graphfold.passes.calls import anchor
from graphfold.passes.ends import keep_whole, unread_nodes
from graphfold.passes.protect import pin_nodes
from graphfold.rewrite.analysis import declare_inputs
from graphfold.rewrite.context import Context
from graphfold.rewrite.driver import rewrite
from graphfold.rewrite.needs import DEAD
from graphfold.rewrite.registry import Replacement
from graphfold.rewrite.rewriter import Rewriter

_Rule = Callable[[Node], Replacement]


class Rewriting:
    def __init__(self, job: Job, settings: Settings) -> None:
        self._graph = job.graph
        self.context = Context(job.program, settings, job.journal)

    def run_rules(self, *names: str) -> None:
        """Apply some of the optimizer's rules until none has anything to do."""
        self.context.settings.only = frozenset([*names, "dissolve_no_op"])
        rewrite(self._graph, self.context)

    def alternate(self, names: tuple[str, ...], ops: Container[str], rule: _Rule) -> None:
        """Take turns between the optimizer's rules and one of a transform's own."""
        self.replace_each(ops, rule)
        self.run_rules(*names)
        while self.replace_each(ops, rule):
            self.run_rules(*names)

    def sweep(self) -> Iterator[tuple[Node, Rewriter]]:
        """Each node in order of execution, with its facts up to date."""
        rewriter = Rewriter(self._graph, self.context, lambda _: None)
        nodes = self._graph.sort()
        for node in nodes:
            node.needs = 0
            for value in node.outputs:
                value.needs = 0
        for node in nodes:
            if node.alive:
                rewriter.refresh(node)
                yield node, rewriter

    def replace_each(self, ops: Container[str], rule: _Rule) -> bool:
        """Apply a rule that only a transform has, to these ops. Returns if one changed."""
        edited = False
        for node, rewriter in self.sweep():
            is_sound = node.signature is not None and not node.invalid and not node.needs & DEAD
            if node.op in ops and is_sound and not node.pinned:
                with contextlib.suppress(Refusal):
                    try:
                        found = rule(node)
                    except MALFORMED:
                        continue
                    edited |= found is not None and bool(rewriter.replace(node, found))
        return edited


def unlimited_growth(most: int) -> Settings:
    """Settings under which each edit may add `most` bytes, however many edits there are."""
    settings = Settings()
    settings.max_growth, settings.max_const_size, settings.total_growth = most, most + 1, None
    return settings


@contextlib.contextmanager
def rewriting(job: Job, settings: Settings | None = None) -> Iterator[Rewriting]:
    """Within this, the inputs and outputs keep their names and no input's value is known.

    What the outputs do not need stays too: only some transforms remove that.
    """
    graph, settings = job.graph, settings or Settings()
    job.keep_outputs()
    inputs = job.keep_inputs()
    for node in unread_nodes(graph):
        if not node.kept:
            keep_whole(node)
    for node in graph:
        node.kept |= node.op in PLACEHOLDERS
        node.pinned |= node.op == "NoOp"  # Only those that edits leave behind are dissolved.
    declare_inputs(job.program)
    pin_nodes(graph, settings)
    with hidden(graph, inputs):
        yield Rewriting(job, settings)
    graph.sort()


@contextlib.contextmanager
def hidden(graph: Graph, inputs: list[Value]) -> Iterator[None]:
    """Put a placeholder behind each inner tensor that is fed: even its shape may then differ."""
    masks = []
    for value in inputs:
        value.node.pinned |= value.op not in PLACEHOLDERS
        if value.op not in PLACEHOLDERS and value.dtype.has_values and not value.is_ref:
            mask = graph.add("mask", "PlaceholderWithDefault", [value], shape=ShapeAttr(None))
            mask.kept = mask.pinned = True
            redirect(value, mask.output)
            mask.set_input(0, value)
            masks.append(mask)
    yield
    for mask in masks:
        (value,) = mask.inputs
        redirect(mask.output, value)
        for waiter in list(mask.waiters):
            waiter.remove_control(mask)
            waiter.add_control(anchor(graph, value))
        graph.remove(mask)
