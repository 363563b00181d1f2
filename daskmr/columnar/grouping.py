"""Grouping columns of pairs by sorting them on their keys' stable hashes.

One sort of plain words puts equal keys side by side, in the order in which groups are reduced, and
costs the same however many keys there are. Neighbours with equal hashes are then compared. The few
hashes that turn out to have several keys are sorted out by Python, which also knows that 1 and 1.0
are one key.

A sending task groups a run of its pairs in this way, so a key crosses the shuffle once for many
values, with its hash. A receiving task sorts those partial groups again, and joins them.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise, repeat
from typing import Any

import numpy as np

from daskmr.columnar.buffer import Array
from daskmr.columnar.columns import Column, Lists, Nones, narrowed, nbytes, stacked
from daskmr.columnar.columns.shapes import Later
from daskmr.columnar.hashing import column_hashes, repeats
from daskmr.columnar.producing import Columns
from daskmr.columnar.storing import row_weights, stretches
from daskmr.columnar.text import ramps
from daskmr.core.equality import groupables
from daskmr.core.records import Pair
from daskmr.memory.batches import weigh
from daskmr.shuffle.buckets import Frame, HashedRun


def sort_stably(ranks: Array) -> tuple[Array, Array]:
    """Return the rows in order of their ``ranks``, which fit in 32 bits, and the sorted ranks."""
    # With the row in the low half of each word, a plain sort is stable. It is far quicker than
    # argsort.
    words = ranks.astype(np.uint64)
    words <<= np.uint64(32)
    words |= np.arange(len(words), dtype=np.uint64)
    words.sort()
    in_order = (words >> np.uint64(32)).astype(np.uint32)
    words &= np.uint64(2**32 - 1)
    return words.view(np.int64), in_order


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
            _part_collisions(keys, rows, is_first, hashes, np.unique(hashes[1:][collides]))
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


@dataclass(frozen=True)
class PartialGroups:
    """Keys with their hashes, and some of the values of each. A frame of columns holds this."""

    hashes: Array
    keys: Column
    #: How many of the ``values``, which lie end to end, each key has.
    lengths: Array
    values: Column

    @classmethod
    def of_pairs(cls, pairs: Columns) -> PartialGroups:
        """Return a group for each pair."""
        return cls(
            column_hashes(pairs.keys), pairs.keys, np.ones(len(pairs.keys), np.uint8), pairs.values
        )

    def __iter__(self) -> Iterator[Pair]:
        """Iterate over the pairs, with keys that are ``groupable``."""
        keys = map(repeat, groupables(self.keys.tolist()), self.lengths.tolist())
        return zip(chain.from_iterable(keys), self.values.tolist())


def row_weight(column: Column) -> int:
    """Estimate the bytes that ``column``, which is not empty, would take as Python objects."""
    sample = column.take(np.arange(0, len(column), len(column) // 8 | 1)).tolist()
    # The median ignores a huge row in the sample. The columns' own bytes account for such rows.
    weights = sorted(weigh([row]) for row in sample)
    return max(weights[len(weights) // 2] * len(column), nbytes(column))


def grouped(pairs: Columns) -> Columns:
    """Return the groups of ``pairs``, in order of first appearance."""
    keys, values = pairs
    rows, starts = sort_keys(keys, column_hashes(keys))
    order, firsts = sort_stably(rows.take(starts))
    lengths = np.diff(starts, append=len(rows)).take(order)
    items = values.take(rows.take(ramps(starts.take(order), lengths)))
    return Columns(keys.take(firsts.astype(np.intp)), Lists.of_lengths(items, lengths))


def hashed_run(pairs: Columns) -> HashedRun:
    """Group ``pairs``, so that they can be cut into frames."""
    keys, values = pairs
    hashes = column_hashes(keys)
    rows, starts = sort_keys(keys, hashes)
    firsts, bounds = rows.take(starts), np.append(starts, len(rows))
    hashes, weights = hashes.take(firsts), row_weights(pairs)

    def encoded(start: int, stop: int) -> bytes:
        low, high = starts.searchsorted(start, "right") - 1, starts.searchsorted(stop)
        lengths = np.diff(bounds[low : high + 1].clip(start, stop))
        lengths = lengths.astype(np.min_scalar_type(lengths.max()))
        own = (
            narrowed(keys.take(firsts[low:high])),
            lengths,
            narrowed(values.take(rows[start:stop])),
        )
        return pickle.dumps(Later(PartialGroups, hashes[low:high], *own), 5)

    def frames(shift: int, heaviest: int) -> Iterator[tuple[int, Frame]]:
        buckets = hashes.astype(np.int64) >> shift
        cuts = np.flatnonzero(np.diff(buckets, prepend=-1, append=-1))
        for bucket, (low, high) in zip(
            buckets[cuts[:-1]].tolist(), pairwise(bounds[cuts].tolist())
        ):
            for start, stop, weight in stretches(weights[rows[low:high]], heaviest):
                data = encoded(low + start, low + stop)
                yield bucket, (data, stop - start, max(weight, len(data)))

    return HashedRun(len(rows), frames)


@dataclass(frozen=True)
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
        # The partial groups of the other sides count as empty.
        lengths = np.zeros(len(rows), np.int64)
        for part in side:
            lengths[done : done + len(part.lengths)] = part.lengths
            done += len(part.lengths)
        places, lengths = (lengths.cumsum() - lengths).take(rows), lengths.take(rows)
        values = stacked([part.values for part in side]) if side else Nones(0)
        items = values.take(ramps(places, lengths))
        lists.append(Lists.of_lengths(items, np.add.reduceat(lengths, starts)))
    return Cogroups(keys.take(rows.take(starts)), tuple(lists))
