"""Optimize a case at each math level, and hold the results to the promise in TensorFlow."""

import os
import re
import traceback
from collections import Counter
from typing import NamedTuple

import ml_dtypes
import numpy as np
import tensorflow as tf
from rules import rounding
from rules.notation import SIZES, Case
from rules.running import Session, Trial, trials

import graphfold
import graphfold.conversions.run  # Registers the rules and the passes.
from graphfold.targets import runs_for

# What oneDNN says of an empty pool, an empty filter, and an `Einsum` that pairs 0 with a size.
_EMPTY_IN_ONEDNN = "for a pooling forward|filter must not have zero|lhs mismatch rhs shape: 0 vs"
LEVELS = ("exact", "default", "fast")
# With these, an infinite input that the original turns into NaN may stay infinite.
_MERGING = {"merge_parallel_layers", "merge_layers_in_a_row"}
# With these, a value that overflowed float16 on the way may stay finite.
_MERGING |= {"layer_into_float32", "activation_before_cast"}


class Unusable(Exception):
    """TensorFlow runs the original on no feed."""


class Broken(AssertionError):
    """graphfold broke its promise. The arguments are the way in which, the level and details."""

    def __str__(self):
        return "{} at --math {}: {}".format(*self.args)


class Optimized(NamedTuple):
    serialized: bytes
    rules: Counter
    ops: dict
    refusals: list


class Comparison(NamedTuple):
    """All that another process needs to run the results again."""

    source: str
    expected: list  # Each trial, with the original's outcome when TensorFlow's optimizers are off.
    results: dict  # By level.

    def distinct(self):
        """Each different result, with the levels that give it."""
        found = {}
        for level, result in self.results.items():
            found.setdefault(result.serialized, []).append(level)
        return found


def compare(source, levels=LEVELS):
    """Each level's result. Raises `Broken`, or `Unusable`."""
    comparison = compare_plainly(source, levels)
    compare_as_served(comparison)
    return comparison.results


def compare_plainly(source, levels=LEVELS):
    """With TensorFlow's optimizers off."""
    with np.errstate(all="ignore"):
        case, original, expected = _reference(source)
        results = {level: optimize(case, original, level) for level in levels}
        comparison = Comparison(source, expected, results)
        # Equal results are run once, at the strictest level, and optimized again at the boldest.
        for serialized, alike in comparison.distinct().items():
            is_merged = alike[0] == "default" and _MERGING & results["default"].rules.keys()
            level = "default" if alike[0] == "exact" and _has_unordered_sum(case) else alike[0]
            _check_values(case, serialized, "fast" if is_merged else level, expected)
            _check_second_pass(case, results[alike[-1]], alike[-1])
    return comparison


def _has_unordered_sum(case):
    """`AddN` starts with the first input whose buffer is free, which another reader decides."""
    bodies = [function.node_def for function in case.graph_def.library.function]
    for nodes in [case.graph_def.node, *bodies]:
        reads = Counter(name for node in nodes for name in node.input)
        sums = [node for node in nodes if node.op == "AddN" and node.attr["N"].i > 2]
        if any(reads[name] > list(node.input).count(name) for node in sums for name in node.input):
            return True
    return False


def compare_as_served(comparison):
    """In a default session, each result must be right if the original is."""
    case = Case(comparison.source)
    if not runs_for(case.flags.get("target"), "fusion_barrier"):
        return  # Such a result is not for TensorFlow, as docs/targets.md says.
    for serialized, alike in comparison.distinct().items():
        faults = served_faults(case, serialized, comparison.expected)
        if faults and is_original_served(case, comparison.expected):
            way, details = faults[min(faults)]
            raise Broken(f"in a default session, {way}", alike[0], details)


def is_original_served(case, expected):
    """Whether the original is right in a default session, whichever outputs are fetched.

    A node that one of Grappler's passes fails on hides that pass's faults in all the others.
    """
    original = case.graph_def.SerializeToString()
    if served_faults(case, original, expected):
        return False
    alone = [Trial(t.feeds, [one]) for t, _ in expected if len(t.fetches) > 1 for one in t.fetches]
    with Session(original) as session:
        expected = [(trial, session.outcome(case, trial)) for trial in alone]
    return not served_faults(case, original, expected)


def served_faults(case, serialized, expected):
    """By trial. TensorFlow's optimizers round as they like, and ignore NaN and infinity."""
    faults = {}
    with np.errstate(all="ignore"), Session(serialized, optimizers=True) as session:
        for index, (trial, wanted) in enumerate(expected):
            if _has_nan(trial) or (isinstance(wanted, Exception) and not _is_check(wanted)):
                continue
            if _is_empty_window_in_onednn(case, trial, wanted):
                continue
            got = session.outcome(case, trial)
            if isinstance(got, Exception) and _is_outside_the_promise(case, str(got)):
                continue
            if way := _unexcused_fault(case, trial, got, wanted, "fast"):
                faults[index] = way, _details(got, wanted, trial)
    return faults


def _is_outside_the_promise(case, error):
    """docs/guarantees.md assumes that a convolution of unknown channels has no groups."""
    images = [shape for _, shape in case.placeholders.values() if len(shape) == 4]
    if "does not support grouped convolutions" in error:
        return any(shape[-1] in SIZES for shape in images)
    return bool(re.search(_EMPTY_IN_ONEDNN, error))


