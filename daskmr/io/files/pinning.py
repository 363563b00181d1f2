"""Reading a file as it was when the job started.

Every reader gets its bytes through ``PinnedFile``, in every attempt at a task. It ends where the
file ended at the start, and it raises an error if those bytes have changed since.
"""

from __future__ import annotations

import io
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import IO, Any

from daskmr.io.files.fingerprints import Fingerprint

_BLOCK_BYTES = 2**24

_findings: ContextVar[dict[str, int] | None] = ContextVar("daskmr_findings", default=None)


class FileChanged(Exception):
    """The file is not the one that the job started with. The message says how it differs."""


@contextmanager
def collecting_findings() -> Iterator[dict[str, int]]:
    """Collect, by file name, what the block learns of its files that no pin could settle.

    That is the length of a last line which proved to be half written, and the checksum of a
    stream. A task that is computed again must find the same.
    """
    findings: dict[str, int] = {}
    token = _findings.set(findings)
    try:
        yield findings
    finally:
        _findings.reset(token)


def note_finding(name: str, number: int) -> None:
    """Add to what ``collecting_findings`` collects."""
    if (findings := _findings.get()) is not None:
        findings[name] = number


def _read_fully(read: Callable[[int], bytes], size: int | None) -> bytes:
    """Call ``read`` until it has given ``size`` bytes, or all that there are."""
    parts, left = [], sys.maxsize if size is None or size < 0 else size
    while left and (part := read(min(left, _BLOCK_BYTES))):
        parts.append(part)
        left -= len(part)
    return b"".join(parts)


class PinnedFile(io.BufferedIOBase):
    """The first ``size`` bytes of ``file``. With no size, it is a stream that is read once.

    A file on a disk has a ``fingerprint``. It is compared with that after each read, so no changed
    byte becomes a record.
    """

    def __init__(self, file: IO[bytes], size: int | None, fingerprint: Fingerprint | None) -> None:
        self._file = file
        self._size = size
        self._fingerprint = fingerprint
        self._position = 0
        #: The status of the file when it was last known to match its fingerprint.
        self._checked = fingerprint.status if fingerprint and fingerprint.is_settled else None
        #: The checksum of a stream, as far as it has been read.
        self.checksum = 0

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._size is not None

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        assert self._size is not None, "a stream is read from its start"
        self._position = offset + (0, self._position, self._size)[whence]
        self._file.seek(self._position)
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        if self._size is None:
            data = _read_fully(self._file.read, size)
            self.checksum = zlib.crc32(data, self.checksum)
        else:
            left = self._size - self._position
            if (size := left if size is None or not 0 <= size < left else size) <= 0:
                return b""
            if len(data := self._file.read(size)) < size:
                data += _read_fully(self._file.read, size - len(data))
            if len(data) < size:
                raise FileChanged(f"it shrank from {self._size:,} bytes")
        self._position += len(data)
        self.check()
        return data

    def appended(self) -> bytes:
        """Return the next byte after the end, if a local file has grown since the job started."""
        if self._fingerprint is None:
            return b""
        self._file.seek(self._fingerprint.size)
        byte = self._file.read(1)
        self._file.seek(self._position)
        self.check()
        return byte

    def check(self) -> None:
        """Raise ``FileChanged`` if the file no longer matches its fingerprint."""
        if self._fingerprint is None:
            return
        found = os.fstat(self._file.fileno())
        status = found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino
        if status != self._checked:
            if difference := self._fingerprint.difference(self._file):
                raise FileChanged(difference)
            self._file.seek(self._position)
            self._checked = status


class Decompressed(io.BufferedIOBase):
    """What ``codec`` makes of ``file``. If that is still growing, its data may stop anywhere."""

    def __init__(self, codec: Any, file: PinnedFile) -> None:
        self._codec = codec
        self._file = file
        self._has_ended = False

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        return _read_fully(self._read_some, size)

    def _read_some(self, size: int) -> bytes:
        try:
            # Unlike ``read``, this hands over all that it has before it raises.
            data: bytes = b"" if self._has_ended else self._codec.read1(size)
        except EOFError:
            if not self._file.appended():
                raise
            data, self._has_ended = b"", True
        return data

    def appended(self) -> bytes:
        """Return a stand-in for the next byte if the file has grown. The real one is unknown."""
        return b"?" if self._file.appended() else b""
