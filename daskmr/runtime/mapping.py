"""The operators that read a task's splits, and those that call a function on each record."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from daskmr.columnar import Unsupported
from daskmr.core.context import current
from daskmr.core.records import Pair, RecordBatch
from daskmr.errors import DaskmrError
from daskmr.io.objects import BlockSplit
from daskmr.plan import operators as ops
from daskmr.plan.steps import Callback, Hooks, Map
from daskmr.runtime import calls
from daskmr.runtime.spec import Attempt
from daskmr.runtime.streams import Cursor, Stream, UncaughtPairs, read_batches


def stream_of(batches: Iterable[RecordBatch], limit: int | None = None) -> Stream:
    """Return the pairs of a source's batches."""
    cursor = Cursor(batches, limit)
    return Stream([cursor.pairs()], cursor.place, cursor=cursor)


def read(operator: ops.Read | ops.ReadStage, attempt: Attempt) -> Stream:
    """Read the task's splits: as rows, or as the columns in which they were stored."""
    limit, splits = operator.limit if isinstance(operator, ops.Read) else None, attempt.splits()
    batches = read_batches(splits, attempt.memory.batch_bytes)
    are_stored = all(isinstance(split, BlockSplit) for split in splits)  # A union may have files.
    if limit is None and are_stored and any(split.has_columns() for split in splits):
        cursor = Cursor(batches)
        return Stream(cursor.stored(), cursor.place, has_columns=True, cursor=cursor)
    return stream_of(batches, limit)


def call_mapper(operator: ops.CallMapper, stream: Stream, attempt: Attempt) -> Stream:
    """Call a mapper on each pair."""
    step, skips = operator.step, bool(current().skip_errors)
    if operator.copies:
        from daskmr.runtime.handing_over import unshared

        stream = unshared(stream, step, attempt)
    if step.policy:
        from daskmr.runtime.tries import Tried

        tried = Tried(step, stream, attempt.memory, attempt.spec.trail)
        return Stream([chain.from_iterable(tried)], tried)

    def batches(hooks: Hooks) -> Iterable[Iterable[Pair]]:
        if not attempt.spec.is_large:
            return [mapped(hooks.fn)]
        from daskmr.runtime.loops.running import Caller, quicker_once

        caller = Caller(step, hooks, attempt, called, stream.locate, skips=skips)
        if not caller.may_splice():
            return [mapped(quicker_once(hooks.fn, attempt))]
        rows = stream.cursor.pairs_by_batch() if stream.cursor else stream.rows()
        return chain.from_iterable(map(caller.batches, rows))

    def called(pairs: Iterable[Pair], fn: Callback) -> list[Iterable[Pair]]:
        if skips:
            return [calls.call_each_or_skip(step, fn, pairs, stream.locate, attempt.memory)]
        return [calls.call_each(step, fn, pairs, stream.locate)]

    def mapped(fn: Callback) -> Iterable[Pair]:
        pairs = stream.pairs()
        if stream.cursor and not skips and calls.only_yields_pairs(fn):
            return UncaughtPairs(stream.cursor.mapped(fn), partial(_locating, step, stream.cursor))
        return called(pairs, fn)[0]

    return Stream(calls.between_hooks(step, step.fn, batches), stream.locate)


@contextmanager
def _locating(step: Map, cursor: Cursor) -> Iterator[None]:
    try:
        yield
    except DaskmrError:
        raise
    except calls.FAILURES as error:
        calls.fail(step, error, cursor.last(), cursor.place())


def call_on_partition(operator: ops.CallOnPartition, stream: Stream, attempt: Attempt) -> Stream:
    """Call a function once, on an iterator of all the pairs."""
    step, fn = operator.step, operator.step.fn
    if operator.summary and stream.has_columns and stream.cursor:
        from daskmr.runtime.compiled import partitions

        if done := partitions.call(operator, attempt):
            return done
    if operator.copies:
        from daskmr.runtime.handing_over import unshared

        stream = unshared(stream, step, attempt)
    if attempt.spec.is_large and not step.on_columns:
        from daskmr.runtime.loops.running import quicker_once

        fn = quicker_once(fn, attempt)

    def on_rows(rows: Stream) -> Iterator[Pair]:
        return calls.call_once(step, fn, iter(rows.pairs()), locate=rows.locate)

    def on_batch(batch: Any) -> Iterable[Pair]:
        if step.on_columns and isinstance(batch, tuple):
            with suppress(Unsupported):
                return step.on_columns(batch)
        return on_rows(replace(stream, batches=[batch]))

    by_batch = step.on_columns and stream.has_columns
    return Stream(map(on_batch, stream.batches) if by_batch else [on_rows(stream)])


def call_on_frames(operator: ops.CallOnFrames, stream: Stream, attempt: Attempt) -> Stream:
    """Call a function on DataFrames that are made from the pairs."""
    from daskmr.runtime.frames import map_batches

    budget = attempt.memory.budget
    return Stream([map_batches(operator.step, stream.lists(budget), budget)])
