"""A run's flags, checked and in one form, whether from the command line or from Python."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from graphfold.errors import GraphfoldError, did_you_mean
from graphfold.options import Math

Names = str | Iterable[str]
GivenShape = tuple[int | None, ...]
ShapeLike = str | Sequence[int | None]

EVERY_INPUT = ""  # The key of an `--input-shape` that has no name.
_MOST_AXES = 254  # TensorFlow's limit.


class Request(NamedTuple):
    outputs: tuple[str, ...] | None = None
    keep_all: bool = False
    inputs: tuple[str, ...] | None = None
    input_shapes: Mapping[str, GivenShape] = {}
    values: Mapping[str, Any] = {}  # From `--set`.
    exclude_ops: tuple[str, ...] = ()
    exclude_nodes: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    math: Math = Math.DEFAULT
    max_growth: int | None = None
    max_const_size: int | None = None
    dense_constants: bool = False
    tf_kernels: bool = False
    checkpoint: str | None = None
    freeze: bool = False
    signatures: tuple[str, ...] = ()
    tags: tuple[str, ...] | None = None


def parse_names(names: Names) -> tuple[str, ...]:
    """Names from a list, from text with commas, or from a list of such texts."""
    texts = [names] if isinstance(names, str) else list(names)
    for text in texts:
        if not isinstance(text, str):
            raise GraphfoldError(f"{text!r} is no name. Give names as strings, such as 'logits:0'.")
    found = [name.strip() for text in texts for name in text.split(",")]
    return tuple(dict.fromkeys(filter(None, found)))


def parse_shape(shape: ShapeLike, flag: str = "--input-shape") -> GivenShape:
    """`1,224,224,3`, with or without brackets. `-1`, `?` and `None` are unknown."""
    problem = GraphfoldError(
        f"{flag}: cannot read the shape {shape!r}. "
        "Write it as 1,224,224,3, with -1 or ? for an unknown size, or [] for a scalar."
    )
    if isinstance(shape, str):
        text = shape.strip()
        if text[:1] + text[-1:] in ("[]", "()"):
            text = text[1:-1].strip().removesuffix(",")
        elif not text:
            raise problem
        words = [word.strip() for word in text.split(",")] if text else []
    elif isinstance(shape, Iterable):
        words = [str(size) for size in shape]
    else:
        raise problem
    if len(words) > _MOST_AXES or not all(
        re.fullmatch(r"[0-9]{1,18}|-1|\?|None", w) for w in words
    ):
        raise problem
    return tuple(int(word) if word.isdigit() else None for word in words)


def parse_shapes(shapes: Mapping[str, ShapeLike] | ShapeLike | None) -> dict[str, GivenShape]:
    if shapes is None:
        return {}
    named = shapes if isinstance(shapes, Mapping) else {EVERY_INPUT: shapes}
    return {name.strip(): parse_shape(shape) for name, shape in named.items()}


def parse_size(size: int | str | None, flag: str) -> int | None:
    """Bytes. `K`, `M` and `G` count in 1024s, however they are spelled."""
    if size is None:
        return None
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) *(?:([KMG])I?)?B?", str(size).strip().upper())
    if match is None:
        raise GraphfoldError(f"{flag}: cannot read the size {size!r}. Write 4096, 64K or 10MiB.")
    return int(float(match[1]) * 1024 ** " KMG".index(match[2] or " "))


def parse_math(level: str) -> Math:
    levels = {str(level): level for level in Math}
    if level not in levels:
        raise GraphfoldError(
            f"--math: {level!r} is no level."
            + (did_you_mean(str(level), levels) or " Choose exact, default or fast.")
        )
    return levels[level]
