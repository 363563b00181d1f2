"""Hash buckets: how pairs are dealt into them, and how they are stored.

Pairs are serialized a few thousand at a time, while they are still in the CPU's cache, and as one
plain list of keys and values. In the longest-gap benchmark that halves the time of the map stage.
Such a *frame* is too small to keep track of, so a bucket's block is a list of frames. A task
that has columns makes its frames of those. Such a frame loads as an iterable of its pairs.
"""

from __future__ import annotations

import pickle
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby, islice
from operator import attrgetter, itemgetter
from typing import Any, cast
from zlib import crc32

from daskmr.core.classes import lazy_dataclass
from daskmr.core.context import current
from daskmr.core.equality import ByValue, groupable_pairs, groupables, originals
from daskmr.core.records import Pair
from daskmr.memory.batches import is_flat, weigh
from daskmr.memory.blocks import Block, Store, decode, encode, load
from daskmr.memory.budget import TaskMemory
from daskmr.serialize.code import Call
from daskmr.shuffle.hashing import HASH_BITS, plain_hashes, stable_hashes
from daskmr.shuffle.segments import are_unlisted

#: Its bytes, its number of pairs, and their weight as rows.
Frame = tuple[bytes, int, int]

_FRAME_WEIGHT = 48 * 1024
_RUN_FRAME_WEIGHT = 16 * 2**20
_BLOCK_BYTES = 256 * 1024
_MOST_STAGE_BLOCKS = 2_000_000
#: It costs less to carry a block of this size than to carry a reference and open its file.
_TINY_BYTES = 1024
#: What pickling adds, at most, to a block and to each of its frames.
_PICKLE_BYTES = 24
#: Larger arrays than this gain nothing by being pickled together.
_SMALL_ARRAY = 1024

_key, _length, _weight = map(itemgetter, range(3))
_form = attrgetter("dtype", "shape", "flags.carray")


@lazy_dataclass(frozen=True)
class HashedRun:
    """Pairs in the order of their keys' hashes. Columns come as this, in place of a batch."""

    length: int
    #: Yields each frame with its bucket, given the shift from hash to bucket and a frame's weight.
    frames: Callable[[int, int], Iterable[tuple[int, Frame]]]

    def __len__(self) -> int:
        return self.length


