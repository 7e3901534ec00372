"""Ops that put elements in another order."""

import numpy as np

from graphfold.ir import dims
from graphfold.ir.dims import LooseShape
from graphfold.ir.dtypes import Array
from graphfold.ir.graph import Node
from graphfold.ops.arrays.facts import (
    axis_in,
    checked_kernel,
    elements_of,
    moved,
    ranked,
    require,
    same_dim,
    same_shape,
    unknown,
    vector,
)
from graphfold.ops.registry import Fact, Inferred, shape


@shape("Transpose", "ConjugateTranspose")
def transpose_shape(node: Node) -> Inferred:
    data, order = node.inputs[0], vector(node.inputs[1])
    result = unknown(data.rank)
    if order is not None:
        source = ranked(data, len(order))
        axes = [axis_in(axis, len(order)) if isinstance(axis, int) else None for axis in order]
        known = [axis for axis in axes if axis is not None]
        require(len(set(known)) == len(known), "its axes are no permutation")
        result = tuple([None if axis is None else source[axis] for axis in axes])
    if node.op == "ConjugateTranspose" and data.dtype.is_complex:
        return result
    return moved(node, (data,), result, elements_of(data))


@checked_kernel("Transpose", "ConjugateTranspose")
def transpose(node: Node, data: Array, order: Array) -> Array:
    result = data.transpose(order.tolist())
    conjugates = node.op == "ConjugateTranspose" and data.dtype.kind == "c"
    return result.conj() if conjugates else result


@shape("InvertPermutation")
def invert_permutation_shape(node: Node) -> LooseShape:
    return ranked(node.inputs[0], 1)


@checked_kernel("InvertPermutation")
def invert_permutation(node: Node, order: Array) -> Array:
    inverse = np.argsort(order)
    require(np.array_equal(order[inverse], np.arange(order.size)), "its input is no permutation")
    return inverse


@shape("Reverse")
def reverse_shape(node: Node) -> Fact:
    data, flags = node.inputs
    if data.shape:
        same_shape((flags.shape, (len(data.shape),)))
    return moved(node, (data,), data.shape)


@checked_kernel("Reverse")
def reverse(node: Node, data: Array, flags: Array) -> Array:
    require(data.shape[:1] != (0,), "its first axis is empty")
    return np.flip(data, tuple(np.flatnonzero(flags))) if data.ndim else data


@shape("ReverseV2")
def reverse_v2_shape(node: Node) -> Fact:
    data, axes = node.inputs[0], vector(node.inputs[1])
    # The kernel does not look at the axes of a scalar or an empty tensor.
    if not (data.shape and dims.is_static(data.shape) and all(data.shape) and dims.is_static(axes)):
        rank = data.rank
        if rank is not None and axes and dims.is_static(axes):
            node.unloadable = len({a % rank for a in axes if -rank <= a < rank}) < len(axes)
        return moved(node, (data,), data.shape)
    distinct = {axis_in(axis, len(data.shape)) for axis in axes}
    require(len(distinct) == len(axes), "an axis repeats")
    elements = elements_of(data)
    return moved(node, (data,), data.shape, elements[::-1] if elements and axes else elements)


@checked_kernel("ReverseV2")
def reverse_v2(node: Node, data: Array, axes: Array) -> Array:
    return np.flip(data, axes.tolist()) if data.ndim and data.size else data


@shape("ReverseSequence")
def reverse_sequence_shape(node: Node) -> LooseShape | None:
    data, lengths = node.inputs
    batch, sequence = node.attr("batch_dim"), node.attr("seq_dim")
    require(batch != sequence and min(batch, sequence) >= 0, "its axes are equal or negative")
    if data.shape is not None:
        axis_in(max(batch, sequence), len(data.shape))
        same_dim(data.shape[batch], ranked(lengths, 1)[0])
    return data.shape


@checked_kernel("ReverseSequence")
def reverse_sequence(node: Node, data: Array, lengths: Array) -> Array:
    axes = (node.attr("batch_dim"), node.attr("seq_dim"))
    rows = np.moveaxis(data, axes, (0, 1))
    require(((lengths >= 0) & (lengths <= rows.shape[1])).all(), "a length is out of range")
    places, ends = np.arange(rows.shape[1]), lengths[:, None]
    sources = np.where(places < ends, ends - 1 - places, places)
    return np.moveaxis(rows[np.arange(len(rows))[:, None], sources], (0, 1), axes)


@shape("Roll")
def roll_shape(node: Node) -> Fact:
    data, shifts, axes = node.inputs
    require(data.shape != (), "a scalar cannot be rolled")
    require(len(same_shape((shifts.shape, axes.shape)) or ()) < 2, "its axes are no vector")
    for axis in axes.dims() or ():
        if isinstance(axis, int) and data.shape is not None:
            axis_in(axis, len(data.shape))
    return moved(node, (data,), data.shape)


@checked_kernel("Roll")
def roll(node: Node, data: Array, shifts: Array, axes: Array) -> Array:
    for shift, axis in zip(shifts.ravel().tolist(), axes.ravel().tolist()):
        data = np.roll(data, shift, axis)
    return data
