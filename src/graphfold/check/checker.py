"""Tell whether a model gives what the original does."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from graphfold.check.calls import plan_calls, spell
from graphfold.check.child import Child, Failed
from graphfold.check.compare import Difference, Tolerance, compare, spell_array
from graphfold.check.feeds import read_feeds
from graphfold.check.jobs import Way
from graphfold.check.reference import Reference
from graphfold.check.sides import Missing, Plan, Side, is_random
from graphfold.errors import GraphfoldError
from graphfold.formats.sources import SAVED_MODEL
from graphfold.inspection.model import Model
from graphfold.inspection.reach import running
from graphfold.ir.dtypes import Array
from graphfold.options import Math
from graphfold.report.data import Report
from graphfold.request import Request

_RTOLS = {"bfloat16": 1e-1, "float16": 1e-2}  # For a model that computes in such a type.
_RTOL = 1e-4
# How often the original is run again to see whether an output varies. A coin may fall alike.
_REPEATS, _REPEATS_IF_RANDOM = 2, 20
_STATES = ("different", "random", "same", "empty", "not run")
Place = tuple[int, int]  # A trial, and an output of it.


class Options(NamedTuple):
    feeds: list[dict[str, Any]]
    rtol: float | None
    atol: float | None


def parse_options(feed: Any, rtol: Any, atol: Any) -> Options:
    return Options(read_feeds(feed), _tolerance(rtol, "--rtol"), _tolerance(atol, "--atol"))


class Outcome(NamedTuple):
    way: Way
    problem: str  # Empty if the model passes.
    differences: dict[Place, Difference]  # Empty if it did not run.


def _tolerance(value: Any, flag: str) -> float | None:
    try:
        if value is None or 0 <= float(value) < math.inf:
            return None if value is None else float(value)
    except (TypeError, ValueError):
        pass
    raise GraphfoldError(f"{flag}: cannot use {value!r}. Give a number from 0 up, such as 1e-4.")


class Checker:
    """Runs the original once, and then any number of models against it."""

    def __init__(
        self,
        child: Child,
        original: Model,
        other: Model,
        request: Request,
        options: Options,
        folder: str,
        say: Callable[[str], None],
    ) -> None:
        self.notes: list[str] = []
        calls = plan_calls(original, other, request, self.notes)
        self._plan, self._say = Plan(original, other.source.kind, calls, request, folder), say
        if not any(call.outputs for call in calls):
            raise GraphfoldError(
                " ".join(["nothing can be compared: no output has a value to fetch.", *self.notes])
                + " Name tensors with --outputs."
            )
        side = Side(original, self._plan)
        if len(original.all_tags) > 1 and request.tags is None:
            tags = ",".join(original.tags)
            self.notes.append(f"Only the graph tagged {tags!r} was run. --tags chooses another.")
        if side.setup.variables and not request.checkpoint:
            self.notes.append("The variables were given made-up values, the same in both models.")
        self._reference = Reference(child, side, self.notes, say)
        self._reference.record(calls, options.feeds)
        self._is_random = not side.needed.isdisjoint(running(original.program, is_random))
        self._repeats_left = _REPEATS_IF_RANDOM if self._is_random else _REPEATS
        self._varying: dict[Place, bool] = {}  # Each with whether its shape varies too.
        rounding = max(
            (
                rtol
                for name, rtol in _RTOLS.items()
                if side.needed.intersection(running(original.program, _computes_in(name)))
            ),
            default=_RTOL,
        )
        usual = 0.0 if request.math is Math.EXACT else rounding
        self.tolerance = Tolerance(usual if options.rtol is None else options.rtol, options.atol)
        # TensorFlow's own optimizers round as they please.
        self._loose = [self.tolerance, Tolerance(rounding, None)]

    def check(self, model: Model) -> tuple[Report, Way]:
        """The findings, and the way of running the model that shows a fault, if any does."""
        ways = [Way.PLAIN, Way.DEFAULT]
        if model.source.kind == self._plan.original.source.kind == SAVED_MODEL:
            ways += [Way.LOADER] * all(call.signature for call in self._plan.calls)
        outcomes: list[Outcome] = []
        for way in ways:
            self._say(f"running the result with {way.value}")
            outcome = self.try_model(model, way)
            if outcome.problem and way is not Way.PLAIN:
                own = self._try(self._reference.side, way)
                # Wrong values in the original do not excuse a result that does not even run.
                if own.problem and (outcome.differences or not own.differences):
                    self.notes.append(
                        f"Not checked with {way.value}, where the original goes wrong too: "
                        f"{own.problem}."
                    )
                    continue
            outcomes.append(outcome)
            if outcome.problem:
                break
        return self._findings(outcomes), outcomes[-1].way

    def try_model(self, model: Model, way: Way) -> Outcome:
        try:
            return self._try(Side(model, self._plan), way)
        except Missing as missing:
            return Outcome(way, str(missing), {})

    def _try(self, side: Side, way: Way) -> Outcome:
        try:
            results = self._reference.run(side, way)
        except Failed as failure:
            return Outcome(way, f"it fails to run: {failure}", {})
        differences = self._compare(results, way)
        self._find_varying({place for place, found in differences.items() if found.problem})
        for (trial, output), is_ragged in self._varying.items():
            expected, got = self._reference.expected[trial][output], results[trial][output]
            is_alike = is_ragged or expected.shape == got.shape
            if expected.dtype == got.dtype and is_alike:
                del differences[trial, output]
        for (trial, output), difference in differences.items():
            if difference.problem:
                culprit = self._reference.trials[trial]
                label = list(culprit.call.outputs)[output]
                problem = f"in {label!r}, {difference.problem} (fed {culprit.describe()})"
                return Outcome(way, problem, differences)
        return Outcome(way, "", differences)

    def _compare(self, results: list[list[Array]], way: Way) -> dict[Place, Difference]:
        differences = {}
        for trial, arrays in enumerate(zip(self._reference.expected, results)):
            for output, pair in enumerate(zip(*arrays)):
                for tolerance in [self.tolerance] if way is Way.PLAIN else self._loose:
                    differences[trial, output] = compare(*pair, tolerance)
                    if not differences[trial, output].problem:
                        break
        return differences

    def _find_varying(self, suspects: set[Place]) -> None:
        """Run the original again while it may yet turn out to disagree with itself there."""
        while self._repeats_left and suspects - self._varying.keys():
            self._repeats_left -= 1
            self._say("running the original again, to see whether it is random")
            try:
                again = self._reference.run(self._reference.side, Way.PLAIN)
            except Failed:
                continue
            for (trial, output), difference in self._compare(again, Way.PLAIN).items():
                if difference.problem:
                    arrays = self._reference.expected[trial][output], again[trial][output]
                    is_ragged = spell_array(arrays[0]) != spell_array(arrays[1])
                    self._varying[trial, output] = is_ragged or self._varying.get(
                        (trial, output), False
                    )

    def _findings(self, outcomes: list[Outcome]) -> Report:
        last = outcomes[-1]
        shown = last if last.problem and last.differences else outcomes[0]
        outputs = self._outputs(shown.differences)
        trials = Counter(trial.describe() for trial in self._reference.trials)
        states = {state: [o["name"] for o in outputs if o["status"] == state] for state in _STATES}
        if last.problem:
            place = "" if last.way is Way.PLAIN else f" with {last.way.value}"
            verdict, message = "different", f"Mismatch{place}: {last.problem}."
        elif states["random"]:
            verdict, message = "random", self._random_message(states["random"])
        elif states["same"]:
            verdict, message = "same", "The results match"
            skipped = len(states["empty"]) + len(states["not run"])
            message += (
                f", but {skipped:,} of {len(outputs):,} outputs were not compared."
                if skipped
                else "."
            )
        else:
            raise GraphfoldError(
                "nothing was compared, since on these feeds the original's outputs are empty or "
                "NaN. Give real inputs with --feed."
            )
        notes = list(self.notes)
        if states["empty"] and shown.differences:
            notes.append(f"Always empty or NaN: {spell(states['empty'])}. --feed may change that.")
        return {
            "verdict": verdict,
            "message": message,
            "rtol": self.tolerance.rtol,
            "atol": self.tolerance.atol,
            "feeds": [text + f" ({count} runs)" * (count > 1) for text, count in trials.items()],
            "sessions": [outcome.way.name.lower() for outcome in outcomes],
            "outputs": outputs if shown.differences or not last.problem else [],
            "notes": notes,
            "culprits": [],
        }

    def _random_message(self, names: list[str]) -> str:
        cause = "is random" if self._is_random else "does not repeat itself"
        advice = " To compare every value, list the random op in --inputs." * self._is_random
        return (
            f"The original {cause}: {spell(names)} changed from run to run, and there only types "
            f"and shapes were compared. No mismatch was found.{advice}"
        )

    def _outputs(self, differences: dict[Place, Difference]) -> list[Report]:
        columns: dict[tuple[str, str], list[Difference | None]] = {
            (call.signature, label): [] for call in self._plan.calls for label in call.outputs
        }
        for trial, (call, _) in enumerate(self._reference.trials):
            for output, label in enumerate(call.outputs):
                found = differences.get((trial, output))
                columns[call.signature, label].append(found)
        return [_output(*key, column) for key, column in columns.items()]


def _output(signature: str, name: str, column: list[Difference | None]) -> Report:
    """`column` has None for each trial in which the output is random."""
    found = [difference for difference in column if difference is not None]
    values = sum(difference.values for difference in found)
    holds = (
        any(d.problem for d in found),
        len(found) < len(column),
        values > 0,
        bool(column),
        True,
    )
    errors = [
        max((getattr(d, key) for d in found), default=0.0) for key in ("absolute", "relative")
    ]
    absolute, relative = (error if values and error < math.inf else None for error in errors)
    return {
        "signature": signature,
        "name": name,
        "status": _STATES[holds.index(True)],
        "values": values,
        "max_abs_error": absolute,
        "max_rel_error": relative,
    }


def _computes_in(dtype: str) -> Callable[[Any], bool]:
    """Weights that are only stored in a short type are not rounded again."""
    return lambda node: (
        node.op not in ("Const", "Identity")
        and any(value.dtype.name == dtype for value in node.outputs)
    )
