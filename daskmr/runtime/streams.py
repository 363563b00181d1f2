"""What operators hand to each other: a stream of batches, each of rows or of columns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

from daskmr.core.records import Pair
from daskmr.memory.batches import batched_pairs
from daskmr.runtime.calls import Locate, nowhere
from daskmr.runtime.reading import Cursor


@dataclass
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

    def rows(self) -> Iterable[Iterable[Pair]]:
        """Return the batches, with any columns turned into lists of pairs."""
        if not self.has_columns:
            return self.batches
        from daskmr.columnar.producing import as_rows

        return chain.from_iterable(map(as_rows, self.batches))

    def pairs(self) -> Iterable[Pair]:
        """Return the pairs one by one."""
        rows = self.rows()
        return rows[0] if isinstance(rows, list) and len(rows) == 1 else chain.from_iterable(rows)

    def lists(self, budget: int) -> Iterator[list[Pair]]:
        """Yield lists of pairs that can be kept, each within a small share of ``budget``."""
        for batch in self.rows():
            if isinstance(batch, list):
                yield batch
            else:
                with taking(batch) as pairs:
                    yield from batched_pairs(pairs, budget)


@dataclass
class UncaughtPairs:
    """A batch that comes straight from a callback, with no frame of ours to catch its errors.

    That frame would cost time for every pair. Whoever takes the pairs does so
    within ``locating()``, which says where a failure was.
    """

    pairs: Iterator[Pair]
    locating: Callable[[], AbstractContextManager[None]]

    def __iter__(self) -> Iterator[Pair]:
        with self.locating():
            yield from self.pairs


@contextmanager
def taking(batch: Iterable[Pair]) -> Iterator[Iterator[Pair]]:
    """Give the fastest iterator over a batch of rows, for use within the block."""
    if isinstance(batch, UncaughtPairs):
        with batch.locating():
            yield batch.pairs
    else:
        yield iter(batch)
