"""Tables that combine columns of pairs by key, and give what the row path's tables would.

Both keep their keys in order of first appearance, and take each key's values in input order.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from daskmr.columnar import require
from daskmr.columnar.accumulators import Accumulator
from daskmr.columnar.buffer import Array
from daskmr.columnar.columns import Column, compacted, is_uniform, nbytes, stacked
from daskmr.columnar.keys import KeyNumbers, grown
from daskmr.core.records import Pair
from daskmr.memory.batches import Grouped, weigh
from daskmr.shuffle.sampling import KeySample

#: The first row of a key that has a number, but whose batch was then refused.
_NEVER = 2**62
#: A key's share of the hash tables and of the arrays beside them, with room for them to grow.
_KEY_BYTES = 160
_BATCH_PAIRS = 2000
_BATCH_VALUES = 2**14


class _KeysAlone(Sequence[tuple[Any]]):
    """Shows a ``KeySample`` the few keys that it asks for."""

    def __init__(self, keys: list[Any], numbers: Array) -> None:
        self._keys = keys
        self._numbers = numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, row: Any) -> Any:
        return (self._keys[self._numbers[row]],)


class Table(ABC):
    """Takes columns of pairs with ``add``. It is finished once ``drain`` has emptied it."""

    def __init__(self) -> None:
        #: How many pairs it has taken.
        self.rows = 0
        self._numbers = KeyNumbers()
        self._keys_weight = 0
        #: The first row in which each key occurred.
        self._firsts = np.empty(0, np.int64)

    @property
    def keys(self) -> int:
        """How many keys it holds."""
        return self._numbers.count

    @property
    def weight(self) -> int:
        """About how many bytes it holds."""
        return self._keys_weight + self.keys * _KEY_BYTES

    def add(self, keys: Column, values: Column) -> None:
        """Take some pairs, or raise ``Unsupported`` and take none."""
        self._check(values)
        known = self.keys
        try:
            numbers = self._numbers.number(keys)
        finally:
            self._firsts = grown(self._firsts, self.keys, _NEVER)
        if self.keys > known:
            self._keys_weight += weigh(self._numbers.keys[known:])
            rows = np.flatnonzero(numbers >= known)
            np.minimum.at(self._firsts, numbers.take(rows), rows + self.rows)
        self._take(numbers, values)
        self.rows += len(numbers)

    def _seen(self) -> tuple[Array, list[Any]]:
        """Return the numbers and the keys, in order of first appearance."""
        firsts = self._firsts[: self.keys]
        order = firsts.argsort()[: np.count_nonzero(firsts != _NEVER)]
        return order, list(map(self._numbers.keys.__getitem__, order.tolist()))

    @abstractmethod
    def _check(self, values: Column) -> None: ...

    @abstractmethod
    def _take(self, numbers: Array, values: Column) -> None: ...

    @abstractmethod
    def drain(self) -> Iterator[list[Pair]]:
        """Yield the contents, in batches."""


class Totals(Table):
    """Keeps one accumulator for each key."""

    def __init__(self, accumulator: Accumulator, sample: KeySample) -> None:
        super().__init__()
        self._sample = sample
        self._accumulator = accumulator

    def _check(self, values: Column) -> None:
        self._accumulator.check(values)

    def _take(self, numbers: Array, values: Column) -> None:
        self._accumulator.add(numbers, values, self.keys)
        self._sample.add(_KeysAlone(self._numbers.keys, numbers), len(numbers))

    def drain(self) -> Iterator[list[Pair]]:
        order, keys = self._seen()
        for start in range(0, len(keys), _BATCH_PAIRS):
            some = slice(start, start + _BATCH_PAIRS)
            yield list(zip(keys[some], self._accumulator.results(order[some])))


class Lists(Table):
    """Keeps all values, and hands them on as ``Grouped`` batches."""

    def __init__(self) -> None:
        super().__init__()
        self._row_numbers: list[Array] = []
        self._values: list[Column] = []
        self._nbytes = 0

    @property
    def weight(self) -> int:
        # Draining copies the values once, and sorts a word for each.
        return super().weight + 2 * self._nbytes + 24 * self.rows

    def _check(self, values: Column) -> None:
        require(self.rows + len(values) < 2**31, "too many values")
        require(is_uniform(values), "values of several types")
        # Stacking a row of these values on a row of the first raises if their types differ.
        samples = [column.take(np.zeros(1, np.intp)) for column in (*self._values[:1], values)]
        stacked(list(map(compacted, samples)))

    def _take(self, numbers: Array, values: Column) -> None:
        self._row_numbers.append(numbers.astype(np.int32))
        self._values.append(compacted(values))
        self._nbytes += nbytes(self._values[-1])

    def drain(self) -> Iterator[list[Pair]]:
        """Sort the values by their keys' first appearance, and cut them into batches and lists."""
        if not self.rows:
            return
        order, keys = self._seen()
        ranks = np.empty(self.keys, np.int64)
        ranks[order] = np.arange(len(order))
        rows = ranks.take(np.concatenate(self._row_numbers))
        bounds = np.concatenate(([0], np.bincount(rows).cumsum()))
        # With the row in its low half, a plain sort is stable, and far quicker than argsort.
        rows <<= 32
        rows |= np.arange(self.rows)
        rows.sort()
        rows &= 2**32 - 1
        values, self._values, self._row_numbers = stacked(self._values), [], []
        step = max(1, min(_BATCH_VALUES, 2**18 * self.rows // max(1, self._nbytes)))
        for start in range(0, self.rows, step):
            listed = values.take(rows[start : start + step]).tolist()
            first = int(bounds.searchsorted(start, "right")) - 1
            last = int(bounds.searchsorted(start + len(listed)))
            cuts = (bounds[first : last + 1] - start).clip(0).tolist()
            batch = Grouped(zip(keys[first:last], [listed[a:b] for a, b in pairwise(cuts)]))
            batch.least_weight = self._nbytes * len(listed) // self.rows
            yield batch
