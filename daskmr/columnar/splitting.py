"""Cutting strings into lists of strings, which are spans of the same buffer."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property, partial
from itertools import pairwise

import numpy as np

from daskmr.columnar import require
from daskmr.columnar.buffer import Array, alphabet, rank
from daskmr.columnar.columns import Lists, Tuples
from daskmr.columnar.text import Text, encode, offsets_of, ramps, slice_bounds


def split(text: Text, sep: str | None = None, maxsplit: int = -1) -> Parts:
    """Return ``row.split(sep, maxsplit)``."""
    if sep is None:
        return runs(text, str.isspace, inside=False).limited(maxsplit)
    require(needle := encode(sep), "an empty separator")
    if maxsplit == 1:
        return _in_two(text, text.find(needle), len(needle))
    places = text.buffer.places(needle)
    if len(needle) == 1 and (count := _in_each_row(text, places)):
        return _Table(text, places.reshape(-1, count)).limited(maxsplit)
    _, low, high = text.occurrences(needle)
    tokens = _tokens(text, places, len(needle))
    return Parts(text, tokens, lambda: (low, high - low + 1)).limited(maxsplit)


def _tokens(text: Text, places: Array, gap: int) -> Text:
    """Return the pieces of the whole buffer between the separators at ``places``."""
    starts = np.empty(len(places) + 1, np.intp)
    starts[0] = 0
    np.add(places, gap, out=starts[1:])
    return Text(text.buffer, starts, np.append(places, text.buffer.size))


def rsplit(text: Text, sep: str | None = None, maxsplit: int = -1) -> Parts:
    """Return ``row.rsplit(sep, maxsplit)``, if it cuts everywhere or only once."""
    if maxsplit < 0:
        return split(text, sep)
    require(maxsplit == 1 and (needle := encode(sep or "")), "an unusual split")
    return _in_two(text, text.find_last(needle), len(needle))


def partition(text: Text, separator: str) -> Tuples:
    """Return ``row.partition(separator)``."""
    cuts = text.find(needle := encode(separator))
    return _between(text, cuts, np.minimum(cuts + len(needle), text.ends))


def rpartition(text: Text, separator: str) -> Tuples:
    """Return ``row.rpartition(separator)``."""
    cuts = text.find_last(needle := encode(separator))
    is_found = cuts < text.ends
    cuts = np.where(is_found, cuts, text.starts)
    return _between(text, cuts, cuts + len(needle) * is_found)


def _between(text: Text, *cuts: Array) -> Tuples:
    spans = pairwise((text.starts, *cuts, text.ends))
    return Tuples(tuple(Text(text.buffer, *span) for span in spans))


def _in_each_row(text: Text, places: Array) -> int:
    """Return how many of ``places`` each row has in turn, if that is one number, or else 0."""
    stride, spare = divmod(len(places), len(text) or 1)
    if spare or not stride or not (text.starts[1:] >= text.ends[:-1]).all():
        return 0
    firsts, lasts = places[::stride], places[stride - 1 :: stride]
    return stride if (firsts >= text.starts).all() and (lasts < text.ends).all() else 0


def _in_two(text: Text, cuts: Array, gap: int) -> Parts:
    """Return the text before each cut and after its ``gap``. A cut at a row's end is none."""
    starts, ends = np.empty((2, 2 * len(text)), np.intp)
    starts[::2], starts[1::2] = text.starts, np.minimum(cuts + gap, text.ends)
    ends[::2], ends[1::2] = cuts, text.ends
    ranges = np.arange(0, len(starts), 2), 1 + (cuts < text.ends)
    return Parts(text, Text(text.buffer, starts, ends), lambda: ranges)


def runs(text: Text, test: Callable[[str], object], inside: bool = True) -> Parts:
    """Return each row's longest runs of characters that pass ``test``, or that fail it."""
    chars = alphabet(test)
    mask = text.buffer.mask(chars)
    changes = np.zeros(len(mask) + 1, bool)
    np.not_equal(mask[1:], mask[:-1], out=changes[1:-1])
    changes[:: len(mask) or 1] = len(mask) and mask[[0, -1]] == inside
    edges = np.flatnonzero(changes)
    tokens = Text(text.buffer, edges[::2].copy(), edges[1::2].copy())
    # If no run can cross the end of a line, then the lines have all the tokens between them.
    is_all = text.is_lines and chars.bytes[ord("\n")] != inside

    def ranges() -> tuple[Array, Array]:
        stops = rank(tokens.starts, text.ends)
        if is_all and len(text):
            firsts = np.concatenate(([0], stops[:-1]))
            return firsts, stops - firsts
        firsts = rank(tokens.ends, text.starts + 1)
        return firsts, (stops - firsts) * (text.sizes > 0)

    return Parts(text, tokens, ranges, is_all=is_all)


