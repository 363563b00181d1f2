"""Batches of a compiled callback's arguments, which can be had as columns or as rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import groupby, islice
from typing import Any

import numpy as np

from daskmr.columnar import BadRows, Unsupported, require
from daskmr.columnar.columns import Coded, Column, Lists, Mixed, Nones, Objects, Tuples, from_values
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.producing import Columns
from daskmr.columnar.columns.text import Text
from daskmr.columnar.kernels.tables import Records, table_records
from daskmr.core.context import current
from daskmr.core.records import CsvForm, Pair, RecordBatch, key_names
from daskmr.errors import DaskmrError, InputError
from daskmr.runtime.calls import nowhere
from daskmr.runtime.mapping import stream_of
from daskmr.runtime.streams import Stream

#: Enough input to hide the cost of a NumPy call, and little enough to stay near the cache.
JOINED_BYTES = 2**21
#: Long lines need more input for that: as much as makes so many rows, up to this many times more.
_ENOUGH_ROWS, _MOST_GROWTH = 2**16, 2
#: A loop with a turn for each character needs less, or its many arrays would all be large.
_MOST_ROWS = 2**18
#: Making this many values of a group as Python objects takes about as long as a call.
_ITEMS_LIKE_A_CALL = 6
_NEEDS_CARE = "a batch that needs the careful reader"


class Arguments(ABC):
    """Some consecutive records or groups."""

    #: Whether they are the first of a file, for which a callback may have to set itself up.
    opens_file = False
    #: The rows of the columns that only the real function can take.
    odd_rows: Sequence[int] = ()

    @abstractmethod
    def columns(self, room: int) -> tuple[Callable[[], Column], Any]:
        """Return a function that gives the keys, and the values. May raise ``Unsupported``.

        Further input may be taken in first, up to about ``room`` bytes.
        """

    @abstractmethod
    def rows(self) -> Stream:
        """Return all of them, for operators that take rows."""

    @abstractmethod
    def place(self, row: int) -> str | None:
        """Say where a row of the columns came from."""

    @abstractmethod
    def size(self) -> int:
        """Return the units of work that they made, once they have been taken as rows."""

    def size_of(self, rows: int) -> int:
        """Return the units of work in the first ``rows`` of the columns."""
        return rows

    def next_room(self, rows: int) -> int:
        """Return the room for the next batch, if a routine made at most so many rows of these."""
        return JOINED_BYTES

    def count_as_compiled(self, rows: int) -> None:  # noqa: B027
        """Note that the columns, which have so many ``rows``, were used."""

    def __len__(self) -> int:
        """Return the number of batches that they came in."""
        return 1

    def rows_after(self, done: int) -> Stream:
        """Return them as rows, without the first few."""
        stream = self.rows()
        return Stream([islice(stream.pairs(), done, None)], stream.locate) if done else stream


class _FromStream(Arguments):
    def __init__(self, batch: Any, stream: Stream) -> None:
        self._batch = batch
        self._stream = stream

    def columns(self, room: int) -> tuple[Callable[[], Column], Any]:
        keys, values = self._batch
        return lambda: keys, values

    def rows(self) -> Stream:
        if self._stream.locate is nowhere:  # A reducer may yet have its values sorted in columns.
            return replace(self._stream, batches=[self._batch])
        return _as_rows(self._stream, [self._batch])

    def place(self, row: int) -> str | None:
        return self._stream.place_of(row)

    def size(self) -> int:
        return self.size_of(len(self._batch.keys))

    def size_of(self, rows: int) -> int:
        values = self._batch.values
        items = int(values.lengths()[:rows].sum()) if isinstance(values, Lists) else 0
        return rows + items // _ITEMS_LIKE_A_CALL


def _as_rows(stream: Stream, batches: Iterable[Any]) -> Stream:
    return Stream(replace(stream, batches=batches).rows(), stream.locate)


def from_stream(stream: Stream) -> Iterator[Arguments | Stream]:
    """Yield the columns of ``stream`` as arguments, and each run of its rows as a stream."""
    for are_columns, batches in groupby(stream.batches, lambda batch: type(batch) is Columns):
        if are_columns:
            yield from (_FromStream(batch, stream) for batch in batches)
        else:
            yield _as_rows(stream, batches)


class _FromFiles(Arguments):
    """One batch of a source, and any that ``columns`` goes on to take from the ``following``."""

    def __init__(self, first: RecordBatch, following: Iterator[RecordBatch], is_text: bool) -> None:
        self._batches = [first]
        self._following = following
        self._is_text = is_text
        self._data: list[Any] = []
        self._nbytes = 0
        #: The form of each batch that is lines of CSV.
        self._forms: list[CsvForm] = []
        #: The line of each row, unless every line is a record.
        self._lines: Array | None = None
        #: The errors of the lines that are to be skipped.
        self._failures: list[InputError] = []
        #: Where each line starts, once the batches have been joined.
        self._line_starts: Array | None = None
        self._records_before = current().metrics.records_in

    def __len__(self) -> int:
        return len(self._batches)

    def columns(self, room: int) -> tuple[Callable[[], Column], Any]:
        self._nbytes = nbytes = self._load()
        while room - self._nbytes >= nbytes // 2:
            if (batch := next(self._following, None)) is None:
                break
            self._batches.append(batch)
            self._nbytes += (nbytes := self._load())
        records, key = self._records(), self._batches[0].key
        if key is None:
            return self._file_names, records
        require(isinstance(records, Records), "a record that is not a plain object")
        fields = tuple(map(records.field, key_names(key)))
        keys = fields[0] if isinstance(key, str) else Tuples(fields)
        return lambda: keys, records

    def _records(self) -> Any:
        """Return the records of all the batches as one column."""
        if self._forms:
            with suppress(Unsupported):
                is_alike = self._forms == self._forms[:1] * len(self._batches)
                require(is_alike, "files that differ")
                from daskmr.columnar.kernels import csv_lines

                return csv_lines.records(b"".join(self._data), self._forms[0])
            self._data = [batch.table() for batch in self._batches]
            require(all(table is not None for table in self._data), _NEEDS_CARE)
        require(len(set(map(type, self._data))) == 1, "parts of a union that differ")
        if isinstance(self._data[0], Text):
            return Text.stacked(self._data)
        if not isinstance(self._data[0], bytes):
            from daskmr.io.arrow import python_values

            return table_records(self._data, python_values)
        lines = Text.lines(b"".join(self._data))
        self._line_starts = lines.starts
        return lines if self._is_text else self._json_records(lines)

    def _json_records(self, lines: Text) -> Any:
        """Return the record on each line. Where the kernel finds none, the reader is asked."""
        numbers = np.flatnonzero(lines.sizes)
        if len(numbers) < len(lines):
            self._lines, lines = numbers, lines.take(numbers)
        try:
            from daskmr.columnar.kernels import json_records

            return json_records.loads(lines)
        except BadRows as error:
            are_odd, usual = error.rows, Nones(0) if error.rest is None else error.rest
        are_kept, records, rows = ~are_odd, [], np.flatnonzero(are_odd)
        for row, text in zip(rows.tolist(), lines.take(rows).tolist()):
            batch, offset = self._batch_of(int(numbers[row]))
            if isinstance(parsed := batch.parse_line(offset, text.encode()), InputError):
                self._failures.append(parsed)
                require(current().may_skip(len(self._failures)), "a line that is not JSON")
            elif parsed:
                are_kept[row] = True
                records += parsed
        self._lines, tags = numbers[are_kept], are_odd[are_kept].view(np.uint8)
        self.odd_rows = np.flatnonzero(tags).tolist()
        return Mixed(tags, (usual, Objects(records))) if records else usual

    def next_room(self, rows: int) -> int:
        are_lines = self._is_text or self._line_starts is not None
        enough = self._nbytes * _ENOUGH_ROWS // (rows or 1) if are_lines else 0
        room = max(JOINED_BYTES, min(enough, _MOST_GROWTH * JOINED_BYTES))
        return min(room, self._nbytes * _MOST_ROWS // (rows or 1))

    def _load(self) -> int:
        """Load the last batch, and return its bytes."""
        batch = self._batches[-1]
        if as_csv := batch.csv():
            data: Any = as_csv[0]
            self._forms.append(as_csv[1])
        elif self._is_text and (text := _text_of(batch)) is not None:
            self._data.append(text)
            return text.buffer.size
        else:
            data = batch.utf8() if self._is_text else batch.json() or batch.table()
        require(data is not None, _NEEDS_CARE)
        if not isinstance(data, bytes):
            self._data.append(data)
            return int(data.nbytes)
        self._data.append(data if data.endswith(b"\n") or not data else data + b"\n")
        return len(data)

    @cached_property
    def _bounds(self) -> Array:
        """How many lines, or rows of tables, come before each batch and before the end."""
        if self._line_starts is not None:
            return self._line_starts.searchsorted(np.cumsum([0, *map(len, self._data)]))
        lengths = (_line_count(one) if type(one) is bytes else len(one) for one in self._data)
        return np.cumsum([0, *lengths])

    def _batch_of(self, line: int) -> tuple[Any, int]:
        """Return the batch that has this line, and how far into it the line is."""
        number = int(self._bounds.searchsorted(line, "right")) - 1
        return self._batches[number], line - int(self._bounds[number])

    def _file_names(self) -> Column:
        names, lengths = list[Any](), list[int]()
        for batch, length in zip(self._batches, np.diff(self._bounds).tolist()):
            names += batch.file_names or [_key_of(batch)]
            lengths += [1] * length if batch.file_names else [length]
        rows = np.arange(len(names)).repeat(lengths)
        rows = rows if self._lines is None else rows.take(self._lines)
        # An MRJob's names are of a subclass, which must reach the real function as it is.
        return from_values(names).take(rows) if type(names[0]) is str else Coded(rows, names)

    def rows(self) -> Stream:
        return stream_of(self._batches)

    def place(self, row: int) -> str | None:
        batch, offset = self._batch_of(int(row if self._lines is None else self._lines[row]))
        return batch.place(offset)  # type: ignore[no-any-return]

    def size(self) -> int:
        return current().metrics.records_in - self._records_before

    def count_as_compiled(self, rows: int) -> None:
        current().metrics.records_in += rows
        for failure in self._failures:
            current().reject(failure)


def _text_of(batch: RecordBatch) -> Text | None:
    """Return the records of ``batch``, if they are strings that are not lines."""
    if delimited := batch.delimited():
        return Text.delimited(*delimited)
    return Text.of(strings) if (strings := batch.strings()) else None


def _line_count(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def _key_of(batch: RecordBatch) -> Any:
    """Return the key that all the records of a file's batch have."""
    return next(batch.pairs(iter([None])))[0]


class _Unreadable(RecordBatch):
    """Holds a reader's error back until the records before it have had their turn to fail."""

    def __init__(self, error: DaskmrError) -> None:
        self._error = error

    def records(self) -> list[Any]:
        raise self._error

    def pairs(self, records: Iterator[Any]) -> Iterator[Pair]:
        return ((None, record) for record in records)


def _patient(batches: Iterable[RecordBatch]) -> Iterator[RecordBatch]:
    """Yield ``batches``, so that reading ahead of the mapper changes no error."""
    try:
        yield from batches
    except DaskmrError as error:
        yield _Unreadable(error)


def from_files(batches: Iterable[RecordBatch], kind: type, by_file: bool) -> Iterator[Arguments]:
    """Yield a source's records, of type ``kind``. With ``by_file``, files are never joined."""
    for _, of_file in groupby(_patient(batches), _key_of if by_file else lambda batch: batch.key):
        for number, first in enumerate(of_file):
            arguments = _FromFiles(first, of_file, kind is str)  # noqa: B031
            arguments.opens_file = by_file and not number
            yield arguments
