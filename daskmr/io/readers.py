"""What the reader of a format must provide, and what all sources that read files share."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from copy import copy
from itertools import groupby, repeat
from typing import TYPE_CHECKING, Any, ClassVar

from daskmr.core.classes import lazy_dataclass
from daskmr.core.context import current
from daskmr.core.records import BATCH_BYTES, Key, Pair, RecordBatch, Source, Split
from daskmr.errors import InputError, PlanError, shorten
from daskmr.io.files.input_file import InputFile, Piece, unbundled
from daskmr.io.files.listing import Paths, as_names, find_files, pin_files
from daskmr.io.files.shares import data_size, one_by_one, share_out
from daskmr.io.files.storage import StorageOptions, redact

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

#: About how far the stream of an unlisted archive is read beyond the member in hand.
_READ_AHEAD = 2**17


class Reader(ABC):
    """A file format with its options."""

    #: What ``explain`` calls the records.
    noun: ClassVar[str]
    #: Whether the keys are data. If not, they are the paths of the files.
    has_keys: ClassVar[bool] = False
    #: Whether all the records of a file have the same fields.
    has_header: ClassVar[bool] = False

    def __str__(self) -> str:
        return self.noun

    def keyed(self, key: Key | None) -> Reader:
        """Return this reader with the option ``key=``."""
        if key is None:
            return self
        from daskmr.io.keyed import KeyedReader, checked_key

        return KeyedReader(self, checked_key(key))

    @abstractmethod
    def batches(self, piece: Piece, size: int) -> Iterator[RecordBatch]:
        """Read the records of ``piece``, about ``size`` bytes at a time."""

    def read(self, pieces: Iterable[Piece], size: int) -> Iterator[RecordBatch]:
        """Read the records of ``pieces`` in turn."""
        for piece in pieces:
            yield from self.batches(piece, size)

    def check(self, file: InputFile) -> None:  # noqa: B027
        """In the driver: refuse a file that its name shows to be in another format."""

    def header(self, file: InputFile) -> Sequence[str]:
        """Return the fields that ``file`` declares for its records, even if it has none."""
        return ()

    def can_cut(self, file: InputFile) -> bool:
        """Tell whether several tasks can each read a part of ``file``."""
        return file.compression is None and file.size is not None

    def most_tasks(self, files: Sequence[InputFile]) -> int:
        """Return how many tasks can usefully share ``files``."""
        return sys.maxsize

    def columnar(self) -> type | None:
        """Return the type of the records, if compiled code can take them. See ``Source``."""
        return None

    def modules(self) -> Sequence[str]:
        """Name the modules that reading takes. See ``Source``."""
        return [type(self).__module__]

    def data_size(self, files: Sequence[InputFile]) -> int:
        """Estimate the bytes of data in ``files``."""
        return sum(map(data_size, files))


class FileBatch(RecordBatch):
    """Records whose key is the ``name`` of their file."""

    name: str

    def pairs(self, records: Iterator[Any]) -> Iterator[Pair]:
        return zip(repeat(self.name), records)

    def frame(self) -> pd.DataFrame:
        from daskmr.io.frames import frame_of

        return frame_of(self.records())


@lazy_dataclass(frozen=True)
class FileSplit(Split):
    """Consecutive pieces of files."""

    reader: Reader
    pieces: Sequence[Piece]

    def batches(self, size: int = BATCH_BYTES) -> Iterator[RecordBatch]:
        each = one_by_one(self.pieces)
        lengths = [(piece.end or piece.file.size or 0) - piece.start for piece in each]
        progress, total = current().progress, sum(lengths) or 1
        before = start = length = ahead = 0

        def listed() -> Iterator[Piece]:
            """Hand the pieces on, and note which one the reader has reached."""
            nonlocal before, start, length, ahead
            for piece, nbytes in zip(each, lengths):
                before, start, length = before + length, piece.start, nbytes
                ahead = _READ_AHEAD if piece.file.storage.is_unlisted else 0
                yield piece

        def pieces() -> Generator[Piece, None, None]:
            """Keep each archive open while its members are read."""
            for storage, own in groupby(listed(), lambda piece: piece.file.storage):
                for piece in storage.pieces(own):
                    if storage.is_unlisted:  # The driver has not seen this file.
                        self.reader.check(piece.file)
                    yield piece

        with closing(pieces()) as given:
            for batch in self.reader.read(given, size):
                within_piece = min(length, max(0, progress.position() - start))
                # Otherwise a small archive would seem done at once, and no slow work be shared.
                within_piece -= min(ahead, within_piece // 2)
                progress.share_read = (before + within_piece) / total
                yield batch

    def __str__(self) -> str:
        return _first_of(one_by_one(self.pieces)) if self.pieces else "no files"


class FileSource(Source):
    """The files that some paths name. They are listed anew for each run."""

    #: Whether an archive stands for its members.
    opens_archives = True
    #: Whether several tasks may each read a piece of one file.
    cuts_files = True

    def __init__(self, reader: Reader, paths: Paths, storage_options: StorageOptions) -> None:
        self.reader = reader
        self.names = as_names(paths)
        self._options = storage_options
        self._pinned: list[InputFile] | None = None

    def listing(self) -> list[InputFile]:
        """Return the files, in order."""
        return list(unbundled(self._bundled()))

    def _bundled(self) -> list[InputFile]:
        """Return the files in order, of which some may each stand for a bundle."""
        if self._pinned is not None:
            return self._pinned
        archives = self.opens_archives
        files = pin_files(find_files(self.names, self._options, archives), archives)
        for file in files:
            if not file.storage.is_unlisted:
                self.reader.check(file)
        return files

    def pinned(self) -> Source:
        source = copy(self)
        source._pinned = self._bundled()
        return source

    def with_whole_files(self) -> Source | None:
        source = copy(self)
        source.cuts_files = False
        return source if self.cuts_files else None

    def renamed(self, name: str, shown: str) -> Source:
        """Return this source, pinned, with ``shown`` for the file ``name`` in keys and messages."""
        source = copy(self)
        source._pinned = [f._replace(name=shown) if f.name == name else f for f in self.listing()]
        return source

    def size(self) -> int:
        return self.reader.data_size(self._bundled())

    def splits(self, count: int) -> Sequence[Split]:
        files = self._bundled()
        count = max(1, min(count, self.reader.most_tasks(files)))
        shares = share_out(files, count, lambda file: self.cuts_files and self.reader.can_cut(file))
        return [FileSplit(self.reader, pieces) for pieces in shares]

    def columnar(self) -> type | None:
        return self.reader.columnar()

    def modules(self) -> Sequence[str]:
        return self.reader.modules()

    def header(self) -> Sequence[str]:
        """Return the fields that the first file with a header declares for its records."""
        for file in unbundled(self._bundled()):
            with closing(file.storage.pieces(iter([Piece(file)]))) as pieces:
                for piece in pieces:
                    if names := self.reader.header(piece.file):
                        return names
        return ()

    def has_keys(self) -> bool:
        return self.reader.has_keys

    def is_repeatable(self) -> bool:
        return all(file.size is not None and file.has_version() for file in self._bundled())

    def files(self) -> Sequence[str]:
        files = unbundled(self._bundled())
        return list(dict.fromkeys(file.storage.address(file.path) for file in files))

    def __str__(self) -> str:
        return f"{self.reader} of {redact(_first_of(self.names))}"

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


def checked_names(option: str, names: Any) -> tuple[str, ...] | None:
    """Return the value of an option that lists columns."""
    if names is None:
        return None
    if isinstance(names, str) or not isinstance(names, Collection) or len(set(names)) < len(names):
        raise PlanError(f"{option}= must be a list of different names, not {shorten(names)}")
    return tuple(sorted(names, key=str) if isinstance(names, set | frozenset) else names)


def _first_of(items: Sequence[object]) -> str:
    return f"{items[0]} and {len(items) - 1:,} more" if len(items) > 1 else str(items[0])


def with_columns(batch: RecordBatch, columns: Mapping[str, Any]) -> RecordBatch:
    """Return ``batch`` with ``columns`` added to each record that lacks them."""
    return _WithColumns(batch, columns) if columns else batch


class _WithColumns(RecordBatch):
    def __init__(self, batch: RecordBatch, columns: Mapping[str, Any]) -> None:
        self._batch = batch
        self._columns = columns

    def records(self) -> list[Any]:
        records = self._batch.records()
        for record in records:
            if type(record) is dict:
                for name, value in self._columns.items():
                    record.setdefault(name, value)
        return records

    def pairs(self, records: Iterator[Any]) -> Iterator[Pair]:
        return self._batch.pairs(records)

    def place(self, index: int) -> str | None:
        return self._batch.place(index)

    def table(self) -> pa.Table | None:
        from daskmr.io.arrow import repeated_array

        if (table := self._batch.table()) is None or not len(table):
            return None
        for name, value in self._lacked_by(table.column_names):
            if (column := repeated_array(value, len(table))) is None:
                return None
            table = table.append_column(name, column)
        return table

    def frame(self) -> pd.DataFrame:
        from daskmr.io.frames import frame_of

        if self._batch.json() is not None:  # Some records may have the field, and others not.
            return frame_of(self.records())
        frame = self._batch.frame()
        assert frame is not None
        for name, value in self._lacked_by(list(frame.columns)):
            frame[name] = [value] * len(frame)
        return frame

    def _lacked_by(self, present: list[str]) -> Iterator[tuple[str, Any]]:
        return ((name, value) for name, value in self._columns.items() if name not in present)
