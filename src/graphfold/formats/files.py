"""Map input files, and write outputs whole or not at all."""

import contextlib
import mmap
import os
from collections.abc import Callable, Container, Iterable, Mapping
from typing import NamedTuple

from graphfold.errors import GraphfoldError
from graphfold.formats import wire
from graphfold.formats.wire import Piece


class Content(NamedTuple):
    """A file that is produced as it is written."""

    size: int
    pieces: Callable[[], Iterable[Piece]]


def map_file(path: str) -> memoryview:
    """A file's bytes, which are read from disk only as they are used."""
    try:
        with open(path, "rb") as file:
            if not os.fstat(file.fileno()).st_size:  # Pipes too have no size, and no mapping.
                return memoryview(file.read())
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise GraphfoldError(f"cannot read {path!r}: {error.strerror}.") from None


def list_folder(path: str) -> list[str]:
    """The sorted names in a folder; none if there is no such folder."""
    try:
        return sorted(os.listdir(path or os.curdir))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise GraphfoldError(f"cannot read {path!r}: {error.strerror}.") from None


def copy_of(path: str) -> Content:
    return Content(os.path.getsize(path), lambda: [map_file(path)])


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


def write_folder(path: str, contents: Mapping[str, Content | None], ours: Container[str]) -> None:
    """Build a folder beside `path` and swap it in. A content of None stands for a subfolder.

    Of an old folder, only the entries named in `ours` go: the rest move into the new one.
    """
    import shutil

    target = os.path.realpath(path)
    scratch, old = scratch_name(target), scratch_name(target)
    try:
        os.makedirs(scratch)
        for name, content in contents.items():
            place = os.path.join(scratch, name)
            os.makedirs(os.path.dirname(place) if content else place, exist_ok=True)
            if content:
                write_pieces(place, content.pieces())
        try:
            if os.path.exists(target):
                shutil.copymode(target, scratch)
                os.rename(target, old)
            os.rename(scratch, target)
        finally:
            if os.path.exists(old) and not os.path.exists(target):
                os.rename(old, target)
            for name in list_folder(old):
                if name not in ours:
                    os.rename(os.path.join(old, name), os.path.join(target, name))
            shutil.rmtree(old, ignore_errors=True)
    except OSError as error:
        raise GraphfoldError(f"cannot write {path!r}: {error.strerror}.") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
