"""Combining pairs inside a task, before they are shuffled.

A table collects pairs until it fills its share of the budget, and is then emptied into the
shuffle. When that saved next to nothing, pairs pass uncombined for a while. Then the table is
tried again, since the keys further on may be different.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, count
from typing import Any

from daskmr import agg
from daskmr.context import current
from daskmr.kernels.calls import FAILURES, call_each, failure, with_hooks
from daskmr.kernels.keys import PLAIN_KEYS, groupable, originals
from daskmr.kernels.sampling import KeySample
from daskmr.kernels.space import Space
from daskmr.kernels.weights import Grouped, batched, footprint, pair_count, weigh
from daskmr.plan import Callback, Combine, Step
from daskmr.records import Pair
from daskmr.stages import Gather, Prefold

# A dict's cost for each key, beyond the key and the value, with room for it to grow.
ENTRY_BYTES = 100
_TABLE_BYTES = 256 * 2**20
_TRIAL_PAIRS = 200_000
_USELESS = 0.9
_REST = 10
_NUMBERS = frozenset({int, float})


class _Table(ABC):
    def __init__(self, step: Step) -> None:
        self.step = step
        self.entries: dict[Any, Any] = {}

    @abstractmethod
    def add(self, batch: list[Pair]) -> None: ...

    def weight(self) -> int:
        return len(self.entries) * (ENTRY_BYTES + footprint(next(reversed(self.entries.items()))))

    def take(self) -> Iterator[Pair]:
        entries, self.entries = self.entries, {}
        return zip(originals(entries), entries.values())


class _Totals(_Table):
    """Sums in place: a third faster than collecting lists, in the word count benchmark."""

    def add(self, batch: list[Pair]) -> None:
        totals = self.entries
        for key, value in batch:
            try:
                # Not `+=`, which would change a list or an array that the mapper still holds.
                totals[key] = totals[key] + value
            except Exception:
                if type(value) in _NUMBERS and type(key) in PLAIN_KEYS and key not in totals:
                    totals[key] = 0 + value
                else:
                    self._add_slowly(key, value)

    def _add_slowly(self, key: Any, value: Any) -> None:
        try:
            slot, totals = groupable(key), self.entries
            totals[slot] = totals[slot] + value if slot in totals else agg.start_sum(value)
        except FAILURES as error:
            located = failure(self.step, error, (key, [value]))
            raise located from located.__cause__


class _Counts(_Totals):
    def add(self, batch: list[Pair]) -> None:
        counts = self.entries
        for key, _ in batch:
            try:
                counts[key] += 1
            except Exception:
                self._add_slowly(key, 1)


class _Lists(_Table):
    def __init__(self, step: Step) -> None:
        super().__init__(step)
        self._values_weight = self._key_weight = 0

    def add(self, batch: list[Pair]) -> None:
        lists = self.entries
        if not lists:
            self._values_weight = 0
        if type(batch) is Grouped:
            for key, values in batch:
                lists.setdefault(key, []).extend(values)
            self._values_weight += weigh(batch)
            return
        for key, value in batch:
            try:
                lists[key].append(value)
            except Exception:
                try:
                    lists.setdefault(groupable(key), []).append(value)
                except FAILURES as error:
                    located = failure(self.step, error, (key, [value]))
                    raise located from located.__cause__
        sample = [value for _, value in batch[-4:]]
        self._values_weight += len(batch) * weigh(sample) // len(sample)
        self._key_weight = footprint(key)

    def weight(self) -> int:
        return self._values_weight + len(self.entries) * (2 * ENTRY_BYTES + self._key_weight)


def _combined(
    batches: Iterable[list[Pair]],
    table: _Table,
    space: Space,
    summarise: Callable[[Iterator[Pair]], Iterable[Pair]],
    bypass: Callable[[list[Pair]], Iterable[Pair]] | None,
) -> Iterator[Iterable[Pair]]:
    figures, limit = space.figures, min(space.share, _TABLE_BYTES)
    taken = resting = 0
    sample = KeySample(figures)
    for batch in batches:
        figures.records_mapped += (length := pair_count(batch))
        sample.add(batch, length)
        if type(batch) is Grouped:
            resting = 0
        if bypass and resting > 0:
            resting -= len(batch)
            figures.tallies["pairs past the combiner"] += len(batch)
            yield bypass(batch)
            continue
        table.add(batch)
        taken += length
        futile = bypass and taken >= _TRIAL_PAIRS and len(table.entries) > _USELESS * taken
        if futile or table.weight() > limit:
            figures.tallies["combine tables emptied early"] += 1
            given = 0
            for pairs in batched(summarise(table.take()), space.budget):
                given += len(pairs)
                yield pairs
            resting, taken = _REST * taken * (given > _USELESS * taken), 0
    sample.finish()
    yield summarise(table.take())


def combine(step: Combine, batches: Iterable[list[Pair]], space: Space) -> Iterable[Pair]:
    """Apply the user's combiner."""

    def body(fn: Callback) -> Iterator[Pair]:
        return chain.from_iterable(
            _combined(
                batches,
                _Lists(step),
                space,
                lambda groups: call_each(step, fn, groups),
                None if step.required else iter,
            )
        )

    return with_hooks(step, step.fn, body)


def prefold(step: Prefold, batches: Iterable[list[Pair]], space: Space) -> Iterator[Pair]:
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
        parts = _combined(batches, _Totals(step), space, iter, iter)
    elif isinstance(fold, agg.Count):
        parts = _combined(batches, _Counts(step), space, iter, ones)
    else:
        parts = _combined(batches, _Lists(step), space, summarise, singly)
    return chain.from_iterable(parts)


def gather(step: Gather, batches: Iterable[list[Pair]], space: Space) -> Iterator[Pair]:
    """Turn pairs into ``(key, (position, *values))``; positions rise as keys first appear."""
    positions = count(current().first_position)
    if step.singly:
        return ((k, (n, v)) for batch in batches for (k, v), n in zip(batch, positions))

    def pack(groups: Iterator[Pair]) -> Iterator[Pair]:
        return ((key, (next(positions), *values)) for key, values in groups)

    return chain.from_iterable(_combined(batches, _Lists(step), space, pack, None))
