"""What the models are fed: the user's arrays, and generated ones for the other inputs."""

import math
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphfold.errors import GraphfoldError
from graphfold.formats.files import map_file
from graphfold.ir import dtypes
from graphfold.ir.dtypes import Array, DType
from graphfold.passes.input_shapes import spell_shape
from graphfold.request import GivenShape

Feed = dict[str, Array]
ROUNDS = 3  # Each has other sizes and values.
_BATCHES = (2, 3, 1)
_MOST_ELEMENTS = 1 << 28
# Where not even ranks are known: that of the first such input, and that of the others.
_RANKS = ((2, 2), (0, 0), (1, 1), (4, 4), (3, 3), (2, 0), (3, 0), (4, 0), (2, 1), (4, 1))


class Input(NamedTuple):
    label: str  # The signature's key, or else the tensor's name.
    tensor: str
    dtype: DType
    shape: GivenShape | None  # The likeliest, for generated values.
    declared: GivenShape | None  # What any value must have.
    has_default: bool
    neutral: float | None  # The value that turns dropout off, if this input sets it.
    example: bytes | None  # A `tf.Example`, if this input may be parsed as one.


class Sizes(NamedTuple):
    """A way to choose the sizes that a model leaves open."""

    base: int
    per_round: int = 0
    per_axis: int = 0
    per_input: int = 0
    channels: int | None = None  # For the last axis of an image.
    batch: int | None = None  # None: another in each round. 0: as any other axis.


# Sizes that all differ tell the most, so they come first. Then come those that more models take:
# equal among inputs, fit for strides and pooling, and equal on all axes.
_SIZES = (
    Sizes(5, 3, 2, 1),
    Sizes(5, 3, 2),
    Sizes(32, 32, 32, channels=3),
    Sizes(32, 32, 32, channels=1),
    Sizes(4, 2, batch=0),
    Sizes(224, channels=3),
    Sizes(64, 32, 32, channels=3, batch=1),
)
_LAST_RESORTS = (Sizes(3, batch=0), Sizes(2, batch=0), Sizes(1, batch=0))
_PICTURES = Sizes(96, 32, 32)


class Recipe(NamedTuple):
    sizes: Sizes
    ranks: tuple[int, int]
    caution: int  # 0 to 2: the higher, the fewer and the safer the values.


def recipes(inputs: Sequence[Input]) -> list[Recipe]:
    """On a tiny picture, a detector's scores tie, and rounding would then reorder its boxes."""
    has_picture = any(_is_picture(port.shape) for port in inputs)
    return [
        Recipe(sizes, ranks, caution)
        for caution in range(3)
        for choices in ([_PICTURES] * has_picture + [*_SIZES], _LAST_RESORTS)
        for ranks in _RANKS
        for sizes in choices
    ]


def _is_picture(shape: GivenShape | None) -> bool:
    if shape is None or len(shape) not in (3, 4):
        return False
    return shape[-3:-1] == (None, None) and shape[-1] in (1, 3, 4)


def candidates(
    inputs: Sequence[Input], given: Feed, turn: int, order: Sequence[Recipe]
) -> Iterator[tuple[Recipe, Feed]]:
    """Different feeds for one round, to try until the original takes one."""
    given_sizes = {
        axis: size
        for port in inputs
        if port.label in given
        for axis, size in enumerate(given[port.label].shape)
        if port.declared is None or port.declared[axis] is None
    }
    seen = set()
    for recipe in order:
        # An input's default is tried first, and again if no other value will do.
        uses_defaults = turn == 0 or recipe.caution == 2
        ports = [
            p for p in inputs if p.label not in given and not (p.has_default and uses_defaults)
        ]
        lead = next((p for p in ports if p.shape is None and p.dtype is not dtypes.BOOL), None)
        shapes = [
            _shape(port, index, turn, recipe.sizes, recipe.ranks[port is not lead], given_sizes)
            for index, port in enumerate(ports)
        ]
        key = (recipe.caution if ports else 0, *shapes)
        if key in seen or sum(map(math.prod, shapes)) > _MOST_ELEMENTS:
            continue
        seen.add(key)
        feed = {
            port.label: _values(port, shape, index, turn, recipe.caution)
            for index, (port, shape) in enumerate(zip(ports, shapes))
        }
        yield recipe, feed | given


def _shape(
    port: Input, index: int, turn: int, sizes: Sizes, rank: int, given_sizes: Mapping[int, int]
) -> tuple[int, ...]:
    shape = port.shape
    if shape is None:
        shape = () if port.dtype is dtypes.BOOL else (None,) * rank

    def choose(axis: int) -> int:
        if axis in given_sizes and not sizes.per_input + sizes.per_axis:
            return given_sizes[axis]
        if axis == 0 and sizes.batch != 0 and not (len(shape) == 3 and sizes is _PICTURES):
            batch = given_sizes.get(0, sizes.batch or _BATCHES[turn])
            return batch + sizes.per_input * (index % 3)
        if axis == len(shape) - 1 > 1 and sizes.channels:
            return sizes.channels
        steps = sizes.per_round * turn + sizes.per_axis * (axis - 1) + sizes.per_input * (index % 3)
        return sizes.base + steps

    return tuple(choose(axis) if size is None else size for axis, size in enumerate(shape))


