"""The operators that combine pairs inside a task, before they are shuffled.

Each fills one of the ``combine_tables``. ``combine_policy`` says when that is flushed or bypassed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, compress, islice, repeat
from operator import attrgetter, length_hint
from sys import maxsize
from typing import Any

from daskmr.agg import Fold, Primitive
from daskmr.core.records import Pair
from daskmr.memory.batches import (
    BATCH_LENGTH,
    batched_pairs,
)
from daskmr.memory.budget import TaskMemory
from daskmr.plan import operators as ops
from daskmr.plan.steps import Callback, Hooks, Step
from daskmr.runtime import group_calls
from daskmr.runtime.calls import between_hooks, call_each, with_hooks
from daskmr.runtime.combine_policy import CombinePolicy
from daskmr.runtime.combine_tables import CombineTable, CountTable, ListTable, SumTable
from daskmr.runtime.spec import Attempt
from daskmr.runtime.streams import Stream, taking
from daskmr.shuffle.sampling import KeySample


class _Combining:
    """Passes rows through a table, or past it when the policy says so.

    ``summarise`` turns the table's entries into the pairs that go on, and ``bypass`` does the same
    for pairs that were never in it. Without a ``bypass``, every pair goes through the table.
    """

    def __init__(
        self,
        kind: type[CombineTable],
        step: Step,
        stream: Stream,
        memory: TaskMemory,
        summarise: Callable[[Iterator[Pair]], Iterable[Pair]],
        bypass: Callable[[list[Pair]], Iterable[Pair]] | None,
    ) -> None:
        self._policy = CombinePolicy(memory, may_bypass=bypass is not None)
        self._table = kind(step, self._policy.limit, stream.locate)
        self._memory = memory
        self._summarise = summarise
        self._bypass = bypass
        self._sample = KeySample(memory.metrics)
        self._stream = stream

    def __iter__(self) -> Iterator[Pair]:
        return chain.from_iterable(self._parts())

    def lists(self) -> Iterator[list[Pair]]:
        """Yield the pairs in lists, which are not copied again. No callback may have made them."""
        for part in map(iter, self._parts()):
            while batch := list(islice(part, BATCH_LENGTH)):
                yield batch

    def _parts(self) -> Iterator[Iterable[Pair]]:
        for batch in self._stream.rows():
            with taking(batch) as rest:
                while True:
                    yield from self._pass_by(rest)
                    if not self._fill(rest):
                        break
                    yield from self._flush()
        self._sample.finish()
        yield self._summarise(self._table.take())

    def _fill(self, pairs: Iterator[Pair]) -> bool:
        """Add pairs until the table must be flushed. Return False if they end first."""
        table, sample = self._table, self._sample
        counted, taken = _counted(pairs)
        while True:
            before = taken()
            key, value = table.add(islice(counted, min(table.stride, sample.room)))
            if not (length := taken() - before):
                return False
            sample.add_last(key, length)
            table.note(length, value)
            if self._must_flush(length):
                return True

    def _must_flush(self, added: int) -> bool:
        self._memory.metrics.records_mapped += added
        return self._policy.must_flush(added, len(self._table.entries), self._table.is_full())

    def _flush(self) -> Iterator[Iterable[Pair]]:
        self._memory.metrics.tallies["combine tables emptied early"] += 1
        summaries, given = _counted(self._summarise(self._table.take()))
        yield summaries
        self._policy.flushed(given())

    def _pass_by(self, pairs: Iterator[Pair]) -> Iterator[Iterable[Pair]]:
        policy, metrics = self._policy, self._memory.metrics
        if not self._bypass or not policy.to_bypass:
            return
        for batch in batched_pairs(islice(pairs, policy.to_bypass), self._memory.budget):
            policy.to_bypass -= len(batch)
            self._sample.add_rows(batch)
            metrics.records_mapped += len(batch)
            metrics.tallies["pairs past the combiner"] += len(batch)
            yield self._bypass(batch)


def _counted(pairs: Iterable[Pair]) -> tuple[Iterator[Pair], Callable[[], int]]:
    """Return ``pairs``, and a function that says how many have been taken, with no Python loop."""
    ticks = repeat(True, maxsize)
    return compress(pairs, ticks), lambda: maxsize - length_hint(ticks)


def partial_groups(step: Step, stream: Stream, memory: TaskMemory) -> Stream:
    """Group as many pairs at a time as fit, with keys in order of first appearance."""

    def on_rows(rows: Stream) -> list[Iterable[Pair]]:
        return [_Combining(ListTable, step, rows, memory, iter, None)]

    if not stream.has_columns:
        return Stream(on_rows(stream))
    from daskmr.runtime.columns.combine_columns import in_groups

    return Stream(in_groups(stream, memory, attrgetter("batches"), on_rows), has_columns=True)


def call_combiner(operator: ops.CallCombiner, stream: Stream, attempt: Attempt) -> Stream:
    """Call the user's combiner on each key's values, as far as the table holds them."""
    step, memory = operator.step, attempt.memory

    def on_rows(rows: Stream) -> list[Iterable[Pair]]:
        def through_table(fn: Callback) -> Iterable[Pair]:
            summarise, bypass = partial(call_each, step, fn), None if step.required else iter
            return _Combining(ListTable, step, rows, memory, summarise, bypass)

        return [with_hooks(step, step.fn, through_table)]

    if not stream.has_columns:
        if step.role == "distinct":  # Only the keys matter, and the table has copies of those.
            return Stream(_Combining(CountTable, step, stream, memory, iter, iter).lists())
        return Stream(on_rows(stream))
    from daskmr.runtime.columns.combine_columns import in_groups, totalled

    def on_groups(groups: Stream) -> Iterable[Any]:
        return _called(operator, groups, attempt).batches

    def on_columns(pairs: Stream) -> Iterable[Any]:
        if step.required or not callable(step.fn):
            # Its hooks run once, so all groups go to it as one stream.
            return on_groups(partial_groups(step, pairs, memory))
        return in_groups(pairs, memory, on_groups, on_rows, may_bypass=True)

    if not operator.builtin:
        return Stream(on_columns(stream), has_columns=True)
    totals = totalled(stream, memory, operator.builtin, False, operator.is_reduced, on_columns)
    return Stream(totals, has_columns=True)


def _called(operator: ops.CallCombiner, groups: Stream, attempt: Attempt) -> Stream:
    """Call the user's combiner on each of ``groups``, between its hooks."""

    def on_rows(calling: Sequence[ops.Operator[Any]], rows: Stream) -> Stream:
        step = calling[0].step

        def batches(hooks: Hooks) -> Iterable[Iterable[Pair]]:
            return group_calls.on_groups(step, hooks, attempt)(rows.pairs())

        return Stream(between_hooks(step, step.fn, batches))

    if not operator.compiled:
        return on_rows([operator], groups)
    from daskmr.runtime.compiled import running as compiled

    return compiled.call([operator], operator.compiled, groups, attempt, on_rows)


