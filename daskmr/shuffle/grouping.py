"""Grouping the pairs of hash buckets by key.

A bucket is grouped in a dict. When the dict outgrows its share of the budget, the values of its
large groups move to disk. If that does not free half of it there are too many keys, so the
bucket is cut up on disk by the next bits of the hash and each piece is grouped by itself.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any

from daskmr.core.equality import original
from daskmr.core.metrics import TaskMetrics
from daskmr.core.records import Pair
from daskmr.errors import shorten
from daskmr.memory.batches import ENTRY_BYTES, batch_weight, with_weight
from daskmr.memory.blocks import Block
from daskmr.memory.budget import TaskMemory
from daskmr.memory.copying import footprint
from daskmr.memory.spilled import SpilledValues
from daskmr.shuffle.buckets import frames, scatter
from daskmr.shuffle.hashing import HASH_BITS, stable_hashes
from daskmr.shuffle.segments import Segment, blocks_of

#: A key and its values.
Group = tuple[Any, Sequence[Any]]
#: The blocks of each side: there are two in a join, and otherwise one.
Bucket = Sequence[list[Block]]
#: The groups of some hashes, by their ``groupable`` keys.
Table = dict[Any, Sequence[Any]]

#: How many of its largest groups a task reports.
HEAVY_KEYS = 5
#: A spilled column of about this weight as rows is quick to load, and stays in the CPU's cache.
_COLUMN_WEIGHT = 2**19


class Groups:
    """The values of each key, in memory or partly on disk, with keys in order of arrival."""

    def __init__(self, memory: TaskMemory) -> None:
        self._memory = memory
        self._lists: dict[Any, list[Any]] = defaultdict(list)
        self._spilled: dict[Any, SpilledValues] = {}
        self._values_weight = 0

    def add(self, pairs: Iterable[Pair], weight: int) -> None:
        """Add pairs whose keys are ``groupable``."""
        lists = self._lists
        if self._spilled and hasattr(pairs, "lists") and self._add_on_disk(pairs):
            return
        if hasattr(pairs, "lists") and (groups := pairs.lists()):
            for key, values in groups:
                lists[key] += values
        else:
            for key, value in pairs:
                lists[key].append(value)
        self._values_weight += weight

    def _add_on_disk(self, frame: Any) -> bool:
        """Spill a frame of columns as it is, if it has just one key, which has spilled before."""
        keys = frame.only_key()
        if not keys or keys[0] not in self._spilled or self._lists[keys[0]]:
            return False
        for piece in frame.pickled_values(min(batch_weight(self._memory.budget), _COLUMN_WEIGHT)):
            self._spilled[keys[0]].write_column(*piece)
        return True

    @property
    def weight(self) -> int:
        return self._values_weight + len(self._lists) * ENTRY_BYTES

    def spill_large_groups(self, least_weight: int) -> None:
        """Move to disk the values of each key that has ``least_weight`` of them."""
        lengths = list(map(len, self._lists.values()))
        each = self._values_weight / (sum(lengths) or 1)
        large = [key for key, length in zip(self._lists, lengths) if length * each >= least_weight]
        if not large:
            return
        for key in large:
            self._spill(key)
        # The values that are left may be few and heavy, so now they are weighed one by one.
        self._values_weight = 0
        for key in list(self._lists):
            if (weight := footprint(self._lists[key])) >= least_weight:
                self._spill(key)
                weight = 0
            self._values_weight += weight + footprint(original(key))

    def _spill(self, key: Any) -> None:
        if key not in self._spilled:
            self._spilled[key] = SpilledValues(self._memory)
        self._spilled[key].write(self._lists[key])
        self._lists[key] = []

    def take(self, staying: Iterable[Any] = ()) -> Table:
        """Remove and return all groups but those of the keys that are ``staying``."""
        kept = defaultdict(list, {key: self._lists.pop(key) for key in staying})
        done = [key for key in self._spilled if key not in kept]
        for key in done:
            self._spill(key)
        groups: dict[Any, Any] = self._lists
        groups.update((key, self._spilled.pop(key)) for key in done)
        self._lists = kept
        if groups:
            self._values_weight = sum(map(footprint, kept.values()))
        metrics = self._memory.metrics
        least = metrics.heavy_keys[-1][1] if len(metrics.heavy_keys) == HEAVY_KEYS else 0
        has_heavier = max(map(len, groups.values()), default=0) > least
        note_groups(
            metrics, len(groups), zip(groups, map(len, groups.values())) if has_heavier else ()
        )
        return groups


def note_groups(metrics: TaskMetrics, count: int, sizes: Iterable[tuple[Any, int]]) -> None:
    """Count some groups. ``sizes`` has the key and the size of at least the largest of them."""
    metrics.tallies["groups"] += count
    heavy = metrics.heavy_keys
    largest = heapq.nlargest(HEAVY_KEYS, sizes, key=itemgetter(1))
    heavy += [(shorten(original(key)), size) for key, size in largest]
    heavy[:] = heapq.nlargest(HEAVY_KEYS, heavy, key=itemgetter(1))


def _grouped(blocks: list[Block], limit: int, memory: TaskMemory, must: bool) -> Groups | None:
    """Group ``blocks``. Return None if they have too many keys, unless it ``must`` go on."""
    groups, ceiling = Groups(memory), limit
    for pairs, weight in frames(blocks):
        groups.add(pairs, weight)
        if groups.weight > ceiling:
            groups.spill_large_groups(limit // 256)
            if groups.weight > limit // 2 and not must:
                return None
            ceiling = groups.weight + limit // 2
    return groups


def _batches(blocks: list[Block]) -> Iterator[list[Pair]]:
    for pairs, weight in frames(blocks):
        yield with_weight(pairs, weight)


def tables_of(sides: Bucket, used_bits: int, memory: TaskMemory) -> Iterator[list[Table]]:
    """Group the sides of a bucket, whole or in pieces. Its keys share their first ``used_bits``."""
    limit, found = memory.share // len(sides), []
    for blocks in sides:
        groups = _grouped(blocks, limit, memory, must=used_bits == HASH_BITS)
        if groups is None:
            break
        found.append(groups)
    else:
        yield [groups.take() for groups in found]
        return
    del found
    weight = sum(block.weight for blocks in sides for block in blocks)
    bits = min(HASH_BITS - used_bits, 8, (4 * weight // limit).bit_length())
    store = memory.spill("a bucket with too many keys")
    pieces = [scatter(_batches(blocks), bits, store, memory, used_bits) for blocks in sides]
    for piece in sorted(set().union(*pieces)):
        yield from tables_of([side.get(piece, []) for side in pieces], used_bits + bits, memory)
    store.discard()


def buckets_of(segments: Iterable[Segment], sides: int) -> Iterator[Bucket]:
    """Yield, for one bucket after another, the blocks of each side."""
    buckets: dict[int, list[Segment]] = defaultdict(list)
    for segment in segments:
        buckets[segment.slot].append(segment)
    for bucket in sorted(buckets):
        yield [blocks_of(s for s in buckets[bucket] if s.side == side) for side in range(sides)]


def hash_tables(
    segments: Iterable[Segment], bits: int, memory: TaskMemory, sides: int = 1
) -> Iterator[list[Table]]:
    """Yield, for one range of hashes after another, a table of groups for each side."""
    for blocks in buckets_of(segments, sides):
        memory.metrics.records_in += sum(block.length for side in blocks for block in side)
        yield from tables_of(blocks, bits, memory)


def hash_order(keys: list[Any]) -> list[int]:
    """Return the indexes of ``groupable`` keys by stable hash, with ties as they came."""
    return sorted(range(len(keys)), key=stable_hashes(keys).__getitem__)


def in_hash_order(keys: Iterable[Any]) -> list[Any]:
    """Return ``keys`` in their ``hash_order``."""
    listed = list(keys)
    return list(map(listed.__getitem__, hash_order(listed)))
