"""Grouping columns of pairs by sorting them on their keys' stable hashes.

One sort puts equal keys side by side, in the order in which groups are reduced, and
costs the same however many keys there are. Neighbours with equal hashes are then compared. The few
hashes that turn out to have several keys are sorted out by Python, which also knows that 1 and 1.0
are one key.

Moving rows is many times quicker while they fit the CPU's cache. So a sending task groups a chunk
of that size at a time, and a key crosses the shuffle once for each chunk, with its hash. A
receiving task sorts the partial groups of one bucket, which is about as large, and joins them.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise, repeat
from typing import Any

import numpy as np

from daskmr.columnar.buffer import Array
from daskmr.columnar.columns import (
    Column,
    Composite,
    Lists,
    Nones,
    narrowed,
    sliced,
)
from daskmr.columnar.hashing import column_hashes, repeats
from daskmr.columnar.producing import Columns
from daskmr.columnar.short_text import as_text, as_words, stacked_words
from daskmr.columnar.storing import stretches, weights_of
from daskmr.columnar.text import Text, ramps
from daskmr.core.equality import groupables
from daskmr.core.records import Pair
from daskmr.shuffle.buckets import Frame, HashedRun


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
    stretches = groupables(as_text(keys.take(own_rows[starts_stretch])).tolist())
    numbers = np.array([seen.setdefault(key, len(seen)) for key in stretches])
    order, numbers = sort_stably(numbers.take(starts_stretch.cumsum() - 1))
    rows[places] = own_rows.take(order)
    is_first[places[1:]] = numbers[1:] != numbers[:-1]


@dataclass(frozen=True)
class PartialGroups:
    """Keys with their hashes, and some of the values of each. A frame of columns holds this.

    Its short strings may be spelled as words.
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
        return cls(column_hashes(pairs.keys), keys, np.ones(len(keys), np.int64), values)

    @classmethod
    def grouping(cls, pairs: Columns) -> PartialGroups:
        """Return the groups of ``pairs`` in the order of their hashes."""
        hashes, (keys, values) = column_hashes(pairs.keys), map(as_words, pairs)
        rows, starts = sort_keys(keys, hashes)
        firsts, lengths = rows.take(starts), np.diff(starts, append=len(rows))
        return cls(
            hashes.take(firsts), _copied(keys.take(firsts)), lengths, _copied(values.take(rows))
        )

    @classmethod
    def stacked(cls, parts: Sequence[PartialGroups]) -> PartialGroups:
        """Return the groups of all ``parts``, one after another."""
        hashes, *columns = zip(*((one.hashes, one.keys, one.lengths, one.values) for one in parts))
        return cls(np.concatenate(hashes), *map(stacked_words, columns))  # type: ignore[arg-type]

    def __reduce__(self) -> tuple[Any, ...]:
        return PartialGroups, (self.hashes, *map(narrowed, (self.keys, self.lengths, self.values)))

    def __iter__(self) -> Iterator[Pair]:
        """Iterate over the pairs, with keys that are ``groupable``."""
        keys = map(repeat, groupables(as_text(self.keys).tolist()), self.lengths.tolist())
        return zip(chain.from_iterable(keys), as_text(self.values).tolist())


def _copied(column: Column) -> Column:
    """Return ``column`` with its strings in order, so that reading them is quick."""
    if isinstance(column, Text):
        return column.packed()
    return column.rebuilt(_copied) if isinstance(column, Composite) else column


def grouped(pairs: Columns) -> Columns:
    """Return the groups of ``pairs``, in order of first appearance."""
    keys, values = pairs
    rows, starts = sort_keys(as_words(keys), column_hashes(keys))
    order, firsts = sort_stably(rows.take(starts))
    lengths = np.diff(starts, append=len(rows)).take(order)
    items = values.take(rows.take(ramps(starts.take(order), lengths)))
    return Columns(keys.take(firsts), Lists.of_lengths(items, lengths))


def hashed_run(chunks: list[PartialGroups]) -> HashedRun:
    """Move ``chunks``, each in the order of its hashes, into a run that can be cut into frames."""
    whole = PartialGroups.stacked(chunks)
    sizes = [len(chunk.hashes) for chunk in chunks]
    chunks.clear()

    def frames(shift: int, heaviest: int) -> Iterator[tuple[int, Frame]]:
        # In each chunk, the groups of a bucket lie together, and so do their values.
        edges, bounds = np.arange(0, 2**32 + 1, 1 << shift), np.append(0, whole.lengths.cumsum())
        spans = pairwise(np.cumsum([0, *sizes]))
        cuts = np.stack([whole.hashes[a:b].searchsorted(edges) + a for a, b in spans], axis=1)
        counts, places = np.diff(cuts, axis=0), bounds.take(cuts)
        for bucket in np.flatnonzero(counts.any(axis=1)).tolist():
            own = ramps(cuts[bucket], counts[bucket])
            values = whole.values.take(ramps(places[bucket], places[bucket + 1] - places[bucket]))
            groups = whole.hashes.take(own), whole.keys.take(own), whole.lengths.take(own), values
            yield from zip(repeat(bucket), _frames(PartialGroups(*groups), heaviest))

    return HashedRun(len(whole.values), frames)


def _frames(groups: PartialGroups, heaviest: int) -> Iterator[Frame]:
    """Cut ``groups`` into frames of about that weight as rows. A large group spans several."""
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
    keys = stacked_words([part.keys for part in parts])
    rows, starts = sort_keys(keys, np.concatenate([part.hashes for part in parts]))
    lists, done = [], 0
    for side in sides:
        # The partial groups of the other sides count as empty.
        lengths = np.zeros(len(rows), np.int64)
        for part in side:
            lengths[done : done + len(part.lengths)] = part.lengths
            done += len(part.lengths)
        places, lengths = (lengths.cumsum() - lengths).take(rows), lengths.take(rows)
        values = stacked_words([part.values for part in side]) if side else Nones(0)
        items = as_text(values.take(ramps(places, lengths)))
        lists.append(Lists.of_lengths(items, np.add.reduceat(lengths, starts)))
    return Cogroups(as_text(keys.take(rows.take(starts))), tuple(lists))
