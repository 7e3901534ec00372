"""No op is registered without a test."""

import pathlib
import runpy
import subprocess
import sys

from graphfold.ir.signatures import signature_of
from graphfold.ops.purity import PURE_OPS
from graphfold.ops.registry import KERNELS, ON_DEMAND, SHAPES, import_all

import_all()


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


def test_the_lists_of_ops_on_demand_are_true():
    """In a fresh process, each module registers just the ops that are listed for it.

    No elementwise kernel comes later than its shape function.
    """
    program = """
import importlib, sys
from graphfold.ops.registry import KERNELS, ON_DEMAND, SHAPES, WHEN_MISSED, import_all
for module in WHEN_MISSED:
    only_shaped = SHAPES.keys() - KERNELS.keys()
    importlib.import_module(module)
    assert not [op for op in only_shaped & KERNELS.keys() if KERNELS[op].elementwise]
assert not sys.modules.keys() & ON_DEMAND.values()
shapes, kernels = set(SHAPES), set(KERNELS)
import_all()
assert not [op for op in shapes - kernels if op in KERNELS and KERNELS[op].elementwise]
print(*(SHAPES.keys() - shapes) | (KERNELS.keys() - kernels))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) == ON_DEMAND.keys()


def test_an_op_is_pure_before_its_kernel_is_imported():
    assert ON_DEMAND.keys() & KERNELS.keys() <= PURE_OPS
