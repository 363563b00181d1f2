"""Combining pairs inside a task, before they are shuffled.

A table collects pairs until it fills its share of the budget, and is then emptied into the
shuffle. When that saved next to nothing, pairs pass uncombined for a while. Then the table is
tried again, since the keys further on may be different.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, compress, count, islice, repeat
from operator import length_hint
from sys import maxsize
from typing import Any

from daskmr import agg
from daskmr.agg.sums import add_to, start_sum
from daskmr.core.context import current
from daskmr.core.equality import PLAIN_KEYS, groupable, original, originals
from daskmr.core.records import Pair
from daskmr.memory.batches import (
    POINTER_BYTES,
    SHORT,
    Batched,
    Grouped,
    batched_pairs,
    plain_weight,
    taking,
    weigh,
)
from daskmr.memory.budget import TaskMemory
from daskmr.memory.copying import SCALARS, Copier, footprint
from daskmr.plan.stages import Gather, Prefold
from daskmr.plan.steps import Callback, Combine, Step
from daskmr.runtime.calls import FAILURES, Locate, call_each, failure, with_hooks
from daskmr.shuffle.sampling import KeySample

# A dict's cost for each key, beyond the key and the value, with room for it to grow.
ENTRY_BYTES = 100
_TABLE_BYTES = 256 * 2**20
_TRIAL_PAIRS = 200_000
_USELESS = 0.9
_REST = 10
_LONGEST_STRIDE = 4000


class _Table(ABC):
    """Takes each pair as it is yielded, and copies and weighs only what it keeps of it."""

    _ENTRY_BYTES = ENTRY_BYTES

    def __init__(self, step: Step, memory: TaskMemory, locate: Locate) -> None:
        self.entries: dict[Any, Any] = {}
        self._step = step
        self._locate = locate
        self._limit = min(memory.share, _TABLE_BYTES)
        #: How many pairs to add before the table is looked at again.
        self.stride = _LONGEST_STRIDE
        #: Its weight is that of the table.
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
            located = failure(self._step, error, (key, [value]), self._locate())
            raise located from located.__cause__
        return copier.weight > self._limit

    def note(self, length: int, value: Any) -> None:  # noqa: B027
        """Allow for the plain values of the last ``length`` pairs, taking ``value`` as typical."""

    def is_full(self) -> bool:
        return self._copier.weight > self._limit

    def take(self) -> Iterator[Pair]:
        entries, self.entries, self._copier.weight = self.entries, {}, 0
        return zip(originals(entries), entries.values())


class _Totals(_Table):
    """Sums in place: a third faster than collecting lists, in the word count benchmark."""

    def add(self, pairs: Iterable[Pair]) -> Pair:
        totals, one = self.entries, 1
        key = value = None
        for key, value in pairs:
            # Other numbers, such as NumPy's, need more care than `+` takes.
            if value is one or (kind := type(value)) is int or kind is float or kind is bool:
                try:
                    totals[key] = totals[key] + value
                except Exception:
                    if self._add_new(key, value, 0 + value):
                        break
            elif self._add_slowly(key, value):
                break
        return key, value

    def _put(self, key: Any, value: Any) -> None:
        totals, value = self.entries, self._copier.copy(value)
        totals[key] = add_to(totals[key], value) if key in totals else start_sum(value)

    def is_full(self) -> bool:
        # A sum of lists grows by the weight of each, but one of arrays does not. So weigh them.
        if super().is_full() and not SCALARS.issuperset(map(type, self.entries.values())):
            pairs = zip(map(original, self.entries), self.entries.values())
            self._copier.weight = sum(map(footprint, pairs))
            return self._copier.weight > self._limit // 2
        return super().is_full()


class _Counts(_Table):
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
    _ENTRY_BYTES = 2 * ENTRY_BYTES

    def __init__(self, step: Step, memory: TaskMemory, locate: Locate) -> None:
        super().__init__(step, memory, locate)
        self.stride = 1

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

    def add_groups(self, batch: Grouped) -> None:
        lists, known = self.entries, len(self.entries)
        for key, values in batch:
            lists.setdefault(key, []).extend(values)
        self._copier.weight += weigh(batch) + (len(lists) - known) * self._ENTRY_BYTES

    def note(self, length: int, value: Any) -> None:
        each = POINTER_BYTES + plain_weight(value)
        self._copier.weight += length * each
        self.stride = max(1, min(self._limit // 8 // max(each, SHORT), _LONGEST_STRIDE))


class _Combining:
    """Passes pairs through a table, or round it while it rests."""

    def __init__(
        self,
        table: _Table,
        memory: TaskMemory,
        summarise: Callable[[Iterator[Pair]], Iterable[Pair]],
        bypass: Callable[[list[Pair]], Iterable[Pair]] | None,
    ) -> None:
        self._table = table
        self._memory = memory
        self._summarise = summarise
        self._bypass = bypass
        self._sample = KeySample(memory.metrics)
        #: How many pairs are in the table, and how many more are to go round it.
        self._taken = self._resting = 0

    def of(self, pairs: Iterable[Pair]) -> Iterator[Pair]:
        return chain.from_iterable(self._parts(pairs))

    def _parts(self, pairs: Iterable[Pair]) -> Iterator[Iterable[Pair]]:
        for part in pairs.batches if isinstance(pairs, Batched) else [pairs]:
            if type(part) is Grouped:
                assert isinstance(self._table, _Lists)
                self._sample.add(part, part.pairs)
                self._table.add_groups(part)
                self._resting = 0
                if self._is_due(part.pairs):
                    yield from self._empty()
                continue
            with taking(part) as rest:
                while True:
                    yield from self._pass_by(rest)
                    if not self._fill(rest):
                        break
                    yield from self._empty()
        self._sample.finish()
        yield self._summarise(self._table.take())

    def _fill(self, pairs: Iterator[Pair]) -> bool:
        """Add pairs until the table is due to be emptied. Return False if they end first."""
        table, sample = self._table, self._sample
        counted, taken = _counted(pairs)
        while True:
            before = taken()
            key, value = table.add(islice(counted, min(table.stride, sample.room)))
            if not (length := taken() - before):
                return False
            sample.add_last(key, length)
            table.note(length, value)
            if self._is_due(length):
                return True

    def _is_due(self, length: int) -> bool:
        """Count ``length`` more pairs in the table, and tell whether to empty it now."""
        self._memory.metrics.records_mapped += length
        self._taken += length
        tried = self._bypass is not None and self._taken >= _TRIAL_PAIRS
        futile = tried and len(self._table.entries) > _USELESS * self._taken
        return futile or self._table.is_full()

    def _empty(self) -> Iterator[Iterable[Pair]]:
        self._memory.metrics.tallies["combine tables emptied early"] += 1
        summaries, given = _counted(self._summarise(self._table.take()))
        yield summaries
        if self._bypass and given() > _USELESS * self._taken:
            self._resting = _REST * self._taken
        self._taken = 0

    def _pass_by(self, pairs: Iterator[Pair]) -> Iterator[Iterable[Pair]]:
        if not self._bypass or not self._resting:
            return
        metrics = self._memory.metrics
        for batch in batched_pairs(islice(pairs, self._resting), self._memory.budget):
            self._resting -= len(batch)
            self._sample.add(batch, len(batch))
            metrics.records_mapped += len(batch)
            metrics.tallies["pairs past the combiner"] += len(batch)
            yield self._bypass(batch)


def _counted(pairs: Iterable[Pair]) -> tuple[Iterator[Pair], Callable[[], int]]:
    """Return ``pairs``, and a function that says how many have been taken, with no Python loop."""
    ticks = repeat(True, maxsize)
    return compress(pairs, ticks), lambda: maxsize - length_hint(ticks)


def combine(
    step: Combine, pairs: Iterable[Pair], memory: TaskMemory, locate: Locate
) -> Iterable[Pair]:
    """Apply the user's combiner."""

    def body(fn: Callback) -> Iterator[Pair]:
        table, bypass = _Lists(step, memory, locate), None if step.required else iter
        return _Combining(table, memory, lambda groups: call_each(step, fn, groups), bypass).of(
            pairs
        )

    return with_hooks(step, step.fn, body)


