"""A column of lists of strings, such as ``split`` makes. No list is ever built."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from daskmr.columnar import require
from daskmr.columnar.buffer import Alphabet, Array, rank
from daskmr.columnar.text import Text, encode, ramps, slice_bounds


class Parts:
    """The whole buffer is cut into ``tokens`` once, and each row owns a range of them.

    ``ranges()`` gives each row's first token and its count. A row's outer tokens can reach beyond
    its string in ``whole``, so they are clipped to it. After a limited split, ``rests`` has the
    token of each row that takes in the rest of the string.
    """

    def __init__(
        self,
        whole: Text,
        tokens: Text,
        ranges: Callable[[], tuple[Array, Array]],
        rests: Array | None = None,
    ) -> None:
        self.whole = whole
        self.tokens = tokens
        self.rests = rests
        self._ranges = cache(ranges)
        #: Whether the rows own all tokens, whole and in order, so a loop needs no ranges.
        self._is_all = False

    @classmethod
    def between(cls, text: Text, separator: str) -> Parts:
        """Return ``row.split(separator)``."""
        needle = encode(separator)
        places, low, high = text.occurrences(needle)
        starts = np.empty(len(places) + 1, np.intp)
        starts[0] = 0
        np.add(places, len(needle), out=starts[1:])
        tokens = Text(text.buffer, starts, np.append(places, text.buffer.size))
        return cls(text, tokens, lambda: (low, high - low + 1))

    @classmethod
    def runs(cls, text: Text, chars: Alphabet, inside: bool) -> Parts:
        """Return each row's longest runs of characters that are ``inside`` ``chars``, or not."""
        mask = text.buffer.mask(chars)
        changes = np.zeros(len(mask) + 1, bool)
        np.not_equal(mask[1:], mask[:-1], out=changes[1:-1])
        changes[:: len(mask) or 1] = len(mask) and mask[[0, -1]] == inside
        edges = np.flatnonzero(changes)
        tokens = Text(text.buffer, edges[::2].copy(), edges[1::2].copy())

        def ranges() -> tuple[Array, Array]:
            firsts = rank(tokens.ends, text.starts + 1)
            return firsts, (rank(tokens.starts, text.ends) - firsts) * (text.sizes > 0)

        parts = cls(text, tokens, ranges)
        parts._is_all = text.is_lines and chars.has(np.array([ord("\n")]))[0] != inside
        return parts

    def __len__(self) -> int:
        return len(self.whole)

    @property
    def firsts(self) -> Array:
        """The first token of each row."""
        return self._ranges()[0]

    @property
    def counts(self) -> Array:
        """The number of items in each row."""
        return self._ranges()[1]

    def limited(self, splits: int) -> Parts:
        """Return what ``split`` gives with ``maxsplit=splits``."""
        ranges = self.firsts, np.minimum(self.counts, splits + 1)
        return Parts(self.whole, self.tokens, lambda: ranges, self.firsts + splits)

    def take(self, rows: Array) -> Parts:
        """Return the given rows."""
        rests = None if self.rests is None else self.rests.take(rows)
        ranges = self.firsts.take(rows), self.counts.take(rows)
        return Parts(self.whole.take(rows), self.tokens, lambda: ranges, rests)

    def lengths(self) -> Array:
        """Return ``len`` of each row."""
        return self.counts

    def slice(self, start: int | None, stop: int | None) -> Parts:
        """Return ``row[start:stop]``."""
        low, high = slice_bounds(self.counts, start, stop)
        return Parts(self.whole, self.tokens, lambda: (self.firsts + low, high - low), self.rests)

    def item(self, index: int) -> Text:
        """Return ``row[index]``."""
        require((self.counts > (index if index >= 0 else ~index)).all(), "too few fields")
        chosen = self.firsts + (index if index >= 0 else self.counts + index)
        starts = np.maximum(self.tokens.starts.take(chosen), self.whole.starts)
        ends = np.minimum(self.tokens.ends.take(chosen), self.whole.ends)
        if self.rests is not None:
            ends = np.where(chosen == self.rests, self.whole.ends, ends)
        return Text(self.whole.buffer, starts, ends)

    def flattened(self) -> Text:
        """Return the items of all rows, in order."""
        if self._is_all:
            return self.tokens
        filled = self if self.counts.all() else self.take(np.flatnonzero(self.counts))
        firsts, counts = filled.firsts, filled.counts
        stops = counts.cumsum()
        if len(stops) and (firsts[1:] == stops[:-1] + firsts[0]).all():
            chosen = slice(firsts[0], firsts[0] + stops[-1])
            starts, ends = self.tokens.starts[chosen].copy(), self.tokens.ends[chosen].copy()
        else:
            items = self.tokens.take(ramps(firsts, counts))
            starts, ends = items.starts, items.ends
        starts[stops - counts] = filled.item(0).starts
        ends[stops - 1] = filled.item(-1).ends
        return Text(self.whole.buffer, starts, ends)

    def owners(self) -> Array:
        """Return the row of each item of ``flattened``."""
        return np.arange(len(self)).repeat(self.counts)
