"""Gates, which let through a task's part of its input, and which another thread can close.

A gate reads its partition from the beginning, and passes over what comes before its part. So it
works on any input that can be read twice, such as a compressed file, and needs no index.

An open gate runs no Python code for a record. What it hands out draws on a list's iterator, which
knows how far it has come. Another thread closes the gate by emptying that iterator, which the GIL
makes one step. The operators then see their input end, and finish the task as they always do.
"""

from __future__ import annotations

import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice, repeat
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

from daskmr.core.context import TaskContext, running
from daskmr.core.metrics import TaskMetrics
from daskmr.core.parts import Part, Rest
from daskmr.core.records import Pair, RecordBatch
from daskmr.io.objects import PairBatch
from daskmr.runtime.streams import InHand, InMemory, Stream, length_of

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")

#: The positions that a batch of a file spans, and that a stored pair does.
_WIDTH = 2**32
#: An iterator's rows are handed out against tickets, which are issued this many at a time.
_TICKETS = 1024


class Gate(ABC):
    """Stands between a task's input and its operators."""

    def __init__(self, part: Part, task: TaskContext) -> None:
        self.part = part
        #: Whether it can close within a batch. If not, the batches that have passed are all done.
        self.cuts_batches = False
        #: The size of the batches that its positions rest on, if they do.
        self.batch_bytes = part.batch_bytes
        #: The seconds spent on reading, which any further task would spend again.
        self.reading = 0.0
        #: Once it is closed: about where the input ends, and how many tasks the rest would repay.
        self.rest: Rest | None = None
        self._task = task
        self._lock = threading.Lock()
        #: The position after the latest batch, and the records of it that are being handed out.
        self._passed = 0
        self._hand: InHand | None = None
        self._has_ended = False

    def position(self) -> int:
        """Return where the task would stop if the gate were closed now."""
        with self._lock:
            return max(self.part.start, self._position())

    def close(self, tasks: int = 1) -> None:
        """End the input after the record in hand, if any of the part has been handed out."""
        with self._lock:
            position = self._position()
            if position > self.part.start and not self.part.is_exact:
                self.rest = self.rest or Rest(self._end(position), tasks)
                # A batch that was on its way still passes. Closing again then cuts it short.
                if self.cuts_batches and self._hand and self._hand.taken():
                    self._hand.drop()

    def hold(self, hand: InHand) -> None:  # noqa: B027
        """Take note of the records of a source's latest batch, as they start to be handed out."""

    def end(self) -> int:
        """Estimate where the part ends."""
        return self._end(self.position())

    def done(self) -> float:
        """Return the share of the part that has been handed out."""
        position, start = self.position(), self.part.start
        return (position - start) / (self._end(position) - start or 1)

    def finish(self) -> int | None:
        """Correct the task's count of records, and return where it stopped."""
        return self.part.stop if self._has_ended or not self.rest else self.position()

    @abstractmethod
    def records(self) -> int:
        """Return about how many records or groups have been handed out."""

    @abstractmethod
    def _position(self) -> int:
        """Do ``position``, under the lock."""

    @abstractmethod
    def _length(self) -> float:
        """Estimate the length of the partition, or return 0."""

    def _end(self, position: int) -> int:
        if self.part.stop is not None:
            return self.part.stop
        return max(position, self._passed, int(self._length()) or 2 * self._passed)

    def _is_through(self) -> bool:
        """Tell whether no more may pass. Once that is so, closing changes nothing."""
        stop = self.part.stop
        if stop is not None and self._position() >= stop:
            self._has_ended = True
        return self._has_ended or self.rest is not None

    def _read(self, batches: Iterator[T]) -> T | None:
        started = perf_counter()
        batch = next(batches, None)
        self.reading += perf_counter() - started
        return batch


