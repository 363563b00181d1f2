"""Inputs that are Python objects: iterables, dicts, Dask collections and an earlier job's pairs."""

from __future__ import annotations

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from itertools import accumulate, chain, islice, pairwise
from numbers import Integral
from typing import TYPE_CHECKING, Any

from daskmr.core.classes import lazy_dataclass
from daskmr.core.context import current
from daskmr.core.generics import K2, V2, AnyPair, K, OfPairs, V
from daskmr.core.records import BATCH_BYTES, Pair, RecordBatch, Source, Split
from daskmr.errors import InputError, JobError, PlanError, shorten
from daskmr.memory.batches import batched
from daskmr.memory.blocks import Block, Store, fit_to_travel, inlined, load, stream

if TYPE_CHECKING:
    from daskmr.columnar.columns.producing import Columns

_DICT_ITEMS: type = type({}.items())


@lazy_dataclass
class PairBatch(RecordBatch):
    """Pairs that were in memory. The first is record number ``start``, if numbers mean anything."""

    items: list[Pair]
    start: int | None = None

    def records(self) -> list[Pair]:
        return self.items

    def length(self) -> int:
        return len(self.items)

    def pairs(self, records: Iterator[Pair]) -> Iterator[Pair]:
        return records

    def place(self, index: int) -> str | None:
        return None if self.start is None else f"record {self.start + index}"


class _ColumnBatch(PairBatch):
    """Pairs that were stored as columns. They become rows only if someone asks for those."""

    def __init__(self, pairs: Columns, start: int | None) -> None:
        super().__init__([], start)
        self._columns = pairs

    def records(self) -> list[Pair]:
        return list(zip(self._columns.keys.tolist(), self._columns.values.tolist()))

    def length(self) -> int:
        return len(self._columns.keys)

    def columns(self) -> Columns:
        return self._columns


@lazy_dataclass
class BlockSplit(Split):
    """The pairs in some blocks, without the first ``skip`` and up to ``length`` of them."""

    blocks: Sequence[Block]
    length: int
    skip: int = 0
    #: The number of its first record in the whole source, or None for a stage's output.
    start: int | None = None
    #: Whether the blocks hold bare items, whose keys are their numbers.
    numbered: bool = False

    def batches(self, size: int = BATCH_BYTES) -> Iterator[RecordBatch]:
        done, skip = 0, self.skip
        current().progress.records += self.length
        for block in self.blocks:
            stop = min(block.length, skip + self.length - done)
            start = None if self.start is None else self.start + done
            if block.in_columns:
                from daskmr.columnar.shuffling.storing import between, load_columns

                yield _ColumnBatch(between(load_columns(block), skip, stop), start)
            else:
                items = load(block)[skip:stop]
                yield PairBatch([*enumerate(items, start or 0)] if self.numbered else items, start)
            done, skip = done + stop - skip, 0

    def has_columns(self) -> bool:
        return any(block.in_columns for block in self.blocks)

    def __str__(self) -> str:
        if self.start is None:
            return f"{self.length:,} pairs of the stage before"
        return f"records {self.start} to {self.start + self.length - 1}"


