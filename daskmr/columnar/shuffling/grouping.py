"""Grouping columns of pairs by sorting them on their keys' stable hashes.

One sort puts equal keys side by side, in the order in which groups are reduced, and
costs the same however many keys there are. Neighbours with equal hashes are then compared. The few
hashes that turn out to have several keys are sorted out by Python, which also knows that 1 and 1.0
are one key.

Moving rows is many times quicker while they fit the CPU's cache. So a sending task sorts a chunk
of that size at a time, by half of each hash. If keys repeat, each then crosses the shuffle about
once for each chunk, with its hash. A receiving task sorts the partial groups of one bucket, which
is about as large, and joins them.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, pairwise, repeat
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported, require
from daskmr.columnar.columns import (
    Column,
    Composite,
    Lists,
    Nones,
    Words,
    as_text,
    as_words,
    is_uniform,
    narrowed,
    replaced,
    sliced,
    stacked,
)
from daskmr.columnar.columns.arrays import changes, ramps
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.producing import Columns
from daskmr.columnar.columns.text import Text
from daskmr.columnar.comparing.hashing import column_hashes, repeats
from daskmr.columnar.comparing.keys import KeyNumbers
from daskmr.columnar.shuffling.storing import stretches, weight_of, weights_of
from daskmr.core.classes import lazy_dataclass
from daskmr.core.equality import groupables
from daskmr.core.records import Pair
from daskmr.memory.batches import BATCH_LENGTH
from daskmr.shuffle.buckets import Frame, HashedRun

#: So many rows show whether the keys are few, and so many stay in the CPU's cache.
_SAMPLE_ROWS, _ROWS_AT_ONCE = 2**12, 2**15


def sort_stably(ranks: Array) -> tuple[Array, Array]:
    """Return the rows in order of their ``ranks``, which fit in 32 bits, and the sorted ranks."""
    # NumPy's stable sort of 16 bits is a radix sort, and two of those beat any other.
    rows = ranks.astype(np.uint16).argsort(kind="stable")
    rows = rows.take((ranks >> 16).astype(np.uint16).take(rows).argsort(kind="stable"))
    return rows, ranks.take(rows)


def sort_keys(keys: Column, hashes: Array) -> tuple[Array, Array]:
    """Return the rows with equal keys side by side, and the place where each key's rows start.

    Keys are in the order of their hashes, and then of their first rows. A key's rows ascend.
    """
    rows, hashes = sort_stably(hashes)
    is_first = np.ones(len(rows), bool)
    shares_hash = hashes[1:] == hashes[:-1]
    if shares_hash.any():
        is_first[1:] = ~repeats(keys.take(rows), shares_hash)
        if (collides := shares_hash & is_first[1:]).any():
            colliding = hashes[1:][collides]  # np.unique would take 10 ms to import numpy.ma.
            _part_collisions(keys, rows, is_first, hashes, colliding[changes(colliding)])
    return rows, np.flatnonzero(is_first)


def _part_collisions(
    keys: Column, rows: Array, is_first: Array, hashes: Array, colliding: Array
) -> None:
    """Regroup the ``rows`` of the ``colliding`` hashes in place. Python sees each stretch once."""
    lows = hashes.searchsorted(colliding)
    places = ramps(lows, hashes.searchsorted(colliding, "right") - lows)
    own_rows, starts_stretch = rows.take(places), is_first.take(places)
    seen: dict[Any, int] = {}
    stretches = groupables(keys.take(own_rows[starts_stretch]).tolist())
    numbers = np.array([seen.setdefault(key, len(seen)) for key in stretches])
    order, numbers = sort_stably(numbers.take(starts_stretch.cumsum() - 1))
    rows[places] = own_rows.take(order)
    is_first[places[1:]] = numbers[1:] != numbers[:-1]


@lazy_dataclass(frozen=True)
class PartialGroups:
    """Keys with their hashes, and some of the values of each. A frame of columns holds this.

    Its strings may be ``Words``.
    """

    hashes: Array
    keys: Column
    #: How many of the ``values``, which lie end to end, each key has.
    lengths: Array
    values: Column

    @classmethod
    def of_pairs(cls, pairs: Columns) -> PartialGroups:
        """Return a group for each pair."""
        keys, values = map(as_words, pairs)
        return cls(column_hashes(keys), keys, np.ones(len(keys), np.int64), values)

    @classmethod
    def grouping(cls, pairs: Columns) -> PartialGroups:
        """Return groups of ``pairs`` in the order of the 16 leading bits of their hashes."""
        hashes = column_hashes(pairs.keys)
        rows = (hashes >> 16).astype(np.uint16).argsort(kind="stable")
        hashes, keys, values = hashes.take(rows), pairs.keys.take(rows), pairs.values.take(rows)
        shares_hash = hashes[1:] == hashes[:-1]
        if 3 * np.count_nonzero(shares_hash) < len(rows):  # Both ends are quicker without groups.
            return cls(hashes, _copied(keys), np.ones(len(rows), np.int64), _copied(values))
        starts = np.flatnonzero(np.append(True, ~repeats(keys, shares_hash)))
        lengths = np.diff(starts, append=len(rows))
        return cls(hashes.take(starts), _copied(keys.take(starts)), lengths, _copied(values))

    @classmethod
    def stacked(cls, parts: Sequence[PartialGroups]) -> PartialGroups:
        """Return the groups of all ``parts``, one after another."""
        hashes, *columns = zip(*((one.hashes, one.keys, one.lengths, one.values) for one in parts))
        return cls(np.concatenate(hashes), *map(stacked, columns))  # type: ignore[arg-type]

    def by_bucket(self, shift: int) -> PartialGroups:
        """Return them in the order of ``hash >> shift``, of which only 16 bits may differ."""
        rows = (self.hashes >> shift).astype(np.uint16).argsort(kind="stable")
        lengths = self.lengths.take(rows)
        items = (
            rows
            if self.is_single
            else ramps((self.lengths.cumsum() - self.lengths).take(rows), lengths)
        )
        return PartialGroups(
            self.hashes.take(rows), self.keys.take(rows), lengths, self.values.take(items)
        )

    @property
    def is_single(self) -> bool:
        """Whether each group has just one value."""
        return len(self.values) == len(self.lengths)

    def __reduce__(self) -> tuple[Any, ...]:
        return PartialGroups, (self.hashes, *map(narrowed, (self.keys, self.lengths, self.values)))

    def lists(self) -> Iterator[Pair] | None:
        """Give each ``groupable`` key with a list of values, if that is quicker than the pairs."""
        if 8 * len(self.lengths) > len(self.values):
            return None
        values = Lists.of_lengths(self.values, self.lengths)
        return zip(groupables(self.keys.tolist()), values.tolist())

    def only_key(self) -> list[Any]:
        """Return a list of the one ``groupable`` key, if its values are many and cannot change."""
        is_long = len(self.values) >= max(BATCH_LENGTH, 8 * len(self.lengths))
        if not is_long or not is_uniform(replaced(self.values, Words, lambda words: words.data)):
            return []
        keys = list(dict.fromkeys(groupables(self.keys.tolist())))
        return keys if len(keys) == 1 else []

    def pickled_values(self, limit: int) -> Iterator[Frame]:
        """Cut the values into columns that would weigh about ``limit`` as rows."""
        for start, stop, weight in stretches(weights_of(self.values), limit):
            yield pickle.dumps(sliced(self.values, start, stop), 5), stop - start, weight

    def __iter__(self) -> Iterator[Pair]:
        """Iterate over the pairs, with keys that are ``groupable``."""
        keys = map(repeat, groupables(self.keys.tolist()), self.lengths.tolist())
        return zip(chain.from_iterable(keys), self.values.tolist())


def _copied(column: Column) -> Column:
    """Return ``column`` with its strings in order, so that reading them is quick."""
    if isinstance(column, Text):
        return column.packed()
    return column.rebuilt(_copied) if isinstance(column, Composite) else column


def grouped(pairs: Columns) -> Columns:
    """Return the groups of ``pairs``, in order of first appearance."""
    keys, values = pairs
    with suppress(Unsupported):
        rows, lengths = _by_numbers(keys)
        firsts = rows.take(lengths.cumsum() - lengths)
        return Columns(keys.take(firsts), Lists.of_lengths(values.take(rows), lengths))
    words = as_words(keys)
    rows, starts = sort_keys(words, column_hashes(words))
    order, firsts = sort_stably(rows.take(starts))
    lengths = np.diff(starts, append=len(rows)).take(order)
    items = values.take(rows.take(ramps(starts.take(order), lengths)))
    return Columns(keys.take(firsts), Lists.of_lengths(items, lengths))


def _by_numbers(keys: Column) -> tuple[Array, Array]:
    """Return the rows group by group, and each group's length, if the keys are few."""
    require(len(keys) > _SAMPLE_ROWS, "too few rows to gain")
    table, numbers = KeyNumbers(), np.empty(len(keys), np.uint32)
    edges = [0, *range(_SAMPLE_ROWS, len(keys), _ROWS_AT_ONCE), len(keys)]
    for start, stop in pairwise(edges):
        numbers[start:stop] = table.number(sliced(keys, start, stop))
        # A large table is slower, but still beats starting again while most keys are repeats.
        require(table.count < min(0.9 * stop, max(2**16, stop // 6)), "many keys")
    if table.count <= 2**16:
        rows = numbers.astype(np.uint16).argsort(kind="stable")
    else:
        rows = sort_stably(numbers)[0]
    lengths = np.bincount(numbers)
    starts = lengths.cumsum() - lengths
    order = rows.take(starts).argsort()
    return rows.take(ramps(starts.take(order), lengths.take(order))), lengths.take(order)


def hashed_run(chunks: list[PartialGroups]) -> HashedRun:
    """Move ``chunks``, each in the order of its buckets, into a run that can be cut into frames."""
    whole = PartialGroups.stacked(chunks)
    sizes = [len(chunk.hashes) for chunk in chunks]
    chunks.clear()

    def frames(shift: int, heaviest: int) -> Iterator[tuple[int, Frame]]:
        # In each chunk, the groups of a bucket lie together, and so do their values.
        first, last = (int(end) >> shift for end in (whole.hashes.min(), whole.hashes.max()))
        edges, is_single = np.arange(first, last + 2) << shift, whole.is_single
        spans = pairwise(np.cumsum([0, *sizes]))
        cuts = np.stack([whole.hashes[a:b].searchsorted(edges) + a for a, b in spans], axis=1)
        places = cuts if is_single else np.append(0, whole.lengths.cumsum()).take(cuts)
        counts, lengths = np.diff(cuts, axis=0), np.diff(places, axis=0)
        for bucket in np.flatnonzero(counts.any(axis=1)).tolist():
            own = ramps(cuts[bucket], counts[bucket])
            values = whole.values.take(own if is_single else ramps(places[bucket], lengths[bucket]))
            groups = whole.hashes.take(own), whole.keys.take(own), whole.lengths.take(own), values
            yield from zip(repeat(first + bucket), _frames(PartialGroups(*groups), heaviest))

    return HashedRun(len(whole.values), frames)


def _frames(groups: PartialGroups, heaviest: int) -> Iterator[Frame]:
    """Cut ``groups`` into frames of about that weight as rows. A large group spans several."""
    if (weight := weight_of(groups.keys) + weight_of(groups.values)) <= heaviest:
        yield (data := pickle.dumps(groups, 5)), len(groups.values), max(weight, len(data))
        return
    ends = groups.lengths.cumsum()
    starts = ends - groups.lengths
    weights = weights_of(groups.values).astype(np.int64)
    weights[starts] += weights_of(groups.keys)
    for start, stop, weight in stretches(weights, heaviest):
        low, high = int(ends.searchsorted(start, "right")), int(starts.searchsorted(stop))
        lengths = np.minimum(ends[low:high], stop) - np.maximum(starts[low:high], start)
        keys, values = sliced(groups.keys, low, high), sliced(groups.values, start, stop)
        data = pickle.dumps(PartialGroups(groups.hashes[low:high], keys, lengths, values), 5)
        yield data, stop - start, max(weight, len(data))


@lazy_dataclass(frozen=True)
class Cogroups:
    """Distinct keys in the order of their hashes, with the values that each side has for them."""

    keys: Column
    #: A side's lists lie end to end in its items. One is empty if only other sides have the key.
    sides: tuple[Lists, ...]

    def as_groups(self) -> Columns:
        """Return the groups of the only side."""
        return Columns(self.keys, *self.sides)


def cogrouped(sides: Sequence[Sequence[PartialGroups]]) -> Cogroups:
    """Join partial groups, at least one, which come in input order. Or raise ``Unsupported``."""
    parts = list(chain.from_iterable(sides))
    keys = stacked([part.keys for part in parts])
    rows, starts = sort_keys(keys, np.concatenate([part.hashes for part in parts]))
    lists, done = [], 0
    for side in sides:
        values = stacked([part.values for part in side]) if side else Nones(0)
        first, done = done, done + sum(len(part.lengths) for part in side)
        own, bounds = rows, np.append(starts, len(rows))
        if len(sides) > 1:
            is_own = (rows >= first) & (rows < done)
            own, bounds = rows.compress(is_own) - first, np.append(0, is_own.cumsum()).take(bounds)
        if not all(part.is_single for part in side):
            lengths = np.concatenate([part.lengths for part in side])
            places, lengths = (lengths.cumsum() - lengths).take(own), lengths.take(own)
            own, bounds = ramps(places, lengths), np.append(0, lengths.cumsum()).take(bounds)
        lists.append(Lists(as_text(values.take(own)), bounds[:-1], bounds[1:]))
    return Cogroups(as_text(keys.take(rows.take(starts))), tuple(lists))