class Parts:
    """A column of lists of strings, such as ``split`` makes. No list is ever built.

    The whole buffer is cut into ``tokens`` once, and each row owns a range of them.
    ``ranges()`` gives each row's first token and its count. A row's outer tokens can reach beyond
    its string in ``whole``, so they are clipped to it. After a limited split, ``rests`` has the
    token of each row that takes in the rest of the string.
    """

    kind = list

    def __init__(
        self,
        whole: Text,
        tokens: Text,
        ranges: Callable[[], tuple[Array, Array]],
        rests: Array | None = None,
        is_all: bool = False,
    ) -> None:
        self.whole = whole
        self.tokens = tokens
        self.rests = rests
        self._ranges = cache(ranges)
        #: Whether the rows own all tokens, whole and in order, so a loop needs no ranges.
        self._is_all = is_all

    def __len__(self) -> int:
        return len(self.whole)

    def lengths(self) -> Array:
        """Return ``len`` of each row."""
        return self._ranges()[1]

    def tolist(self) -> list[list[str]]:
        """Return the rows as Python lists."""
        return Lists.of_lengths(self.flattened(), self.lengths()).tolist()

    def limited(self, splits: int) -> Parts:
        """Return what ``split`` gives with ``maxsplit=splits``."""
        if splits < 0:
            return self
        firsts, counts = self._ranges()
        ranges = firsts, np.minimum(counts, splits + 1)
        return Parts(self.whole, self.tokens, lambda: ranges, firsts + splits)

    def take(self, rows: Array) -> Parts:
        """Return the given rows."""
        rests = None if self.rests is None else self.rests.take(rows)
        firsts, counts = (array.take(rows) for array in self._ranges())
        return Parts(self.whole.take(rows), self.tokens, lambda: (firsts, counts), rests)

    def slice(self, part: slice) -> Parts:
        """Return ``row[part]``."""
        firsts, counts = self._ranges()
        low, high = slice_bounds(counts, part)
        return Parts(self.whole, self.tokens, lambda: (firsts + low, high - low), self.rests)

    def item(self, index: int | Array) -> Text:
        """Return ``row[index]``."""
        firsts, counts = self._ranges()
        chosen = firsts + offsets_of(counts, index)
        starts = np.maximum(self.tokens.starts.take(chosen), self.whole.starts)
        ends = np.minimum(self.tokens.ends.take(chosen), self.whole.ends)
        if self.rests is not None:
            ends = np.where(chosen == self.rests, self.whole.ends, ends)
        return Text(self.whole.buffer, starts, ends)

    def flattened(self) -> Text:
        """Return the items of all rows, in order."""
        if self._is_all:
            return self.tokens
        filled = self if self.lengths().all() else self.take(np.flatnonzero(self.lengths()))
        firsts, counts = filled._ranges()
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


class _Table(Parts):
    """Rows with one number of separators, of one byte. ``cuts`` has a row of their places."""

    def __init__(self, whole: Text, cuts: Array) -> None:
        self.whole, self.rests, self._is_all = whole, None, False
        self._cuts = cuts
        self._ranges = cache(partial(_table_ranges, *cuts.shape))

    @cached_property
    def tokens(self) -> Text:  # type: ignore[override]
        return _tokens(self.whole, self._cuts.ravel(), 1)

    def lengths(self) -> Array:
        return np.full(len(self), self._cuts.shape[1] + 1)

    def item(self, index: int | Array) -> Text:
        last = self._cuts.shape[1]
        if not isinstance(index, int) or not -last - 1 <= index <= last:
            return super().item(index)
        index %= last + 1
        starts = self._cuts[:, index - 1] + 1 if index else self.whole.starts
        ends = self._cuts[:, index].copy() if index < last else self.whole.ends
        return Text(self.whole.buffer, starts, ends)


def _table_ranges(rows: int, separators: int) -> tuple[Array, Array]:
    return np.arange(0, rows * separators, separators), np.full(rows, separators + 1)