def _values(port: Input, shape: tuple[int, ...], index: int, turn: int, caution: int) -> Array:
    dtype, random = port.dtype, np.random.default_rng([turn, index])
    values: Any
    if dtype is dtypes.STRING:
        # Digits are words and numbers alike, and an empty string is a valid message.
        words = ([b"1", b"2", b"3 4", b"a"], [port.example or b"1"], [b""])[caution]
        values = np.array(words, object)[random.integers(len(words), size=shape)]
    elif dtype is dtypes.BOOL:
        values = random.integers(2, size=shape) if shape else (False, True, index % 2 == 0)[turn]
    elif dtype.numpy.kind in "iu":
        # Such an input is often an index or a size, but bytes are pixels.
        limit = 256 if dtype is dtypes.UINT8 else 8
        values = random.integers(*((0, limit), (0, 2), (1, 2))[caution], size=shape)
    elif not shape:  # Such a number is often a probability, a rate or a scale.
        values = random.uniform(0.25, 0.75) if port.neutral is None else port.neutral
    else:
        values = random.uniform(-1 if turn == 1 and not caution else 0.01, 1, shape)
        if dtype.is_complex:
            values = values + 1j * random.uniform(-1, 1, shape)
    return np.asarray(values, dtype.numpy)


def read_feeds(feed: Any) -> list[dict[str, Any]]:
    """The user's sets of arrays, from a mapping, an `.npz` file, or a list of those."""
    if feed is None:
        return []
    sets = []
    for entry in feed if isinstance(feed, list | tuple) else [feed]:
        if isinstance(entry, str | os.PathLike):
            entry = read_archive(os.fspath(entry))
        if not isinstance(entry, Mapping):
            raise GraphfoldError(
                f"--feed: cannot use a {type(entry).__name__}. "
                "Give a mapping from names to arrays, or an .npz file."
            )
        sets.append(
            {
                str(name): _read(os.fspath(value)) if isinstance(value, os.PathLike) else value
                for name, value in entry.items()
            }
        )
    return sets


def read_archive(path: str) -> dict[str, Any]:
    arrays = _read(path)
    if not isinstance(arrays, dict):
        raise GraphfoldError(f"--feed: {path!r} is no .npz file. Name its input: NAME={path}.")
    return arrays


def _read(path: str) -> Any:
    """An array, a dictionary of them, or the bytes of any other file."""
    data = map_file(path)
    if not bytes(data[:6]).startswith((b"\x93NUMPY", b"PK\x03\x04")):
        return bytes(data)
    try:
        loaded = np.load(path)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return dict(loaded)
    except (ValueError, EOFError, OSError, zipfile.BadZipFile) as error:
        raise GraphfoldError(
            f"--feed: cannot read {path!r}: {error}. Save numbers or strings with numpy.save."
        ) from None


def fit(port: Input, given: Any) -> Array:
    """A value of the user's, in the type that its input takes."""
    takes = f"--feed: {port.label!r} takes {port.dtype}{spell_shape(port.declared)}"
    if isinstance(given, dict):
        raise GraphfoldError(f"{takes}, not an archive. Give an .npz file without NAME=.")
    if port.dtype is dtypes.STRING:
        array = np.array(given, object)
        if not all(isinstance(item, str | bytes) for item in array.flat):
            raise GraphfoldError(f"{takes}, but the array holds no strings.")
        array.flat[:] = [item.encode() if isinstance(item, str) else item for item in array.flat]
        if isinstance(given, bytes) and port.shape:  # One file, for a batch of them.
            array = np.full([size or 1 for size in port.shape], array)
    else:
        array = _numbers(given, port.dtype, takes)
    if port.declared is not None and (
        len(port.declared) != array.ndim
        or any(size not in (None, actual) for size, actual in zip(port.declared, array.shape))
    ):
        raise GraphfoldError(f"{takes}, but the array has shape {spell_shape(array.shape)}.")
    return array


def _numbers(given: Any, dtype: DType, takes: str) -> Array:
    try:
        array = np.asarray(given)
    except ValueError:
        raise GraphfoldError(f"{takes}, but the rows of the value differ in length.") from None
    if array.dtype.kind in "OSU" or (array.dtype.kind == "c" and not dtype.is_complex):
        raise GraphfoldError(f"{takes}. Give an array of such numbers, as numpy.save writes it.")
    if array.dtype.kind == "V" and array.dtype.itemsize == dtype.itemsize:
        return array.view(dtype.numpy)  # A file does not say that it holds bfloat16.
    with np.errstate(all="ignore"):
        cast = array.astype(dtype.numpy)
    if dtype.numpy.kind in "biu" and (cast != array).any():
        raise GraphfoldError(f"{takes}, which cannot hold the array's values.")
    return cast
