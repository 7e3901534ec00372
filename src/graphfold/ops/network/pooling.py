"""Kernels of pools, morphological dilation and patches."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphfold.errors import Refusal
from graphfold.ir.dtypes import Array
from graphfold.ir.graph import Node
from graphfold.ops.arrays.facts import checked_kernel, result_shape
from graphfold.ops.network import sliding
from graphfold.ops.network.guards import finite_kernel, peak, refuse_empty
from graphfold.ops.network.sliding import Axis
from graphfold.ops.network.windows import pools_channels
from graphfold.ops.numeric.common import (
    is_whole,
    no_negative_zeros,
    refuse_drift,
    require_headroom,
    widen,
)


def _axes(
    node: Node,
    image: Array,
    window: Sequence[int],
    strides: Sequence[int],
    rates: Sequence[int] | None = None,
) -> list[Axis]:
    refuse_empty(image)
    return sliding.window_axes(node, image.shape, sliding.in_space(node, window), strides, rates)


def _lowest(node: Node) -> Array:
    """A result with the channels last, filled with the value that a search for maxima starts at."""
    dtype = node.output.dtype
    limits = dtype.limits if dtype.is_float else np.iinfo(dtype.numpy)
    return np.full(sliding.result_channels_last(node), limits.min, dtype.numpy)


@finite_kernel("AvgPool", "AvgPool3D")
def average_pool(node: Node, image: Array) -> Array:
    image = sliding.channels_last(node, image)
    axes = _axes(node, image, node.attr("ksize"), node.attr("strides"))
    terms = math.prod(min(axis.window, axis.size) for axis in axes)
    refuse_drift(terms, node.output.dtype)
    require_headroom(terms * max(peak(image), 1), node.output.dtype)
    total = np.zeros(sliding.result_channels_last(node))
    count = np.zeros((1, *sliding.positions(axes), 1))  # Padding does not count.
    for _, source, target in sliding.taps(axes, total.size):
        total[target] += widen(image[source])
        count[target] += 1
    return sliding.in_layout(node, total / count)


@finite_kernel("MaxPool", "MaxPool3D", "MaxPoolV2", exact=no_negative_zeros)
def max_pool(node: Node, image: Array, *given: Array) -> Any:
    window, strides = node.attrs.get("ksize", ()), node.attrs.get("strides", ())
    if given:
        window, strides = (tuple(part.tolist()) for part in given)
    if pools_channels(node, window, strides):
        refuse_empty(image)
        return image.reshape(*result_shape(node), window[-1]).max(-1)
    image = sliding.channels_last(node, image)
    axes = _axes(node, image, window, strides)
    if any(axis.padding and max(axis.padding) >= axis.window for axis in axes):
        raise Refusal("a window may hold nothing but padding")
    result = _lowest(node)
    for _, source, target in sliding.taps(axes, result.size):
        result[target] = np.maximum(result[target], image[source])
    return sliding.in_layout(node, result)


@finite_kernel("MaxPoolWithArgmax", exact=True)
def max_pool_with_places(node: Node, image: Array) -> list[Array]:
    axes = _axes(node, image, node.attr("ksize"), node.attr("strides"))
    counted = image.shape if node.attr("include_batch_in_index") else image.shape[1:]
    places = np.broadcast_to(np.arange(math.prod(counted)).reshape(counted), image.shape)
    result = _lowest(node)
    chosen = np.full(result.shape, -1)
    for _, source, target in sliding.taps(axes, 2 * result.size):
        wins = (image[source] > result[target]) | (chosen[target] < 0)  # The first, in a tie.
        np.copyto(result[target], image[source], where=wins)
        np.copyto(chosen[target], places[source], where=wins)
    return [result, chosen]


@finite_kernel("Dilation2D", exact=no_negative_zeros)
def morphological_dilation(node: Node, image: Array, weights: Array) -> Array:
    window = (1, *weights.shape[:2], 1)
    refuse_empty(weights)
    axes = _axes(node, image, window, node.attr("strides"), node.attr("rates"))
    if not is_whole(image):
        require_headroom(peak(image) + peak(weights), node.output.dtype)
    result = _lowest(node)
    for offset, source, target in sliding.taps(axes, result.size):
        result[target] = np.maximum(result[target], image[source] + weights[offset])
    return result


@checked_kernel("ExtractImagePatches", "ExtractVolumePatches")
def patches(node: Node, image: Array) -> Array:
    rates = node.attr("rates") if node.op == "ExtractImagePatches" else None
    axes = _axes(node, image, node.attr("ksizes"), node.attr("strides"), rates)
    places, depth = result_shape(node)[:-1], image.shape[-1]
    result = np.zeros((*places, *[axis.window for axis in axes], depth), image.dtype)
    for offset, source, target in sliding.taps(axes, math.prod(places) * depth):
        index: Any = (*target, *offset)
        result[index] = image[source]
    return result.reshape(result_shape(node))
