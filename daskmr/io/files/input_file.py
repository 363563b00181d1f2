"""A file that has been listed and pinned, and the piece of it that one task reads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from itertools import repeat
from typing import IO, Any, NamedTuple, cast

from daskmr.errors import InputError
from daskmr.io.files.bundles import Bundle
from daskmr.io.files.fingerprints import Fingerprint
from daskmr.io.files.opening import Loaded, at_once, pinned_stream
from daskmr.io.files.pinning import Version
from daskmr.io.files.storage import (
    Pin,
    Readable,
)

#: A zip or a Parquet file that cannot be read in place is loaded, if it is no larger than this.
MOST_LOADED_BYTES = 2**30


class InputFile(NamedTuple):
    """A file to read. ``name`` is its path as the user would type it: the key of its records."""

    name: str
    storage: Readable
    path: str
    size: int | None
    compression: str | None
    pin: Pin
    #: If daskmr wrote it in a partitioned table, the type of each column that its folders hold.
    folder_types: Mapping[str, str] | None = None
    #: The files that it stands for, itself among them. No reader is given such a file.
    bundle: Bundle | None = None

    def __repr__(self) -> str:
        return f"<file {self.name}>"  # The path of a URL may hold a secret.

    def has_version(self) -> bool:
        """Tell whether its pin would show a change. A member is pinned with its archive."""
        pin = self.pin
        while pin is not None and not isinstance(pin, Fingerprint | Version):
            pin = pin.archive
        return pin is not None and (isinstance(pin, Fingerprint) or pin.field is not None)

    def folder_columns(self) -> dict[str, Any]:
        """Return the columns that a partitioned table keeps in its path, as ``year=2024``."""
        if "=" not in self.name:
            return {}
        from daskmr.io.files.partitions import folder_columns

        return folder_columns(self.name, self.folder_types or {})

    def read(self, most: int) -> bytes:
        """Return up to ``most`` bytes of what ``open`` gives, in less time if the file is small."""
        if (content := at_once(self, most)) is not None:
            return content
        with pinned_stream(self) as stream:
            return cast("bytes", stream.read(most))

    def open(self, small: int = -1) -> AbstractContextManager[Any]:
        """Open the file as it was when it was listed, and decompress it.

        Any failure within becomes an error that names the file. A file of up to ``small`` bytes
        may be read at once, which takes less time.
        """
        content = at_once(self, small)
        return pinned_stream(self) if content is None else Loaded(self, content)


def unbundled(files: Iterable[InputFile]) -> Iterator[InputFile]:
    """Yield ``files``, with those of each bundle in the place of the one that stands for them."""
    for file in files:
        if (bundle := file.bundle) is None:
            yield file
            continue
        names, paths, none = bundle.beside(file.name), bundle.beside(file.path), repeat(None)
        each = zip(
            names, repeat(file.storage), paths, bundle.sizes, none, bundle.pins(), none, none
        )
        yield from map(tuple.__new__, repeat(InputFile), each)


def load_whole(file: InputFile, stream: IO[bytes]) -> bytes:
    """Return all of ``stream``, the open ``file``, whose format needs to seek though it cannot."""
    is_too_large = not file.compression and (file.size or 0) > MOST_LOADED_BYTES
    if is_too_large or len(data := stream.read(MOST_LOADED_BYTES + 1)) > MOST_LOADED_BYTES:
        raise InputError(
            f"this cannot be read in place, and is over the {MOST_LOADED_BYTES:,} bytes that are"
            " loaded into memory; save it as a file of its own first",
            place=file.name,
        )
    return data


class Piece(NamedTuple):
    """The records of a file that begin from byte ``start`` up to, but not at, byte ``end``."""

    file: InputFile
    start: int = 0
    end: int | None = None

    @property
    def is_whole(self) -> bool:
        """Whether this is all of the file."""
        return not self.start and self.end is None

    def __str__(self) -> str:
        if self.is_whole:
            return self.file.name
        return f"{self.file.name} (bytes {self.start:,} to {self.end or self.file.size:,})"
