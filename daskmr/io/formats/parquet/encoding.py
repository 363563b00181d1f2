"""Encoding batches as Parquet, in a schema that widens as their values require."""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise, starmap
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from daskmr.errors import shorten
from daskmr.io.arrow import column_array, common_type, to_array, widened
from daskmr.io.formats.parquet.writer import Schema
from daskmr.io.naming import Naming
from daskmr.io.writers import Batch, converted

_ROW_GROUP_BYTES = 16 * 2**20
_REFUSALS = (pa.ArrowException, OverflowError, TypeError)
_ONE_TYPE = "a Parquet column holds one type; convert the values, or write .jsonl"


class TableRows(NamedTuple):
    """The ``EncodedRows`` of Parquet."""

    data: pa.Table

    @property
    def nbytes(self) -> int:
        return int(self.data.nbytes)

    def followed_by(self, others: Sequence[TableRows]) -> TableRows:
        return TableRows(pa.concat_tables(each.data for each in (self, *others)))

    def take(self, order: Any) -> TableRows:
        return TableRows(self.data.take(column_array(order)))

    def cut(self, bounds: Sequence[int]) -> Iterator[TableRows]:
        return (TableRows(self.data.slice(start, stop - start)) for start, stop in pairwise(bounds))

    def __reduce__(self) -> tuple[Any, ...]:
        # A slice that was pickled would bring all of the table that it was cut from.
        with pa.ipc.new_stream(stream := pa.BufferOutputStream(), self.data.schema) as writer:
            writer.write_table(self.data.combine_chunks())
        return _loaded, (stream.getvalue().to_pybytes(),)


def _loaded(stream: bytes) -> TableRows:
    return TableRows(pa.ipc.open_stream(stream).read_all())


def encoded(batch: Batch, before: Schema | None, naming: Naming) -> tuple[Schema, pa.Table]:
    """Return ``batch`` as a table, whose schema is ``before`` unless it needs a wider one."""
    columns: Mapping[str, Any] = converted(batch, naming.table, naming.table_of_columns)
    table = pa.Table.from_arrays(list(starmap(_array, columns.items())), list(columns))
    schema = _packed(table.schema)
    if before is None or before == schema:
        return schema, table
    schema = common_schema([before, schema], naming)
    return schema, widened_table(table, schema)


def common_schema(schemas: Sequence[Schema], naming: Naming) -> Schema:
    """Return the schema that can hold the rows of all ``schemas``, of which there may be none."""
    if not schemas:
        return _packed(pa.schema(dict.fromkeys(naming.header(), pa.null())))
    return _packed(_unify(list(map(_unpacked, schemas)), naming))


def rewritten(
    file: IO[bytes] | None, schema: Schema, compression: str | None
) -> Iterator[IO[bytes]]:
    """Yield each row group of ``file`` as a file in a wider schema. For None, an empty file."""
    groups: Iterable[list[pa.Table]] = [[]]
    if file is not None:
        part = pq.ParquetFile(file)
        tables = map(part.read_row_group, range(part.num_row_groups))
        groups = ([widened_table(table, schema)] for table in tables)
    for group in groups:
        store(group, schema, compression, copy := io.BytesIO())
        yield copy


def store(
    tables: Iterable[pa.Table], schema: Schema, compression: str | None, file: IO[bytes]
) -> None:
    """Write a Parquet file."""
    options = {"compression": compression or "snappy", "write_page_index": False}
    with pq.ParquetWriter(file, _unpacked(schema), **options) as writer:
        held, size = [], 0
        for table in tables:
            held.append(table)
            size += table.nbytes
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(held))
                held, size = [], 0
        if held:
            writer.write_table(pa.concat_tables(held))


@lru_cache(maxsize=64)
def _packed(schema: pa.Schema) -> Schema:
    return Schema(schema.serialize().to_pybytes(), pickle.dumps(schema))


@lru_cache(maxsize=64)
def _unpacked(schema: Schema) -> pa.Schema:
    return pickle.loads(schema.pickled)


def _array(name: str, values: Any) -> pa.Array:
    """Return an array of a list, or of a column."""
    if not isinstance(values, list):
        if (array := column_array(values)) is not None:
            return array
        values = values.tolist()
    try:
        return to_array(values)
    except _REFUSALS as error:
        examples = shorten(list({type(value): value for value in values}.values()))
        raise TypeError(
            f"column {name!r} has values like {examples} ({error}): {_ONE_TYPE}"
        ) from None


def _unify(schemas: Sequence[pa.Schema], naming: Naming) -> pa.Schema:
    types: dict[str, pa.DataType] = {}
    for field in (field for schema in schemas for field in schema):
        try:
            types[field.name] = common_type(types.get(field.name, pa.null()), field.type)
        except TypeError as error:
            raise TypeError(f"column {field.name!r}: {error}: {_ONE_TYPE}") from None
    return pa.schema({name: types[name] for name in naming.ordered(types)})


def widened_table(table: pa.Table, wider: Schema) -> pa.Table:
    """Return ``table`` in a wider schema, with nulls in the columns that it lacks."""
    if table.schema == (schema := _unpacked(wider)):
        return table
    columns, present = [], set(table.column_names)
    for field in schema:
        column = table[field.name] if field.name in present else pa.nulls(len(table))
        try:
            columns.append(widened(column, field.type))
        except _REFUSALS as error:
            raise TypeError(f"column {field.name!r}: {error}: {_ONE_TYPE}") from None
    return pa.Table.from_arrays(columns, schema=schema)