class _Buckets:
    """Pairs wait in a list for each bucket, then as frames, and are at last stored as blocks."""

    def __init__(self, bits: int, used_bits: int, store: Store, memory: TaskMemory) -> None:
        self.blocks: dict[int, list[Block]] = defaultdict(list)
        self._store = store
        self._shift = HASH_BITS - used_bits - bits
        self._waiting: dict[int, list[Any]] = defaultdict(list)
        self._weight = self._length = 0
        #: Whether any key has been a ``ByValue``.
        self._has_forms = False
        #: Whether all the batches so far have been flat.
        self._is_flat = True
        self._weight_limit = min(memory.share // 2, _FRAME_WEIGHT << bits)
        self._heaviest_frame = max(1, min(memory.share // 16, _RUN_FRAME_WEIGHT))
        self._frames: dict[int, list[Frame]] = defaultdict(list)
        self._nbytes = 0
        self._nbytes_limit = min(memory.share // 2, _BLOCK_BYTES << bits)

    def add(self, batch: list[Pair]) -> None:
        self._weight += weigh(batch)
        self._length += len(batch)
        self._is_flat &= is_flat(batch)
        if batch and type(batch[0][0]) is str:
            batch = self._deal_while_text(batch)
        hashes = plain_hashes(list(map(_key, batch)))
        if hashes is None:
            batch = groupable_pairs(batch)
            hashes = stable_hashes(keys := list(map(_key, batch)))
            self._has_forms = self._has_forms or ByValue in map(type, keys)
        waiting, shift = self._waiting, self._shift
        for key_hash, pair in zip(hashes, batch):
            waiting[key_hash >> shift].extend(pair)
        if self._weight > self._weight_limit:
            self.make_frames()

    def _deal_while_text(self, batch: list[Pair]) -> list[Pair]:
        """Deal pairs up to the first whose key is not plain text, and return the rest.

        Text is the commonest key. Its ``stable_hash`` is written out here, so one pass does all.
        """
        waiting, shift, kind, text, checksum = self._waiting, self._shift, type, str, crc32
        rest = iter(batch)
        try:
            for pair in rest:
                if kind(key := pair[0]) is not text:
                    break
                waiting[checksum(key.encode()) >> shift].extend(pair)
            else:
                return []
        except UnicodeEncodeError:
            pass
        return [pair, *rest]

    def add_run(self, run: HashedRun) -> None:
        self.make_frames()
        for bucket, frame in run.frames(self._shift, self._heaviest_frame):
            self.hold(bucket, frame)

    def make_frames(self) -> None:
        while self._waiting:
            bucket, items = self._waiting.popitem()
            data = _without_forms(items) if self._has_forms else _encoded(items, self._is_flat)
            length = len(items) // 2
            weight = max(len(data), self._weight * length // self._length)
            self.hold(bucket, (data, length, weight))
        self._weight = self._length = 0

    def hold(self, bucket: int, frame: Frame) -> None:
        self._frames[bucket].append(frame)
        self._nbytes += len(frame[0])
        if self._nbytes > self._nbytes_limit:
            self.make_blocks()

    def inline_if_tiny(self, limit: int) -> None:
        """Have the task's index hold its blocks, if they are many, tiny and within ``limit``.

        Such an index is in the task's file, so its blocks go to their receivers through the lanes.
        """
        count, tasks = len(self._frames), current().partitions
        size = self._nbytes + _PICKLE_BYTES * (count + sum(map(len, self._frames.values())))
        if are_unlisted(count, tasks) and size <= min(count * _TINY_BYTES, limit // tasks):
            self._store.allow_inline(size)

    def make_blocks(self) -> None:
        while self._frames:
            bucket, held = self._frames.popitem()
            self.blocks[bucket].append(_block_of(held, self._store))
        self._nbytes = 0


def _block_of(held: list[Frame], store: Store) -> Block:
    return store.block(pickle.dumps(held), sum(map(_length, held)), sum(map(_weight, held)))


def _encoded(items: list[Any], flat: bool = False) -> bytes:
    """Serialize a frame. Values that are small arrays of one shape and dtype become one array."""
    first, numpy = items[1], cast(Any, sys.modules.get("numpy"))
    if type(first) is not getattr(numpy, "ndarray", None) or not first.ndim:
        return encode(items, flat)
    values = items[1::2]
    if (
        first.nbytes > _SMALL_ARRAY
        or first.dtype.kind not in "biufc"
        or set(map(type, values)) != {numpy.ndarray}
        or set(map(_form, values)) != {(first.dtype, first.shape, True)}
        or any(map(attrgetter("dtype.metadata"), values))  # Equal dtypes may differ in this.
    ):
        return encode(items)
    return pickle.dumps(Call(_with_arrays, encode(items[::2]), numpy.array(values, first.dtype)), 5)


def _with_arrays(keys: bytes, block: Any) -> list[Any]:
    items: list[Any] = [None] * (2 * len(block))
    # Each value is a copy, since a view would keep the whole block in memory.
    items[::2], items[1::2] = decode(keys), map(type(block).copy, block)
    return items


def _without_forms(items: list[Any]) -> bytes:
    """Serialize a frame whose keys get their forms together as it loads, and not one by one."""
    items[::2] = originals(items[::2])
    return pickle.dumps(Call(_with_forms, _encoded(items)))


def _with_forms(data: bytes) -> list[Any]:
    items: list[Any] = decode(data)
    items[::2] = groupables(items[::2])
    return items


def scatter(
    batches: Iterable[list[Pair] | HashedRun],
    bits: int,
    store: Store,
    memory: TaskMemory,
    used_bits: int = 0,
) -> dict[int, list[Block]]:
    """Deal pairs into buckets by the next ``bits`` of their keys' hashes, keeping their order."""
    buckets = _Buckets(bits, used_bits, store, memory)
    for batch in batches:
        if isinstance(batch, HashedRun):
            buckets.add_run(batch)
        else:
            buckets.add(batch)
    buckets.make_frames()
    if store is memory.out:
        buckets.inline_if_tiny(memory.share)
    buckets.make_blocks()
    return buckets.blocks


def with_tiny_joined(blocks: list[Block]) -> list[Block]:
    """Return the blocks of one bucket, with one in place of tiny neighbours that are inline."""

    def is_tiny(block: Block) -> bool:
        return block.nbytes <= _TINY_BYTES and isinstance(block.data, bytes)

    joined: list[Block] = []
    for are_tiny, alike in groupby(blocks, is_tiny):
        while some := list(islice(alike, _BLOCK_BYTES // _TINY_BYTES)):
            if are_tiny and len(some) > 1:
                held = [frame for block in some for frame in pickle.loads(cast(bytes, block.data))]
                some = [_block_of(held, Store(None))]
            joined += some
    return joined


def with_few_blocks(buckets: dict[int, list[Block]], memory: TaskMemory) -> dict[int, list[Block]]:
    """Write a task's buckets again, in larger blocks, if its stage would have millions of them."""
    count = sum(map(len, buckets.values()))
    is_scattered = count > 2 * (len(buckets) + memory.out.nbytes // _BLOCK_BYTES)
    if not is_scattered or count * current().partitions < _MOST_STAGE_BLOCKS:
        return buckets
    with memory.rewriting():
        joined = _Buckets(0, 0, memory.out, memory)
        for bucket, blocks in sorted(buckets.items()):
            for frame in chain.from_iterable(map(load, blocks)):
                joined.hold(bucket, frame)
            joined.make_blocks()
    return joined.blocks


def frames(blocks: Iterable[Block]) -> Iterator[tuple[Iterable[Pair], int]]:
    """Yield the pairs of a bucket a frame at a time, each with its weight."""
    for block in blocks:
        for data, _, weight in load(block):
            frame = decode(data)
            yield zip(items := iter(frame), items) if type(frame) is list else frame, weight
