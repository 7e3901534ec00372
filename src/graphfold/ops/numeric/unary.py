"""Elementwise functions of one tensor, activations among them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphfold.errors import Invalid, Refusal
from graphfold.ir import dtypes
from graphfold.ir.dims import Shape
from graphfold.ir.dtypes import Array
from graphfold.ir.graph import Node
from graphfold.ops.numeric.common import (
    Formula,
    add_rows,
    first_shape,
    in_double,
    is_whole,
    no_negative_zeros,
    refuse_nan,
    require_rank_in,
    widen,
)
from graphfold.ops.registry import kernel, shape

_SELU_SCALE = 1.0507009873554805
_SELU_ALPHA = 1.6732632423543772


def _round(x: Array) -> Any:
    if is_whole(x):
        raise Refusal("TensorFlow's versions disagree about rounding integers")
    return np.rint(x)


def _reciprocal(x: Array) -> Any:
    if is_whole(x):
        raise Refusal("TensorFlow has no reciprocal of integers on a CPU")
    return np.ones((), x.dtype) / x


def _sign(x: Array) -> Any:
    return np.where(x == 0, 0, x / np.abs(x)) if x.dtype.kind == "c" else np.sign(x)


def _relu(x: Array) -> Any:
    return np.maximum(x, np.zeros((), x.dtype))


def _elu(x: Array) -> Any:
    return np.where(x < 0, np.expm1(x), x)


def _log_gamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):  # At a pole, or past the largest float.
        return math.inf


def _count_bits(x: Array) -> Any:
    return np.unpackbits(x.reshape(*x.shape, 1).copy().view(np.uint8), axis=-1).sum(-1)


def _each(function: Callable[[float], float]) -> Formula:
    return lambda x: np.fromiter(map(function, x.flat), np.float64, x.size).reshape(x.shape)


def _erf(x: Array) -> Any:
    if (np.abs(x) > 1e150).any():
        raise Refusal("TensorFlow's error function of a huge number may be NaN")
    return _each(math.erf)(x)


_ON_BITS: dict[str, Formula] = {
    "Abs": np.abs,
    "Neg": np.negative,
    "Conj": np.conj,
    "Real": np.real,
    "Imag": np.imag,
    "IsNan": np.isnan,
    "IsInf": np.isinf,
    "IsFinite": np.isfinite,
    "LogicalNot": np.logical_not,
    "Invert": np.invert,
    "PopulationCount": _count_bits,
}
_EXACT: dict[str, Formula] = {
    "Square": np.square,
    "Sqrt": in_double(np.sqrt),
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Rint": np.rint,
    "Round": _round,
}
_EXACT_BUT_FOR_ZEROS: dict[str, Formula] = {
    "Sign": _sign,
    "Relu": _relu,
    "Relu6": lambda x: np.minimum(_relu(x), np.asarray(6, x.dtype)),
}
_OF_COMPLEX: dict[str, Formula] = {
    "Exp": lambda x: np.exp(widen(x)),
    "ComplexAbs": lambda x: np.abs(widen(x)),
    "Angle": lambda x: np.angle(widen(x)),
}
_OF_REALS: dict[str, Formula] = {
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Expm1": np.expm1,
    "Log": np.log,
    "Log1p": np.log1p,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Tanh": np.tanh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Erf": _erf,
    "Erfc": _each(math.erfc),
    "Lgamma": _each(_log_gamma),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Elu": _elu,
    "Selu": lambda x: _SELU_SCALE * np.where(x < 0, _SELU_ALPHA * np.expm1(x), x),
}
add_rows(_ON_BITS, flushes=False)
add_rows(_EXACT)
add_rows(_EXACT_BUT_FOR_ZEROS, exact=no_negative_zeros)
# In float32, TensorFlow's vector code refines an estimate: its reciprocal of 1 is 0.99999994.
add_rows({"Reciprocal Inv": _reciprocal}, exact=lambda node: node.output.dtype is dtypes.FLOAT64)
add_rows(_OF_COMPLEX, exact=False)
add_rows({op: in_double(formula) for op, formula in _OF_REALS.items()}, exact=False)

_ROWS = " ".join([*_ON_BITS, *_EXACT, *_EXACT_BUT_FOR_ZEROS, *_OF_COMPLEX, *_OF_REALS]).split()
shape(*_ROWS, "Reciprocal", "Inv", "LeakyRelu", "Bucketize", "Digamma", "Erfinv", "Ndtri")(
    first_shape
)


@kernel("LeakyRelu", flushes=True, elementwise=True)
def leaky_relu(node: Node, x: Array) -> Any:
    return np.where(x > 0, x, x * np.float32(node.attr("alpha")).astype(x.dtype))


@kernel("Bucketize", flushes=True, elementwise=True)
def bucketize(node: Node, x: Array) -> Any:
    boundaries = np.array(node.attr("boundaries"), np.float32)
    refuse_nan(boundaries)
    if (boundaries[1:] < boundaries[:-1]).any():
        raise Invalid("its boundaries are not sorted")
    # As in C++, an integer is compared with a float as a float.
    return np.searchsorted(boundaries, x.astype(np.float32) if is_whole(x) else x, side="right")


@shape("Softmax", "LogSoftmax")
def softmax_shape(node: Node) -> Shape | None:
    require_rank_in(node.inputs[0], 1)
    return node.inputs[0].shape


@kernel("Softmax", "LogSoftmax", exact=False, flushes=True)
def softmax(node: Node, logits: Array) -> Any:
    shifted = widen(logits) - widen(logits).max(-1, keepdims=True, initial=-np.inf)
    powers = np.exp(shifted)
    total = powers.sum(-1, keepdims=True)
    return powers / total if node.op == "Softmax" else shifted - np.log(total)
