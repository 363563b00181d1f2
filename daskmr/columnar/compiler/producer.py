"""Compiled mappers on a worker: loading batches as columns, and running a program on them."""

from __future__ import annotations

from typing import Any

import numpy as np

from daskmr.columnar import Unsupported, require
from daskmr.columnar.columns import (
    Column,
    Nullable,
    Tuples,
    from_values,
    type_of,
)
from daskmr.columnar.compiler import ir
from daskmr.columnar.compiler.evaluate import Evaluator
from daskmr.columnar.producing import Columns, Producer
from daskmr.columnar.tables import JsonRecords, Records, TableRecords
from daskmr.columnar.text import Text
from daskmr.core.context import current
from daskmr.core.records import Pair, RecordBatch
from daskmr.plan.steps import PlainForm


class CompiledProducer(Producer):
    """Runs ``program``. Without one, every batch falls back."""

    def __init__(self, program: ir.Program | None, record: type, form: PlainForm) -> None:
        self._evaluator = Evaluator(program) if program else None
        self._is_text = record is str
        self._form = form
        self._fields: list[str] = []

    def load(self, batch: RecordBatch) -> tuple[Any, int]:
        data = batch.utf8() if self._is_text else batch.json() or batch.table()
        if data is None:
            raise Unsupported("a batch that needs the careful reader")
        if not isinstance(data, bytes):
            return data, data.nbytes
        return data if data.endswith(b"\n") or not data else data + b"\n", len(data)

    def produce(self, batches: list[RecordBatch], data: list[Any]) -> list[Columns | list[Pair]]:
        if self._evaluator is None:
            raise Unsupported("a function that is not the driver's")

        def keys() -> Column:
            names = [next(batch.pairs(iter([None])))[0] for batch in batches]
            rows = [one.count(b"\n") if isinstance(one, bytes) else len(one) for one in data]
            return from_values(names).take(np.arange(len(names)).repeat(rows))

        try:
            records = self._records(data)
            pairs, _, refused, reason, counters = self._evaluator.run(keys, records)
            require(not len(refused), reason)
        except Unsupported:
            raise
        except Exception as error:  # The real functions can still give the answer.
            raise Unsupported(f"an unexpected {type(error).__name__}") from error
        if pairs and self._form.after:
            pairs = self._form.after(pairs)
        require(
            all(_is_plain(column) for column in pairs or ()), "a pair that must be made in Python"
        )
        metrics = current().metrics
        metrics.records_in += len(records)
        metrics.counters.update(counters)
        metrics.tallies["batches compiled"] += len(batches)
        return [pairs] if pairs else []

    def _records(self, data: list[Any]) -> Text | Records:
        if not isinstance(data[0], bytes):
            return TableRecords(data)
        if self._is_text:
            return Text.lines(b"".join(data))
        return JsonRecords(b"".join(data), self._fields)

    def fell_back(self, reason: str) -> None:
        tallies = current().metrics.tallies
        tallies["batches fell back"] += 1
        tallies[f"batches fell back on {reason}"] += 1


def _is_plain(column: Column) -> bool:
    if isinstance(column, Nullable):
        return _is_plain(column.column)
    if isinstance(column, Tuples):
        return all(map(_is_plain, column.fields))
    return type_of(column) in ir.SCALARS
