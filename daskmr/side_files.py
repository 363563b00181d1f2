"""Side files: small files that callbacks open, and that travel with them to the workers."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

from daskmr.context import current
from daskmr.errors import MissingInputError, PlanError

_MAX_BYTES = 256 * 2**20

#: The bytes and the mode of each file, by its path below the side file's folder.
_Contents = dict[str, tuple[bytes, int]]


class SideFile(os.PathLike[str]):
    """A path that any worker can open. ``side_file`` makes one."""

    def __init__(self, path: str, contents: _Contents | None = None) -> None:
        self._path = path
        self._contents = contents
        self._copy: str | None = None

    def __fspath__(self) -> str:
        if self._contents is None:
            return self._path
        if self._copy is None:
            folder = tempfile.mkdtemp(prefix="daskmr-side-")
            remove = weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            current().cleanup.callback(remove)
            for name, (data, mode) in self._contents.items():
                file = Path(folder, name)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(data)
                file.chmod(mode)
            self._copy = os.path.join(folder, self._path)
            if not self._contents:
                os.mkdir(self._copy)
        return self._copy

    __str__ = __fspath__

    def __repr__(self) -> str:
        return f"side_file({self._path!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._contents is not None:
            return SideFile, (self._path, self._contents)
        top = Path(self._path)
        contents = {
            file.relative_to(top.parent).as_posix(): (file.read_bytes(), file.stat().st_mode)
            for file in _files(top)
        }
        return SideFile, (top.name, contents)


def _files(top: Path) -> list[Path]:
    files, room = [], _MAX_BYTES
    below = (Path(at, name) for at, _, names in os.walk(top, followlinks=True) for name in names)
    for file in below if top.is_dir() else [top]:
        files.append(file)
        room -= file.stat().st_size
        if room < 0:
            raise PlanError(
                f"{top} holds over {_MAX_BYTES >> 20} MB, and a side file goes whole to every "
                "task; join with it, or put it in a folder that the workers share"
            )
    return files


def side_file(path: str | os.PathLike[str]) -> SideFile:
    """Return a path to a file or a folder that callbacks can open wherever they run.

    Make it outside the callback. Each task on a worker gets a private copy of what the file held
    when the job started, so it is for reading.
    """
    full = os.path.abspath(os.path.expanduser(path))
    if not os.path.exists(full):
        raise MissingInputError("no such file or folder to send along", place=os.fspath(path))
    _files(Path(full))
    return SideFile(full)
