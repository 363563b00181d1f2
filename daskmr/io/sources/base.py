"""What all sources that read files have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import repeat
from typing import TYPE_CHECKING, Any, ClassVar

from daskmr.core.context import current
from daskmr.core.records import BATCH_BYTES, Batch, Pair, Source, Split
from daskmr.errors import InputError, shorten
from daskmr.io.files.listing import InputFile, Paths, as_names, list_files
from daskmr.io.files.pieces import Piece, data_size, share_out
from daskmr.io.files.storage import StorageOptions, discreet

if TYPE_CHECKING:
    import pandas as pd


class Reader(ABC):
    """A file format with its options."""

    #: What ``explain`` calls the records.
    noun: ClassVar[str]

    @abstractmethod
    def batches(self, piece: Piece, size: int) -> Iterator[Batch]:
        """Read the records of ``piece``, about ``size`` bytes at a time."""

    def read(self, pieces: Iterable[Piece], size: int) -> Iterator[Batch]:
        """Read the records of ``pieces`` in turn."""
        for piece in pieces:
            yield from self.batches(piece, size)

    def check(self, file: InputFile) -> None:  # noqa: B027
        """In the driver: refuse a file that its name shows to be in another format."""

    def can_cut(self, file: InputFile) -> bool:
        """Tell whether several tasks can each read a part of ``file``."""
        return file.compression is None and file.size is not None

    def columnar(self) -> type | None:
        """Answer ``Source.columnar``."""
        return None

    def data_size(self, files: Sequence[InputFile]) -> int:
        """Estimate the bytes of data in ``files``."""
        return sum(map(data_size, files))


class FileBatch(Batch):
    """Records whose key is the ``name`` of their file."""

    name: str

    def pairs(self, records: Iterator[Any]) -> Iterator[Pair]:
        return zip(repeat(self.name), records)

    def frame(self) -> pd.DataFrame:
        from daskmr.io.series import frame_of

        return frame_of(self.records())


@dataclass(frozen=True)
class FileSplit(Split):
    """Consecutive pieces of files."""

    reader: Reader
    pieces: Sequence[Piece]

    def batches(self, size: int = BATCH_BYTES) -> Iterator[Batch]:
        lengths = [(piece.end or piece.file.size or 0) - piece.start for piece in self.pieces]
        progress, total = current().progress, sum(lengths) or 1
        before = start = length = 0

        def pieces() -> Iterator[Piece]:
            nonlocal before, start, length
            for piece, nbytes in zip(self.pieces, lengths):
                start, length = piece.start, nbytes
                yield piece
                before += length

        for batch in self.reader.read(pieces(), size):
            progress.share_read = (
                before + min(length, max(0, progress.position() - start))
            ) / total
            yield batch

    def __str__(self) -> str:
        return _first_of(self.pieces) if self.pieces else "no files"


class FileSource(Source):
    """The files that some paths name. They are listed anew for each run."""

    def __init__(self, reader: Reader, paths: Paths, storage_options: StorageOptions) -> None:
        self.reader = reader
        self.names = as_names(paths)
        self._options = storage_options
        self._pinned: list[InputFile] | None = None

    def listing(self) -> list[InputFile]:
        """Return the files, in order."""
        if self._pinned is not None:
            return self._pinned
        files = list_files(self.names, self._options)
        for file in files:
            self.reader.check(file)
        return files

    def pinned(self) -> Source:
        source = copy(self)
        source._pinned = self.listing()
        return source

    def renamed(self, name: str, shown: str) -> Source:
        """Return this source, pinned, with ``shown`` for the file ``name`` in keys and messages."""
        source = copy(self)
        source._pinned = [f._replace(name=shown) if f.name == name else f for f in self.listing()]
        return source

    def size(self) -> int:
        return self.reader.data_size(self.listing())

    def splits(self, count: int) -> Sequence[Split]:
        shares = share_out(self.listing(), max(1, count), self.reader.can_cut)
        return [FileSplit(self.reader, pieces) for pieces in shares]

    def columnar(self) -> type | None:
        return self.reader.columnar()

    def files(self) -> Sequence[str]:
        return [file.storage.address(file.path) for file in self.listing()]

    def __str__(self) -> str:
        return f"{self.reader.noun} of {discreet(_first_of(self.names))}"

    def __repr__(self) -> str:
        return f"<{self}>"


def missing_column(name: str, column: str, present: Sequence[str], hint: str = "") -> InputError:
    """Return the error for a column that an option names and the file ``name`` lacks."""
    from difflib import get_close_matches

    spellings = {other.lower(): other for other in present}
    close = get_close_matches(str(column).lower(), spellings, n=1)
    hint = f"; did you mean {spellings[close[0]]!r}?" if close else hint
    problem = f"there is no column {column!r} among {shorten(list(present))}{hint}"
    return InputError(problem, place=name)


def _first_of(items: Sequence[object]) -> str:
    return f"{items[0]} and {len(items) - 1:,} more" if len(items) > 1 else str(items[0])
