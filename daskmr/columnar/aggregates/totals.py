"""A table of running totals by key, which takes columns of pairs and gives columns."""

from __future__ import annotations

import numpy as np

from daskmr.columnar.aggregates.accumulators import Accumulator
from daskmr.columnar.columns import Column, compacted, nbytes, stacked
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.producing import Columns
from daskmr.columnar.comparing.keys import KeyNumbers

#: A key's share of the hash tables and of the arrays beside them, with room for them to grow.
_KEY_BYTES = 160


class Totals:
    """Keeps one accumulator for each key, and the keys in order of first appearance."""

    def __init__(self, accumulator: Accumulator) -> None:
        #: About how many bytes it holds.
        self.weight = 0
        self._accumulator = accumulator
        self._numbers = KeyNumbers()
        #: The keys that were new in each batch, and their numbers.
        self._keys: list[Column] = []
        self._order: list[Array] = []

    def add(self, keys: Column, values: Column) -> int:
        """Take some pairs, and return how many keys were new.

        Raises:
            Unsupported: it has taken none of them, and must be given no more.
        """
        self._accumulator.check(values)
        known = self._numbers.count
        numbers = self._numbers.number(keys)
        self._accumulator.add(numbers, values, self._numbers.count)
        if fresh := self._numbers.count - known:
            rows, firsts = np.flatnonzero(numbers >= known), np.full(fresh, len(numbers))
            np.minimum.at(firsts, numbers.take(rows) - known, rows)
            firsts.sort()
            self._keys.append(compacted(keys.take(firsts)))
            self._order.append(numbers.take(firsts))
            self.weight += 2 * nbytes(self._keys[-1]) + fresh * _KEY_BYTES
        return fresh

    def rows_of(self, keys: Column) -> Array:
        """Return the row of each key in what ``drain`` gives, or -1."""
        order, rows = np.concatenate(self._order), np.full(self._numbers.count + 1, -1)
        rows[order] = np.arange(len(order))
        return rows.take(self._numbers.number(keys, add=False))

    def drain(self) -> list[Columns]:
        """Return the keys with their accumulators, as one batch or none."""
        if not self._keys:
            return []
        order = np.concatenate(self._order)
        return [Columns(stacked(self._keys), self._accumulator.results(order))]
