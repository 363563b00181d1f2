"""The streams of batches that operators hand to each other, and reading the first from splits."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice, starmap
from operator import length_hint
from typing import Any

from daskmr.core.classes import lazy_dataclass
from daskmr.core.context import current
from daskmr.core.records import BATCH_BYTES, Pair, RecordBatch, Split
from daskmr.errors import DaskmrError, InputError, described
from daskmr.io.objects import PairBatch
from daskmr.memory.batches import batched_pairs
from daskmr.plan.steps import Callback
from daskmr.runtime.calls import Locate, nowhere

#: Says which record a row of some columns came from.
PlaceOf = Callable[[int], str | None]


class Places:
    """The ``locate`` of a stream that has columns. Its maker sets it before it yields a batch."""

    def __init__(self) -> None:
        self.of_row: PlaceOf = lambda row: None
        self._locate: Locate = nowhere

    def __call__(self) -> str | None:
        return self._locate()

    def at_columns(self, of_row: PlaceOf) -> None:
        """Say how to locate the rows of the next batch, which is columns."""
        self.of_row, self._locate = of_row, nowhere

    def at_rows(self, locate: Locate) -> None:
        """Say how to locate the latest pair of the next batches, which are rows."""
        self.of_row, self._locate = lambda row: None, locate

    def following(
        self, as_rows: Callable[[Any], Iterable[list[Pair]]], batch: Any
    ) -> Iterator[Iterable[Pair]]:
        """Yield the rows of ``batch``, and keep track of which one is in hand."""
        if not isinstance(batch, tuple):
            yield batch
            return
        stop, rest = 0, iter(list[Pair]())
        self._locate = lambda: self.of_row(stop - length_hint(rest) - 1)
        for rows in as_rows(batch):
            stop, rest = stop + len(rows), iter(rows)
            yield rest
        self._locate = nowhere


@lazy_dataclass
class Stream:
    """The output of an operator, which can be read once. Each of its batches is one of:

    - a list of pairs that share no changeable object with anything else;
    - an iterator, which computes each pair as it is taken. An error then finds the task's input
      still on the record that caused it. Whoever keeps such pairs must copy them;
    - ``Columns``, if ``has_columns``.

    An operator that has no use for columns asks for rows, and gets them.
    """

    batches: Iterable[Any]
    #: Says which record the latest pair came from.
    locate: Locate = nowhere
    has_columns: bool = False
    #: The task's input, if the pairs come straight from it.
    cursor: Cursor | None = None
    #: Each batch of rows passes through this as it is handed out.
    paced: Callable[[Iterable[Pair]], Iterable[Pair]] | None = None
    #: For groups: tells whether the values in the latest batch are already sorted.
    is_sorted: Callable[[], bool] | None = None

    def rows(self) -> Iterable[Iterable[Pair]]:
        """Return the batches, with any columns turned into lists of pairs."""
        rows = self.batches
        if self.has_columns and (cursor := self.cursor):
            # It hands the rows out one by one, so that it can locate them.
            rows = (cursor.latest_pairs() for _ in rows)
        elif self.has_columns:
            from daskmr.columnar.columns.producing import as_rows

            places = self.locate
            listed = partial(places.following, as_rows) if isinstance(places, Places) else as_rows
            rows = chain.from_iterable(map(listed, rows))
        return map(self.paced, rows) if self.paced else rows

    def place_of(self, row: int) -> str | None:
        """Say which record a row of the latest batch of columns came from."""
        if self.cursor:
            return self.cursor.place_of(row)
        return self.locate.of_row(row) if isinstance(self.locate, Places) else None

    def pairs(self) -> Iterable[Pair]:
        """Return the pairs one by one."""
        rows = self.rows()
        return rows[0] if isinstance(rows, list) and len(rows) == 1 else chain.from_iterable(rows)

    def lists(self, budget: int) -> Iterator[list[Pair]]:
        """Yield lists of pairs that can be kept, each within a small share of ``budget``."""
        # The rows of columns are ready to keep, unless they are handed out one by one.
        for batch in replace(self, locate=nowhere, cursor=None).rows():
            if isinstance(batch, list):
                yield batch
            else:
                with taking(batch) as pairs:
                    yield from batched_pairs(pairs, budget)

    def kept(self, budget: int) -> Iterator[Any]:
        """Do what ``lists`` does, but yield columns as they are."""
        for batch in self.batches:
            is_columns = isinstance(batch, tuple) and self.has_columns
            yield from [batch] if is_columns else Stream([batch]).lists(budget)


@lazy_dataclass
class UncaughtPairs:
    """A batch that comes straight from a callback, with no frame of ours to catch its errors.

    Such a frame would cost time for every pair. Instead, whoever takes the pairs does so within
    ``locating()``, which says where a failure was.
    """

    pairs: Iterator[Pair]
    locating: Callable[[], AbstractContextManager[None]]

    def __iter__(self) -> Iterator[Pair]:
        with self.locating():
            yield from self.pairs


class InMemory(chain):  # type: ignore[type-arg]
    """A batch that hands out the rows of a list, so none of its groups is on disk."""

    __slots__ = ()


class InHand:
    """Some ``records`` and the iterator that hands them out, which another thread may cut short."""

    def __init__(self, records: list[Any], rest: Iterator[Any]) -> None:
        self.records, self.rest = records, rest
        self.dropped = 0
        self._lock = threading.Lock()

    def taken(self) -> int:
        """Return how many have been handed out."""
        with self._lock:
            return len(self.records) - length_hint(self.rest) - self.dropped

    def drop(self) -> None:
        """Hand out no more."""
        with self._lock:
            self.dropped += len(list(self.rest))


def length_of(batch: Any) -> int:
    """Return the number of pairs in a list, or in ``Columns``."""
    return len(batch if isinstance(batch, list) else batch.keys)


@contextmanager
def taking(batch: Iterable[Pair]) -> Iterator[Iterator[Pair]]:
    """Give the fastest iterator over a batch of rows, for use within the block."""
    if isinstance(batch, UncaughtPairs):
        with batch.locating():
            yield batch.pairs
    else:
        yield iter(batch)


def read_batches(splits: Iterable[Split], size: int = BATCH_BYTES) -> Iterator[RecordBatch]:
    """Yield the batches of ``splits``. Whatever goes wrong in reading names the split."""
    gate, read = current().gate, partial(_read_batches, splits)
    batches: Generator[RecordBatch, None, None] = gate.batches(read, size) if gate else read(size)
    # A failure keeps the task's frames alive, and they would keep the input open.
    current().cleanup.callback(batches.close)
    return batches


def _read_batches(splits: Iterable[Split], size: int) -> Generator[RecordBatch, None, None]:
    for split in splits:
        try:
            for batch in split.batches(size):
                yield batch
                if watch := current().watch:
                    watch.glance()
        except DaskmrError:
            raise
        except Exception as error:
            raise InputError(described(error), place=str(split)) from error


class Cursor:
    """Hands out the pairs of some batches, and can tell afterwards which one went last.

    It does no work per record: the position is read off the batch's list iterator.
    """

    def __init__(self, batches: Iterable[RecordBatch], limit: int | None = None) -> None:
        self._batches = batches
        self._limit = limit
        self._batch: RecordBatch = PairBatch([])
        self._hand = InHand([], iter(()))

    def pairs_by_batch(self) -> Iterator[Iterable[Pair]]:
        """Yield the pairs of each batch."""
        metrics, progress = current().metrics, current().progress
        for batch in self._batches:
            records = batch.records()
            if self._limit is not None:
                records = records[: self._limit]
                self._limit -= len(records)
            metrics.records_in += len(records)
            yield self._handed_out(batch, records)
            progress.cursor = None
            if self._limit == 0:
                return

    def _handed_out(self, batch: RecordBatch, records: list[Any]) -> Iterable[Pair]:
        task = current()
        self._batch, self._hand = batch, InHand(records, task.progress.hold(records))
        if task.gate:
            task.gate.hold(self._hand)
        task.progress.cursor = self
        pairs: Iterable[Pair] = batch.pairs(self._hand.rest)
        return task.paced(task.look_ups.following(records, pairs) if task.look_ups else pairs)

    def stored(self) -> Iterator[Any]:
        """Yield each batch of stored pairs whole: as ``Columns`` if it has them, or as a list."""
        metrics, progress = current().metrics, current().progress
        for batch in self._batches:
            self._batch, self._hand = batch, InHand([], iter(()))
            columns = batch.columns()
            pairs = columns or batch.records()
            metrics.records_in += len(columns.keys if columns else pairs)
            yield pairs
            progress.cursor = None

    def latest_pairs(self) -> Iterable[Pair]:
        """Give the pairs of the batch that ``stored`` yielded last, so that each can be located."""
        return self._handed_out(self._batch, self._batch.records())

    def place_of(self, row: int) -> str | None:
        """Say where a row of the batch that ``stored`` yielded last came from."""
        return self._batch.place(row)

    def pairs(self) -> Iterator[Pair]:
        """Iterate over the pairs."""
        return chain.from_iterable(self.pairs_by_batch())

    def mapped(self, fn: Callback) -> Iterator[Pair]:
        """Iterate over what the generator function ``fn`` yields, with no Python frame of ours."""
        calls: Any = chain.from_iterable(starmap(fn, pairs) for pairs in self.pairs_by_batch())
        return chain.from_iterable(calls)

    def _index(self) -> int:
        return self._hand.taken() - 1

    def place(self) -> str | None:
        """Say where the last pair came from."""
        return self._batch.place(self._index()) if self._index() >= 0 else None

    def held_place(self) -> Locate:
        """Return what says where the last pair came from, however many follow it meanwhile."""
        return partial(self._batch.place, self._index()) if self._index() >= 0 else nowhere

    def last(self) -> Pair | None:
        """Return the last pair."""
        pairs = self._batch.pairs(iter(self._hand.records))
        return next(islice(pairs, self._index(), None)) if self._index() >= 0 else None
