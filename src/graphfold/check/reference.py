"""What the original gives, on feeds that it accepts."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from graphfold.check import feeds
from graphfold.check.calls import Call, spell
from graphfold.check.child import Child, Failed
from graphfold.check.compare import spell_array
from graphfold.check.feeds import Feed
from graphfold.check.jobs import Setup, Way
from graphfold.check.sides import Side
from graphfold.errors import GraphfoldError, did_you_mean
from graphfold.formats.node_reader import split_port
from graphfold.formats.sources import SAVED_MODEL
from graphfold.ir.dtypes import Array

_SEARCH_SECONDS = 30  # For one feed that the original accepts.


class Trial(NamedTuple):
    call: Call
    feed: Feed

    def describe(self) -> str:
        parts = [
            f"{label} = {array.tolist()!r:.20}"
            if not array.shape
            else f"{label} {spell_array(array)}"
            for label, array in self.feed.items()
        ]
        shown = ", ".join(parts[:6]) + (f" and {len(parts) - 6:,} more" if parts[6:] else "")
        return (f"{self.call.signature}: " if self.call.signature else "") + (shown or "no inputs")


class Reference:
    """Each model runs the same trials in the same order, so that its state takes the same path."""

    def __init__(
        self, child: Child, side: Side, notes: list[str], say: Callable[[str], None]
    ) -> None:
        self._child, self.side, self._notes, self._say = child, side, notes, say
        self._is_partial = False
        self._rejections: list[str] = []
        self._recipes: list[feeds.Recipe] = []
        self.trials: list[Trial] = []
        self.expected: list[list[Array]] = []

    def record(self, calls: list[Call], given_sets: list[dict[str, Any]]) -> None:
        given = _assign(calls, given_sets)
        self._say("loading the original in TensorFlow")
        self._open_original()
        for call, call_sets in zip(calls, given):
            for arrays in call_sets:
                self._record_call(call, arrays)
        if not self.trials:
            raise GraphfoldError(
                f"nothing was compared, since {self.side.model.source.label} rejects every "
                f"generated feed: {self._rejections[0]}. Give inputs that it takes with --feed, "
                "and name its ends with --inputs and --outputs."
            )
        if len(self.trials) == 1:  # Only a second run shows what the first did to a variable.
            self.trials *= 2
        if self._rejections or len(self.expected) < len(self.trials):
            try:
                self.expected = self.run(self.side, Way.PLAIN)
            except Failed:  # It can be run only once.
                self.trials = self.trials[: len(self.expected)]

    def _open_original(self) -> None:
        try:
            self._child.call("open", self._setup(self.side), Way.PLAIN)
        except Failed as failure:
            if self._is_partial or self.side.setup.kind == SAVED_MODEL:
                raise GraphfoldError(
                    f"nothing was compared, since TensorFlow cannot load "
                    f"{self.side.model.source.label}: {failure}."
                ) from None
            self._is_partial = True
            self._open_original()
            self._notes.append(f"Only what the outputs need was loaded. The rest fails: {failure}.")

    def _setup(self, side: Side) -> Setup:
        return side.part if self._is_partial else side.setup

    def _record_call(self, call: Call, given: Feed) -> None:
        generated = [port for port in call.inputs if port.label not in given]
        start, first_rejection = len(self.trials), len(self._rejections)
        self._recipes = feeds.recipes(call.inputs)
        is_open = any(not (given and port.has_default) for port in generated)
        rounds = feeds.ROUNDS if is_open else 1
        for turn in range(rounds):
            if not self._search(call, given, turn) and turn and len(self.trials) == start:
                break
        found = self.trials[start:]
        if not found and given:
            raise GraphfoldError(
                f"--feed: {self.side.model.source.label} rejects this feed: "
                f"{self._rejections[first_rejection]}. Give one that it takes."
            )
        name = f"the signature {call.signature!r}" if call.signature else "the original"
        if len(found) < rounds:
            self._notes.append(
                f"Of {rounds} kinds of generated feed, {name} took {len(found)}: "
                f"{self._rejections[-1]}. --feed gives it others."
            )
        fixed = [
            port.label
            for port in generated
            if found and not given and (port.shape is not None and None in port.shape)
            if len({trial.feed[port.label].shape for trial in found if port.label in trial.feed})
            < 2
        ]
        if fixed:
            self._notes.append(f"Tried at one size only: {spell(fixed)}. --feed gives others.")

    def _search(self, call: Call, given: Feed, turn: int) -> bool:
        deadline = time.monotonic() + _SEARCH_SECONDS
        reasons = []
        for recipe, feed in feeds.candidates(call.inputs, given, turn, self._recipes):
            self._say(f"running the original on feed {len(self.trials) + 1}")
            try:
                self.expected.append(self._child.call("run", self.side.step(call, feed, Way.PLAIN)))
            except Failed as failure:
                reasons.append(str(failure))
                if not self._child.is_running:
                    self._open_original()
                if failure.is_timeout or time.monotonic() > deadline:
                    break
            else:
                self.trials.append(Trial(call, feed))
                self._recipes = [recipe, *self._recipes]  # It is likely to work again.
                self._rejections += reasons
                return True
        # Where sizes were the trouble, the reasons differ. One that comes up again is the real one.
        reasons = reasons or ["its inputs are too large to generate"]
        self._rejections.append(max(reasons, key=reasons.count))
        return False

    def run(self, side: Side, way: Way) -> list[list[Array]]:
        """Load a model anew, and run every trial. Raises `Failed`."""
        self._child.call("open", self._setup(side), way)
        return [self._child.call("run", side.step(*trial, way)) for trial in self.trials]


def _assign(calls: list[Call], given_sets: list[dict[str, Any]]) -> list[list[Feed]]:
    """For each call, the user's sets of arrays, by the labels of its inputs."""
    spellings = [
        {name: port for port in call.inputs for name in _spellings(port)} for call in calls
    ]
    known = [name for ports in spellings for name in ports]
    for name in [name for arrays in given_sets for name in arrays if name not in known]:
        labels = list(dict.fromkeys(port.label for call in calls for port in call.inputs))
        raise GraphfoldError(
            f"--feed: {name!r} is no input."
            + (did_you_mean(name, labels) or f" The inputs are {spell(labels) or 'none'}.")
        )
    return [
        [
            {
                ports[name].label: feeds.fit(ports[name], value)
                for name, value in arrays.items()
                if name in ports
            }
            for arrays in given_sets or [{}]
        ]
        for ports in spellings
    ]


def _spellings(port: feeds.Input) -> list[str]:
    node, index = split_port(port.tensor)
    return [port.tensor, *([] if index else [node]), port.label]
