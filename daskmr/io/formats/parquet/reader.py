"""Reading Parquet, with what pandas, Spark and Hive add that Arrow does not read by default."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from daskmr.core.classes import lazy_dataclass
from daskmr.core.records import RecordBatch
from daskmr.errors import InputError
from daskmr.io.arrow import pandas_frame, plain_array, python_values
from daskmr.io.columns import as_dicts
from daskmr.io.files.input_file import InputFile, Piece, load_whole
from daskmr.io.files.storage import Storage, describe_error
from daskmr.io.readers import FileBatch, missing_column, with_columns

if TYPE_CHECKING:
    import pandas as pd

_BYTES_PER_CELL = 8
_BUFFER_BYTES = 2**20
_TEXT = ("string", "large_string")


def read_piece(piece: Piece, columns: Sequence[str] | None, size: int) -> Iterator[RecordBatch]:
    """Read a piece. Its share of the file's bytes stands for that share of the file's rows."""
    if piece.file.size != 0:
        with _loader(piece.file) as load:
            yield from _batches(load, piece, columns, size)


def header_of(file: InputFile) -> list[str]:
    """Return the fields of a file's records."""
    if file.size == 0:
        return []
    with _loader(file) as load:
        names = (parquet := load()).schema_arrow.names
        return list(dict.fromkeys([*names, *_range_columns(parquet), *file.folder_columns()]))


@contextmanager
def _loader(file: InputFile) -> Iterator[Callable[..., Any]]:
    """Open a file, and yield what makes a ``ParquetFile`` of it with any further options."""
    with file.open() as stream:
        # Parquet is read from its end, so a file that cannot seek is loaded into memory.
        data = stream
        if not stream.seekable():
            is_member = not isinstance(file.storage, Storage)
            data = pa.BufferReader(load_whole(file, stream) if is_member else stream.read())
        options = {"buffer_size": _BUFFER_BYTES, "pre_buffer": False}
        try:
            yield partial(pq.ParquetFile, data, coerce_int96_timestamp_unit="us", **options)
        except pa.ArrowException as error:
            problem = f"not a whole Parquet file: {describe_error(error)}"
            raise InputError(problem, place=file.name) from error