def prefold(
    step: Prefold, pairs: Iterable[Pair], memory: TaskMemory, locate: Locate
) -> Iterator[Pair]:
    """Turn pairs into ``(key, accumulator)`` pairs, usually far fewer."""
    fold = step.fold

    def accumulate(key: Any, values: list[Any]) -> Iterator[Pair]:
        yield key, fold.summarise(values)

    def summarise(groups: Iterable[Pair]) -> Iterator[Pair]:
        return call_each(step, accumulate, groups)

    def singly(batch: list[Pair]) -> Iterable[Pair]:
        return summarise([(key, [value]) for key, value in batch])

    def ones(batch: list[Pair]) -> Iterable[Pair]:
        return [(key, 1) for key, _ in batch]

    if isinstance(fold, agg.Sum):
        return _Combining(_Totals(step, memory, locate), memory, iter, iter).of(pairs)
    if isinstance(fold, agg.Count):
        return _Combining(_Counts(step, memory, locate), memory, iter, ones).of(pairs)
    return _Combining(_Lists(step, memory, locate), memory, summarise, singly).of(pairs)


def gather(
    step: Gather, pairs: Iterable[Pair], memory: TaskMemory, locate: Locate
) -> Iterator[Pair]:
    """Turn pairs into ``(key, (position, *values))``; positions rise as keys first appear."""
    positions = count(current().first_position)
    if step.singly:
        return ((key, (position, value)) for (key, value), position in zip(pairs, positions))

    def pack(groups: Iterator[Pair]) -> Iterator[Pair]:
        return ((key, (next(positions), *values)) for key, values in groups)

    return _Combining(_Lists(step, memory, locate), memory, pack, None).of(pairs)
