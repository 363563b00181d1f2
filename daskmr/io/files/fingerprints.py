"""What identifies a file on a disk, and how much of the file is read to take that.

While a file's status is the same, so are its bytes. Once it has grown, only checksums from before
can show that it was not edited as well. Those take a pass over the file, so a job first takes them
only where that is cheap, and starts again with more ``Care`` if it proves to need them.

At first, checksums are taken of a file that is being written, and of those up to 4 MB divided by
the number of files, though not among 5,000 or more in a job on one machine. So are those of files
modified in the last ten minutes, up to 32 MB in all, or with no limit in ``to_bag``. After a file
has grown, all that were modified in the last day get them. After a second has, or one was touched,
all do. A worker's copy of a file with no checksums must match in size, time and a kilobyte at each
end.
"""

from __future__ import annotations

import functools
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import IO, NamedTuple

from xxhash import xxh3_64_digest as digest

_END_BYTES = 1024
# A file up to this size is no more than its two ends.
_TINY_BYTES = 2 * _END_BYTES
_LEAST_BLOCK_BYTES = 2**16
_DIGEST_BYTES = 8
_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)
# On Windows the ctime is the time of creation.
_HAS_CTIME = os.name != "nt"
# A disk may keep times only to the nearest of these, in nanoseconds.
_TIME_STEPS = 10**6, 10**7, 10**9, 2 * 10**9
# The clock that gives files their times may stand still for this long.
_TICK = 2 * 10**7
# The last four fields of the fingerprint of a file that was not opened.
_UNREAD = None, None, None, False
#: What follows the status in such a fingerprint, if the file is settled.
SETTLED = True, *_UNREAD

DIFFERENT = "its content is different"
#: A backup or ``chmod`` moves only the ctime, but so does a rewrite whose time was set back.
TOUCHED = "it was rewritten, or its attributes were"
GREW = "it has grown, and may have been edited too"
#: The differences that may be harmless. Only the checksums of all its blocks could tell.
DOUBTS = TOUCHED, GREW


class Care(NamedTuple):
    """Which large files get a checksum of each block: the recent ones, up to so many bytes."""

    recent_seconds: float = 600
    #: Their checksums take about a hundredth of the time of the quickest job that reads them.
    most_bytes: float = 32 * 2**20
    #: Whether the files of a long listing may be pinned by their status, without being opened.
    #: That is safe only if the job can start again, and its workers read the driver's own files.
    trusts_status: bool = False


care = ContextVar("daskmr_care", default=Care())  # noqa: B039


@contextmanager
def pinning_with(chosen: Care) -> Iterator[None]:
    """Have the block pin its files with that much care."""
    token = care.set(chosen)
    try:
        yield
    finally:
        care.reset(token)


