"""Ops that have a shape function and no kernel: layers, inputs and state."""

from graphfold.ops.network import (
    containers,
    images,
    layers,
    quantized,
    records,
    sampling,
    variables,
    windows,
)

__all__ = [
    "containers",
    "images",
    "layers",
    "quantized",
    "records",
    "sampling",
    "variables",
    "windows",
]
