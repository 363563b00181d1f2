"""``key=``: a reader whose pairs have a field of the record for their key, in place of the path."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, repeat
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from daskmr.core.classes import lazy_dataclass
from daskmr.core.context import current
from daskmr.core.records import CsvForm, Key, Pair, RecordBatch, key_names
from daskmr.errors import InputError, PlanError, shorten
from daskmr.io.files.input_file import InputFile, Piece
from daskmr.io.readers import Reader, missing_column

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


def checked_key(key: object) -> Key:
    """Return the option ``key=`` as a name or a tuple of names."""
    if isinstance(key, str):
        return key
    if isinstance(key, tuple | list) and key and all(isinstance(name, str) for name in key):
        return tuple(key)
    advice = "; to compute a key, use map" if callable(key) else ""
    raise PlanError(f"key= must be a field's name or a tuple of names, not {shorten(key)}{advice}")


@lazy_dataclass(frozen=True)
class KeyedReader(Reader):
    """Reads the records of ``reader``, and gives each the value of its ``fields`` as its key."""

    reader: Reader
    fields: Key
    has_keys = True

    def __str__(self) -> str:
        return f"{self.reader} by {', '.join(key_names(self.fields))}"

    def modules(self) -> Sequence[str]:
        return self.reader.modules()

    def header(self, file: InputFile) -> Sequence[str]:
        return self.reader.header(file)

    def batches(self, piece: Piece, size: int) -> Iterator[RecordBatch]:
        return self.read([piece], size)

    def read(self, pieces: Iterable[Piece], size: int) -> Iterator[RecordBatch]:
        for batch in self.reader.read(pieces, size):
            yield _KeyedBatch(batch, self.fields, self.reader.has_header)

    def check(self, file: InputFile) -> None:
        self.reader.check(file)

    def can_cut(self, file: InputFile) -> bool:
        return self.reader.can_cut(file)

    def most_tasks(self, files: Sequence[InputFile]) -> int:
        return self.reader.most_tasks(files)

    def columnar(self) -> type | None:
        return self.reader.columnar()

    def data_size(self, files: Sequence[InputFile]) -> int:
        return self.reader.data_size(files)


class _KeyedBatch(RecordBatch):
    key: Key

    def __init__(self, batch: RecordBatch, key: Key, has_header: bool) -> None:
        self.key = key
        self._batch = batch
        self._has_header = has_header
        # The keys are taken before any callback can change the records.
        self._keys: list[Any] = []
        #: The number of each record in ``batch``, if some were set aside.
        self._kept: list[int] | None = None

    def records(self) -> list[Any]:
        records = self._batch.records()
        try:
            self._keys = self._keys_of(records)
        except (KeyError, TypeError):
            self._kept = [n for n, record in enumerate(records) if self._accepts(n, record)]
            records = [records[n] for n in self._kept]
            self._keys = self._keys_of(records)
        return records

    def _keys_of(self, records: list[Any]) -> list[Any]:
        names = key_names(self.key)
        keys = map(itemgetter(*names), records)
        return list(zip(keys) if names == self.key and len(names) == 1 else keys)

    def _accepts(self, index: int, record: Any) -> bool:
        """Tell whether ``record`` has a key. If it has none, set it aside or raise an error."""
        if isinstance(record, dict):
            if self._has_header:
                self._require_columns(list(record))
            lacking = [name for name in key_names(self.key) if name not in record]
            if not lacking:
                return True
            problem = f"this record has no field {lacking[0]!r} for key="
        else:
            problem = f"this record is not an object, so it has no field {self.key!r} for key="
            if isinstance(record, list):
                problem += "; read_json takes each item of an array as a record"
        place, name = self._batch.place(index), self._file_name(index)
        current().reject(InputError(problem, place=place, arguments=(name, record)))
        return False

    def _require_columns(self, present: list[str]) -> None:
        for name in key_names(self.key):
            if name not in present:
                raise missing_column(self._file_name(), name, present)

    def _file_name(self, index: int = 0) -> Any:
        return next(islice(self._batch.pairs(repeat(None)), index, None))[0]

    def pairs(self, records: Iterator[Any]) -> Iterator[Pair]:
        return zip(self._keys, records)

    def place(self, index: int) -> str | None:
        return self._batch.place(index if self._kept is None else self._kept[index])

    def parse_line(self, offset: int, raw: bytes) -> list[Any] | InputError:
        return self._batch.parse_line(offset, raw)

    def json(self) -> bytes | None:
        return self._batch.json()

    def csv(self) -> tuple[bytes, CsvForm] | None:
        return self._batch.csv()

    def table(self) -> pa.Table | None:
        return self._batch.table()

    def frame(self) -> pd.DataFrame | None:
        from daskmr.io.frames import frame_of

        if not self._has_header:
            return frame_of(self.records())
        if (frame := self._batch.frame()) is not None and len(frame):
            self._require_columns(list(frame.columns))
        return frame