class Fingerprint(NamedTuple):
    """A file on a disk. It also recognises a copy of the file, and a log that has only grown."""

    size: int
    modified: int
    #: The ctime, which every write and every change of attributes moves on.
    touched: int
    inode: int
    #: Whether any write is sure to alter ``touched``, so that an equal status needs no checksum.
    is_settled: bool
    #: The machine, the disk and the path. The ctime and the inode mean nothing anywhere else.
    location: tuple[str, int, str] | None = None
    #: The checksum of its two ends, unless it was not opened.
    ends: bytes | None = None
    #: The checksum of each block, one after another, if all of it was read.
    blocks: bytes | None = None
    #: Whether it has ``blocks`` because of its size, and so in every run.
    is_small: bool = False

    @classmethod
    def of_status(cls, status: os.stat_result, read: tuple[object, ...] = _UNREAD) -> Fingerprint:
        """Describe a file without opening it. ``read`` has the last four fields, if known."""
        touched = status.st_ctime_ns
        # A file such as /proc/meminfo takes no room, and its status says nothing of its content.
        is_settled = _HAS_CTIME and status.st_blocks > 0 and not _is_now(touched)
        fields = status.st_size, status.st_mtime_ns, touched, status.st_ino, is_settled
        return tuple.__new__(cls, fields + read)  # This is twice as quick as ``cls(...)``.

    @classmethod
    def of(cls, path: str, small_bytes: int = 0, is_live: bool = False) -> Fingerprint | None:
        """Describe a file, unless it does not end where its size says.

        All of it is read if it has no more than ``small_bytes``, or if it may be in use.
        """
        descriptor = os.open(path, _READ_ONLY)
        try:
            status = os.fstat(descriptor)
            is_small = (size := status.st_size) <= _TINY_BYTES or size <= small_bytes
            if not (is_small or is_live) and _is_now(status.st_ctime_ns):
                time.sleep(_TICK / 10**9)  # This tells a file in use from one just finished.
                status = os.fstat(descriptor)
                size, is_live = status.st_size, _is_now(status.st_ctime_ns)
            is_tiny = size <= _TINY_BYTES
            content, length = _ends(descriptor, size), size if is_tiny else _TINY_BYTES
            if len(content) != length and os.fstat(descriptor).st_size == size:
                return None
            ends = digest(content[:length])
            blocks = ends if is_tiny else None
            if not is_tiny and (is_small or is_live):
                numbers = range(-(-size // block_bytes(size)))
                blocks = b"".join([digest(_block(descriptor, size, n)) for n in numbers])
        finally:
            os.close(descriptor)
        return cls.of_status(status, ((_host(), status.st_dev, path), ends, blocks, is_small))

    @property
    def status(self) -> tuple[int, ...]:
        """What ``status_of`` gave for the file."""
        return self[:4]

    def block(self, file: IO[bytes], number: int) -> bytes | None:
        """Return a block of an open file, if it matches its checksum. This seeks in the file."""
        assert self.blocks is not None
        data = _block(file.fileno(), self.size, number)
        return data if self.blocks.startswith(digest(data), number * _DIGEST_BYTES) else None

    def content(self, path: str) -> bytes | None:
        """Return all of the file at ``path``, if one read shows that it is surely this one."""
        descriptor = os.open(path, _READ_ONLY)
        try:
            # One byte more shows whether it has grown.
            if len(content := os.read(descriptor, self.size + 1)) != self.size:
                return None
            if self.blocks and self.size <= _LEAST_BLOCK_BYTES:
                return content if digest(content) == self.blocks else None
            return content if self.is_settled and status_of(descriptor) == self.status else None
        finally:
            os.close(descriptor)

    def difference(self, file: IO[bytes]) -> str | None:
        """Say how an open file differs from this one, apart from what ``block`` would find.

        This seeks in the file.
        """
        status = os.fstat(descriptor := file.fileno())
        if status.st_size < self.size:
            return f"it shrank from {self.size:,} bytes to {status.st_size:,}"
        length = min(self.size, _TINY_BYTES)
        os.lseek(descriptor, 0, os.SEEK_SET)
        if self.ends and digest(_ends(descriptor, self.size)[:length]) != self.ends:
            return DIFFERENT
        if self.blocks:
            return None
        is_original = self.location in (None, (_host(), status.st_dev, file.name))
        is_same_time = _is_same_time(status.st_mtime_ns, self.modified)
        is_touched = is_original and status.st_ctime_ns != self.touched
        is_replaced = is_original and status.st_ino != self.inode
        # Renaming moves the ctime too, and a job that started again would miss this file.
        if is_touched and not _has_its_name(file):
            return "it was renamed or deleted, as when a log is rotated"
        if status.st_size == self.size and (is_touched or not is_same_time):
            time.sleep(_TICK / 10**9)  # An append moves the times a moment before the size.
            status = os.fstat(descriptor)
        if status.st_size > self.size:
            is_later = is_same_time or status.st_mtime_ns > self.modified
            return "another file has taken its place" if is_replaced or not is_later else GREW
        if not is_same_time:
            return "its time of change is different"
        # A program can set the modification time back, but not the ctime.
        return TOUCHED if is_touched else None


def _has_its_name(file: IO[bytes]) -> bool:
    """Tell whether the path by which ``file`` was opened still leads to it."""
    try:
        with open(file.name, "rb", buffering=0) as named:
            return os.path.sameopenfile(named.fileno(), file.fileno())
    except FileNotFoundError:
        return False


def status_of(descriptor: int) -> tuple[int, ...]:
    """Return the fields of ``os.stat`` that a change to a file alters."""
    found = os.fstat(descriptor)
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino


def block_bytes(size: int) -> int:
    """Return the size of a file's blocks. It grows so that neither they nor the pin get large."""
    return max(_LEAST_BLOCK_BYTES, 16 * math.isqrt(size))


def _block(descriptor: int, size: int, number: int) -> bytes:
    step = block_bytes(size)
    return _read_at(descriptor, number * step, min(step, size - number * step))


def _read_at(descriptor: int, start: int, size: int) -> bytes:
    os.lseek(descriptor, start, os.SEEK_SET)
    data = os.read(descriptor, size)
    while len(data) < size and (more := os.read(descriptor, size - len(data))):
        data += more
    return data


def _ends(descriptor: int, size: int) -> bytes:
    """Return the two ends of the first ``size`` bytes of a file that is at its start.

    The byte after them comes too, if there is one.
    """
    if size <= _TINY_BYTES:
        return os.read(descriptor, size + 1)
    return os.read(descriptor, _END_BYTES) + _read_at(descriptor, size - _END_BYTES, _END_BYTES + 1)


@functools.cache
def _host() -> str:
    from socket import gethostname

    return gethostname()


def latest_settled() -> int | None:
    """Return the latest ctime that no write from now on can give a file, if files have one."""
    return time.time_ns() - _TIME_STEPS[-1] if _HAS_CTIME else None


def _is_now(moment: int) -> bool:
    """Tell whether a file that is written now might get this time too."""
    gap = abs(time.time_ns() - moment)
    return gap < _TIME_STEPS[-1] and (gap < _TICK or moment % 10**7 == 0)


def _is_same_time(one: int, other: int) -> bool:
    """Tell whether two times are equal, or one is the other rounded."""
    gap = abs(one - other)
    return gap < 1000 or any(gap < step and 0 in (one % step, other % step) for step in _TIME_STEPS)
