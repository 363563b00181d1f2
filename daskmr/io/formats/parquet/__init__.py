"""Parquet. Arrow is imported only to read or encode rows, so a driver can plan without it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from daskmr.core.classes import lazy_dataclass
from daskmr.core.records import Key, RecordBatch, Source, key_names
from daskmr.errors import PlanError, shorten
from daskmr.io.files.input_file import InputFile, Piece
from daskmr.io.files.listing import Paths
from daskmr.io.files.storage import StorageOptions
from daskmr.io.readers import FileSource, Reader, checked_names

# About how many times larger the data is than the file. Only each file's footer could tell exactly.
_EXPANSION, _EXPANSION_OF_SOME_COLUMNS = 5, 2


def read_parquet(
    paths: Paths,
    *,
    key: Key | None = None,
    columns: Sequence[str] | None = None,
    storage_options: StorageOptions = None,
) -> Source[Any, dict[str, Any]] | Any:
    """Return a source of ``(path, record)`` pairs, each record a dict by column name.

    A folder such as ``year=2024`` in a file's path is a column too, of text. Only ``columns`` are
    read, if they are given. ``key`` is as for ``read_csv``, and the rest as for ``read_text``.

    A timestamp is a pandas ``Timestamp`` if its column counts nanoseconds. Spark's INT96 is a
    ``datetime`` of any year, or a ``Timestamp`` if it has nanoseconds and lies between 1677 and
    2262. A time of day with nanoseconds is an error. A map is a list of tuples, which Parquet
    output writes as a map again. A pandas index with no name is ``__index_level_0__``, unless it is
    a ``RangeIndex``, which is left out.
    """
    reader = ParquetReader(checked_names("columns", columns)).keyed(key)
    if key is not None and columns is not None and not set(key_names(key)) <= set(columns):
        raise PlanError(f"key={key!r} must be among columns={shorten(columns)}")
    return FileSource(reader, paths, storage_options)


@lazy_dataclass(frozen=True)
class ParquetReader(Reader):
    """Reads all the columns of each file, or only ``columns``."""

    noun = "Parquet rows"
    has_header = True
    columns: tuple[str, ...] | None

    def data_size(self, files: Sequence[InputFile]) -> int:
        expansion = _EXPANSION if self.columns is None else _EXPANSION_OF_SOME_COLUMNS
        return expansion * super().data_size(files)

    def columnar(self) -> type | None:
        return dict

    def modules(self) -> Sequence[str]:
        return [f"{__name__}.reader"]

    def header(self, file: InputFile) -> Sequence[str]:
        from daskmr.io.formats.parquet.reader import header_of

        return header_of(file) if self.columns is None else self.columns

    def batches(self, piece: Piece, size: int) -> Iterator[RecordBatch]:
        from daskmr.io.formats.parquet.reader import read_piece

        return read_piece(piece, self.columns, size)
