"""Run every rule and step on a program until none has anything to do."""

import contextlib
import gc
from collections.abc import Iterator

import numpy as np

import graphfold.rules  # noqa: F401 (registers the rules)
from graphfold.errors import GraphfoldError, did_you_mean
from graphfold.ir.graph import Graph
from graphfold.ir.program import Program
from graphfold.ops.effects import Effects
from graphfold.options import Settings
from graphfold.passes import finish, inline, protect, specialize, trim
from graphfold.passes.calls import CallGraph
from graphfold.rewrite.context import Context
from graphfold.rewrite.driver import rewrite
from graphfold.rewrite.journal import Journal
from graphfold.rewrite.registry import RULES, STEPS

_MOST_ROUNDS = 200  # A round carries facts out through one level of nested functions.


@contextlib.contextmanager
def computing() -> Iterator[None]:
    """Overflow is no error in TensorFlow, and a graph is all cycles, with nothing to collect."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        if was_enabled:
            gc.enable()


def check_rule_names(names: tuple[str, ...]) -> None:
    for name in names:
        if name not in RULES and name not in STEPS:
            raise GraphfoldError(
                f"--skip: there is no rule {name!r}."
                + (did_you_mean(name, [*RULES, *STEPS]) or " The manual's rules.md lists them.")
            )


def optimize_program(program: Program, settings: Settings, journal: Journal) -> None:
    """Optimize for the nodes that are `kept` and the functions that are `pinned`."""
    protect.check_exclusions(program, settings, journal)
    journal.unneeded += program.graph.prune()
    context = Context(program, settings, journal)
    protect.pin_nodes(program.graph, settings)
    pending = {program.graph}
    for function in CallGraph(program).callers_first:
        if not function.is_template:
            protect.await_side_effects(function.body, context.effects)
            protect.pin_nodes(function.body.graph, settings)
            function.body.graph.prune()
            pending.add(function.body.graph)
    if context.effects.assigns_resources:
        for node in program.graph:
            if node.op == "VarHandleOp" and node.outputs:  # An assignment may resize it.
                node.output.declared = None
    for _ in range(_MOST_ROUNDS):
        pending = _round(context, pending)
        if not pending:
            break
    journal.function = ""
    if settings.runs("unused_functions"):
        trim.unused_functions(context)
    if settings.runs("name_outputs"):
        finish.name_outputs(program.graph, journal)
    for graph in [program.graph, *(f.body.graph for f in program.reachable_functions())]:
        finish.hide_failures(graph)


def _round(context: Context, pending: set[Graph]) -> set[Graph]:
    """Rewrite the graphs that may have work, from the outside in. Returns those that then may."""
    program, settings, journal = context.program, context.settings, context.journal
    if program.functions and settings.runs("inline_calls"):
        pending |= inline.inline_calls(CallGraph(program), context)
    start = len(journal.edits)
    if program.graph in pending:
        _rewrite(program.graph, context)
    calls = CallGraph(program)
    for function in calls.callers_first:
        if function.is_template:
            continue
        graph = function.body.graph
        journal.function = graph.name
        has_news = specialize.pass_shapes_in(function, calls, context)
        if settings.runs("pass_constants"):
            has_news |= specialize.pass_constants(function, calls, context)
        if has_news or graph in pending:
            before = len(journal.edits)
            _rewrite(graph, context)
            # A branch may have gone, or become a call: the later functions' sites have changed.
            if len(journal.edits) > before and any(s.graph is graph for s in calls.all_sites):
                calls = CallGraph(program)

    edited = len(journal.edits) > start
    pending = specialize.pass_shapes_out(calls, context)
    if settings.runs("unused_ends") and not settings.trainable:
        pending |= trim.unused_ends(calls, context)
    if edited and (program.functions or context.effects.any_visible):
        old, context.effects = context.effects, Effects(program)
        if context.effects.state() != old.state():
            pending |= {program.graph, *(f.body.graph for f in calls.callers_first)}
        pending |= {site.graph for site in calls.all_sites}
    return pending


def _rewrite(graph: Graph, context: Context) -> None:
    context.journal.function = graph.name
    rewrite(graph, context)
