"""Map input files, and write outputs whole or not at all."""

import contextlib
import mmap
import os
from collections.abc import Iterable

from graphfold.errors import GraphfoldError
from graphfold.formats import wire
from graphfold.formats.wire import Piece


def map_file(path: str) -> memoryview:
    """A file's bytes, which are read from disk only as they are used."""
    try:
        with open(path, "rb") as file:
            if not os.fstat(file.fileno()).st_size:  # Pipes too have no size, and no mapping.
                return memoryview(file.read())
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise GraphfoldError(f"cannot read {path!r}: {error.strerror}.") from None


def write_pieces(path: str, pieces: Iterable[Piece]) -> None:
    with open(path, "wb", buffering=1 << 18) as file:
        file.writelines(wire.buffers(pieces))


def scratch_name(path: str) -> str:
    """A name beside `path` under which to build it."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name[:100]}.{os.urandom(4).hex()}.partial")


def write_file(path: str, pieces: Iterable[Piece]) -> None:
    """Replace a file in one step, so that no failure leaves a part of it."""
    target = os.path.realpath(path)
    scratch = scratch_name(target)
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # A device or pipe is not replaced.
            write_pieces(path, pieces)
            return
        write_pieces(scratch, pieces)
        with contextlib.suppress(FileNotFoundError):
            os.chmod(scratch, os.stat(target).st_mode)
        os.replace(scratch, target)
    except OSError as error:
        raise GraphfoldError(f"cannot write {path!r}: {error.strerror}.") from None
    finally:
        with contextlib.suppress(OSError):
            os.remove(scratch)
