"""What all sources that read files have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, ClassVar

from daskmr.errors import InputError, shorten
from daskmr.files.listing import InputFile, Paths, as_names, list_files
from daskmr.files.pieces import Piece, data_size, share_out
from daskmr.files.storage import StorageOptions
from daskmr.records import BATCH_BYTES, Batch, Pair, Source, Split


class Reader(ABC):
    """A file format with its options."""

    #: What ``explain`` calls the records.
    noun: ClassVar[str]

    @abstractmethod
    def batches(self, piece: Piece, size: int) -> Iterator[Batch]:
        """Read the records of ``piece``, about ``size`` bytes at a time."""

    def can_cut(self, file: InputFile) -> bool:
        """Tell whether several tasks can each read a part of ``file``."""
        return file.compression is None and file.size is not None

    def data_size(self, files: Sequence[InputFile]) -> int:
        """Estimate the bytes of data in ``files``."""
        return sum(map(data_size, files))


class FileBatch(Batch):
    """Records whose key is the ``name`` of their file."""

    name: str

    def pairs(self, records: Iterator[Any]) -> Iterator[Pair]:
        return zip(repeat(self.name), records)


@dataclass(frozen=True)
class FileSplit(Split):
    """Consecutive pieces of files."""

    reader: Reader
    pieces: Sequence[Piece]

    def batches(self, size: int = BATCH_BYTES) -> Iterator[Batch]:
        for piece in self.pieces:
            yield from self.reader.batches(piece, size)

    def __str__(self) -> str:
        return _first_of(self.pieces) if self.pieces else "no files"


class FileSource(Source):
    """The files that some paths name. They are listed anew for each run."""

    def __init__(self, reader: Reader, paths: Paths, storage_options: StorageOptions) -> None:
        self.reader = reader
        self.names = as_names(paths)
        self._options = storage_options
        self._listing: list[InputFile] | None = None
        self._asked: set[str] = set()

    def listing(self, question: str = "listing") -> list[InputFile]:
        """Return the files. One listing answers each ``question`` once: a repeat is a new run."""
        if self._listing is None or question in self._asked:
            self._listing, self._asked = list_files(self.names, self._options), set()
        self._asked.add(question)
        return self._listing

    def size(self) -> int:
        return self.reader.data_size(self.listing("size"))

    def splits(self, count: int) -> Sequence[Split]:
        shares = share_out(self.listing("splits"), max(1, count), self.reader.can_cut)
        return [FileSplit(self.reader, pieces) for pieces in shares]

    def files(self) -> Sequence[str]:
        return [file.storage.address(file.path) for file in self.listing("files")]

    def __str__(self) -> str:
        return f"{self.reader.noun} of {_first_of(self.names)}"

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
