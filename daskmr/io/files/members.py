"""Reading one member of an archive where it lies. Nothing is unpacked to disk.

Every byte comes through the pinned stream of the archive, so a member is pinned with it.

A member that is itself a zip or Parquet needs seeking. If it is compressed or comes over HTTP, it
is loaded into memory, and refused over 1 GiB.
"""

from __future__ import annotations

import io
import os
import struct
import zlib
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from daskmr.io.files.compression import archive_kind
from daskmr.io.files.input_file import InputFile, Piece, load_whole
from daskmr.io.files.pinning import PinnedFile, read_fully
from daskmr.io.files.storage import Pin, Readable

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo

_STORED, _DEFLATED, _DEFLATED64 = 0, 8, 9
#: The fixed part of the header before a zip's member: a signature, and two lengths at its end.
_HEADER = struct.Struct("<4s22xHH")
_READ_BYTES = 2**20
#: Each read of an archive checks its pin, so small members and their headers share one.
_BUFFER_BYTES = 2**15
#: How far back ``_Forward`` can always go, which is as far as ``tarfile`` reads past a tar's end.
_KEPT_BYTES = 512


class Member(NamedTuple):
    """Where a member is. It takes the place of a file's pin."""

    #: Where its bytes start in a tar, and where its header does in a zip.
    offset: int
    archive: Pin
    #: Only a zip has the rest.
    packed_size: int = 0
    method: int = _STORED
    checksum: int = 0


class Archive(Readable):
    """The members of the archive ``file``. Each is opened by opening the archive."""

    def __init__(self, file: InputFile) -> None:
        self.file = file
        self.is_zip = archive_kind(file.path) == "zip"
        # A zip has a checksum of each member, which only a reader of all of it can test.
        self.can_cut = self.can_cut and not self.is_zip
        outer = file.storage
        self.depth: int = outer.depth + 1 if isinstance(outer, Archive) else 1

    def address(self, path: str) -> str:
        return self.file.storage.address(self.file.path)

    def first_bytes(self, file: InputFile, count: int) -> bytes:
        with self.open_pinned(file.path, file.size, file.pin) as member:
            return member.read(count)

    @contextmanager
    def opened(self) -> Iterator[OpenArchive]:
        """Keep the archive open, so that its members can be read one after another."""
        with self.file.open() as stream:
            is_streamed = not stream.seekable()
            if not is_streamed:
                stream = io.BufferedReader(stream, _BUFFER_BYTES)
            elif self.is_zip:  # Its directory is at its end.
                stream = io.BytesIO(load_whole(self.file, stream))
            else:
                stream = _Forward(stream)
            archive = OpenArchive(self.file, stream, is_streamed)
            try:
                yield archive
            finally:
                archive.is_open = False

    @contextmanager
    def open_pinned(self, path: str, size: int | None, pin: Pin) -> Iterator[PinnedFile]:
        with self.opened() as archive:
            yield archive.member(size, pin)

    def pieces(self, listed: Iterator[Piece]) -> Generator[Piece, None, None]:
        with self.opened() as archive:
            for (name, _, *rest), start, end in listed:
                yield Piece(InputFile(name, archive, *rest), start, end)  # type: ignore[arg-type]


