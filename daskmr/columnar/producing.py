"""Getting columns of pairs out of a source's batches, and handing back those that give none."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np

from daskmr.columnar import Unsupported
from daskmr.columnar.columns import Column, Lists
from daskmr.core.records import Pair, RecordBatch
from daskmr.errors import DaskmrError
from daskmr.memory.batches import Grouped, part_of
from daskmr.memory.budget import TaskMemory

_MAX_UNTRIED = 256
_BATCH_PAIRS = 2000
_BATCH_ITEMS = 2**13


class Columns(NamedTuple):
    """Pairs, in order."""

    keys: Column
    values: Column


def as_rows(batch: Columns | Iterable[Pair]) -> Iterator[Any]:
    """Yield the pairs of ``batch`` in lists that fit the CPU's cache. An iterator stays whole."""
    if isinstance(batch, Columns):
        keys, values = batch
        cuts = {*range(0, len(keys), _BATCH_PAIRS), len(keys)}
        if isinstance(values, Lists):
            cuts.update(np.flatnonzero(np.diff(values.lengths().cumsum() // _BATCH_ITEMS)) + 1)
        for start, stop in pairwise(sorted(cuts)):
            some = np.arange(start, stop)
            yield list(zip(keys.take(some).tolist(), values.take(some).tolist()))
    elif isinstance(batch, list) and type(batch) is not Grouped:
        yield from (part_of(batch, at, _BATCH_PAIRS) for at in range(0, len(batch), _BATCH_PAIRS))
    else:
        yield batch


class Producer(ABC):
    """Does a stage's mappers on a few consecutive batches at a time."""

    #: Enough input to hide the cost of a numpy call, and little enough to stay near the cache.
    group_bytes: ClassVar[int] = 2**20

    def batch_size(self, memory: TaskMemory) -> int:
        """Return the bytes to read at a time. The row path's size gives the row path's errors."""
        return memory.batch_bytes

    @abstractmethod
    def load(self, batch: RecordBatch) -> tuple[Any, int]:
        """Return the batch's data and its bytes, or raise ``Unsupported``."""

    @abstractmethod
    def produce(self, batches: list[RecordBatch], data: list[Any]) -> list[Columns | list[Pair]]:
        """Return the batches' pairs and count them as read, or else raise ``Unsupported``."""

    @abstractmethod
    def fell_back(self, reason: str) -> None:
        """Record that a batch goes through the real functions."""


class Unmapped(NamedTuple):
    """Batches that the real functions must map."""

    batches: list[RecordBatch]
    reason: str


class _Unreadable(RecordBatch):
    """Holds a reader's error back until the records before it have had their turn to fail."""

    def __init__(self, error: DaskmrError) -> None:
        self._error = error

    def records(self) -> list[Any]:
        raise self._error

    def pairs(self, records: Iterator[Any]) -> Iterator[Pair]:
        return records


def patient(batches: Iterable[RecordBatch]) -> Iterator[RecordBatch]:
    """Yield ``batches``, so that reading ahead of the mapper changes no error."""
    try:
        yield from batches
    except DaskmrError as error:
        yield _Unreadable(error)


def produce_all(
    producer: Producer, batches: Iterator[RecordBatch], size: int
) -> Iterator[list[Columns | list[Pair]] | Unmapped]:
    """Yield the pairs of each group of batches, or the group itself if it must fall back.

    A group is one batch at first and after a failure, and about ``size`` bytes after a success.
    When failures repeat, batches are passed over untried, with exponential back-off.
    """
    failures, room = 0, 0
    while True:
        group: list[RecordBatch] = []
        data = []
        try:
            for batch in batches:
                group.append(batch)
                loaded, nbytes = producer.load(batch)
                data.append(loaded)
                if (room := room - nbytes) < nbytes // 2:
                    break
            if not group:
                return
            produced = producer.produce(group, data)
        except Unsupported as error:
            reason = str(error)
        else:
            failures, room = 0, size
            yield produced
            continue
        yield Unmapped(group, reason)
        failures, room = failures + 1, 0
        for _, batch in zip(range(min(2**failures // 8, _MAX_UNTRIED)), batches):
            yield Unmapped([batch], reason)
