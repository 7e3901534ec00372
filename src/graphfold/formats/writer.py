"""Write a run's outputs, all of them or none.

Each new file is built under a hidden name beside its place. Only when all are whole do the old
files step aside and the new ones move in, and only when that has worked are the old ones deleted.
A folder that exists is never moved, so it keeps its identity and all else that it holds.
"""

import contextlib
import os
import stat
from collections.abc import Callable, Sequence

from graphfold.errors import GraphfoldError
from graphfold.formats import files
from graphfold.formats.files import Content
from graphfold.formats.inputs import Inputs
from graphfold.formats.outputs import Output, check, is_stream

_NEW_SUFFIX, _OLD_SUFFIX = ".partial", ".old"
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_under_way: list["_Write"] = []


def write(
    outputs: Sequence[Output],
    inputs: Inputs | None = None,
    announce: Callable[[], None] = lambda: None,
) -> None:
    """After an error or an interrupt all is as it was, but for what went into a device or pipe.

    `announce` runs with the outputs in place, and its failure too takes them back.
    """
    check(outputs, inputs)
    job = _Write(inputs)
    _under_way.append(job)
    try:
        with inputs.unchanged() if inputs else contextlib.nullcontext():
            job.build(outputs)
        job.move_in()
        announce()
        job.is_final = True
    finally:
        job.end()


def is_unfinished(name: str) -> bool:
    return name.startswith(".") and name.endswith(_NEW_SUFFIX)


def abandon() -> None:
    """For a process that must exit without unwinding."""
    for job in list(_under_way):
        job.end()


class _Swap:
    """A place whose file, link or absence is exchanged. Each way back can be taken twice."""

    def __init__(self, path: str, output: Output) -> None:
        folder, name = os.path.split(path)
        hidden = os.path.join(folder, f".{name[:50]}.{os.urandom(6).hex()}")
        self.path, self.new, self.old = path, hidden + _NEW_SUFFIX, hidden + _OLD_SUFFIX
        self.output = output
        self._may_be_in = False

    def set_aside(self) -> None:
        found = files.status(self.path, follow_links=False)
        if found is None or stat.S_ISDIR(found.st_mode):  # Moving onto a folder fails, as it must.
            return
        if self.output.is_lone_file:
            # With a second name, a lone file is never missing. Not all file systems have those.
            with contextlib.suppress(OSError):
                os.link(self.path, self.old)
                return
        os.rename(self.path, self.old)

    def move_in(self) -> None:
        if self.path not in self.output.stale:
            self._may_be_in = True
            os.replace(self.new, self.path)

    def move_out(self) -> None:
        if self._may_be_in and not _exists(self.new):
            os.rename(self.path, self.new)
        self._may_be_in = False

    def restore(self) -> None:
        if _exists(self.old) and not _exists(self.path):
            os.rename(self.old, self.path)


