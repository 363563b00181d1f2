"""Sealed files: a checkpoint's own, each with a checksum that shows if it is torn or damaged."""

from __future__ import annotations

import os
import shutil
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from daskmr.core.mounts import visible_path
from daskmr.errors import DaskmrError, OutputError
from daskmr.io.files.pinning import read_fully
from daskmr.io.files.storage import LOCAL, Storage, describe_error, redact, safe_cause

#: How the name of a file ends while it is being written.
DRAFT = ".draft"
_HEADER = struct.Struct(">QI")
_CHUNK_BYTES = 2**20


class Damaged(Exception):
    """A file is missing, or is not as it was written."""


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    """Read a file to its end."""
    return iter(lambda: file.read(_CHUNK_BYTES), b"")


class SealedFolder:
    """A folder on a disk or at a URL, whose files each appear in one step."""

    def __init__(self, storage: Storage, path: str) -> None:
        self.storage, self.path = storage, path

    def write(self, name: str, *sections: bytes) -> None:
        """Write a file of ``sections``, each after its length and its checksum."""
        with self._replacing(name) as path, self.storage.open(path, "wb") as file:
            for data in sections:
                file.write(_HEADER.pack(len(data), zlib.crc32(data)) + data)

    def read(self, name: str, count: int = 1) -> list[bytes]:
        """Return the first ``count`` sections of a file, or raise ``Damaged``."""
        sections = []
        with self._opened(name) as file:
            for _ in range(count):
                if len(header := file.read(_HEADER.size)) < _HEADER.size:
                    raise Damaged
                size, checksum = _HEADER.unpack(header)
                # A damaged length must not be taken as an amount of memory to reserve.
                data = read_fully(file.read, size)
                if len(data) != size or zlib.crc32(data) != checksum:
                    raise Damaged
                sections.append(data)
        return sections

    def take(self, name: str, source: str) -> tuple[int, int]:
        """Keep a local file that will not change. Return its seal: its size and its checksum."""
        with self._replacing(name) as path, open(source, "rb") as file:
            seal = _seal_of(chunks_of(file))
            if not (self.storage is LOCAL and _linked(source, visible_path(path))):
                file.seek(0)
                with self.storage.open(path, "wb") as copy:
                    shutil.copyfileobj(file, copy, _CHUNK_BYTES)
        return seal

    def give(self, name: str, seal: tuple[int, int]) -> Iterator[bytes]:
        """Yield the bytes of a file that was taken. At their end this may raise ``Damaged``."""
        size = checksum = 0
        with self._opened(name) as file:
            for data in chunks_of(file):
                size, checksum = size + len(data), zlib.crc32(data, checksum)
                yield data
        if (size, checksum) != seal:
            raise Damaged

    @contextmanager
    def _opened(self, name: str) -> Iterator[IO[bytes]]:
        with self.reporting("read"):
            try:
                with self.storage.open(f"{self.path}/{name}") as file:
                    yield file
            except FileNotFoundError:
                raise Damaged from None

    @contextmanager
    def _replacing(self, name: str) -> Iterator[str]:
        """Give the path to write. A local file is never written over, since it may have links."""
        target = f"{self.path}/{name}"
        draft = f"{target}.{os.urandom(6).hex()}{DRAFT}"
        with self.reporting("write"):
            if self.storage is not LOCAL:
                yield target
                return
            try:
                yield draft
                os.replace(visible_path(draft), visible_path(target))
            finally:
                with suppress(OSError):
                    os.remove(visible_path(draft))

    @contextmanager
    def reporting(self, verb: str) -> Iterator[None]:
        """Turn any failure to ``verb`` the folder into an error that names it."""
        try:
            yield
        except (DaskmrError, Damaged, MemoryError):
            raise
        except Exception as error:  # Each store has exceptions of its own.
            place = redact(self.storage.address(self.path))
            problem = f"cannot {verb} {place}, of checkpoint=: {describe_error(error)}"
            raise OutputError(problem) from safe_cause(error)


def _seal_of(chunks: Iterable[bytes]) -> tuple[int, int]:
    size = checksum = 0
    for data in chunks:
        size, checksum = size + len(data), zlib.crc32(data, checksum)
    return size, checksum


def _linked(source: str, target: str) -> bool:
    """Give a file a second name, which costs nothing. That works only within one disk."""
    try:
        os.link(source, target)
    except OSError:
        return False
    return True
