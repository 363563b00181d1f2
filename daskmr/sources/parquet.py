"""Parquet files as a source of dicts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

from daskmr.errors import InputError, PlanError, shorten
from daskmr.files.listing import InputFile, Paths
from daskmr.files.pieces import Piece
from daskmr.files.storage import StorageOptions, explain
from daskmr.records import Batch, Source
from daskmr.sources.base import FileBatch, FileSource, Reader, missing_column
from daskmr.sources.folder_columns import folder_columns, with_columns
from daskmr.sources.rows import as_dicts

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
                load = partial(pq.ParquetFile, data, buffer_size=_BUFFER_BYTES, pre_buffer=False)
                yield from self._read(load, piece, size)
            except pa.ArrowException as error:
                problem = f"not a whole Parquet file: {explain(error)}"
                raise InputError(problem, place=file.name) from error

    def _read(self, load: Callable[..., Any], piece: Piece, size: int) -> Iterator[Batch]:
        parquet = load()
        name, metadata, present = piece.file.name, parquet.metadata, parquet.schema_arrow.names
        in_path, columns = folder_columns(name), None
        if self.columns is not None:
            in_path = {c: in_path[c] for c in self.columns if c in in_path and c not in present}
            columns = [column for column in self.columns if column not in in_path]
        for column in columns or present:
            if column not in present:
                raise missing_column(name, column, [*present, *folder_columns(name)])
            if present.count(column) > 1:
                raise InputError(f"it has two columns named {column!r}", place=name)
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        bounds = [0, *accumulate(group.num_rows for group in groups)]
        first = bounds[-1] * piece.start // (piece.file.size or 1)
        last = bounds[-1] * piece.end // (piece.file.size or 1) if piece.end else bounds[-1]
        texts = _text_columns(parquet, columns or present)
        for number, (row, end) in enumerate(pairwise(bounds)):
            if max(row, first) >= min(end, last):
                continue
            stored = groups[number].total_byte_size // (end - row)
            rows = max(1, size // max(1, stored, _BYTES_PER_CELL * len(columns or present)))
            few = min(rows, end - row)
            coded = [text for text, at in texts.items() if _repeats(groups[number].column(at), few)]
            reader = load(metadata=metadata, read_dictionary=coded) if coded else parquet
            for batch in reader.iter_batches(rows, [number], columns, use_threads=False):
                start, stop = max(row, first), min(row + len(batch), last)
                if start < stop:
                    wanted = batch if columns is None else batch.select(columns)
                    own = ParquetBatch(name, wanted.slice(start - row, stop - start), start, coded)
                    yield with_columns(own, in_path)
                row += len(batch)
                if row >= last:
                    break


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


class ParquetBatch(FileBatch):
    """Rows that are still columns. ``before`` rows of the file precede them.

    The ``coded`` columns are strings that were left as numbers into the file's dictionary, which
    the Parquet benchmark reads and groups several times faster.
    """

    def __init__(self, name: str, rows: pa.RecordBatch, before: int, coded: list[str]) -> None:
        self.name = name
        self._rows = rows
        self._before = before
        self._coded = coded

    def table(self) -> pa.Table | None:
        import pyarrow as pa

        return pa.Table.from_batches([self._rows])

    def frame(self) -> pd.DataFrame:
        for name in self._coded:  # pandas would make them categories.
            at = self._rows.schema.get_field_index(name)
            self._rows = self._rows.set_column(at, name, self._rows[name].dictionary_decode())
        self._coded = []
        return super().frame()

    def _values(self, name: str) -> list[Any]:
        column = self._rows[name]
        if name not in self._coded:
            return column.to_pylist()  # type: ignore[no-any-return]
        texts = dict(enumerate(column.dictionary.to_pylist()))
        return list(map(texts.get, column.indices.to_pylist()))

    def records(self) -> list[Any]:
        if not self._rows.num_columns:
            return [{} for _ in range(len(self._rows))]
        try:
            columns = list(map(self._values, self._rows.schema.names))
        except (ValueError, OverflowError) as error:
            problem = f"a value in this row or a later one has no Python form: {error}"
            raise InputError(problem, place=self.place(0)) from error
        return as_dicts(self._rows.schema.names, zip(*columns))

    def place(self, index: int) -> str:
        return f"{self.name}:{self._before + index + 1}"
