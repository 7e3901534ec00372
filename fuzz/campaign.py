"""Try graphs in a child process, and shrink those that fail."""

import time
from collections import Counter
from typing import NamedTuple

from generator import generate
from isolation import Aborted, Child
from rules.comparer import (
    LEVELS,
    Broken,
    Unusable,
    compare_as_served,
    compare_plainly,
    is_original_served,
)
from rules.notation import Case
from shrinker import shrink

_SECONDS_TO_SHRINK = 25


class Verdict(NamedTuple):
    rules: Counter | None = None  # None if TensorFlow cannot run the original.
    failure: Broken | None = None


def _attempt(check, *arguments):
    """What a check returns, or its failure in a form that can be sent to the parent."""
    try:
        return check(*arguments)
    except Unusable:
        return None
    except Broken as failure:
        return Broken(*map(str, failure.args))


def _serve_results(comparison):
    """Except where a function must run an effect behind a `Switch`: see docs/guarantees.md."""
    for function in Case(comparison.source).graph_def.library.function:
        if function.control_ret and any(node.op == "Switch" for node in function.node_def):
            return
    compare_as_served(comparison)


def _serve_original(comparison):
    return is_original_served(Case(comparison.source), comparison.expected)


class Campaign:
    def __init__(self):
        self._children = {"without oneDNN": Child(), "with oneDNN": Child(onednn=True)}
        self._plain = self._children["without oneDNN"]

    def close(self):
        for child in reversed(self._children.values()):
            child.close()

    def graph(self, seed):
        """A seed's source, or None if its ops abort TensorFlow."""
        try:
            return self._plain.call(generate, seed)
        except Aborted:
            return None

    def judge(self, source, levels=LEVELS, skips_plain=False):
        """An abort is graphfold's fault only if the original alone does not cause it.

        With `skips_plain`, the only default session is one with oneDNN, which fuses more.
        """
        try:
            found = self._plain.call(_attempt, compare_plainly, source, levels)
        except Aborted:
            if not levels or self.judge(source, ()).rules is None:
                return Verdict()
            return self._blame_abort(source, levels, "an abort or a hang")
        if found is None:
            return Verdict()
        if isinstance(found, Broken):
            return Verdict(Counter(), found)
        for kind, child in self._children.items():
            if child is self._plain and skips_plain:
                continue
            try:
                failure = child.call(_attempt, _serve_results, found)
            except Aborted:
                if self._is_served(found, child):
                    return self._blame_abort(source, levels, f"{kind}, an abort or a hang")
            else:
                if failure:
                    way, *rest = failure.args
                    return Verdict(Counter(), Broken(f"{kind}, {way}", *rest))
        return Verdict(sum((result.rules for result in found.results.values()), Counter()))

    def _is_served(self, comparison, child):
        try:
            return child.call(_serve_original, comparison)
        except Aborted:
            return False

    def _blame_abort(self, source, levels, way):
        if len(levels) == 1:
            return Verdict(Counter(), Broken(way, levels[0], "in the child"))
        verdicts = [self.judge(source, [level]) for level in levels]
        return next((verdict for verdict in verdicts if verdict.failure), verdicts[0])

    def shrunk(self, source, failure):
        """A small graph that fails in the same way, and its failure."""
        way, level, _ = failure.args
        deadline = time.monotonic() + _SECONDS_TO_SHRINK

        def still_fails(candidate):
            if time.monotonic() > deadline:
                return False
            other = self.judge(candidate, [level]).failure
            return other is not None and other.args[0] == way

        small = shrink(source, still_fails)
        return small, self.judge(small, [level]).failure or failure
