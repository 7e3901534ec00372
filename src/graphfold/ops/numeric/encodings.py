"""Strings as raw numbers and as Base64, and strings that are joined by segments."""

import base64
import itertools
import math
import operator
import re
from typing import Any

import numpy as np

from graphfold.errors import Unmatched
from graphfold.ir.dims import LooseShape
from graphfold.ir.dtypes import Array
from graphfold.ir.graph import Node
from graphfold.ops.arrays.facts import checked_kernel, require, result_shape, shape_of
from graphfold.ops.numeric.common import first_shape, limit_text
from graphfold.ops.numeric.segments import unsorted_shape
from graphfold.ops.registry import kernel, shape

_BASE64 = re.compile(rb"([\w-]{4})*([\w-][AQgw](==)?|[\w-]{2}[AEIMQUYcgkosw048]=?)?")

shape("EncodeBase64", "DecodeBase64")(first_shape)
shape("UnsortedSegmentJoin")(unsorted_shape)


@shape("DecodeRaw")
def raw_shape(node: Node) -> LooseShape:
    return (*shape_of(node.inputs[0]), None)


@kernel("DecodeRaw")
def decode_raw(node: Node, texts: Array) -> Array:
    dtype = node.output.dtype
    if not (dtype.is_float or dtype.is_integer):
        raise Unmatched(f"graphfold does not read {dtype} from bytes")
    limit_text(texts.size, texts)
    lengths = set(map(len, texts.flat))
    count, rest = divmod(max(lengths, default=0), dtype.itemsize)
    require(len(lengths) < 2 and not rest, "its strings differ in length, or end within a number")
    stored = f"{'<' if node.attr('little_endian') else '>'}u{dtype.itemsize}"
    words = np.frombuffer(b"".join(texts.flat), stored).astype(f"u{dtype.itemsize}")
    return words.view(dtype.numpy).reshape(*texts.shape, count)


@kernel("EncodeBase64")
def encode_base64(node: Node, texts: Array) -> Any:
    limit_text(2 * texts.size, texts)
    unwanted = b"" if node.attr("pad") else b"="
    encoded = [base64.urlsafe_b64encode(text).rstrip(unwanted) for text in texts.flat]
    return np.array(encoded, object).reshape(texts.shape)


@kernel("DecodeBase64")
def decode_base64(node: Node, texts: Array) -> Any:
    limit_text(texts.size, texts)
    if not all(map(_BASE64.fullmatch, texts.flat)):
        raise Unmatched("graphfold reads only well-formed, web-safe Base64")
    decoded = [base64.urlsafe_b64decode(text + b"==") for text in texts.flat]
    return np.array(decoded, object).reshape(texts.shape)


@checked_kernel("UnsortedSegmentJoin")
def join_segments(node: Node, texts: Array, ids: Array, count: Array) -> Array:
    separator, result = node.attr("separator"), result_shape(node)
    require(((ids >= 0) & (ids < count)).all(), "a segment id is out of range")
    if not texts.size or not ids.ndim:
        raise Unmatched("its inputs have an unusual form")
    limit_text(texts.size, texts, extra=len(separator))
    width = math.prod(result[1:])
    parts: dict[int, list[bytes]] = {}
    for place, text in zip(np.add.outer(ids.astype(int) * width, range(width)).flat, texts.flat):
        parts.setdefault(place, []).append(text)
    joined = np.full(math.prod(result), b"", object)
    for place, own in parts.items():
        # TensorFlow puts no separator after a result that is still empty.
        joined[place] = separator.join(itertools.dropwhile(operator.not_, own))
    return joined.reshape(result)
