"""How far a task has come through its input. Readers set it once a batch, and a thread asks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import length_hint
from typing import IO, Any, TypeVar

T = TypeVar("T")

# A task that has read everything may still have to sort it, or to empty its combiner.
_NEARLY = 0.99


class InputProgress:
    """Measures by bytes where the input is files, and otherwise by records."""

    def __init__(self) -> None:
        #: How many records the task will read, if that is known.
        self.records = 0
        #: If not, the share of its bytes that it has read.
        self.share_read = 0.0
        self._file: IO[bytes] | None = None
        self._in_hand: tuple[Iterator[Any], float] = iter(()), 0
        self._done = 0.0

    def hold(self, items: Iterable[T], records_each: float = 1) -> Iterator[T]:
        """Iterate over what was last read. The iterator of a list or a dict knows what is left."""
        self._in_hand = (rest := iter(items)), records_each
        return rest

    @contextmanager
    def following(self, file: IO[bytes] | None) -> Iterator[None]:
        """Take ``file``, before any decompression, as the one that is being read."""
        outer, self._file = self._file, file
        try:
            yield
        finally:
            self._file = outer

    def position(self) -> int:
        """Return how many bytes into its file the task is."""
        return 0 if self._file is None else self._file.tell()

    def worked(self, records_in: int) -> int:
        """Return how many of the records that were read have been handed on."""
        items, records_each = self._in_hand
        return max(0, records_in - round(length_hint(items) * records_each))

    def done(self, records_in: int) -> float:
        """Return the share of the work that is done, given how many records have been read."""
        worked = self.worked(records_in)
        if self.records:
            self._done = max(self._done, worked / self.records)
        elif records_in:
            self._done = max(self._done, self.share_read * worked / records_in)
        return min(self._done, _NEARLY)
