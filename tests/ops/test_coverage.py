"""No op is registered without a test."""

import pathlib
import runpy

from graphfold.ir.signatures import signature_of
from graphfold.ops.registry import KERNELS, SHAPES


def test_every_op_is_compared_with_tensorflow():
    covered = {
        op
        for path in pathlib.Path(__file__).parent.glob("test_*.py")
        for test in runpy.run_path(str(path)).values()
        for op in getattr(test, "covers", ())
    }
    assert covered == SHAPES.keys()


def test_every_kernel_has_a_shape_function():
    assert KERNELS.keys() <= SHAPES.keys()


def test_every_op_is_a_standard_one():
    assert [op for op in SHAPES if signature_of(op) is None] == []
