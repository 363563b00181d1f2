"""Parquet files as a source of dicts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise, repeat
from typing import TYPE_CHECKING, Any

from daskmr.core.records import Batch, Source
from daskmr.errors import InputError, PlanError, shorten
from daskmr.io.files.listing import InputFile, Paths
from daskmr.io.files.pieces import Piece
from daskmr.io.files.storage import StorageOptions, explain
from daskmr.io.sources.base import FileBatch, FileSource, Reader, missing_column
from daskmr.io.sources.folder_columns import folder_columns, with_columns
from daskmr.io.sources.rows import as_dicts

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

# The footers would tell more, but the driver would have to import pyarrow and open every file.
_EXPANSION, _EXPANSION_OF_SOME_COLUMNS = 5, 2
_BYTES_PER_CELL = 8
_BUFFER_BYTES = 2**20
_TEXT = ("string", "large_string")


def read_parquet(
    paths: Paths, *, columns: Sequence[str] | None = None, storage_options: StorageOptions = None
) -> Source:
    """Return a source of ``(path, record)`` pairs, each record a dict by column name.

    A folder such as ``year=2024`` in a file's path is a column too, of text. Only ``columns`` are
    read, if they are given. The other options are those of ``read_text``.
    """
    if columns is not None and (isinstance(columns, str) or len(set(columns)) < len(columns)):
        raise PlanError(f"columns= must be a list of different names, not {shorten(columns)}")
    reader = ParquetReader(None if columns is None else tuple(columns))
    return FileSource(reader, paths, storage_options)


@dataclass(frozen=True)
class ParquetReader(Reader):
    """A piece that covers some share of a file's bytes stands for that share of its rows."""

    noun = "Parquet rows"
    columns: tuple[str, ...] | None

    def data_size(self, files: Sequence[InputFile]) -> int:
        expansion = _EXPANSION if self.columns is None else _EXPANSION_OF_SOME_COLUMNS
        return expansion * super().data_size(files)

    def columnar(self) -> type | None:
        return dict

    def batches(self, piece: Piece, size: int) -> Iterator[Batch]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        file = piece.file
        if file.size == 0:
            return
        with file.open() as stream:
            try:
                # Parquet is read from its end, which a stream cannot do.
                data = stream if self.can_cut(file) else pa.BufferReader(stream.read())
                load = partial(
                    pq.ParquetFile,
                    data,
                    buffer_size=_BUFFER_BYTES,
                    pre_buffer=False,
                    coerce_int96_timestamp_unit="us",
                )
                yield from self._read(load, piece, size)
            except pa.ArrowException as error:
                problem = f"not a whole Parquet file: {explain(error)}"
                raise InputError(problem, place=file.name) from error

    def _read(self, load: Callable[..., Any], piece: Piece, size: int) -> Iterator[Batch]:
        from daskmr.io.sources import parquet_dialects as dialects

        parquet = load()
        if dialects.register_pandas_types(parquet.schema_arrow):
            parquet = load()
        name, metadata = piece.file.name, parquet.metadata
        ranges = dialects.range_columns(parquet)
        wanted, in_path = self._choose(name, [*parquet.schema_arrow.names, *ranges])
        stored = [column for column in wanted if column not in ranges]
        texts = _text_columns(parquet, stored)
        int96 = [column for column in dialects.int96_columns(parquet) if column in stored]

        def read_group(number: int, row: int) -> Iterator[tuple[int, Any, Any, list[str]]]:
            """Yield for each batch its first row, its columns, ``finer`` and ``coded``."""
            group = metadata.row_group(number)
            row_bytes = max(
                1, group.total_byte_size // group.num_rows, _BYTES_PER_CELL * len(wanted)
            )
            rows = min(max(1, size // row_bytes), group.num_rows)
            coded = [text for text, at in texts.items() if _repeats(group.column(at), rows)]
            reader = load(metadata=metadata, read_dictionary=coded) if coded else parquet
            finer: Iterator[Any] = repeat(None)
            if int96:
                in_nanoseconds = load(metadata=metadata, coerce_int96_timestamp_unit="ns")
                finer = in_nanoseconds.iter_batches(rows, [number], int96, use_threads=False)
            for batch in reader.iter_batches(rows, [number], stored, use_threads=False):
                for column, numbers in ranges.items():
                    from daskmr.io.sinks.arrow_arrays import plain_array

                    some = plain_array(list(numbers[row : row + len(batch)]))
                    batch = batch.append_column(column, some)
                yield row, batch.select(wanted), next(finer), coded
                row += len(batch)

        counts = (metadata.row_group(n).num_rows for n in range(metadata.num_row_groups))
        bounds = [0, *accumulate(counts)]
        first = bounds[-1] * piece.start // (piece.file.size or 1)
        last = bounds[-1] * piece.end // (piece.file.size or 1) if piece.end else bounds[-1]
        for number, (begin, end) in enumerate(pairwise(bounds)):
            if max(begin, first) >= min(end, last):
                continue
            for row, batch, finer, coded in read_group(number, begin):
                start, stop = max(row, first), min(row + len(batch), last)
                if start < stop:
                    own = slice(start - row, stop - row)
                    exact = dialects.finer_columns(batch[own], finer[own]) if int96 else {}
                    yield with_columns(ParquetBatch(name, batch[own], start, coded, exact), in_path)
                if stop == last:
                    break

    def _choose(self, name: str, present: list[str]) -> tuple[list[str], dict[str, str | None]]:
        """Return the columns to take from the file ``name``, and those from its folders."""
        in_path, wanted = folder_columns(name), present
        if self.columns is not None:
            in_path = {c: in_path[c] for c in self.columns if c in in_path and c not in present}
            wanted = [column for column in self.columns if column not in in_path]
        times = Counter(present)
        for column in wanted:
            if not times[column]:
                raise missing_column(name, column, [*present, *folder_columns(name)])
            if times[column] > 1:
                raise InputError(f"it has two columns named {column!r}", place=name)
        return wanted, in_path


def _text_columns(parquet: Any, wanted: Sequence[str]) -> dict[str, int]:
    """Return the place, among the stored columns, of each wanted column of plain strings."""
    # With a dot, a name may also be the path of a nested field.
    texts = {field.name for field in parquet.schema_arrow if str(field.type) in _TEXT} & set(wanted)
    paths = (parquet.schema.column(at).path for at in range(len(parquet.schema)))
    return {path: at for at, path in enumerate(paths) if path in texts and "." not in path}


def _repeats(chunk: Any, rows: int) -> bool:
    """Tell whether a column's dictionary is small beside a batch, which comes with all of it."""
    start = chunk.dictionary_page_offset
    return bool(start) and 0 < chunk.data_page_offset - start < rows


@dataclass(eq=False)
class ParquetBatch(FileBatch):
    """Rows that are still columns. ``before`` rows of the file precede them.

    The ``coded`` columns are strings that were left as numbers into the file's dictionary, which
    the Parquet benchmark reads and groups several times faster. ``finer`` has, in nanoseconds,
    each INT96 column whose microseconds in ``rows`` are not all of it.
    """

    name: str
    rows: pa.RecordBatch
    before: int
    coded: list[str]
    finer: dict[str, pa.Array]

    def table(self) -> pa.Table | None:
        import pyarrow as pa

        return None if self.finer else pa.Table.from_batches([self.rows])

    def frame(self) -> pd.DataFrame:
        import pyarrow as pa

        from daskmr.io.sources.arrow_values import pandas_frame

        rows = self.rows
        for name in self.coded:  # pandas would make them categories.
            at = rows.schema.get_field_index(name)
            rows = rows.set_column(at, name, rows[name].dictionary_decode())
        try:
            given = {name: self._values(name) for name in self.finer}
            return pandas_frame(pa.Table.from_batches([rows]), given)
        except (ValueError, OverflowError):
            self._columns()  # This names the column.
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
        from daskmr.io.sources.arrow_values import python_values
        from daskmr.io.sources.parquet_dialects import with_nanoseconds

        column = self.rows[name]
        if name in self.coded:
            texts = dict(enumerate(column.dictionary.to_pylist()))
            return list(map(texts.get, column.indices.to_pylist()))
        if name in self.finer:
            return list(map(with_nanoseconds, *map(python_values, (column, self.finer[name]))))
        return python_values(column)

    def place(self, index: int) -> str:
        return f"{self.name}:{self.before + index + 1}"