class OpenArchive(Archive):
    """An archive with the ``stream`` that its members share."""

    def __init__(self, file: InputFile, stream: IO[bytes], is_streamed: bool) -> None:
        super().__init__(file)
        self.stream = stream
        self.is_streamed = is_streamed
        self.is_open = True

    @cached_property
    def directory(self) -> ZipFile:
        """The directory of a zip."""
        from zipfile import ZipFile

        return ZipFile(self.stream)

    @cached_property
    def _by_offset(self) -> dict[int, ZipInfo]:
        return {info.header_offset: info for info in self.directory.infolist()}

    def open_pinned(  # type: ignore[override]
        self, path: str, size: int | None, pin: Pin
    ) -> AbstractContextManager[PinnedFile]:
        return (
            self.member(size, pin) if self._reaches(pin) else super().open_pinned(path, size, pin)
        )

    def at_once(self, file: InputFile) -> bytes | None:
        if not self._reaches(file.pin):
            return None
        return read_fully(self._unpinned(file.size, file.pin).read, file.size)

    def _reaches(self, pin: Pin) -> bool:
        """Tell whether the shared stream can still give a member."""
        assert isinstance(pin, Member)
        return self.is_open and (self.stream.seekable() or self.stream.tell() <= pin.offset)

    def member(self, size: int | None, pin: Pin) -> PinnedFile:
        """Open a member on the shared stream."""
        return PinnedFile(self._unpinned(size, pin), size, None)

    def _unpinned(self, size: int | None, pin: Pin) -> Any:
        assert isinstance(pin, Member) and size is not None
        return self._zipped(size, pin) if self.is_zip else _Range(self.stream, pin.offset, size)

    def _zipped(self, size: int, pin: Member) -> Any:
        if pin.method == _DEFLATED64:
            raise ValueError("Python lacks Deflate64, its compression; unpack the archive first")
        if pin.method not in (_STORED, _DEFLATED):
            return _Checked(self.directory.open(self._by_offset[pin.offset]), size, pin)
        # ``zipfile`` would have each task parse the directory, which may list a million members.
        self.stream.seek(pin.offset)
        signature, *lengths = _HEADER.unpack(self.stream.read(_HEADER.size))
        if signature != b"PK\x03\x04":
            raise ValueError("the archive is damaged: the member is not where it is listed")
        packed = _Range(self.stream, pin.offset + _HEADER.size + sum(lengths), pin.packed_size)
        return _Checked(_Inflated(packed) if pin.method == _DEFLATED else packed, size, pin)


class _Range:
    """Some bytes of a stream, which others may move between two reads."""

    def __init__(self, stream: IO[bytes], start: int, size: int) -> None:
        self._stream = stream
        self._start = self._position = start
        self._end = start + size
        self.seekable = stream.seekable

    def seek(self, offset: int) -> None:
        self._position = self._start + offset

    def read(self, size: int) -> bytes:
        if self._stream.tell() != self._position:
            self._stream.seek(self._position)
        size = min(size, self._end - self._position)
        if len(data := self._stream.read(size)) < size:
            raise ValueError("the archive is cut off or unfinished")
        self._position += size
        return data

    def close(self) -> None:
        """Leave the stream open."""


class _Inflated:
    """What the deflated bytes ``packed`` stand for."""

    def __init__(self, packed: _Range) -> None:
        self._packed = packed
        self._codec = zlib.decompressobj(-zlib.MAX_WBITS)

    def read(self, size: int) -> bytes:
        while True:
            # What a read leaves of its input is copied, so the input is about as large as the read.
            packed = self._codec.unconsumed_tail or self._packed.read(max(size, 2**12))
            if (data := self._codec.decompress(packed, size)) or not packed:
                return data


class _Checked:
    """A zip's member, whose checksum is tested when it has been read from its start to its end."""

    def __init__(self, member: Any, size: int, pin: Member) -> None:
        self._member = member
        self._pin = pin
        self._left: int | None = size
        self._checksum = 0

    def seekable(self) -> bool:
        return self._pin.method == _STORED

    def seek(self, offset: int) -> None:
        self._member.seek(offset)
        self._left = None

    def read(self, size: int) -> bytes:
        data: bytes = self._member.read(size)
        if self._left is not None:
            self._left -= len(data)
            self._checksum = zlib.crc32(data, self._checksum)
            if not data or (not self._left and self._checksum != self._pin.checksum):
                raise ValueError("the archive is damaged: this member fails its checksum")
        return data

    def close(self) -> None:
        """Leave the archive open."""


class _Forward:
    """Lets a stream that cannot seek go forward by reading, and a little way back."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        #: The bytes in hand, where they start in the stream, and where the next read starts.
        self._block, self._start, self._position = b"", 0, 0

    def seekable(self) -> bool:
        return False

    def tell(self) -> int:
        return self._position

    def seek(self, position: int, whence: int = os.SEEK_SET) -> int:
        assert whence == os.SEEK_SET and position >= self._start, "the stream has gone past"
        self._position = position
        return position

    def read(self, size: int) -> bytes:
        while (missing := self._position + size - self._start - len(self._block)) > 0:
            is_far = missing > size
            if not (more := self._stream.read(_READ_BYTES if is_far else max(missing, 2**16))):
                break
            done = min(len(self._block), max(0, self._position - _KEPT_BYTES - self._start))
            self._block, self._start = self._block[done:] + more, self._start + done
        at = self._position - self._start
        data = self._block[at : at + size]
        self._position += len(data)
        return data