class SourceGate(Gate):
    """The gate for splits.

    A file's batches have one width, which their records share evenly, so a batch can be passed over
    without being parsed. Stored pairs each have that width, as their batches may be cut anew.
    """

    #: Where the latest batch starts, and the batch itself if only some of it is in the part.
    _low = 0
    _slice: _Slice | None = None

    def batches(self, read: Callable[[int], Any], size: int) -> Iterator[Any]:
        """Yield the part's batches. ``read(size)`` gives those of the partition."""
        self.batch_bytes = self.batch_bytes or size
        batches, start, stop = read(self.batch_bytes), self.part.start, self.part.stop
        self._task.cleanup.enter_context(closing(batches))
        while True:
            with self._lock:
                if self._is_through():
                    return
                # From here a batch is sure to pass, so what its reader counts is not counted twice.
                self._hand, self._slice, low = None, None, self._passed
            batch = self._read(batches) if low >= start else self.apart(self._read, batches)
            if batch is None:
                self._has_ended = True
                return
            width = _WIDTH * (batch.length() if isinstance(batch, PairBatch) else 1)
            high = low + width
            if low < start or (stop is not None and stop < high):
                edges = max(0, start - low), width if stop is None else min(width, stop - low)
                batch = self._slice = _Slice(batch, *edges, width, self)
            with self._lock:
                self._low, self._passed = low, high
            if high > start:
                yield batch

    def apart(self, read: Callable[..., T], *arguments: Any) -> T:
        """Read what an earlier part has counted, or set aside, without doing so again."""
        task = self._task
        other = TaskContext(TaskMetrics(0), task.partitions, sys.maxsize, task.cleanup)
        other.progress = task.progress
        token = running.set(other)
        try:
            return read(*arguments)
        finally:
            running.reset(token)

    def hold(self, hand: InHand) -> None:
        if self.cuts_batches:
            with self._lock:
                self._hand = hand

    def records(self) -> int:
        return self._task.progress.worked(self._task.metrics.records_in)

    def finish(self) -> int | None:
        if self._hand:
            self._task.metrics.records_in -= self._hand.dropped
        return super().finish()

    def _position(self) -> int:
        stop = self.part.stop
        passed = self._passed if stop is None else min(stop, self._passed)
        if not self._hand or (taken := self._hand.taken()) == len(self._hand.records):
            return passed
        cut = self._slice
        first, length = (cut.first, cut.length) if cut else (0, len(self._hand.records))
        return self._low - (first + taken) * (self._low - self._passed) // length

    def _length(self) -> float:
        progress = self._task.progress
        if progress.share_read:
            return self._passed / progress.share_read
        return progress.records * _WIDTH


