"""How far an output is from the original's."""

from typing import NamedTuple

import numpy as np

from graphfold.ir.dtypes import Array
from graphfold.passes.input_shapes import spell_shape


class Tolerance(NamedTuple):
    """A float passes if it is within `atol + rtol * |original|`."""

    rtol: float
    atol: float | None  # None stands for `rtol` times the output's largest value.


class Difference(NamedTuple):
    problem: str = ""  # Empty if the output passes.
    values: int = 0  # How many of the original's were there to compare. NaN says nothing.
    absolute: float = 0.0
    relative: float = 0.0


def spell_array(array: Array) -> str:
    dtype = "string" if array.dtype == object else array.dtype.name
    return dtype + spell_shape(array.shape)


def compare(expected: Array, got: Array, tolerance: Tolerance) -> Difference:
    if (expected.dtype, expected.shape) != (got.dtype, got.shape):
        return Difference(f"{spell_array(expected)} became {spell_array(got)}")
    expected, got = expected.reshape(-1), got.reshape(-1)
    if expected.dtype == object:
        return Difference(_problem(expected, got, expected != got), expected.size)
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    ours, theirs = expected.astype(wide), got.astype(wide)
    with np.errstate(all="ignore"):
        is_finite, size = np.isfinite(ours), np.abs(ours)
        is_equal = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        error = np.where(is_equal, 0, np.abs(ours - theirs))
        error[np.isnan(error)] = np.inf
        if expected.dtype.kind in "biu":
            wrong = expected != got
        else:
            rtol, atol = tolerance
            floor = rtol * size[is_finite].max(initial=0) if atol is None else atol
            wrong = ~is_equal & ~(is_finite & (error <= floor + rtol * size))
        relative = (error / size)[is_finite & (size > 0)]
    return Difference(
        _problem(expected, got, wrong),
        int((~np.isnan(ours)).sum()),
        float(error.max(initial=0)),
        float(relative.max(initial=0)),
    )


def _problem(expected: Array, got: Array, wrong: Array) -> str:
    if not wrong.any():
        return ""
    first = int(wrong.argmax())
    return (
        f"{int(wrong.sum()):,} of {wrong.size:,} values differ; "
        f"{expected[first]!s:.40} became {got[first]!s:.40}"
    )
