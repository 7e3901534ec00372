"""Conversions between floats and quantized integers. TensorFlow does them in float32."""

from typing import Any

import numpy as np

from graphfold.errors import Invalid, Refusal
from graphfold.ir import dtypes
from graphfold.ir.dtypes import Array, DType
from graphfold.ir.graph import Node
from graphfold.ops.numeric.common import first_shape, widen
from graphfold.ops.registry import Inferred, kernel, shape

shape(
    "Dequantize",
    "FakeQuantWithMinMaxArgs",
    "FakeQuantWithMinMaxVars",
    "FakeQuantWithMinMaxVarsPerChannel",
    "QuantizeAndDequantize",
    "QuantizeAndDequantizeV2",
    "QuantizeAndDequantizeV3",
    "QuantizeAndDequantizeV4",
)(first_shape)

_HALF = np.float32(0.5)


def _codes(dtype: DType) -> tuple[np.float32, np.float32]:
    """The lowest and highest code of a quantized type."""
    if dtype.kind != "quantized" or dtype.itemsize > 2:
        raise Refusal(f"graphfold does not convert {dtype} to or from floats")
    limits = np.iinfo(dtype.numpy)
    return np.float32(limits.min), np.float32(limits.max)


def _round_away(x: Any) -> Any:
    return np.trunc(widen(x) + np.copysign(0.5, x)).astype(np.float32)


def _range(node: Node, x: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """The ends of the range, shaped to broadcast against `x`."""
    axis = node.attr("axis")
    if not -1 <= axis < x.ndim:
        raise Invalid(f"axis {axis} is out of range for rank {x.ndim}")
    if not np.all(np.isfinite(high - low)):
        raise Refusal("its range is not finite")
    if axis == -1:
        return low.reshape(()), high.reshape(())
    if node.attr("mode") == b"MIN_FIRST" or not low.shape == high.shape == (x.shape[axis],):
        raise Refusal("its ranges do not suit its axis")
    column = (-1,) + (1,) * (x.ndim - axis - 1)
    return low.reshape(column), high.reshape(column)


@kernel("Dequantize", exact=False, flushes=True)
def dequantize(node: Node, codes: Array, low: Array, high: Array) -> Any:
    lowest, highest = _codes(node.inputs[0].dtype)
    low, high = _range(node, codes, low, high)
    mode, x = node.attr("mode"), codes.astype(np.float32)
    step = (high - low) / (highest - lowest)
    if mode == b"MIN_COMBINED":
        return (x - lowest) * step + low
    if node.output.dtype is not dtypes.FLOAT32:
        raise Invalid("only the mode MIN_COMBINED can give bfloat16")
    if mode == b"MIN_FIRST":
        start = low if low == high else _round_away(low / step) * step
        return (start - lowest * step) + x * step
    if not lowest:
        return x * (high / highest)
    return x * np.maximum(low / (lowest + np.float32(node.attr("narrow_range"))), high / highest)


@shape("QuantizeV2")
def quantize_shape(node: Node) -> list[Inferred]:
    value, low, _ = node.inputs
    ends = () if node.attr("axis") == -1 else low.shape
    return [value.shape, ends, ends]


@kernel("QuantizeV2", flushes=True)
def quantize(node: Node, x: Array, low: Array, high: Array) -> list[Any]:
    lowest, highest = _codes(node.output.dtype)
    mode, to_even = node.attr("mode"), node.attr("round_mode") == b"HALF_TO_EVEN"
    low, high = _range(node, x, low, high)
    if low.ndim:
        raise Refusal("graphfold does not quantize with a range for each channel")
    if high < low or (to_even and mode != b"SCALED"):
        raise Invalid("its range is reversed, or its rounding does not suit its mode")
    if not np.isfinite(x).all():
        raise Refusal("quantizing a value that is not finite is undefined")
    least = np.abs(np.array([1, low, high], np.float32)).max()
    least *= np.float32(node.attr("ensure_minimum_range"))
    low = np.where(low < 0, low, np.float32(0))
    high = np.array([0, high, low + least], np.float32).max()
    if high == low:
        raise Refusal("its range is empty")
    if mode == b"SCALED":
        lowest += np.float32(node.attr("narrow_range"))
        ends = ((lowest, low), (highest, high))
        scales = [code / end for code, end in ends if code * end > 0]
        if not scales:
            raise Refusal("its type cannot hold any of its range")
        scale = min(scales)
        low, high = np.asarray(lowest / scale), np.asarray(highest / scale)
        return [(np.rint if to_even else _round_away)(np.clip(x, low, high) * scale), low, high]
    scale = (highest - lowest) / (high - low)
    if mode == b"MIN_FIRST":
        codes = _round_away(x * scale) - (_round_away(low * scale) - lowest)
        return [np.clip(codes, lowest, highest), low, high]
    return [_combined_codes(np.clip(x, low, high) - low, scale, lowest), low, high]


def _combined_codes(offsets: Array, scale: Any, lowest: np.float32) -> Any:
    """Round `offsets * scale + lowest`, if a fused multiply-add would give the same codes."""
    term, to_code = (lowest, _round_away) if lowest else (_HALF, np.trunc)
    codes = to_code(offsets * scale + term)
    fused = to_code((widen(offsets) * float(scale) + float(term)).astype(np.float32))
    if np.any(codes != fused):
        raise Refusal("a value is so near to halfway that its code depends on the machine")
    return codes
