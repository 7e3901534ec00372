"""Try graphs in a child process, and shrink those that fail."""

from collections import Counter
from typing import NamedTuple

from generator import generate
from isolation import Aborted, Child
from rules.comparer import LEVELS, Broken, Unusable, compare
from shrinker import shrink


class Verdict(NamedTuple):
    rules: Counter | None = None  # None if TensorFlow cannot run the original.
    failure: Broken | None = None


def _verdict(source, levels):
    try:
        results = compare(source, levels)
    except Unusable:
        return Verdict()
    except Broken as failure:
        return Verdict(Counter(), Broken(*map(str, failure.args)))
    return Verdict(sum((result.rules for result in results.values()), Counter()))


class Campaign(Child):
    def graph(self, seed):
        """A seed's source, or None if its ops abort TensorFlow."""
        try:
            return self.call(generate, seed)
        except Aborted:
            return None

    def judge(self, source, levels=LEVELS):
        """An abort is graphfold's fault only if the original alone does not cause it."""
        try:
            return self.call(_verdict, source, levels)
        except Aborted:
            if not levels or self.judge(source, ()).rules is None:
                return Verdict()
        if len(levels) == 1:
            return Verdict(Counter(), Broken("an abort or a hang", levels[0], "in the child"))
        verdicts = [self.judge(source, [level]) for level in levels]
        return next((verdict for verdict in verdicts if verdict.failure), verdicts[0])

    def shrunk(self, source, failure):
        """A small graph that fails in the same way, and its failure."""
        way, level, _ = failure.args

        def still_fails(candidate):
            other = self.judge(candidate, [level]).failure
            return other is not None and other.args[0] == way

        small = shrink(source, still_fails)
        return small, self.judge(small, [level]).failure or failure