def partial_fold(operator: ops.PartialFold, stream: Stream, attempt: Attempt) -> Stream:
    """Turn pairs into ``(key, accumulator)`` pairs, usually far fewer."""
    step, fold, memory = operator.step, operator.fold, attempt.memory

    def accumulate(key: Any, values: list[Any]) -> Iterator[Pair]:
        yield key, fold.summarise(values)

    summarise = partial(call_each, step, accumulate)

    def singly(batch: list[Pair]) -> Iterable[Pair]:
        return summarise([(key, [value]) for key, value in batch])

    def on_rows(rows: Stream) -> list[Iterable[Pair]]:
        table, finish, bypass = _RUNNING_TOTALS.get(fold.primitive, (ListTable, summarise, singly))
        return [_Combining(table, step, rows, memory, finish, bypass)]

    if not stream.has_columns:
        return Stream(on_rows(stream))
    from daskmr.columnar.aggregates import folds
    from daskmr.runtime.columns.combine_columns import each_group, in_groups, totalled

    kernel: Callable[[Any], Any] = partial(folds.summarised, fold)
    if operator.summary:
        from daskmr.runtime.compiled.running import as_kernel

        kernel = as_kernel(operator.summary, memory)

    def on_columns(pairs: Stream) -> Iterable[Any]:
        on_groups = partial(each_group, kernel, summarise)
        return in_groups(pairs, memory, on_groups, on_rows) if pairs.has_columns else on_rows(pairs)

    if not fold.primitive:
        # The accumulators that Python makes are rows, which may become columns as a mapper's do.
        are_rows = isinstance(fold, Fold) and not operator.summary
        return Stream(on_columns(stream), has_columns=not are_rows)
    return Stream(
        totalled(stream, memory, fold.primitive, True, True, on_columns), has_columns=True
    )


#: The primitives that need no list of values: their table, ``summarise`` and ``bypass``.
_RUNNING_TOTALS: dict[Primitive | None, tuple[type[CombineTable], Any, Any]] = {
    "sum": (SumTable, iter, iter),
    "count": (CountTable, iter, lambda batch: [(key, 1) for key, _ in batch]),
}
