"""Stamps: what a file, a folder or an environment variable was like."""

from __future__ import annotations

import hashlib
import os
import stat
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

#: A file's bytes or its status; whether a path is a file, a folder or nothing; the names in a
#: folder, or the status of all that is below one; or the value of an environment variable.
Way = Literal["bytes", "status", "kind", "names", "tree", "variable"]


class Stamp(NamedTuple):
    """What one thing was like."""

    way: Way
    #: It is None if nothing could be read there.
    value: object
    #: Whether the job only names it, and was not seen to read it.
    is_guess: bool = False
    #: What the job writes below a folder.
    left_out: frozenset[str] = frozenset()


#: By path, and whether that was listed, or else the way in which it was only asked about. A path
#: that the job gave as a relative one stays so.
Stamps = dict[tuple[str, bool | Way], Stamp]


def value_of(path: str, way: Way, left_out: Collection[str] = ()) -> object:
    """Return what a stamp that is taken in this ``way`` would now say."""
    with suppress(OSError, ValueError):
        if way == "variable":
            return hash_of([os.environ.get(path)])
        if way == "names":
            return hash_of(sorted(os.listdir(path)))
        if way == "tree":
            return hash_of(_below(path, left_out))
        status = os.stat(path)
        if way == "kind":
            return stat.S_IFMT(status.st_mode)
        # SQLite makes an empty log even to read.
        if not stat.S_ISREG(status.st_mode) or (path.endswith("-wal") and not status.st_size):
            return None
        if way == "status":
            return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    return None


def hash_of(items: Any) -> bytes:
    """Return a digest of some plain values."""
    digest = hashlib.sha256()
    for item in items:
        digest.update(ascii(item).encode())
    return digest.digest()


def _below(top: str, left_out: Collection[str]) -> Iterator[tuple[str, object]]:
    """Yield the status of the data below a folder."""
    folders, met = deque([top]), set[str]()
    while folders:
        if (real := os.path.realpath(folder := folders.popleft())) not in met:
            met.add(real)
            with suppress(OSError):
                for name in sorted(os.listdir(folder)):
                    path = os.path.join(folder, name)
                    if path in left_out or name.endswith((".py", ".ipynb", "__pycache__", ".git")):
                        continue
                    if os.path.isdir(path):
                        folders.append(path)
                    else:
                        yield path[len(top) :], value_of(path, "status")
