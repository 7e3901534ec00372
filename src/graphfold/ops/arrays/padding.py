"""Ops that add a border."""

from collections.abc import Sequence

import numpy as np

from graphfold.ir import dtypes
from graphfold.ir.dims import Dim, LooseShape
from graphfold.ir.dtypes import Array
from graphfold.ir.graph import Node, Value
from graphfold.ops.arrays.facts import (
    checked_kernel,
    indexed,
    moved,
    plus,
    ranked,
    require,
    require_allocatable,
    require_rank,
    result_shape,
    same_dim,
)
from graphfold.ops.registry import Inferred, shape

Margin = tuple[Dim | None, Dim | None]


def margins(value: Value, count: int) -> list[Margin]:
    """The rows of a matrix that holds, for `count` axes, the amounts before and after."""
    rows, columns = ranked(value, 2)
    same_dim(rows, count)
    same_dim(columns, 2)
    flat = value.dims()
    pack = value.made_by("Pack")
    if flat is None and pack is not None and pack.attr("axis") == 0:
        flat = tuple(dim for row in pack.inputs for dim in row.dims() or (None, None))
    if flat is None or len(flat) != 2 * count:
        return [(None, None)] * count
    require(not any(isinstance(dim, int) and dim < 0 for dim in flat), "a margin is negative")
    return list(zip(flat[::2], flat[1::2]))


def _padded(node: Node) -> LooseShape | None:
    data, amounts = node.inputs[:2]
    rank = ranked(amounts, 2)[0] if data.shape is None else len(data.shape)
    if not isinstance(rank, int) or rank > 255:
        return None
    result = tuple(
        plus(dim, *pair) for dim, pair in zip(ranked(data, rank), margins(amounts, rank))
    )
    require_allocatable(result)
    return result


@shape("Pad")
def pad_shape(node: Node) -> Inferred:
    data, result = node.inputs[0], _padded(node)
    fill = None if data.dtype is dtypes.STRING else data.uniform()
    if fill is None or any(fill.tobytes()):
        return result
    return moved(node, (data,), result)


@shape("PadV2")
def pad_v2_shape(node: Node) -> Inferred:
    data, _, border = node.inputs
    require_rank(border, 0)
    return moved(node, (data, border), _padded(node))


def bordered(data: Array, amounts: Sequence[Sequence[int]], border: Array | None = None) -> Array:
    """`data` within a border, which is of zeros or empty strings unless it is given."""
    if border is None:
        border = np.array(b"", object) if data.dtype.kind == "O" else np.zeros((), data.dtype)
    result = np.full([size + sum(pair) for size, pair in zip(data.shape, amounts)], border)
    inside = [slice(before, before + size) for size, (before, _) in zip(data.shape, amounts)]
    indexed(result, *inside)[...] = data
    return result


@checked_kernel("Pad", "PadV2")
def pad(node: Node, data: Array, amounts: Array, border: Array | None = None) -> Array:
    return bordered(data, amounts.tolist(), border)


@shape("MirrorPad")
def mirror_pad_shape(node: Node) -> Inferred:
    data, amounts = node.inputs
    edge = {b"REFLECT": 1, b"SYMMETRIC": 0}[node.attr("mode")]
    if data.shape is not None:
        for dim, pair in zip(data.shape, margins(amounts, len(data.shape))):
            for amount in pair:
                if isinstance(dim, int) and isinstance(amount, int):
                    require(amount <= dim - edge, "a margin is wider than what it mirrors")
    return moved(node, (data,), _padded(node))


@checked_kernel("MirrorPad")
def mirror_pad(node: Node, data: Array, amounts: Array) -> Array:
    if data.shape == result_shape(node):
        return data
    result: Array = np.pad(data, amounts.tolist(), node.attr("mode").decode().lower())
    return result