class _Slice(RecordBatch):
    """The records of a batch between two of the ``width`` positions that it spans."""

    def __init__(
        self, batch: RecordBatch, start: int, stop: int, width: int, gate: SourceGate
    ) -> None:
        self._batch, self._start, self._stop, self._width = batch, start, stop, width
        self._gate, self.key = gate, batch.key
        #: The index of its first record in the batch, and the batch's length, once that is parsed.
        self.first = self.length = 0

    def _parsed(self, parse: Callable[[], T]) -> T:
        # A line that cannot be parsed belongs to the part in which its batch starts.
        return self._gate.apart(parse) if self._start else parse()

    def _within(self, length: int) -> slice:
        self.first, self.length = self._start * length // self._width, length
        return slice(self.first, self._stop * length // self._width)

    def records(self) -> list[Any]:
        records = self._parsed(self._batch.records)
        return records[self._within(len(records))]

    def pairs(self, records: Iterator[Any]) -> Iterator[Pair]:
        # A batch may know its keys by their places, so stand-ins take those before the slice.
        pairs = self._batch.pairs(chain(repeat(None, self.first), records))
        return islice(pairs, self.first, None)

    def place(self, index: int) -> str | None:
        return self._batch.place(self.first + index)

    def frame(self) -> pd.DataFrame | None:
        if (frame := self._parsed(self._batch.frame)) is None:
            return None
        return frame.iloc[self._within(len(frame))].copy()

    def columns(self) -> Any:
        if not (columns := self._batch.columns()):
            return None
        from daskmr.columnar.shuffling.storing import between

        rows = self._within(len(columns.keys))
        return between(columns, rows.start, rows.stop)


class ShuffleGate(Gate):
    """The gate for what comes out of a shuffle. Each of its groups or pairs is one position."""

    #: How many records the reader had counted when the part began.
    _counted = 0
    #: Whether a batch has been read, and so counted. Some of it must then pass.
    _is_owed = False
    #: The position after the latest batch that was a list.
    _list_end = 0

    def stream(self, stream: Stream) -> Stream:
        """Return the part's share of ``stream``: as rows, if the gate cuts batches."""
        batches = iter(stream.batches)
        first = self._skip(batches)
        if self.part.start:
            # All that has been counted so far is for the parts before.
            metrics = self._task.metrics
            self._counted, metrics.heavy_keys = metrics.records_in, []
            metrics.counters.clear()
            metrics.tallies.clear()
        own = self._batches(chain(first, batches), stream)
        return replace(
            stream, batches=own, has_columns=stream.has_columns and not self.cuts_batches
        )

    def _skip(self, batches: Iterator[Any]) -> list[Any]:
        """Pass over the batches before the part. Return what is left of the last, if anything."""
        started, left = perf_counter(), []
        while (wanted := self.part.start - self._passed) and (
            batch := next(batches, None)
        ) is not None:
            if isinstance(batch, tuple | list):
                skipped = min(wanted, length := length_of(batch))
                left = [_between(batch, skipped, length)] if skipped < length else []
            else:
                left = [iter(batch)]
                skipped = sum(1 for _ in islice(left[0], wanted))
            self._passed += skipped
        self.reading += perf_counter() - started
        return left

    def _batches(self, batches: Iterator[Any], stream: Stream) -> Iterator[Any]:
        while self._room(1):
            self._is_owed = True
            if (batch := self._read(batches)) is None:
                self._has_ended = True
            elif not isinstance(batch, tuple | list):
                yield chain.from_iterable(self._ticketed(batch))
            elif not self.cuts_batches:
                length = length_of(batch)
                if room := self._room(length, passes=True):
                    yield batch if room == length else _between(batch, 0, room)
            else:
                for rows in replace(stream, batches=[batch], paced=None).rows():
                    rows = rows if isinstance(rows, list) else list(rows)
                    self._list_end = self.position() + len(rows)
                    if not (hand := self._held(rows)):
                        break
                    yield InMemory(hand.rest)

    def _ticketed(self, rows: Iterable[Any]) -> Iterator[Iterator[Any]]:
        """Yield iterators over ``rows``. Closing drops their tickets, so no row is made in vain."""
        ended: list[None] = []
        rest = chain(rows, iter(lambda: ended.append(None), None))
        while not ended and (hand := self._held([rest] * _TICKETS)):
            yield map(next, hand.rest)
        if ended and hand:
            with self._lock:  # The last ticket found no row.
                self._passed, self._hand = self._position() - 1, None

    def _held(self, records: list[Any]) -> InHand | None:
        """Start to hand out as many of ``records`` as are in the part, unless it is over."""
        with self._lock:
            if self._is_through() and not self._is_owed:
                return None
            self._is_owed = False
            self._passed, stop = self._position(), self.part.stop
            if stop is not None and len(records) > stop - self._passed:
                records = records[: stop - self._passed]
            self._hand = InHand(records, iter(records))
            return self._hand

    def _room(self, length: int, passes: bool = False) -> int:
        """Return how many of so many rows are in the part. They may be about to pass whole."""
        with self._lock:
            if self._is_through() and not passes:
                return 0
            position, stop = self._position(), self.part.stop
            room = length if stop is None else min(length, stop - position)
            if passes:
                self._passed, self._hand = position + room, None
            return room

    def records(self) -> int:
        return self.position() - self.part.start

    def finish(self) -> int | None:
        self._task.metrics.records_in -= self._counted
        return super().finish()

    def _position(self) -> int:
        return self._passed + (self._hand.taken() if self._hand else 0)

    def _length(self) -> float:
        done = self._task.progress.done(self._task.metrics.records_in)
        # The reader takes all of a list for done as soon as it hands that on.
        reached = max(self._position(), self._list_end)
        return reached / done if done else 2 * reached


def _between(batch: Any, start: int, stop: int) -> Any:
    if isinstance(batch, list):
        return batch[start:stop]
    from daskmr.columnar.shuffling.storing import between

    return between(batch, start, stop)