def _batches(
    load: Callable[..., Any], piece: Piece, columns: Sequence[str] | None, size: int
) -> Iterator[RecordBatch]:
    parquet = load()
    if _register_pandas_types(parquet.schema_arrow):
        parquet = load()
    name, metadata, ranges = piece.file.name, parquet.metadata, _range_columns(parquet)
    wanted, in_path = _choose_columns(piece.file, columns, [*parquet.schema_arrow.names, *ranges])
    stored = [column for column in wanted if column not in ranges]
    texts = _text_columns(parquet, stored)
    int96 = [column for column in _int96_columns(parquet) if column in stored]

    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    bounds = [0, *accumulate(group.num_rows for group in groups)]
    first = bounds[-1] * piece.start // (piece.file.size or 1)
    last = bounds[-1] * piece.end // (piece.file.size or 1) if piece.end else bounds[-1]
    for number, (group, row) in enumerate(zip(groups, bounds)):
        if max(row, first) >= min(row + group.num_rows, last):
            continue
        row_bytes = max(1, group.total_byte_size // group.num_rows, _BYTES_PER_CELL * len(wanted))
        rows = min(max(1, size // row_bytes), group.num_rows)
        coded = [
            text for text, at in texts.items() if _has_small_dictionary(group.column(at), rows)
        ]
        reader = load(metadata=metadata, read_dictionary=coded) if coded else parquet
        if int96:
            second_reader = load(metadata=metadata, coerce_int96_timestamp_unit="ns")
            in_nanoseconds = second_reader.iter_batches(rows, [number], int96, use_threads=False)
        for batch in reader.iter_batches(rows, [number], stored, use_threads=False):
            start, end = max(row, first), row + len(batch)
            for column, numbers in ranges.items():
                batch = batch.append_column(column, plain_array(list(numbers[row:end])))
            own = slice(start - row, min(end, last) - row)
            fine = next(in_nanoseconds) if int96 else None
            if own.start < own.stop:
                batch = batch.select(wanted)[own]
                finer = {} if fine is None else _finer_columns(batch, fine[own])
                yield with_columns(ParquetBatch(name, batch, start, coded, finer), in_path)
            if (row := end) >= last:
                break


def _choose_columns(
    file: InputFile, columns: Sequence[str] | None, present: list[str]
) -> tuple[list[str], dict[str, Any]]:
    """Return the columns to take from ``file``, and those to take from its folders."""
    name, in_path, wanted = file.name, file.folder_columns(), present
    if columns is not None:
        in_path = {c: in_path[c] for c in columns if c in in_path and c not in present}
        wanted = [column for column in columns if column not in in_path]
    times = Counter(present)
    for column in wanted:
        if not times[column]:
            raise missing_column(name, column, [*present, *file.folder_columns()])
        if times[column] > 1:
            raise InputError(f"it has two columns named {column!r}", place=name)
    return wanted, in_path


def _text_columns(parquet: Any, wanted: Sequence[str]) -> dict[str, int]:
    """Return the place, among the stored columns, of each wanted column of plain strings."""
    # With a dot, a name may also be the path of a nested field.
    texts = {field.name for field in parquet.schema_arrow if str(field.type) in _TEXT} & set(wanted)
    paths = (parquet.schema.column(at).path for at in range(len(parquet.schema)))
    return {path: at for at, path in enumerate(paths) if path in texts and "." not in path}


def _has_small_dictionary(chunk: Any, rows: int) -> bool:
    """Tell whether a column's dictionary is smaller than a batch. Each batch carries all of it."""
    start = chunk.dictionary_page_offset
    return bool(start) and 0 < chunk.data_page_offset - start < rows


@lazy_dataclass(eq=False)
class ParquetBatch(FileBatch):
    """Rows that are still columns. ``before`` rows of the file precede them.

    The ``coded`` columns are strings that stay dictionary-encoded, in which form they are read and
    grouped several times faster. ``finer`` has a second reading, in nanoseconds, of each INT96
    column that ``rows`` holds only to the microsecond.
    """

    name: str
    rows: pa.RecordBatch
    before: int
    coded: list[str]
    finer: dict[str, pa.Array]

    def table(self) -> pa.Table | None:
        return None if self.finer else pa.Table.from_batches([self.rows])

    def frame(self) -> pd.DataFrame:
        rows = self.rows
        for name in self.coded:  # pandas would make them categories.
            at = rows.schema.get_field_index(name)
            rows = rows.set_column(at, name, rows[name].dictionary_decode())
        try:
            given = {name: self._values(name) for name in self.finer}
            return pandas_frame(pa.Table.from_batches([rows]), given)
        except (ValueError, OverflowError):
            self._columns()  # It fails in the same way, with an error that names the column.
            raise

    def records(self) -> list[Any]:
        if not self.rows.num_columns:
            return [{} for _ in range(len(self.rows))]
        return as_dicts(self.rows.schema.names, zip(*self._columns()))

    def _columns(self) -> list[list[Any]]:
        columns = []
        for name in self.rows.schema.names:
            try:
                columns.append(self._values(name))
            except (ValueError, OverflowError) as error:
                raise InputError(
                    f"in this row or a later one, column {name!r} has a value with no Python form"
                    f" ({error}); columns= can leave it out",
                    place=self.place(0),
                ) from error
        return columns

    def _values(self, name: str) -> list[Any]:
        column = self.rows[name]
        if name in self.coded:
            texts = dict(enumerate(column.dictionary.to_pylist()))
            return list(map(texts.get, column.indices.to_pylist()))
        if name in self.finer:
            return list(map(_with_nanoseconds, *map(python_values, (column, self.finer[name]))))
        return python_values(column)

    def place(self, index: int) -> str:
        return f"{self.name}:{self.before + index + 1}"


def _range_columns(parquet: Any) -> dict[str, range]:
    """Return a named index that pandas stored as a start and a step, in place of a column."""
    schema, found = parquet.schema_arrow, {}
    with suppress(ValueError, KeyError, TypeError):  # Other writers imitate this metadata.
        for index in schema.pandas_metadata["index_columns"]:
            if isinstance(index, dict) and index["kind"] == "range" and index["name"] is not None:
                found[str(index["name"])] = range(index["start"], index["stop"], index["step"])
    # A file that has only some rows of the frame may still carry the whole frame's metadata.
    rows = parquet.metadata.num_rows
    return {name: r for name, r in found.items() if len(r) == rows and name not in schema.names}


def _register_pandas_types(schema: pa.Schema) -> bool:
    """Teach Arrow pandas' periods and intervals if ``schema`` has them, and tell if it has."""
    names = ((field.metadata or {}).get(b"ARROW:extension:name", b"") for field in schema)
    if not any(name.startswith(b"pandas.") for name in names):
        return False
    import pandas as pd

    pa.array(pd.Series([], dtype="period[D]"))  # pandas registers its types on their first use.
    return True


def _int96_columns(parquet: Any) -> list[str]:
    """Return the columns that hold, at any depth, timestamps in the old INT96 form.

    INT96 has nanoseconds and any year. Arrow's 64 bits hold either microseconds, or nanoseconds
    that wrap around outside the years 1677 to 2262. So these columns are read both ways.
    """
    paths = [column.path for column in parquet.schema if column.physical_type == "INT96"]
    names = parquet.schema_arrow.names if paths else []
    return [name for name in names if any(f"{path}.".startswith(f"{name}.") for path in paths)]


def _finer_columns(coarse: pa.RecordBatch, fine: pa.RecordBatch) -> dict[str, pa.Array]:
    """Return the columns of ``fine``, in nanoseconds, that say more than those of ``coarse``."""
    # The unchecked cast wraps around as the reader did.
    return {
        name: column
        for name, column in zip(fine.schema.names, fine.columns)
        if not coarse[name].cast(column.type, safe=False).equals(column)
    }


def _is_misread(coarse: datetime, fine: Any) -> bool:
    """Tell whether the reading in microseconds is 2**64 nanoseconds too late.

    Older versions of Arrow wrote a moment before 1970 with a negative time of day, which has that
    effect. A date that really is so late wraps around to the same years, but then, as 2**64 ends
    in 616, to a moment that ends in 384 nanoseconds.
    """
    return bool(2262 <= coarse.year <= 2554 and fine.year < 1970 and fine.nanosecond != 384)


def _with_nanoseconds(coarse: Any, fine: Any) -> Any:
    """Merge the two readings of a value: ``coarse`` in microseconds, ``fine`` in nanoseconds."""
    if isinstance(coarse, datetime):
        if _is_misread(coarse, fine):
            coarse = fine.replace(nanosecond=0).to_pydatetime()
        is_finer = getattr(fine, "nanosecond", 0) and fine.replace(nanosecond=0) == coarse
        return fine if is_finer else coarse
    if isinstance(coarse, dict):
        return {name: _with_nanoseconds(item, fine[name]) for name, item in coarse.items()}
    if isinstance(coarse, list | tuple):
        return type(coarse)(map(_with_nanoseconds, coarse, fine))
    return coarse
