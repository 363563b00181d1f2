"""Encoding batches as Parquet, in a schema that widens as their values require."""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from daskmr.errors import shorten
from daskmr.io.arrow import column_array, common_type, to_array, widened
from daskmr.io.formats.parquet.writer import Schema
from daskmr.io.naming import Naming
from daskmr.io.writers import Batch, NewFile, converted

_ROW_GROUP_BYTES = 16 * 2**20
_REFUSALS = (pa.ArrowException, OverflowError, TypeError)
_ONE_TYPE = "a Parquet column holds one type; convert the values, or write .jsonl"


def write(
    batches: Iterable[Batch], naming: Naming, compression: str | None, new_file: NewFile
) -> None:
    """Write ``batches``, with a new file whenever the schema has to widen."""
    for schema, tables in groupby(_widening(batches, naming), attrgetter("schema")):
        with new_file(_packed(schema)) as file:
            _write(tables, schema, compression, file)


def common_schema(schemas: Sequence[Schema], naming: Naming) -> Schema:
    """Return the schema that can hold the rows of all ``schemas``, of which there may be none."""
    if not schemas:
        return _packed(pa.schema(dict.fromkeys(naming.header(), pa.null())))
    return _packed(_unify([pickle.loads(schema.pickled) for schema in schemas], naming))


def rewritten(
    file: IO[bytes] | None, wider: Schema, compression: str | None
) -> Iterator[IO[bytes]]:
    """Yield each row group of ``file`` as a file in a wider schema. For None, an empty file."""
    schema = pickle.loads(wider.pickled)
    groups: Iterable[list[pa.Table]] = [[]]
    if file is not None:
        part = pq.ParquetFile(file)
        groups = ([_conform(part.read_row_group(n), schema)] for n in range(part.num_row_groups))
    for tables in groups:
        _write(tables, schema, compression, copy := io.BytesIO())
        yield copy


@lru_cache(maxsize=64)
def _packed(schema: pa.Schema) -> Schema:
    return Schema(schema.serialize().to_pybytes(), pickle.dumps(schema))


def _write(
    tables: Iterable[pa.Table], schema: pa.Schema, compression: str | None, file: IO[bytes]
) -> None:
    options = {"compression": compression or "snappy", "write_page_index": False}
    with pq.ParquetWriter(file, schema, **options) as writer:
        held, size = [], 0
        for table in tables:
            held.append(table)
            size += table.nbytes
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(held))
                held, size = [], 0
        if held:
            writer.write_table(pa.concat_tables(held))


def _widening(batches: Iterable[Batch], naming: Naming) -> Iterator[pa.Table]:
    """Yield tables whose schema changes only when the values need a wider one."""
    schema = pa.schema([])
    for batch in batches:
        columns: Mapping[str, Any] = converted(batch, naming.table, naming.table_of_columns)
        arrays = [_array(name, values) for name, values in columns.items()]
        table = pa.Table.from_arrays(arrays, list(columns))
        if table.schema != schema:
            schema = _unify([schema, table.schema], naming) if len(schema) else table.schema
        yield _conform(table, schema)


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


def _conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return ``table`` in a wider schema, with nulls in the columns that it lacks."""
    if table.schema == schema:
        return table
    columns, present = [], set(table.column_names)
    for field in schema:
        column = table[field.name] if field.name in present else pa.nulls(len(table))
        try:
            columns.append(widened(column, field.type))
        except _REFUSALS as error:
            raise TypeError(f"column {field.name!r}: {error}: {_ONE_TYPE}") from None
    return pa.Table.from_arrays(columns, schema=schema)
