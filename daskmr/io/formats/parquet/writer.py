"""Writing Parquet, with one schema for all parts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from daskmr.errors import shorten
from daskmr.io.arrow import column_array, common_type, to_array, widened
from daskmr.io.naming import Naming
from daskmr.io.writers import Batch, NewFile, OpenFiles, Writer, converted

_ROW_GROUP_BYTES = 16 * 2**20
_REFUSALS = (pa.ArrowException, OverflowError, TypeError)
_ONE_TYPE = "a Parquet column holds one type; convert the values, or write .jsonl"


class ParquetWriter(Writer):
    """Columns whose types come from the values. ``compression`` is the one inside the file."""

    def part_suffix(self) -> str:
        return ".parquet"

    def write(self, batches: Iterable[Batch], new_file: NewFile) -> None:
        for schema, tables in groupby(_widening(batches, self.naming), attrgetter("schema")):
            with new_file(schema) as file:
                self._write(tables, schema, file)

    def common_schema(self, schemas: Sequence[pa.Schema]) -> pa.Schema:
        if schemas:
            return _unify(schemas, self.naming)
        return pa.schema(dict.fromkeys(self.naming.header(), pa.null()))

    def merge(self, files: OpenFiles, schema: pa.Schema, target: IO[bytes]) -> None:
        parts = (pq.ParquetFile(file) for file, _ in files)
        groups = (part.read_row_group(n) for part in parts for n in range(part.num_row_groups))
        self._write((_conform(group, schema) for group in groups), schema, target)

    def _write(self, tables: Iterable[pa.Table], schema: pa.Schema, file: IO[bytes]) -> None:
        with pq.ParquetWriter(file, schema, compression=self.compression or "snappy") as writer:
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
        schema = _unify([schema, table.schema], naming)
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
