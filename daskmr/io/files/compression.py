"""The compressed formats, which a file's suffix chooses."""

from __future__ import annotations

import io
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import IO, Any, NamedTuple

from daskmr.io.files.storage import without_query


class Codec(NamedTuple):
    """A format in which whole streams, laid end to end, make one valid stream."""

    suffix: str
    module: str


CODECS = {
    "gzip": Codec(".gz", "gzip"),
    "bz2": Codec(".bz2", "bz2"),
    "xz": Codec(".xz", "lzma"),
    "zstd": Codec(".zst", "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"),
}
_BY_SUFFIX = {codec.suffix: name for name, codec in CODECS.items()}
_BY_SUFFIX |= {".gzip": "gzip", ".zstd": "zstd"}
# More are read than written: BGZF is gzip in many streams, and Hadoop's default codec is zlib.
_READABLE = _BY_SUFFIX | {".bgz": "gzip", ".bgzf": "gzip", ".deflate": "zlib"}
_SHORT_TARS = {".tgz": "gzip", ".tbz2": "bz2", ".txz": "xz"}
_READABLE |= _SHORT_TARS
ARCHIVE_SUFFIXES = (".zip", ".tar", *_SHORT_TARS, *(f".tar{suffix}" for suffix in _BY_SUFFIX))
_DECOMPRESSORS = {"bz2": "BZ2Decompressor", "xz": "LZMADecompressor"}
_READ_BYTES = 2**16


def split_compression(name: str) -> tuple[str, str | None]:
    """Return ``name`` without its compression suffix, and the compression, if it has one."""
    stem, dot, suffix = name.rpartition(".")
    compression = _BY_SUFFIX.get(dot + suffix.lower())
    return (stem, compression) if compression else (name, None)


def compression_of(name: str) -> str | None:
    """Return the compression that the suffix of an input file stands for."""
    return _READABLE.get(name[name.rfind(".") :].lower())


def archive_kind(path: str) -> str | None:
    """Return ``"zip"`` or ``"tar"`` if the suffix of a path or a URL is that of an archive."""
    name = without_query(path).lower()
    if not name.endswith(ARCHIVE_SUFFIXES):
        return None
    return "zip" if name.endswith(".zip") else "tar"


@contextmanager
def open_codec(compression: str | None, file: IO[bytes], mode: str) -> Iterator[IO[bytes]]:
    """Read or write ``file`` through a codec, or as it is. ``file`` stays open."""
    if compression is None:
        yield file
        return
    module = zlib if compression == "zlib" else import_module(CODECS[compression].module)
    if (compression, mode) == ("gzip", "wb"):
        # With no name or time in the header, the same data gives the same bytes.
        stream = module.GzipFile("", mode, compresslevel=6, fileobj=file, mtime=0)
    elif compression == "zlib":
        stream = io.BufferedReader(_Streams(file, _ZlibDecompressor))
    elif mode == "rb" and compression in _DECOMPRESSORS:
        stream = io.BufferedReader(_Streams(file, getattr(module, _DECOMPRESSORS[compression])))
    else:
        stream = module.open(file, mode)
    with stream:
        yield stream


class _ZlibDecompressor:
    """Gives zlib the interface that the decompressors of bz2 and lzma have."""

    eof, needs_input, unused_data = False, True, b""

    def __init__(self) -> None:
        self._stream = zlib.decompressobj()

    def decompress(self, data: bytes, max_length: int) -> bytes:
        plain = self._stream.decompress(self._stream.unconsumed_tail + data, max_length)
        self.eof, self.unused_data = self._stream.eof, self._stream.unused_data
        self.needs_input = len(plain) < max_length
        return plain


class _Streams(io.RawIOBase):
    """Every stream in a file.

    ``bz2.open`` and ``lzma.open`` take a damaged stream after the first, or the zeros that may pad
    one, for the end of the file, and drop the rest in silence.
    """

    def __init__(self, file: IO[bytes], create: Callable[[], Any]) -> None:
        self._file = file
        self._create = create
        self._decompressor = create()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            data = b""
            if self._decompressor.eof:
                data = self._decompressor.unused_data.lstrip(b"\0")
                while not data:
                    if not (block := self._file.read(_READ_BYTES)):
                        return 0
                    data = block.lstrip(b"\0")
                self._decompressor = self._create()
            elif self._decompressor.needs_input and not (data := self._file.read(_READ_BYTES)):
                raise EOFError
            if plain := self._decompressor.decompress(data, len(buffer)):
                buffer[: len(plain)] = plain
                return len(plain)
