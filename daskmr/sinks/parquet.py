"""Parquet output, with one schema for all parts."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from itertools import accumulate, groupby
from operator import attrgetter
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from daskmr.errors import shorten
from daskmr.files.staging import Staging
from daskmr.records import Pair
from daskmr.sinks.base import Segment, Writer
from daskmr.sinks.cells import is_missing
from daskmr.sinks.columns import as_columns, in_order
from daskmr.sinks.json_form import is_settled, settled

_ROW_GROUP_BYTES = 16 * 2**20
_SEQUENCES = (list, tuple, set, frozenset)
_KINDS: tuple[Any, ...] = (bool, str, bytes, datetime, date, time, timedelta, _SEQUENCES, dict)
_ONE_TYPE = "a Parquet column holds one type; convert the values, or write .jsonl"


class ParquetWriter(Writer):
    """Columns whose types come from the values. ``compression`` is the one inside the file."""

    def part_suffix(self) -> str:
        return ".parquet"

    def stage(self, batches: Iterable[list[Pair]], staging: Staging) -> list[Segment]:
        segments = []
        for schema, tables in groupby(_widening(batches), attrgetter("schema")):
            segments.append(Segment(staging.new_path(), schema))
            with staging.open_on_worker(segments[-1].path) as file:
                self._write(tables, schema, file)
        return segments

    def common_schema(self, segments: Sequence[Segment]) -> pa.Schema:
        empty = pa.schema({"key": pa.null(), "value": pa.null()})
        return _unify([segment.schema for segment in segments] or [empty])

    def merge(
        self, segments: Sequence[Segment], schema: pa.Schema, staging: Staging, file: IO[bytes]
    ) -> None:
        def tables() -> Iterator[pa.Table]:
            for segment in segments:
                with staging.storage.open(segment.path) as part:
                    parquet = pq.ParquetFile(part)
                    for group in range(parquet.num_row_groups):
                        yield _conform(parquet.read_row_group(group), schema)

        self._write(tables(), schema, file)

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


def _widening(batches: Iterable[list[Pair]]) -> Iterator[pa.Table]:
    """Yield tables whose schema changes only when the values need a wider one."""
    schema = pa.schema([])
    for batch in batches:
        columns = as_columns(batch)
        arrays = [_array(name, values) for name, values in columns.items()]
        table = pa.Table.from_arrays(arrays, list(columns))
        schema = _unify([schema, table.schema])
        yield _conform(table, schema)


def _array(name: str, values: list[Any]) -> pa.Array:
    try:
        if (plain := plain_array(values)) is not None:
            return plain
        if any(map(is_missing, set(map(type, values)))):
            values = [None if is_missing(type(value)) else value for value in values]
        kind = _check_kinds(values)
        column = pa.array(values)
        if pa.types.is_nested(column.type) and not is_settled(values):
            return pa.array(settled(values), column.type)
        if _has_nanoseconds(kind, values):
            exact = pa.timestamp("ns", column.type.tz) if kind is datetime else pa.duration("ns")
            return pa.array(values, exact)
        return column
    except (pa.ArrowException, OverflowError, TypeError) as error:
        examples = shorten(list({type(value): value for value in values}.values()))
        raise TypeError(
            f"column {name!r} has values like {examples} ({error}): {_ONE_TYPE}"
        ) from None


def plain_array(values: list[Any]) -> pa.Array | None:
    """Build the usual columns without ``pa.array``, which imports pandas in every worker."""
    kinds = set(map(type, values))
    buffers: list[Any]
    if kinds == {int}:
        kind, buffers = pa.int64(), [array("q", values)]
    elif kinds == {float}:
        kind, buffers = pa.float64(), [array("d", values)]
    elif kinds == {str}:
        text = "".join(values)
        lengths = map(len, values if text.isascii() else map(str.encode, values))
        kind, buffers = pa.string(), [array("i", accumulate(lengths, initial=0)), text.encode()]
    else:
        return None
    return pa.Array.from_buffers(kind, len(values), [None, *map(pa.py_buffer, buffers)])


def _has_nanoseconds(kind: object, values: list[Any]) -> bool:
    """Look for what pandas' moments and durations have, and Arrow drops unless it is told."""
    name = "nanosecond" if kind is datetime else "nanoseconds"
    return kind in (datetime, timedelta) and any(getattr(value, name, 0) for value in values)


def _check_kinds(values: list[Any], nested: bool = False) -> object:
    """Return the kind of the values. Refuse, at any depth, what Arrow would silently change."""
    types = set(map(type, values)) - {type(None)}
    kinds = {next((kind for kind in _KINDS if issubclass(t, kind)), object) for t in types}
    if len(kinds) > 1:
        raise TypeError("they are of different kinds")
    kind = next(iter(kinds), None)
    if nested and _has_nanoseconds(kind, values):
        raise TypeError("nanoseconds inside a list or a dict would be lost")
    if kind is time and any(value is not None and value.tzinfo for value in values):
        raise TypeError("a time of day would lose its time zone")
    if kind is datetime and len({v.tzinfo is None for v in values if v is not None}) > 1:
        raise TypeError("some have a time zone and some have none")
    if kind is _SEQUENCES:
        _check_kinds([item for value in values if value for item in value], nested=True)
    elif kind is dict:
        fields = defaultdict(list)
        for value in filter(None, values):
            for field, item in value.items():
                fields[field].append(item)
        if not all(isinstance(field, str) for field in fields):
            raise TypeError("the keys of a dict must be strings")
        for items in fields.values():
            _check_kinds(items, nested=True)
    return kind


def _unify(schemas: list[pa.Schema]) -> pa.Schema:
    zones: dict[str, str] = {}

    def in_first_zone(field: pa.Field) -> pa.Field:
        # As Arrow does within one batch.
        if pa.types.is_timestamp(field.type) and field.type.tz:
            zone = zones.setdefault(field.name, field.type.tz)
            return field.with_type(pa.timestamp(field.type.unit, zone))
        return field

    schemas = [pa.schema(map(in_first_zone, each)) for each in schemas]
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise TypeError(f"{error}: {_ONE_TYPE}") from None
    for field in (field for each in schemas for field in each):
        if not _survives(field.type, wide := schema.field(field.name).type):
            raise TypeError(f"column {field.name!r} has both {field.type} and {wide}: {_ONE_TYPE}")
    names = in_order(schema.names)
    return schema if list(names) == schema.names else pa.schema(map(schema.field, names))


def _survives(narrow: pa.DataType, wide: pa.DataType) -> bool:
    """Tell whether values stay equal to themselves under a promotion that Arrow allows."""
    if pa.types.is_struct(narrow):
        return all(_survives(field.type, wide.field(field.name).type) for field in narrow)
    if pa.types.is_list(narrow):
        return _survives(narrow.value_type, wide.value_type)
    if pa.types.is_decimal(narrow):
        return not pa.types.is_floating(wide)
    return not (pa.types.is_string(narrow) and pa.types.is_binary(wide))


def _conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    if table.schema == schema:
        return table
    for name in set(schema.names) - set(table.column_names):
        table = table.append_column(name, pa.nulls(len(table)))
    try:
        return table.select(schema.names).cast(schema)
    except pa.ArrowException as error:
        raise TypeError(f"{error}: {_ONE_TYPE}") from None
