"""The values of a key that do not fit in memory."""

from __future__ import annotations

import gc
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from sys import getrefcount
from types import FunctionType
from typing import Any

from daskmr.errors import JobError, shorten
from daskmr.memory.batches import batched, weigh
from daskmr.memory.blocks import Block, encode, fetch, load
from daskmr.memory.budget import TaskMemory
from daskmr.memory.copying import SCALARS, copy_of, has_own_pickling, is_constant
from daskmr.serialize import Unsent

# Enough for a loop that looks at a value, its neighbour, and the first and the last.
_LEAST_LOADED = 4
_MOST_LOADED_BYTES = 32 * 2**20


class SpilledValues(Sequence[Any]):
    """A read-only sequence whose items are loaded from disk, a block at a time, when it is read.

    Once ``keep_changes`` is called, its items behave like those of a list: a change to one shows
    whenever it is read again. A block that leaves memory is written anew if it has changed. An
    item that something else still refers to may yet change, so that stays in memory.
    """

    def __init__(self, memory: TaskMemory) -> None:
        self._memory = memory
        self._blocks: list[Block] = []
        #: The index at which each block starts, and at last the length.
        self._starts = [0]
        #: The numbers of the blocks whose items can change.
        self._changeable: set[int] = set()
        self._keeps_changes = False
        #: The blocks that are in memory, the most recently used last, and their weight.
        self._loaded: dict[int, list[Any]] = {}
        self._loaded_weight = 0
        #: Of the other blocks, the items that are still in use, by block and by offset.
        self._in_use: dict[int, dict[int, Any]] = {}
        self._most_in_use = 0
        #: The block that was last indexed, and the range of its indexes.
        self._items: list[Any] = []
        self._start = self._stop = 0

    def write(self, values: Iterable[Any]) -> SpilledValues:
        """Add ``values`` at the end."""
        for batch in batched(values, self._memory.budget):
            if getattr(batch, "changeable", True):
                self._changeable.add(len(self._blocks))
            self._blocks.append(self._memory.values.put(batch))
            self._starts.append(self._starts[-1] + len(batch))
        return self

    def write_column(self, data: bytes, length: int, weight: int) -> None:
        """Add a pickled column of values in which nothing can change."""
        block = self._memory.values.block(data, length, weight)
        self._blocks.append(block._replace(in_columns=True))
        self._starts.append(self._starts[-1] + length)

    def keep_changes(self) -> SpilledValues:
        """Prepare for a reader that may change the values."""
        self._keeps_changes = True
        return self

    @property
    def weight(self) -> int:
        """About how many bytes the values would take in memory."""
        return sum(block.weight for block in self._blocks)

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Any]:
        return self._from(0)

    def __reversed__(self) -> Iterator[Any]:
        blocks = map(self._read, reversed(range(len(self._blocks))))
        return chain.from_iterable(map(reversed, blocks))

    def __getitem__(self, index: Any) -> Any:
        if type(index) is int and self._start <= index < self._stop:
            return self._items[index - self._start]
        wanted = range(len(self))[index]
        if isinstance(wanted, range):
            if wanted.step < 0:
                return self[wanted[-1] : wanted[0] + 1 : -wanted.step][::-1] if wanted else []
            return list(islice(self._from(wanted.start), 0, len(wanted) * wanted.step, wanted.step))
        number = bisect_right(self._starts, wanted) - 1
        self._items = self._open(number)
        self._start, self._stop = self._starts[number : number + 2]
        return self._items[wanted - self._start]

    def _from(self, start: int) -> Iterator[Any]:
        first = bisect_right(self._starts, start) - 1
        # A slice is usually one of many, so its blocks are worth keeping.
        blocks = map(self._open if start else self._read, range(first, len(self._blocks)))
        values = chain.from_iterable(blocks)
        return islice(values, start - self._starts[first], None) if start else values

    def _read(self, number: int) -> list[Any]:
        """Return the items of a block, which is kept in memory only if changes require it."""
        return self._open(number) if self._is_watched(number) else load(self._blocks[number])

    def _is_watched(self, number: int) -> bool:
        return self._keeps_changes and number in self._changeable

    def _open(self, number: int) -> list[Any]:
        """Return the items of a block, and keep them in memory for a while."""
        items = self._loaded.pop(number, None)
        if items is None:
            self._make_room()
            items = self._load(number)
            self._loaded_weight += self._blocks[number].weight
        self._loaded[number] = items
        return items

    def _load(self, number: int) -> list[Any]:
        items = load(self._blocks[number])
        for offset, item in self._in_use.pop(number, {}).items():
            items[offset] = item
        return items

    def _make_room(self) -> None:
        limit = min(self._memory.share // 2, _MOST_LOADED_BYTES)
        for _ in range(len(self._loaded) - _LEAST_LOADED + 1):
            if self._loaded_weight < limit:
                break
            number = next(iter(self._loaded))
            weight, oldest = self._blocks[number].weight, [self._loaded.pop(number)]
            if any(_outside_references(oldest)) or not self._put_away(number, oldest[0]):
                # An iterator is in the middle of it, or it can no longer be pickled.
                self._loaded[number] = oldest[0]
            else:
                self._loaded_weight -= weight
        if len(self._in_use) > self._most_in_use:
            # Most items are in use for a short time only, as the best so far is.
            for number in list(self._in_use):
                if not self._put_away(number, items := self._load(number)):
                    self._loaded[number] = items
            self._most_in_use = 2 * len(self._in_use)

    def _put_away(self, number: int, items: list[Any]) -> bool:
        """Save the changes to a block that leaves memory. Return False if it cannot leave."""
        if not self._is_watched(number):
            return True
        try:
            data = encode(items)
        except JobError:
            return False
        block = self._blocks[number]
        if data != fetch(block.data):
            self._blocks[number] = self._memory.values.block(data, block.length, block.weight)
        used = [offset for offset in range(len(items)) if _is_in_use(items, offset)]
        if used:
            self._in_use[number] = {offset: items[offset] for offset in used}
        return True

    def __eq__(self, other: object) -> bool:
        """Compare as the list that the values would be with a larger budget."""
        if not isinstance(other, list | SpilledValues):
            return NotImplemented
        return len(self) == len(other) and all(a is b or a == b for a, b in zip(self, other))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)

    def __repr__(self) -> str:
        return repr(list(self))

    def description(self) -> Unsent:
        """Describe the values for an error, which cannot carry them all."""
        return Unsent(f"{len(self):,} values, starting {shorten(self[:5])}")