def _is_empty_window_in_onednn(case, trial, wanted):
    """oneDNN's convolutions and pools fail on empty tensors, or give another shape."""
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "1" or not re.search("Conv|Pool", case.source):
        return False
    results = [] if isinstance(wanted, Exception) else wanted
    return any(array.ndim >= 3 and not array.size for array in [*trial.feeds.values(), *results])


def _has_nan(trial):
    return any(feed.dtype.kind != "O" and np.any(feed != feed) for feed in trial.feeds.values())


def _reference(source):
    try:
        case = Case(source)
        original = case.graph_def.SerializeToString()
        with Session(original) as session:
            chosen = trials(case, session, np.random.default_rng(len(case.placeholders)))
            expected = [(trial, session.outcome(case, trial)) for trial in chosen]
    except Exception as error:
        raise Unusable(error) from error
    errors = [outcome for _, outcome in expected if isinstance(outcome, Exception)]
    if len(errors) == len(expected):
        raise Unusable(*errors[:1])
    return case, original, expected


def optimize(case, serialized, level):
    inputs = [*case.placeholders, *case.cuts] if case.cuts else None
    outputs = [*case.outputs, *case.initializers, *case.states]
    try:
        result = graphfold.optimize(
            serialized, outputs=outputs, inputs=inputs, math=level, **case.flags
        )
        report, optimized = result.summary, result.graph
    except Exception:
        raise Broken("crash", level, traceback.format_exc(-4)) from None
    if any("settle" in warning for warning in report["warnings"]):
        raise Broken("a rule failed", level, report["warnings"])
    return Optimized(
        optimized, Counter(report["rules"]), report["after"]["ops"], report["refusals"]
    )


def _check_second_pass(case, first, level):
    if any("used up" in refusal["reason"] for refusal in first.refusals):
        return  # A second pass has fresh room to grow.
    if case.flags.get("exclude_op") == "Const":
        return  # It would also exclude the constants that the first one made.
    second = optimize(case, first.serialized, level)
    if second.ops != first.ops or (second.rules and second.serialized != first.serialized):
        raise Broken("a second pass finds more", level, dict(second.rules))


def _check_values(case, serialized, level, expected):
    try:
        session = Session(serialized)
    except (tf.errors.OpError, ValueError) as error:
        raise Broken("the result does not load", level, error) from None
    with session:
        for trial, wanted in expected:
            # Of the feeds that the original rejects, only those that a check stops are promised.
            if isinstance(wanted, Exception) and not _is_check(wanted):
                continue
            got = session.outcome(case, trial)
            if fault := _unexcused_fault(case, trial, got, wanted, level):
                raise Broken(fault, level, _details(got, wanted, trial))


def _details(got, wanted, trial):
    """The outputs that differ, and the feed."""
    if not isinstance(got, Exception) and not isinstance(wanted, Exception):
        pairs = enumerate(zip(got, wanted))
        differing = {i: (a, b) for i, (a, b) in pairs if a.shape != b.shape or np.any(a != b)}
        if differing:
            got, wanted = ({i: pair[side] for i, pair in differing.items()} for side in (0, 1))
    with np.printoptions(threshold=24, edgeitems=2):
        return f"{got}\nwanted {wanted}\nfor {trial}"


def _unexcused_fault(case, trial, got, wanted, level):
    fault = _fault(case, trial, got, wanted, level)
    if fault == "wrong values" and rounding.shows_bits_of_nan(case, trial):
        return None  # At every level, a NaN may become another NaN.
    may_be_excused = fault and level == "fast" and not _is_check(wanted)
    return None if may_be_excused and rounding.meets_nan_or_infinity(case, trial) else fault


def _is_check(outcome):
    return isinstance(outcome, Exception) and "assertion failed" in outcome.message


def _fault(case, trial, got, wanted, level):
    if isinstance(wanted, Exception):
        if isinstance(got, Exception):
            return None
        is_excused = level != "exact" and rounding.rounding_decides_failure(case, trial)
        return None if is_excused else "an assertion is lost"
    if isinstance(got, Exception):
        fault = "the result fails"
    elif [(a.dtype, a.shape) for a in got] != [(a.dtype, a.shape) for a in wanted]:
        fault = "wrong type or shape"
    elif level == "exact":
        fault = None if all(map(_same_bits, got, wanted)) else "wrong values"
    else:
        fault = None if _within(got, wanted, map(rounding.last_places, wanted)) else "wrong values"
    if fault is None or level == "exact":
        return fault
    leeway = rounding.leeway(case, trial, wanted)
    return (
        None
        if leeway is None or (fault == "wrong values" and _within(got, wanted, leeway))
        else fault
    )


def _within(got, wanted, leeway):
    return all((rounding.distance(a, b) <= most).all() for a, b, most in zip(got, wanted, leeway))


def _same_bits(got, wanted):
    """Any NaN is like any other, and a denormal is like a zero."""
    if wanted.dtype.kind in "biuOS":
        return np.array_equal(got, wanted)
    if wanted.dtype.kind == "c":
        return _same_bits(got.real, wanted.real) and _same_bits(got.imag, wanted.imag)
    if got.tobytes() == wanted.tobytes():
        return True
    tiny = float(ml_dtypes.finfo(wanted.dtype).tiny)
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    same = (got == wanted) & (np.signbit(got) == np.signbit(wanted))
    denormal = (np.maximum(np.abs(got), np.abs(wanted)) < tiny) & (got != wanted)
    return (same | denormal | np.isnan(got) & np.isnan(wanted)).all()
