"""Compiled mappers on a worker: loading batches as columns, and running the program on them."""

from __future__ import annotations

from typing import Any

import numpy as np

from daskmr.columnar import Unsupported, require
from daskmr.columnar.columns import Column, Nullable, Tuples, from_values, type_of
from daskmr.columnar.compiler.evaluate import Evaluator
from daskmr.columnar.compiler.ir import Program
from daskmr.columnar.producing import Columns, Producer
from daskmr.columnar.tables import Records
from daskmr.columnar.text import Text
from daskmr.core.context import current
from daskmr.core.records import Batch, Pair
from daskmr.plan.steps import PlainForm

_PLAIN = frozenset({str, int, float, bool, tuple, type(None)})


class CompiledProducer(Producer):
    """Runs ``program``. Without one, every batch falls back."""

    def __init__(self, program: Program | None, record: type, like: PlainForm | None) -> None:
        self._evaluator = Evaluator(program) if program else None
        self._is_text = record is str
        self._like = like
        self._fields: list[str] = []

    def load(self, batch: Batch) -> tuple[Any, int]:
        data = batch.utf8() if self._is_text else batch.json() or batch.table()
        if data is None:
            raise Unsupported("a batch that needs the careful reader")
        if not isinstance(data, bytes):
            return data, data.nbytes
        return data if data.endswith(b"\n") or not data else data + b"\n", len(data)

    def produce(self, batches: list[Batch], data: list[Any]) -> list[Columns | list[Pair]]:
        if self._evaluator is None:
            raise Unsupported("a function that is not the driver's")

        def keys() -> Column:
            names = [next(batch.pairs(iter([None])))[0] for batch in batches]
            rows = [one.count(b"\n") if isinstance(one, bytes) else len(one) for one in data]
            return from_values(names).take(np.arange(len(names)).repeat(rows))

        try:
            records = self._records(data)
            pairs, counters = self._evaluator.run(keys, records)
        except Unsupported:
            raise
        except Exception as error:  # The real functions can still give the answer.
            raise Unsupported(f"an unexpected {type(error).__name__}") from error
        allowed = (self._like.keys, self._like.values) if self._like else (None, None)
        require(all(map(_is_plain, pairs or (), allowed)), "a pair that must be made in Python")
        for column, banned in zip(pairs or (), self._like.banned if self._like else ()):
            require(not _holds_any(column, banned), "a tab or a line end in a pair")
        metrics = current().metrics
        metrics.records_in += len(records)
        metrics.counters.update(counters)
        metrics.tallies["batches compiled"] += len(batches)
        return [pairs] if pairs else []

    def _records(self, data: list[Any]) -> Text | Records:
        if not isinstance(data[0], bytes):
            return Records.of(data)
        if self._is_text:
            return Text.lines(b"".join(data))
        from daskmr.columnar.json_lines import JsonRecords

        return JsonRecords(b"".join(data), self._fields)

    def fell_back(self, reason: str) -> None:
        tallies = current().metrics.tallies
        tallies["batches fell back"] += 1
        tallies[f"batches fell back on {reason}"] += 1


def _holds_any(column: Column, chars: str) -> bool:
    return isinstance(column, Text) and any(
        (column.find(needle) < column.ends).any()
        for needle in map(str.encode, chars)
        if needle in column.buffer.data
    )


def _is_plain(column: Column, types: frozenset[type] | None) -> bool:
    types = _PLAIN if types is None else types
    if isinstance(column, Nullable):
        return type(None) in types and _is_plain(column.column, types)
    if isinstance(column, Tuples) and tuple in types:
        inner = types if types is _PLAIN else types - {tuple}
        return all(_is_plain(field, inner) for field in column.fields)
    return type_of(column) in types
