"""Ops that move, select or create elements without computing with them."""

from graphfold.ops.arrays import (
    blocks,
    copying,
    creating,
    gathering,
    joining,
    measuring,
    padding,
    reordering,
    reshaping,
    scattering,
    slicing,
)

__all__ = [
    "blocks",
    "copying",
    "creating",
    "gathering",
    "joining",
    "measuring",
    "padding",
    "reordering",
    "reshaping",
    "scattering",
    "slicing",
]
