"""Side files: small files that callbacks open, and that travel with them to the workers."""

from __future__ import annotations

import inspect
import os
import pickle
import shutil
import stat
import tempfile
import threading
import traceback
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from contextvars import ContextVar
from itertools import accumulate
from pathlib import Path
from typing import Any

from daskmr.core.context import running
from daskmr.errors import MissingInputError, PlanError

_MAX_BYTES = 256 * 2**20

#: The bytes and the mode of each file and folder, by its path below the side file's folder.
_Contents = dict[str, tuple[bytes, int]]

# A worker that imports a module runs its calls of `side_file` again, where the files are not. So
# the driver notes what those calls gave, by module and argument, and sends that with the module.
_noted: dict[str, dict[str, SideFile]] = {}
_received: dict[str, dict[str, SideFile]] = {}

#: If it is set, a worker's copies last until this is unwound, and not only until the task ends.
lasting: ContextVar[ExitStack | None] = ContextVar("daskmr_side_files", default=None)
_copying = threading.Lock()


class SideFile(os.PathLike[str]):
    """A path that any worker can open. ``side_file`` makes one, and so does an ``MRJob``.

    Pickling it reads the file or the folder. The unpickled object writes those contents to a
    temporary folder when a task first asks for its path.
    """

    def __init__(self, path: str, contents: _Contents | None = None) -> None:
        self._path = path
        self._contents = contents
        # In a module that a worker has imported, one object serves many tasks. Each copy is known
        # by what will remove it, which the overlapping calls of a task share.
        self._folders: dict[ExitStack | None, str] = {}

    def __fspath__(self) -> str:
        if self._contents is None:
            return self._path
        task = running.get()
        cleanup = lasting.get() or (task.cleanup if task else None)
        # A process that a callback forks must not wait for a lock to get a copy that is there.
        with nullcontext() if cleanup in self._folders else _copying:
            if cleanup not in self._folders:
                folder = tempfile.mkdtemp(prefix="daskmr-side-")
                if cleanup is None:
                    weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
                else:
                    cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
                    cleanup.callback(self._folders.pop, cleanup, None)
                _write(self._contents, folder)
                self._folders[cleanup] = folder
            return os.path.join(self._folders[cleanup], self._path)

    __str__ = __fspath__

    def __repr__(self) -> str:
        return f"side_file({self._path!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._contents is not None:
            return SideFile, (self._path, self._contents)
        top = Path(self._path)
        contents = {
            entry.relative_to(top.parent).as_posix(): (
                b"" if entry.is_dir() else entry.read_bytes(),
                entry.stat().st_mode,
            )
            for entry in _entries(top)
        }
        return SideFile, (top.name, contents)


def _write(contents: _Contents, folder: str) -> None:
    for name, (data, mode) in contents.items():
        entry = Path(folder, name)
        if stat.S_ISDIR(mode):
            entry.mkdir()
        else:
            entry.write_bytes(data)
            entry.chmod(mode)


def _entries(top: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield ``top`` and the folders and files in it, each after the folder that holds it."""
    yield top
    for entry in sorted(top.iterdir()) if top.is_dir() else ():
        # A broken link or a socket has nothing to read, and a link to a folder above has no end.
        if entry.is_file() or (entry.is_dir() and not any(map(entry.samefile, (*above, top)))):
            yield from _entries(entry, (*above, top))


def pack(module: str) -> bytes:
    """In the driver: return the side files that ``module`` made as it was imported."""
    noted = _noted.get(module, {})
    return pickle.dumps({given: file for given, file in noted.items() if os.path.exists(file)})


def unpack(module: str, packed: bytes) -> None:
    """On a worker: have the import of ``module`` find the side files that ``pack`` gave."""
    _received[module] = pickle.loads(packed)


def forget(module: str) -> None:
    """On a worker: undo ``unpack``."""
    _received.pop(module, None)


def _being_imported() -> str:
    """Return the name of the innermost module whose top level is running."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    tops = (frame.f_globals for frame in frames if frame.f_code.co_name == "<module>")
    return str(next(tops, {}).get("__name__"))


def side_file(path: str | os.PathLike[str]) -> SideFile:
    """Return a path to a file or a folder that callbacks can open wherever they run.

    Make it outside the callback. Each task on a worker gets a private copy of what the file held
    when the job started, so it is for reading.
    """
    module, given = _being_imported(), os.fspath(path)
    if given in _received.get(module, ()):
        return _received[module][given]
    full = os.path.abspath(os.path.expanduser(path))
    if not os.path.exists(full):
        raise MissingInputError("no such file or folder to send along", place=given)
    sizes = (entry.stat().st_size for entry in _entries(Path(full)))
    if any(total > _MAX_BYTES for total in accumulate(sizes)):
        raise PlanError(
            f"{full} holds over {_MAX_BYTES >> 20} MB, and a side file goes whole to every "
            "task; join with it, or put it in a folder that the workers share"
        )
    file = _noted.setdefault(module, {})[given] = SideFile(full)
    return file