class _Write:
    """Each step is noted before it is taken, so an interrupt cannot fall between the two."""

    def __init__(self, inputs: Inputs | None) -> None:
        self.is_final = False
        self._inputs = inputs
        self._mode = inputs.mode if inputs else 0o666
        self._swaps: dict[str, _Swap] = {}
        self._parents: list[str] = []  # Folders that were made for an output to lie in.
        self._in_place = False
        self._has_moved = False

    def build(self, outputs: Sequence[Output]) -> None:
        streams = []
        for output in outputs:
            with files.trying_to("write", output.path):
                if is_stream(output.path):
                    streams.append(output)
                else:
                    self._build_output(output)
        for output in streams:  # These come last, since they cannot be taken back.
            with files.trying_to("write", output.path):
                for content in filter(None, output.contents.values()):
                    files.write_pieces(output.path, content.pieces())

    def _build_output(self, output: Output) -> None:
        if self._inputs and output.replaces_model(self._inputs):
            self._in_place = True
        root = os.path.realpath(output.path)
        self._make_parent(os.path.dirname(root))
        for path in output.stale:
            self._swaps[path] = _Swap(path, output)
        for path, content in output.changes().items():
            top = _first_new_folder(root, path if content is None else os.path.dirname(path))
            if top is None and content is None:
                continue
            swapped = top or path
            swap = self._swaps.setdefault(swapped, _Swap(swapped, output))
            place = swap.new + path.removeprefix(swapped)
            if content is None:
                self._make_folder(place)
            else:
                self._make_folder(os.path.dirname(place))
                self._make_file(place, content, path)

    def _make_parent(self, path: str) -> None:
        if not _exists(path):
            self._make_parent(os.path.dirname(path))
            self._parents.append(path)
            os.makedirs(path, exist_ok=True)  # Another run may be making it too.

    def _make_folder(self, path: str) -> None:
        if not _exists(path):
            self._make_folder(os.path.dirname(path))
            may_enter = (self._mode & 0o444) >> 2
            os.mkdir(path, self._mode | may_enter)

    def _make_file(self, path: str, content: Content, destination: str) -> None:
        """The file is never filled while it is open to more users than it is meant for."""
        mode, old = self._mode, files.status(destination)
        if old is not None:
            mode = 0o600
        elif content.origin and self._inputs:
            mode = self._inputs.mode_of_copy(content.origin)
        descriptor = os.open(path, _CREATE, mode)
        try:
            files.write_pieces(descriptor, content.pieces())
            if self._in_place:  # The only other copy is about to go.
                os.fsync(descriptor)
        finally:
            os.close(descriptor)
        if old is not None:
            _inherit_access(path, destination, old)

    def move_in(self) -> None:
        """A folder's last file leaves first and comes last, so no mix of two models can load."""
        self._has_moved = True
        for swap in reversed(self._swaps.values()):
            with files.trying_to("write", swap.output.path):
                swap.set_aside()
        for swap in self._swaps.values():
            with files.trying_to("write", swap.output.path):
                swap.move_in()

    def end(self) -> None:
        """Leave the old state or the new one, however many interrupts come meanwhile."""
        interrupt = None
        while self in _under_way:
            try:
                self._settle()
            except KeyboardInterrupt as error:
                interrupt = error
        if interrupt:
            raise interrupt

    def _settle(self) -> None:
        swaps = list(self._swaps.values())
        try:
            if self._has_moved and not self.is_final:
                for swap in reversed(swaps):
                    swap.move_out()
                for swap in swaps:
                    swap.restore()
        except OSError as error:
            _under_way.remove(self)
            raise GraphfoldError(
                f"cannot put {swap.path!r} back as it was: {error.strerror}. The old files lie "
                f"beside their places, under hidden names that end in {_OLD_SUFFIX}."
            ) from None
        for swap in swaps:
            _delete(swap.new)
            _delete(swap.old)
        for folder in self._spare_folders():
            with contextlib.suppress(OSError):  # It stays unless it is empty.
                os.rmdir(folder)
        if self._inputs and self._in_place and self._has_moved:
            self._inputs.accept_changes()
        _under_way.remove(self)

    def _spare_folders(self) -> list[str]:
        if not self.is_final:
            return self._parents[::-1]
        return [
            os.path.dirname(path)
            for path, swap in self._swaps.items()
            if path in swap.output.stale and os.path.dirname(path) not in swap.output.contents
        ]


def _first_new_folder(root: str, folder: str) -> str | None:
    """The outermost one from `root` down to `folder` that is not there yet.

    A link to a folder is replaced by a folder, since what it leads to may be another model's.
    """
    if folder != root and not files.is_inside(folder, root):
        return None
    if outer := _first_new_folder(root, os.path.dirname(folder)):
        return outer
    found = files.status(folder, follow_links=False)
    if found is None or stat.S_ISLNK(found.st_mode):
        return folder
    if not stat.S_ISDIR(found.st_mode):
        raise GraphfoldError(f"the model needs the folder {folder!r}. Move that file away.")
    return None


def _inherit_access(path: str, old_path: str, old: os.stat_result) -> None:
    """Give a new file the owner, group, permissions and access list of the one that it replaces."""
    new = os.stat(path)
    mode = stat.S_IMODE(old.st_mode)
    if new.st_gid != old.st_gid:
        try:
            os.chown(path, -1, old.st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG  # They were meant for another group.
    if _may_have_access_list(old_path):
        import shutil  # Slow to import, and most runs do without it.

        shutil.copystat(old_path, path)
    os.chmod(path, mode)
    os.utime(path)
    if new.st_uid != old.st_uid:
        with contextlib.suppress(OSError):  # Only root may give a file away.
            os.chown(path, old.st_uid, -1)


def _may_have_access_list(path: str) -> bool:
    """Linux keeps one among a file's extended attributes."""
    try:
        return not hasattr(os, "listxattr") or bool(os.listxattr(path))
    except OSError:
        return True


def _exists(path: str) -> bool:
    return files.status(path, follow_links=False) is not None


def _delete(path: str) -> None:
    """One of our hidden names. If it will not go, that is no reason to fail."""
    if os.path.isdir(path) and not os.path.islink(path):
        import shutil

        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(OSError):
            os.remove(path)
