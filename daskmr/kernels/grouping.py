"""Grouping by hash: pairs into buckets on one side of a shuffle, and into groups on the other.

A bucket is grouped in a dict. When the dict outgrows its share of the budget, the values of its
large groups move to disk. If that does not free half of it there are too many keys, so the
bucket is cut up on disk by the next bits of the hash and each piece is grouped by itself.
"""

from __future__ import annotations

import heapq
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from operator import itemgetter, rshift
from typing import Any

from daskmr.errors import shorten
from daskmr.kernels.blocks import Block, Store, load
from daskmr.kernels.combining import ENTRY_BYTES
from daskmr.kernels.keys import (
    HASH_BITS,
    groupable,
    original,
    plain_hashes,
    stable_hash,
    stable_hashes,
)
from daskmr.kernels.parcels import Parcel, blocks_of
from daskmr.kernels.space import Space
from daskmr.kernels.values import SpilledValues
from daskmr.kernels.weights import Grouped, weigh
from daskmr.records import Pair

# Pairs are serialized while they are still in the CPU's cache, in blocks of about this weight.
_BLOCK_WEIGHT = 96 * 1024
_HEAVY_KEYS = 5

_key = itemgetter(0)


def scatter(
    batches: Iterable[list[Pair]], bits: int, store: Store, space: Space, used_bits: int = 0
) -> dict[int, list[Block]]:
    """Sort pairs into blocks by the next ``bits`` of their keys' hashes, keeping their order."""
    blocks: dict[int, list[Block]] = defaultdict(list)
    waiting: dict[int, list[Pair]] = defaultdict(list)
    shift, limit = HASH_BITS - used_bits - bits, min(space.share, _BLOCK_WEIGHT << bits)
    weight = length = 0
    # How far the real sizes have exceeded the estimates. It starts high, to learn that early.
    correction, grouped = 4.0, False

    def flush() -> int:
        before = store.nbytes
        while waiting:
            bucket, pairs = waiting.popitem()
            share = None if grouped else weight * len(pairs) // length
            blocks[bucket].append(store.put(Grouped(pairs) if grouped else pairs, share))
        return store.nbytes - before

    for batch in batches:
        if grouped != (type(batch) is Grouped):
            flush()
            grouped, weight, length = not grouped, 0, 0
        weight, length = weight + weigh(batch), length + len(batch)
        hashes = plain_hashes(list(map(_key, batch)))
        if hashes is None:
            batch = [(groupable(key), value) for key, value in batch]
            hashes = list(map(stable_hash, map(_key, batch)))
        targets = map(waiting.__getitem__, map(rshift, hashes, repeat(shift)))
        deque(map(list.append, targets, batch), maxlen=0)
        if weight * correction > limit:
            correction = max(1.0, flush() / weight, correction / 2)
            weight = length = 0
    flush()
    return blocks


