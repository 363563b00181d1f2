"""The compressed formats, which a file's suffix chooses."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import IO, NamedTuple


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


def split_compression(name: str) -> tuple[str, str | None]:
    """Return ``name`` without its compression suffix, and the compression, if it has one."""
    stem, dot, suffix = name.rpartition(".")
    compression = _BY_SUFFIX.get(dot + suffix.lower())
    return (stem, compression) if compression else (name, None)


@contextmanager
def through(compression: str | None, file: IO[bytes], mode: str) -> Iterator[IO[bytes]]:
    """Read or write ``file`` through a codec, or as it is. ``file`` stays open."""
    if compression is None:
        yield file
        return
    module = import_module(CODECS[compression].module)
    if (compression, mode) == ("gzip", "wb"):
        # With no name or time in the header, the same data gives the same bytes.
        stream = module.GzipFile("", mode, compresslevel=6, fileobj=file, mtime=0)
    else:
        stream = module.open(file, mode)
    with stream:
        yield stream
