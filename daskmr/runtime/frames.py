"""Calling a ``map_batches`` function on DataFrames. Only a task that has one imports this."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import groupby, repeat
from typing import Any

import pandas as pd
import pyarrow as pa

from daskmr.columnar import Unsupported, require
from daskmr.columnar.columns import Coded, Column, Tuples, from_values, repeated
from daskmr.columnar.columns.producing import Columns
from daskmr.columnar.kernels.numbers import widened
from daskmr.columnar.kernels.tables import from_arrow
from daskmr.core.context import current
from daskmr.core.records import Pair, RecordBatch
from daskmr.errors import shorten
from daskmr.io.frames import as_values, frame_of, has_gaps, with_none
from daskmr.memory.batches import copied_pairs, weigh, with_weight
from daskmr.memory.copying import Copier
from daskmr.plan.steps import MapBatches
from daskmr.runtime.calls import FAILURES, NotAPair, fail
from daskmr.runtime.loops.buffering import PairBuffer
from daskmr.runtime.loops.converting import buffered
from daskmr.runtime.mapping import stream_of
from daskmr.runtime.spec import Attempt
from daskmr.runtime.streams import Stream, read_batches

#: About the bytes of records in a frame. Each pandas operation has a high fixed cost.
FRAME_BYTES = 8 * 2**20


def call(step: MapBatches, frame: pd.DataFrame, place: Any = None) -> tuple[Any, Any, int]:
    """Return the keys, the values and their number. ``place()`` names the frame's first record.

    Keys and values are each a Series, a scalar, or a tuple of those. A gap is ``None``.
    """
    rows = len(frame)
    try:
        result = step.fn(frame)
        if result is None:
            return None, None, 0
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise NotAPair(
                f"it must return (keys, values), but gave the {type(result).__name__} "
                f"{shorten(result)}; try: return frame['name'], frame['amount']"
            )
        lengths: set[int] = set()
        keys, values = (_as_series(part, lengths) for part in result)
        if len(lengths) > 1:
            raise NotAPair(f"its columns must have one length, but have {sorted(lengths)} rows")
    except FAILURES as error:
        first = place and place()
        fail(step, error, None, first and f"the {rows:,} records from {first}")
    return keys, values, lengths.pop() if lengths else rows


def _as_series(part: Any, lengths: set[int]) -> Any:
    if isinstance(part, pd.DataFrame):
        lengths.add(len(part))
        part = tuple(column for _, column in part.items())
    if isinstance(part, tuple):
        return tuple(_as_series(field, lengths) for field in part)
    if not pd.api.types.is_list_like(part, allow_sets=False) or isinstance(part, Mapping):
        return part.item() if type(part).__module__ == "numpy" else part
    if isinstance(part, pd.MultiIndex):
        return _as_series(part.to_frame(index=False, allow_duplicates=True), lengths)
    if not hasattr(part, "dtype"):
        # A list keeps its objects as they are: pandas would turn 1 beside 2.5 into 1.0.
        series = pd.Series(with_none(part), dtype=object)
    elif has_gaps(series := pd.Series(part, copy=False)):
        series = pd.Series(as_values(series), dtype=object)
    lengths.add(len(series))
    return series


def _objects(part: Any, rows: int) -> Iterable[Any]:
    if isinstance(part, tuple) and part:
        return zip(*(_objects(field, rows) for field in part))
    return part.tolist() if isinstance(part, pd.Series) else repeat(part, rows)


def pairs_of(keys: Any, values: Any, rows: int) -> Iterator[Pair]:
    """Return what ``call`` gave as pairs of Python objects."""
    return zip(_objects(keys, rows), _objects(values, rows))


def map_batches(step: MapBatches, batches: Iterable[list[Pair]], budget: int) -> Iterator[Pair]:
    """Do ``step`` on pairs that came from other steps. Their keys are the frames' index."""

    def mapped(held: list[Pair]) -> Iterator[Pair]:
        keys, records = map(list, zip(*held))
        return pairs_of(*call(step, frame_of(records, keys)))

    held: list[Pair] = []
    weight = 0
    for batch in batches:
        held += batch
        weight += weigh(batch)
        if weight > min(4 * FRAME_BYTES, budget // 8):
            yield from mapped(held)
            held, weight = [], 0
    if held:
        yield from mapped(held)


def read_frames(step: MapBatches, attempt: Attempt, on_rows: Callable[[Stream], Stream]) -> Stream:
    """Do ``step`` on the task's splits, whose batches become DataFrames with no rows in between."""
    memory = attempt.memory
    batches = read_batches(attempt.splits(), min(FRAME_BYTES, memory.share // 4))
    framed = ((batch, batch.frame()) for batch in batches)

    def results() -> Iterator[Columns | list[Pair]]:
        for are_rows, alike in groupby(framed, lambda each: each[1] is None):
            if are_rows:  # Such records are Python's already.
                rows = on_rows(stream_of(batch for batch, _ in alike))
                yield from buffered(rows, PairBuffer(memory.budget))
            else:
                yield from filter(None, (_called_on(step, *each) for each in alike))

    return Stream(results(), has_columns=True)


def _called_on(step: MapBatches, batch: RecordBatch, frame: Any) -> Columns | list[Pair]:
    current().metrics.records_in += len(frame)
    if not len(frame):
        return []
    keys, values, rows = call(step, frame, lambda: batch.place(0))
    if not rows:
        return []
    try:
        return Columns(_column(keys, rows), _column(values, rows))
    except Unsupported:
        # Rows may share an object, as they do after `explode`.
        copier = Copier()
        pairs = copied_pairs(pairs_of(keys, values, rows), copier, sys.maxsize)
        return with_weight(pairs, max(copier.weight, weigh(pairs)))


def _column(part: Any, rows: int) -> Column:
    """Return a column whose ``tolist()`` equals that of ``part``."""
    if isinstance(part, tuple) and part:
        return Tuples(tuple(_column(field, rows) for field in part))
    if not isinstance(part, pd.Series):
        return repeated(part, rows)
    dtype = part.dtype
    if not isinstance(dtype, pd.api.extensions.ExtensionDtype) and dtype.kind in "iufb":
        return widened(part.to_numpy())
    if pd.api.types.is_object_dtype(dtype):
        return from_values(part.tolist())
    if isinstance(dtype, pd.CategoricalDtype):
        return _column(pd.Series(dtype.categories), rows).take(part.cat.codes.to_numpy())
    if dtype.kind in "mM" or isinstance(dtype, pd.PeriodDtype):
        codes, moments = part.factorize()
        return Coded(codes, moments.tolist())
    require(dtype.kind in "iufbU" or isinstance(dtype, pd.StringDtype), f"values of {dtype}")
    try:
        return from_arrow(pa.array(part))
    except (pa.ArrowException, UnicodeError):
        raise Unsupported(f"values of {dtype}") from None