class Groups:
    """The values of each key, in memory or partly on disk, with keys in order of arrival."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._lists: dict[Any, list[Any]] = defaultdict(list)
        self._spilled: dict[Any, SpilledValues] = {}
        self._store: Store | None = None
        self._values_weight = 0

    def add(self, pairs: Iterable[Pair], weight: int) -> None:
        """Add pairs whose keys are ``groupable``."""
        lists = self._lists
        if type(pairs) is Grouped:
            for key, values in pairs:
                lists[key] += values
        else:
            for key, value in pairs:
                lists[key].append(value)
        self._values_weight += weight

    @property
    def weight(self) -> int:
        return self._values_weight + len(self._lists) * ENTRY_BYTES

    def spill_large_groups(self, least_weight: int) -> None:
        """Move to disk the values of each key that has ``least_weight`` of them."""
        lengths = list(map(len, self._lists.values()))
        each = self._values_weight / (sum(lengths) or 1)
        for key, length in zip(list(self._lists), lengths):
            if length * each >= least_weight:
                self._spill(key)
                self._values_weight -= int(length * each)

    def _spill(self, key: Any) -> None:
        self._store = self._store or self._space.spill("a key's values")
        values = self._spilled.setdefault(key, SpilledValues())
        values.write(self._lists[key], self._store, self._space.budget)
        self._lists[key] = []

    def take(self, staying: Iterable[Any] = ()) -> dict[Any, Sequence[Any]]:
        """Remove and return all groups but those of the keys that are ``staying``."""
        kept = defaultdict(list, {key: self._lists.pop(key) for key in staying})
        done = [key for key in self._spilled if key not in kept]
        for key in done:
            self._spill(key)
        groups: dict[Any, Any] = self._lists
        groups.update((key, self._spilled.pop(key)) for key in done)
        self._lists = kept
        self._values_weight = sum(map(weigh, kept.values()))
        self._note_heavy_keys(groups)
        return groups

    def _note_heavy_keys(self, groups: dict[Any, Sequence[Any]]) -> None:
        figures = self._space.figures
        figures.tallies["groups"] += len(groups)
        heavy = figures.heavy_keys
        least = heavy[-1][1] if len(heavy) == _HEAVY_KEYS else 0
        if max(map(len, groups.values()), default=0) > least:
            sizes = zip(groups, map(len, groups.values()))
            largest = heapq.nlargest(_HEAVY_KEYS, sizes, key=itemgetter(1))
            heavy += [(shorten(original(key)), size) for key, size in largest]
            heavy[:] = heapq.nlargest(_HEAVY_KEYS, heavy, key=itemgetter(1))


def _grouped(blocks: list[Block], limit: int, space: Space, must: bool) -> Groups | None:
    """Group ``blocks``, or give up because they have too many keys."""
    groups, ceiling = Groups(space), limit
    for block in blocks:
        groups.add(load(block), block.weight)
        if groups.weight > ceiling:
            groups.spill_large_groups(limit // 256)
            if groups.weight > limit // 2 and not must:
                return None
            ceiling = groups.weight + limit // 2
    return groups


def _tables(
    sides: Sequence[list[Block]], used_bits: int, space: Space
) -> Iterator[list[dict[Any, Sequence[Any]]]]:
    limit, found = space.share // len(sides), []
    for blocks in sides:
        groups = _grouped(blocks, limit, space, must=used_bits == HASH_BITS)
        if groups is None:
            break
        found.append(groups)
    else:
        yield [groups.take() for groups in found]
        return
    del found
    weight = sum(block.weight for blocks in sides for block in blocks)
    bits = min(HASH_BITS - used_bits, 8, (4 * weight // limit).bit_length())
    store = space.spill("a bucket with too many keys")
    pieces = [scatter(map(load, blocks), bits, store, space, used_bits) for blocks in sides]
    for piece in sorted(set().union(*pieces)):
        yield from _tables([side.get(piece, []) for side in pieces], used_bits + bits, space)
    store.discard()


def hash_tables(
    parcels: Iterable[Parcel], bits: int, space: Space, sides: int = 1
) -> Iterator[list[dict[Any, Sequence[Any]]]]:
    """Yield, for one range of hashes after another, a table of groups for each side."""
    buckets: dict[int, list[Parcel]] = defaultdict(list)
    for parcel in parcels:
        buckets[parcel.slot].append(parcel)
    for bucket in sorted(buckets):
        blocks = [blocks_of(p for p in buckets[bucket] if p.side == side) for side in range(sides)]
        space.figures.records_in += sum(block.length for side in blocks for block in side)
        yield from _tables(blocks, bits, space)


def in_hash_order(keys: Iterable[Any]) -> list[Any]:
    """Order ``groupable`` keys by stable hash, and those with the same hash as they came."""
    listed = list(keys)
    order = sorted(range(len(listed)), key=stable_hashes(listed).__getitem__)
    return list(map(listed.__getitem__, order))
