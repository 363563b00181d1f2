"""Reading a file as it was when the job started.

The driver notes a ``Fingerprint`` of each local file, and the ``Version`` of each remote one. Every
reader gets its bytes through ``PinnedFile``, in every attempt at a task. It ends where the file
ended at the start, and it raises an error if those bytes have changed since.
"""

from __future__ import annotations

import io
import os
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from typing import IO, Any, NamedTuple

from daskmr.io.files.fingerprints import DIFFERENT, Fingerprint, block_bytes, status_of

# The names under which fsspec's file systems give a file's version, with the surest first.
_VERSION_FIELDS = (
    *("ETag", "etag", "sha"),
    *("mtime", "Last-Modified", "modificationTime", "modify", "created"),
)
_READ_BYTES = 2**24

_findings: ContextVar[dict[str, int] | None] = ContextVar("daskmr_findings", default=None)


class Version(NamedTuple):
    """A remote file, by its size and by the ETag or the time that its store gives, if any."""

    size: int | None
    field: str | None = None
    value: object = None

    @classmethod
    def of(cls, info: Mapping[str, Any]) -> Version:
        """Take the version from what fsspec tells of a file."""
        field = next(filter(info.get, _VERSION_FIELDS), None)
        return cls(info.get("size"), field, _plain(info[field]) if field else None)

    def difference(self, info: Mapping[str, Any]) -> str | None:
        """Say how the file that ``info`` describes differs from this one."""
        size = info.get("size")
        if size != self.size and None not in (size, self.size):
            return f"its size went from {self.size:,} bytes to {size:,}"
        if self.field and self.field in info and _plain(info[self.field]) != self.value:
            return f"its {self.field} is different"
        return None


def _plain(value: object) -> object:
    """Return a version in one spelling: a store's listing may have another than its lookup."""
    if isinstance(value, datetime):
        return value.timestamp()
    return value.strip('"') if isinstance(value, str) else value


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


def read_fully(read: Callable[[int], bytes], size: int | None) -> bytes:
    """Call ``read`` until it has given ``size`` bytes, or all that there are."""
    parts, left = [], sys.maxsize if size is None or size < 0 else size
    while left and (part := read(min(left, _READ_BYTES))):
        parts.append(part)
        left -= len(part)
    return b"".join(parts)


class PinnedFile(io.BufferedIOBase):
    """The first ``size`` bytes of ``file``. With no size, it is a stream that is read once.

    A file on a disk has a ``fingerprint``. Its status is compared with that after each read. If it
    differs, only blocks that match their checksums are given, so no changed byte becomes a record.
    """

    def __init__(self, file: IO[bytes], size: int | None, fingerprint: Fingerprint | None) -> None:
        self._file = file
        self._size = size
        self._fingerprint = fingerprint
        self._position = 0
        #: The status of the file when it was last known to match its fingerprint.
        self._checked = fingerprint.status if fingerprint and fingerprint.is_settled else None
        #: Whether each block is compared with its checksum.
        self._verifies = False
        self._block: tuple[int, bytes] = -1, b""
        #: The checksum of a stream, as far as it has been read.
        self.checksum = 0

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._size is not None and self._file.seekable()

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        assert self._size is not None, "a stream is read from its start"
        self._position = offset + (0, self._position, self._size)[whence]
        self._file.seek(self._position)
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        if self._size is None:
            data = read_fully(self._file.read, size)
            self.checksum = zlib.crc32(data, self.checksum)
        else:
            left = self._size - self._position
            if (size := left if size is None or not 0 <= size < left else size) <= 0:
                return b""
            data = b"" if self._verifies else self._file.read(size)
            if not self._verifies and len(data) < size:
                data += read_fully(self._file.read, size - len(data))
            self.check()
            if self._verifies:
                data = b"".join(self._verified(self._position, self._position + size))
            if len(data) < size:
                raise FileChanged(f"it shrank from {self._size:,} bytes")
        self._position += len(data)
        return data

    def _verified(self, start: int, end: int) -> Iterator[memoryview]:
        """Yield the bytes from ``start`` to ``end``, out of blocks that match their checksums."""
        assert self._fingerprint is not None
        step = block_bytes(self._fingerprint.size)
        for number in range(start // step, -(-end // step)):
            if number != self._block[0]:
                if (block := self._fingerprint.block(self._file, number)) is None:
                    raise FileChanged(DIFFERENT)
                self._block = number, block
            yield memoryview(self._block[1])[max(0, start - number * step) : end - number * step]

    def check_all(self) -> None:
        """Check what has not been read too, for a caller that opens the file by its path."""
        self.check()
        if self._verifies:
            deque(self._verified(0, self._size or 0), maxlen=0)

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
        if (status := status_of(self._file.fileno())) != self._checked:
            if difference := self._fingerprint.difference(self._file):
                raise FileChanged(difference)
            self._file.seek(self._position)
            self._checked, self._verifies = status, self._fingerprint.blocks is not None


class Decompressed(io.BufferedIOBase):
    """What ``codec`` makes of ``file``. If that is still growing, its data may stop anywhere."""

    def __init__(self, codec: Any, file: PinnedFile) -> None:
        self._codec = codec
        self._file = file
        self._has_ended = False

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        return read_fully(self._read_some, size)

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
