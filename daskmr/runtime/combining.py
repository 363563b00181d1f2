"""The operators that combine pairs inside a task, before they are shuffled.

Each collects pairs in a table. ``combine_policy`` says when that is flushed, and when bypassed.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, compress, count, islice, repeat
from operator import attrgetter, length_hint
from sys import maxsize, modules
from typing import Any

from daskmr.agg import Primitive
from daskmr.agg.sums import add_to, start_sum
from daskmr.core.context import current
from daskmr.core.equality import PLAIN_KEYS, groupable, original, originals
from daskmr.core.records import Pair
from daskmr.memory.batches import (
    BATCH_LENGTH,
    ENTRY_BYTES,
    POINTER_BYTES,
    SHORT,
    batched_pairs,
    plain_weight,
)
from daskmr.memory.budget import TaskMemory
from daskmr.memory.copying import SCALARS, Copier, footprint
from daskmr.plan import operators as ops
from daskmr.plan.steps import Callback, Hooks, Step
from daskmr.runtime import group_calls
from daskmr.runtime.calls import FAILURES, Locate, between_hooks, call_each, fail, with_hooks
from daskmr.runtime.combine_policy import CombinePolicy
from daskmr.runtime.spec import Attempt
from daskmr.runtime.streams import Stream, taking
from daskmr.shuffle.sampling import KeySample

_LONGEST_STRIDE = 4000


class _Table(ABC):
    """Takes each pair as it is yielded, and copies and weighs only what it keeps of it.

    Each kind has its own loop in ``add``, which is fast for a plain value whose key is already in
    the table. Any other pair goes to ``_add_new`` or ``_add_slowly``.
    """

    _ENTRY_BYTES = ENTRY_BYTES
    #: How many pairs to add before the table is looked at again.
    stride = _LONGEST_STRIDE

    def __init__(self, step: Step, limit: int, locate: Locate) -> None:
        self.entries: dict[Any, Any] = {}
        self._step = step
        self._locate = locate
        self._limit = limit
        #: The copier's running weight serves as the weight of the whole table.
        self._copier = Copier()

    @abstractmethod
    def add(self, pairs: Iterable[Pair]) -> Pair:
        """Add ``pairs``, or fewer if the table fills up. Return the last one."""

    @abstractmethod
    def _put(self, key: Any, value: Any) -> None:
        """Add any pair, whose key is ``groupable`` and a copy."""

    def _add_new(self, key: Any, value: Any, entry: Any) -> bool:
        """Do what ``_add_slowly`` does, but sooner if ``key`` is plain and starts an ``entry``."""
        if type(key) not in PLAIN_KEYS or key in self.entries:
            return self._add_slowly(key, value)
        self.entries[key] = entry
        size: int = key.__sizeof__()
        self._copier.weight += self._ENTRY_BYTES + size
        return self._copier.weight > self._limit

    def _add_slowly(self, key: Any, value: Any) -> bool:
        """Add a pair that the fast loop could not, and tell whether the table may be full."""
        copier = self._copier
        try:
            before = copier.weight
            slot = groupable(copier.copy(key))
            copier.weight = before if slot in self.entries else copier.weight + self._ENTRY_BYTES
            self._put(slot, value)
        except FAILURES as error:
            fail(self._step, error, (key, [value]), self._locate())
        return copier.weight > self._limit

    def note(self, length: int, value: Any) -> None:  # noqa: B027
        """Allow for the plain values of the last ``length`` pairs, taking ``value`` as typical."""

    def is_full(self) -> bool:
        return self._copier.weight > self._limit

    def take(self) -> Iterator[Pair]:
        entries, self.entries, self._copier.weight = self.entries, {}, 0
        return zip(originals(entries), entries.values())


class _Totals(_Table):
    """Keeps a running sum for each key, which is a third faster than collecting lists."""

    def add(self, pairs: Iterable[Pair]) -> Pair:
        # Local names make this hot loop quicker.
        totals, one, kind, real, whole = self.entries, 1, type, float, int
        copier, key, value = self._copier, None, None
        plain = bool, getattr(modules.get("decimal"), "Decimal", None)
        numpy = modules.get("numpy")
        array, double = getattr(numpy, "ndarray", None), getattr(numpy, "float64", None)
        for key, value in pairs:
            # Other numbers, such as NumPy's, need more care than `+` takes.
            if value is one or kind(value) is real or kind(value) is whole or kind(value) in plain:
                try:
                    totals[key] = totals[key] + value
                except Exception:
                    # This is `_add_new`, written out for jobs in which many keys are new.
                    if kind(key) in PLAIN_KEYS and key not in totals:
                        totals[key] = 0 + value
                        copier.weight += ENTRY_BYTES + key.__sizeof__()
                    else:
                        self._add_slowly(key, value)
                    if copier.weight > self._limit:
                        break
                continue
            # NumPy's 64-bit floats need no care either. A total of one shape keeps its weight.
            try:
                if kind(value) is double:
                    totals[key] = totals[key] + real(value)
                    continue
                if (
                    kind(value) is array
                    and kind(total := totals[key]) is array
                    and total.dtype.type is value.dtype.type is double
                    and total.shape == value.shape != ()
                ):
                    totals[key] = total + value
                    continue
            except Exception:
                pass  # The key is new, or else the slow way reports the error.
            if self._add_slowly(key, value):
                break
        return key, value

    def _put(self, key: Any, value: Any) -> None:
        totals, value = self.entries, self._copier.copy(value)
        totals[key] = add_to(totals[key], value) if key in totals else start_sum(value)

    def is_full(self) -> bool:
        # The running weight counts every value that was added. That is right for a sum of lists,
        # but too much for one of arrays, so the totals are weighed afresh before a flush.
        if super().is_full() and not SCALARS.issuperset(map(type, self.entries.values())):
            pairs = zip(map(original, self.entries), self.entries.values())
            self._copier.weight = sum(map(footprint, pairs))
            return self._copier.weight > self._limit // 2
        return super().is_full()


class _Counts(_Table):
    """Keeps the number of values of each key."""

    def add(self, pairs: Iterable[Pair]) -> Pair:
        counts = self.entries
        key = None
        for key, _ in pairs:
            try:
                counts[key] += 1
            except Exception:
                if self._add_new(key, 1, 1):
                    break
        return key, 1

    def _put(self, key: Any, value: Any) -> None:
        self.entries[key] = self.entries.get(key, 0) + 1


class _Lists(_Table):
    """Keeps a list of the values of each key."""

    _ENTRY_BYTES = 2 * ENTRY_BYTES
    stride = 1

    def add(self, pairs: Iterable[Pair]) -> Pair:
        lists, copier = self.entries, self._copier
        key = value = None
        for key, value in pairs:
            if type(value) in SCALARS or (type(value) is str and len(value) < SHORT):
                kept = value
            else:
                kept = copier.copy(value)
                if copier.weight > self._limit:
                    self._add_slowly(key, kept)
                    break
            try:
                lists[key].append(kept)
            except Exception:
                if self._add_new(key, kept, [kept]):
                    break
        return key, value

    def _put(self, key: Any, value: Any) -> None:
        self.entries.setdefault(key, []).append(value)

    def note(self, length: int, value: Any) -> None:
        each = POINTER_BYTES + plain_weight(value)
        self._copier.weight += length * each
        self.stride = max(1, min(self._limit // 8 // max(each, SHORT), _LONGEST_STRIDE))


class _Combining:
    """Passes rows through a table, or past it when the policy says so.

    ``summarise`` turns the table's entries into the pairs that go on, and ``bypass`` does the same
    for pairs that were never in it. Without a ``bypass``, every pair goes through the table.
    """

    def __init__(
        self,
        kind: type[_Table],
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


def _groups(step: Step, stream: Stream, memory: TaskMemory) -> Stream:
    """Group as many pairs at a time as fit, with keys in order of first appearance."""

    def on_rows(rows: Stream) -> list[Iterable[Pair]]:
        return [_Combining(_Lists, step, rows, memory, iter, None)]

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
            return _Combining(_Lists, step, rows, memory, summarise, bypass)

        return [with_hooks(step, step.fn, through_table)]

    if not stream.has_columns:
        if step.role == "distinct":  # Only the keys matter, and the table has copies of those.
            return Stream(_Combining(_Counts, step, stream, memory, iter, iter).lists())
        return Stream(on_rows(stream))
    from daskmr.runtime.columns.combine_columns import in_groups, totalled

    def on_groups(groups: Stream) -> Iterable[Any]:
        return _called(operator, groups, attempt).batches

    def on_columns(pairs: Stream) -> Iterable[Any]:
        if step.required or not callable(step.fn):
            # Its hooks run once, so all groups go to it as one stream.
            return on_groups(_groups(step, pairs, memory))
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
        table, finish, bypass = _RUNNING_TOTALS.get(fold.primitive, (_Lists, summarise, singly))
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
        return Stream(on_columns(stream), has_columns=True)
    return Stream(
        totalled(stream, memory, fold.primitive, True, True, on_columns), has_columns=True
    )


#: The primitives that need no list of values: their table, ``summarise`` and ``bypass``.
_RUNNING_TOTALS: dict[Primitive | None, tuple[type[_Table], Any, Any]] = {
    "sum": (_Totals, iter, iter),
    "count": (_Counts, iter, lambda batch: [(key, 1) for key, _ in batch]),
}


def number_keys(operator: ops.NumberKeys, stream: Stream, attempt: Attempt) -> Stream:
    """Turn pairs into ``(key, (position, *values))``; positions rise as keys first appear."""
    positions = count(current().first_position)
    if operator.is_combined:

        def numbered(batch: Iterable[Pair]) -> Iterable[Pair]:
            return ((key, (position, value)) for (key, value), position in zip(batch, positions))

        return Stream(map(numbered, stream.rows()))

    def pack(groups: Iterable[Pair]) -> Iterator[Pair]:
        return ((key, (next(positions), *values)) for key, values in groups)

    return Stream([pack(_groups(operator.step, stream, attempt.memory).pairs())])
