"""Ops that compute: elementwise math, reductions, products, sorting, quantization, strings."""

from graphfold.ops.numeric import (
    arithmetic,
    casts,
    logic,
    ordering,
    products,
    quantization,
    reductions,
    segments,
    strings,
    unary,
)

__all__ = [
    "arithmetic",
    "casts",
    "logic",
    "ordering",
    "products",
    "quantization",
    "reductions",
    "segments",
    "strings",
    "unary",
]