def collected(values: Iterable[Any], memory: TaskMemory) -> Sequence[Any]:
    """Return ``values`` as a list, or on disk if they outgrow a share of the budget."""
    listed: list[Any] = []
    weight, batches = 0, batched(values, memory.budget)
    for batch in batches:
        listed += batch
        weight += weigh(batch)
        if weight > memory.share:
            spilled = SpilledValues(memory).write(listed)
            del listed
            return spilled.write(chain.from_iterable(batches))
    return listed


#: What ``getrefcount`` says of an object that only one list refers to.
_ALONE = next(map(getrefcount, [[]]))


def _outside_references(objects: list[Any]) -> list[int]:
    """Count the references to each of ``objects``, apart from that of the list itself."""
    return [count - _ALONE for count in map(getrefcount, objects)]


def _parts(item: Any) -> tuple[list[Any], dict[int, int]]:
    """Return what can change in ``item``, and by ``id`` how often its own parts refer to each."""
    parts, references = [item], {id(item): 1}
    for part in parts:
        cls: type = type(part)
        if not has_own_pickling(cls) or issubclass(cls, list | dict | tuple | set | deque):
            for member in gc.get_referents(part):
                kind: type = type(member)
                if kind is not str and kind not in SCALARS and not _is_shared_anyway(kind):
                    if id(member) not in references:
                        parts.append(member)
                    references[id(member)] = references.get(id(member), 0) + 1
    return parts, references


def _is_shared_anyway(kind: type) -> bool:
    return is_constant(kind) or kind is FunctionType


def _is_in_use(items: list[Any], offset: int) -> bool:
    """Tell whether anything but ``items`` refers to one of them, or to a part that can change."""
    if _is_shared_anyway(type(items[offset])):
        return False
    parts, references = _parts(items[offset])
    counts = _outside_references(parts)
    return any(
        count > references[id(part)] and copy_of(part) is not part
        for part, count in zip(parts, counts)
    )
