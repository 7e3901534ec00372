"""Every rule on its examples, checked in TensorFlow."""

import ast
import os
import subprocess
import sys

import pytest
import tensorflow as tf
from rules.catalogue import EXAMPLES
from rules.comparer import Unusable, compare
from rules.notation import Case
from rules.rendering import render
from rules.variants import variants

from graphfold.rewrite.registry import RULES, STEPS

POSITIVE = [example for example in EXAMPLES if example.after not in ("stays", "holds")]
NEGATIVE = [example for example in EXAMPLES if example.after == "stays"]
HAZARDS = [example for example in EXAMPLES if example.after == "holds"]


def each(examples):
    names = [f"{example.rule}-{example.place}" for example in examples]
    return pytest.mark.parametrize("example", examples, ids=names)


@pytest.mark.parametrize("examples", [POSITIVE, NEGATIVE], ids=["positive", "negative"])
def test_every_rule_has_examples(examples):
    assert {example.rule for example in examples} == {*RULES, *STEPS}


@each(POSITIVE)
def test_rewrites(example):
    result = compare(example.source)[example.level]
    assert result.rules[example.rule]
    if example.after.startswith("{"):
        counts = ast.literal_eval(example.after)
        assert {op: result.ops.get(op, 0) for op in counts} == counts
    else:
        got = tf.compat.v1.GraphDef.FromString(result.serialized)
        wanted = Case(f"{example.inputs}\n{example.after}")
        assert render(got, Case(example.source).outputs) == render(wanted.graph_def, wanted.outputs)


@each(NEGATIVE)
def test_leaves(example):
    assert not compare(example.source)[example.level].rules[example.rule]


@each(HAZARDS)
def test_hazard(example):
    compare(example.source)


def test_hazards_of_onednn(pytestconfig):
    """TensorFlow reads the switch once, so this takes a process of its own."""
    command = [sys.executable, "-m", "pytest", "-q", f"{__file__}::test_hazard", "-k", "onednn.txt"]
    environment = {**os.environ, "TF_ENABLE_ONEDNN_OPTS": "1"}
    subprocess.run(command, env=environment, cwd=pytestconfig.rootpath, check=True)


@each(POSITIVE)
def test_stays_right_in_other_surroundings(example):
    for name, source in variants(example.source).items():
        try:
            compare(source, [example.level])
        except (AssertionError, Unusable) as error:
            error.add_note(f"With {name}:\n{source}")
            raise