class Blocks(Source):
    """Serialized records on this machine. ``owner`` keeps their files for as long as it lives."""

    def __init__(self, blocks: Sequence[Block], owner: object, numbered: bool = False) -> None:
        self.blocks = blocks
        self.owner = owner
        self.numbered = numbered
        self._starts = [0, *accumulate(block.length for block in blocks)]

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Any]:
        def blocks() -> Iterator[Block]:  # It holds this object, and so keeps the files.
            yield from self.blocks

        return stream(blocks())

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy may outlive the files.
        return Blocks, (list(map(inlined, self.blocks)), None, self.numbered)

    def __str__(self) -> str:
        return f"{len(self):,} records"

    def size(self) -> int:
        return sum(block.nbytes for block in self.blocks)

    def has_columns(self) -> bool:
        return any(block.in_columns for block in self.blocks)

    def splits(self, count: int) -> Sequence[Split]:
        count = max(1, min(count, len(self)))
        edges = [len(self) * part // count for part in range(count + 1)]
        return [self.between(start, stop) for start, stop in pairwise(edges)]

    def between(self, start: int, stop: int) -> BlockSplit:
        """Return the split of the records from ``start`` up to ``stop``."""
        first, last = bisect_right(self._starts, start) - 1, bisect_left(self._starts, stop)
        skip = start - self._starts[first]
        return BlockSplit(self.blocks[first:last], stop - start, skip, start, self.numbered)


@lazy_dataclass
class Items(OfPairs[K, V]):
    """An iterable that only the driver can read. Its items are pairs unless ``numbered``."""

    iterable: Iterable[Any]
    numbered: bool
    #: What was read from an iterator, which a job that joins with it needs on every run.
    spooled: Blocks | None = None
    started: bool = False
    #: Whether a join matches by these keys, so that pairs which were numbered would be a trap.
    joined: bool = False

    def __str__(self) -> str:
        kind = type(self.iterable).__name__.replace("dict_items", "dict")
        size = f" of {len(self.iterable):,}" if isinstance(self.iterable, Sized) else ""
        return f"a {kind}{size}"

    def spool(self, store: Store, owner: object, budget: int, limit: int | None) -> Blocks:
        """Serialize the items as they come, so that a huge generator is never held whole."""
        if self.spooled is not None:
            return self.spooled
        if self.started:
            raise PlanError(f"{self} was partly used up by an earlier run; make a new one")
        self.started = isinstance(self.iterable, Iterator)
        blocks, done = [], 0
        try:
            items = self._unless_pairs() if self.joined and self.numbered else self.iterable
            are_pairs = type(items) is _DICT_ITEMS and not self.numbered
            for batch in map(fit_to_travel, batched(islice(items, limit), budget, are_pairs)):
                is_ready = self.numbered or are_pairs
                blocks.append(store.put(batch if is_ready else _checked(batch, done)))
                done += len(batch)
        except JobError as error:
            error.place = error.place or f"the input, after record {done}"
            raise
        finally:
            store.close()
        result = Blocks(blocks, owner, self.numbered)
        if self.started and limit is None:
            self.spooled = result
        return result

    def _unless_pairs(self) -> Iterator[Any]:
        """Refuse pairs with ints as keys. A join would match their indexes, and seem to work."""
        rest = iter(self.iterable)
        first = list(islice(rest, 8))
        are_pairs = all(type(item) is tuple and len(item) == 2 for item in first)
        if first and are_pairs and all(isinstance(key, Integral) for key, _ in first):
            raise PlanError(
                f"{self} is joined by its indexes, but its items look like pairs, such as "
                f"{shorten(first[0])}. Write from_pairs(items) to join by their keys, or "
                "from_pairs(enumerate(items)) to join by their indexes"
            )
        return chain(first, rest)


def _checked(items: list[Any], start: int) -> list[Pair]:
    if set(map(type, items)) == {tuple} and set(map(len, items)) == {2}:
        return items
    for index, item in enumerate(items, start):
        if not isinstance(item, tuple | list) or len(item) != 2:
            problem = f"from_pairs takes (key, value) pairs, got {shorten(item)}"
            raise InputError(problem, place=f"record {index}")
    return [(key, value) for key, value in items]


def from_pairs(
    pairs: Mapping[K2, V2] | Iterable[AnyPair[K2, V2]],
) -> Items[K2, V2] | Collection[K2, V2] | Any:
    """Return a source whose items are ``(key, value)`` pairs already: an iterable, or a Bag.

    >>> from daskmr import Job, agg
    >>> Job().fold(agg.sum).run(from_pairs([("a", 1), ("a", 2)])).to_dict()
    {'a': 3}
    """
    if hasattr(pairs, "__dask_graph__"):
        return Collection(pairs, numbered=False)
    if not isinstance(pairs, Iterable) or isinstance(pairs, str | bytes):
        raise PlanError(f"from_pairs takes an iterable of pairs, got {shorten(pairs)}")
    return Items(pairs.items() if isinstance(pairs, Mapping) else pairs, numbered=False)


def through_driver(source: Source) -> Items:
    """Return ``source`` as pairs that the driver reads, for files that no worker can see."""
    batches = (batch for split in source.splits(1) for batch in split.batches())
    pairs = (pair for batch in batches for pair in batch.pairs(iter(batch.records())))
    return Items(pairs, numbered=False)


@lazy_dataclass
class Collection(OfPairs[K, V]):
    """A Dask Bag or DataFrame. Its items are pairs, or rows with labels, unless ``numbered``."""

    collection: Any
    numbered: bool

    def __str__(self) -> str:
        kind = type(self.collection).__name__
        return f"a Dask {kind} of {self.collection.npartitions:,} partitions"

    def header(self) -> Sequence[str]:
        """Return the columns, if it is a DataFrame."""
        return list(getattr(self.collection, "columns", ()))


@lazy_dataclass
class PartitionSplit(Split):
    """A computed partition of a ``Collection``, on its way into blocks."""

    numbered: bool
    partition: Any

    def batches(self, size: int = BATCH_BYTES) -> Iterator[PairBatch]:
        items, done = self.partition, 0
        if hasattr(items, "iloc"):
            from daskmr.io.frames import frame_pairs

            items = frame_pairs(items)
        for batch in batched(items, 32 * size):
            yield PairBatch(batch if self.numbered else _checked(batch, done))
            done += len(batch)

    def __str__(self) -> str:
        return "a partition of the Dask collection"


@lazy_dataclass
class Inputs:
    """The inputs of a union, of which some are not sources until a job has read them."""

    inputs: Sequence[Source | Items | Collection]

    def __str__(self) -> str:
        from daskmr.io.unions import describe

        return describe(self.inputs)


Input = Source | Items | Collection | Inputs


def inputs_in(given: Input) -> Sequence[Source | Items | Collection]:
    """Return the inputs that a union is made of, or else ``given`` alone."""
    if isinstance(given, Inputs):
        return given.inputs
    return given.sources() if isinstance(given, Source) else [given]


def union_of(inputs: Iterable[Input]) -> Input:
    """Return the pairs of one or more ``inputs`` as one input."""
    from daskmr.io.unions import Union

    united = [one for each in inputs for one in inputs_in(each)]
    if len(united) == 1:
        return united[0]
    sources = [one for one in united if isinstance(one, Source)]
    return Union(sources) if len(sources) == len(united) else Inputs(united)


def as_input(source: object) -> Input:
    """Return ``source`` as one of the kinds of input that the engine takes."""
    if isinstance(source, Input):
        return source
    if isinstance(source, str | os.PathLike):
        from daskmr.io.formats.text import read_text

        return read_text(source)
    # By attribute, since asking pandas or Dask would mean importing them.
    is_frame = hasattr(type(source), "iloc") and hasattr(type(source), "columns")
    if hasattr(source, "__dask_graph__") and (is_frame or hasattr(source, "foldby")):
        return Collection(source, numbered=not is_frame)
    if is_frame:
        from daskmr.io.frames import from_frame

        return from_frame(source)  # type: ignore[arg-type]
    if isinstance(source, Mapping):
        return Items(source.items(), numbered=False)
    if isinstance(source, Iterable) and not isinstance(source, bytes):
        return Items(source, numbered=True)
    hint = "; did you mean to call it?" if callable(source) else ""
    raise PlanError(
        "a source is a path, a reader such as read_csv(...), an iterable, a dict, a DataFrame, "
        f"a Bag or a Result; got {shorten(source)}{hint}"
    )
