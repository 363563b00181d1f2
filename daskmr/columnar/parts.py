"""A column of lists of strings, such as ``split`` makes. No list is ever built."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from daskmr.columnar import require
from daskmr.columnar.buffer import Alphabet, Array, rank
from daskmr.columnar.text import Text, encode, ramps, slice_bounds


@dataclass(frozen=True)
class Parts:
    """The whole buffer is cut into ``tokens`` once, and each row owns a range of them.

    A row's outer tokens can reach beyond its string in ``whole``, so they are clipped to it.
    """

    whole: Text
    tokens: Text
    firsts: Array
    counts: Array
    #: After a limited split, the token of each row that takes in the rest of the string.
    rests: Array | None = None

    @classmethod
    def between(cls, text: Text, separator: str) -> Parts:
        """Return ``row.split(separator)``."""
        needle = encode(separator)
        places, low, high = text.occurrences(needle)
        starts = np.empty(len(places) + 1, np.intp)
        starts[0] = 0
        np.add(places, len(needle), out=starts[1:])
        tokens = Text(text.buffer, starts, np.append(places, text.buffer.size))
        return cls(text, tokens, low, high - low + 1)

    @classmethod
    def runs(cls, text: Text, chars: Alphabet, inside: bool) -> Parts:
        """Return each row's longest runs of characters that are ``inside`` ``chars``, or not."""
        mask = np.full(text.buffer.size + 2, not inside)
        mask[1:-1] = text.buffer.mask(chars)
        edges = np.flatnonzero(mask[1:] != mask[:-1])
        tokens = Text(text.buffer, edges[::2].copy(), edges[1::2].copy())
        firsts = rank(tokens.ends, text.starts + 1)
        counts = (rank(tokens.starts, text.ends) - firsts) * (text.sizes > 0)
        return cls(text, tokens, firsts, counts)

    def __len__(self) -> int:
        return len(self.firsts)

    def limited(self, splits: int) -> Parts:
        """Return what ``split`` gives with ``maxsplit=splits``."""
        return replace(self, counts=np.minimum(self.counts, splits + 1), rests=self.firsts + splits)

    def take(self, rows: Array) -> Parts:
        """Return the given rows."""
        rests = None if self.rests is None else self.rests.take(rows)
        firsts, counts = self.firsts.take(rows), self.counts.take(rows)
        return Parts(self.whole.take(rows), self.tokens, firsts, counts, rests)

    def lengths(self) -> Array:
        """Return ``len`` of each row."""
        return self.counts

    def slice(self, start: int | None, stop: int | None) -> Parts:
        """Return ``row[start:stop]``."""
        low, high = slice_bounds(self.counts, start, stop)
        return replace(self, firsts=self.firsts + low, counts=high - low)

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
