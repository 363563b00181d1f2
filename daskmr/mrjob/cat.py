"""Reading a file that may be compressed, as chunks of bytes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import IO, Any

from daskmr.io.files.compression import open_codec, split_compression


def to_chunks(readable: Any, bufsize: int = 1024) -> Iterator[bytes]:
    """Yield what a file holds, a piece at a time. Anything with no ``read`` is chunks already."""
    yield from iter(partial(readable.read, bufsize), b"") if hasattr(readable, "read") else readable


def is_compressed(path: str) -> bool:
    """Tell whether the suffix of ``path`` names a compressed format."""
    return split_compression(path)[1] is not None


def decompress(readable: Any, path: str, bufsize: int = 1024) -> Iterator[bytes]:
    """Yield the contents of ``readable``, decompressed if the suffix of ``path`` calls for it."""
    if compression := split_compression(path)[1]:
        with open_codec(compression, readable, "rb") as stream:
            yield from to_chunks(stream, bufsize)
    else:
        yield from readable if hasattr(readable, "__iter__") else to_chunks(readable, bufsize)


def gunzip_stream(fileobj: IO[bytes], bufsize: int = 1024) -> Iterator[bytes]:
    """Yield the contents of a gzip file."""
    return decompress(fileobj, ".gz", bufsize)


def bunzip2_stream(fileobj: IO[bytes], bufsize: int = 1024) -> Iterator[bytes]:
    """Yield the contents of a bzip2 file."""
    return decompress(fileobj, ".bz2", bufsize)
