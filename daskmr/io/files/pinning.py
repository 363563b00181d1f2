"""Reading a file as it was when the job started.

The driver notes a ``Fingerprint`` of each local file, and the ``Version`` of each remote one. Every
reader gets its bytes through ``PinnedFile``, in every attempt at a task. It ends where the file
ended at the start, and it raises an error if those bytes have changed since.
"""

from __future__ import annotations

import functools
import io
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from typing import IO, Any, NamedTuple

# The checksum of a large file covers this many bytes at each end.
_END_BYTES = 1024
#: So the checksum of a file up to this size always covers all of it.
TINY_BYTES = 2 * _END_BYTES
_BLOCK_BYTES = 2**20
_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)

#: What is said when only the ctime differs. A backup or ``chmod`` does that, but so does a rewrite
#: whose modification time was set back.
TOUCHED = "it was rewritten, or its attributes were"
#: Whether a large file gets a second checksum, of all its bytes, which tells those two apart.
full_checksums = ContextVar("daskmr_thorough", default=False)

# A copy may keep its modification time only to the nearest of these, in nanoseconds.
_TIME_STEPS = 10**6, 10**7, 10**9, 2 * 10**9
# The names under which fsspec's file systems give a file's version, with the surest first.
_VERSION_FIELDS = (
    *("ETag", "etag", "sha"),
    *("mtime", "Last-Modified", "modificationTime", "modify", "created"),
)
_READ_BYTES = 2**24

_findings: ContextVar[dict[str, int] | None] = ContextVar("daskmr_findings", default=None)


class Fingerprint(NamedTuple):
    """A file on a disk. It also recognises a copy of the file, and a log that has only grown."""

    size: int
    modified: int
    #: The machine, the disk and the path. The next two fields mean nothing anywhere else.
    origin: tuple[str, int, str]
    inode: int
    #: The ctime, which every write and every change of attributes moves on.
    touched: int
    #: Whether the checksum covers all of the file, or only its ends.
    is_whole: bool
    checksum: int
    full_checksum: int | None
    #: Whether any write is sure to alter ``touched``, so that an equal status needs no checksum.
    is_settled: bool

    @classmethod
    def of(cls, file: IO[bytes], whole_up_to: int = 0) -> Fingerprint:
        """Describe an open file, with a checksum of all of it if it has ``whole_up_to`` bytes."""
        status = os.fstat(file.fileno())
        size, touched = status.st_size, status.st_ctime_ns
        is_whole = size <= whole_up_to or size <= TINY_BYTES
        # A disk's clock moves in ticks, and on Windows the ctime is the time of creation.
        is_settled = not is_whole and os.name != "nt" and time.time_ns() - touched > _TIME_STEPS[-1]
        return cls(
            size,
            status.st_mtime_ns,
            _origin(file, status),
            status.st_ino,
            touched,
            is_whole,
            _checksum(file, size, is_whole),
            _checksum(file, size, True) if full_checksums.get() else None,
            is_settled,
        )

    @classmethod
    def of_tiny(cls, path: str) -> Fingerprint | None:
        """Do what ``of`` does more quickly, or return None if the file proves not to be tiny."""
        descriptor = os.open(path, _READ_ONLY)
        try:
            status, content = os.fstat(descriptor), os.read(descriptor, TINY_BYTES + 1)
        finally:
            os.close(descriptor)
        if (size := status.st_size) != len(content) or size > TINY_BYTES:
            return None
        origin, checksum = (_host(), status.st_dev, path), zlib.crc32(content)
        modified, touched = status.st_mtime_ns, status.st_ctime_ns
        return cls(size, modified, origin, status.st_ino, touched, True, checksum, None, False)

    @property
    def status(self) -> tuple[int, int, int, int]:
        """The fields of ``os.stat`` that a change to the file alters."""
        return self.size, self.modified, self.touched, self.inode

    def content(self, path: str) -> bytes | None:
        """Return all of the file at ``path``, if one read shows that it is surely this one."""
        if not (self.is_whole or self.is_settled):
            return None
        descriptor = os.open(path, _READ_ONLY)
        try:
            # One byte more shows whether it has grown.
            if len(content := os.read(descriptor, self.size + 1)) != self.size:
                return None
            if self.is_whole:
                return content if zlib.crc32(content) == self.checksum else None
            return content if _status(descriptor) == self.status else None
        finally:
            os.close(descriptor)

    def difference(self, file: IO[bytes]) -> str | None:
        """Say how an open file differs from this one, other than by growing. It seeks in it."""
        status = os.fstat(file.fileno())
        if status.st_size < self.size:
            return f"it shrank from {self.size:,} bytes to {status.st_size:,}"
        if _checksum(file, self.size, self.is_whole) != self.checksum:
            return "its content is different"
        if self.is_whole:
            return None
        is_original = _origin(file, status) == self.origin
        is_same_time = _is_same_time(status.st_mtime_ns, self.modified)
        if status.st_size > self.size:
            is_later = is_same_time or status.st_mtime_ns > self.modified
            is_replaced = is_original and status.st_ino != self.inode
            return "another file has taken its place" if is_replaced or not is_later else None
        if not is_same_time:
            return "its time of change is different"
        # A program can set the modification time back, but not the ctime.
        if not is_original or status.st_ctime_ns == self.touched:
            return None
        if self.full_checksum is None:
            return TOUCHED
        is_same = _checksum(file, self.size, True) == self.full_checksum
        return None if is_same else "its content is different"


def _status(descriptor: int) -> tuple[int, int, int, int]:
    found = os.fstat(descriptor)
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino


def _checksum(file: IO[bytes], size: int, is_whole: bool) -> int:
    file.seek(0)
    if not is_whole:
        start = file.read(_END_BYTES)
        file.seek(size - _END_BYTES)
        return zlib.crc32(start + file.read(_END_BYTES))
    checksum = 0
    while size and (data := file.read(min(size, _BLOCK_BYTES))):
        checksum, size = zlib.crc32(data, checksum), size - len(data)
    return checksum


@functools.cache
def _host() -> str:
    from socket import gethostname

    return gethostname()


def _origin(file: IO[bytes], status: os.stat_result) -> tuple[str, int, str]:
    return _host(), status.st_dev, file.name


def _is_same_time(one: int, other: int) -> bool:
    """Tell whether two times are equal, or one is the other rounded."""
    gap = abs(one - other)
    return gap < 1000 or any(gap < step and 0 in (one % step, other % step) for step in _TIME_STEPS)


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
            if len(data := self._file.read(size)) < size:
                data += read_fully(self._file.read, size - len(data))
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
        if (status := _status(self._file.fileno())) != self._checked:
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
