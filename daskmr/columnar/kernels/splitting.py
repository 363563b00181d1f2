"""Cutting strings into lists of strings, which are spans of the same buffer."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property
from itertools import chain, pairwise

import numpy as np

from daskmr.columnar import only_if, require, require_at_most
from daskmr.columnar.columns import Lists, Tuples, equals
from daskmr.columnar.columns.alphabets import all_but, alphabet
from daskmr.columnar.columns.arrays import changes, offsets_of, ramps, slice_bounds
from daskmr.columnar.columns.buffer import REACH, Array, bit_counts, low_ones, rank
from daskmr.columnar.columns.text import Text, encode

#: Rows may share their tokens, as the turns of a loop do. No more copies than this are made.
_MAX_COPIES = 2**23
#: Where ``str.splitlines`` cuts, besides at LF. The last three are not ASCII.
_OTHER_BREAKS = "\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"


def split(text: Text, sep: str | None = None, maxsplit: int = -1) -> TokenLists | Heads:
    """Return ``row.split(sep, maxsplit)``."""
    require(sep != "", "an empty separator")
    if sep and maxsplit == 1:
        return _in_two(text, text.find(encode(sep)), len(encode(sep)))
    # Short rows that fill their buffer are quicker to cut all at once.
    size = text.buffer.size
    are_short = size < REACH * len(text) and (text.is_lines or 2 * text.sizes.sum() > size)
    if len(text) and not are_short and len(encode(sep or " ")) == 1:
        return Heads(text, sep, maxsplit)
    return _split_all(text.dense(), sep, maxsplit)


def _split_all(text: Text, sep: str | None, maxsplit: int) -> TokenLists:
    if sep is None:
        return (_single_spaced(text) or _runs(text, str.isspace, inside=False)).limited(maxsplit)
    places = text.buffer.places(needle := encode(sep))
    if len(needle) == 1 and (count := _in_each_row(text, places)):
        return _Table(text, places.reshape(-1, count)).limited(maxsplit)
    _, low, high = text.occurrences(needle)
    tokens = _tokens(text, places, len(needle))
    return TokenLists(text, tokens, lambda: (low, high - low + 1)).limited(maxsplit)


def _single_spaced(lines: Text) -> TokenLists | None:
    """Return ``row.split()`` of whole lines, if each word is followed by one byte of space."""
    if not lines.is_lines or not len(lines) or lines.ends[-1] == lines.buffer.size:
        return None
    spaces = lines.buffer.mask(alphabet(str.isspace))
    if spaces[0] or (spaces[1:] & spaces[:-1]).any():
        return None
    ends = np.flatnonzero(spaces)
    count, spare = divmod(len(ends), len(lines))
    if count > 1 and not spare and (ends[count - 1 :: count] == lines.ends).all():
        return _Table(lines, ends.reshape(-1, count)[:, :-1])
    return _owning_all(lines, Text.up_to(lines.buffer, ends))


def _owning_all(lines: Text, tokens: Text) -> TokenLists:
    """Return the ``tokens`` of each line, given that the lines have all of them between them."""

    def ranges() -> tuple[Array, Array]:
        stops = rank(tokens.starts, lines.ends)
        counts = np.diff(stops, prepend=0)
        return stops - counts, counts

    return TokenLists(lines, tokens, ranges, is_all=True)


def _tokens(text: Text, places: Array, gap: int) -> Text:
    """Return the pieces of the whole buffer between the separators at ``places``."""
    return Text.up_to(text.buffer, np.append(places, text.buffer.size), gap)


def rsplit(text: Text, sep: str | None = None, maxsplit: int = -1) -> TokenLists | Heads:
    """Return ``row.rsplit(sep, maxsplit)``."""
    require(sep != "", "an empty separator")
    if maxsplit < 0:
        return split(text, sep)
    if sep and maxsplit == 1:
        return _in_two(text, text.find_last(encode(sep)), len(encode(sep)))
    return _split_all(text.dense(), sep, -1).limited(maxsplit, from_end=True)


def splitlines(text: Text) -> TokenLists | Lists:
    """Return ``row.splitlines()``."""
    text = text.dense()
    breaks = _OTHER_BREAKS[:-3] if text.buffer.ascii else _OTHER_BREAKS
    if any(encode(char) in text.buffer.data for char in breaks):
        text.require_copyable()
        rows = list(map(str.splitlines, text.tolist()))
        lengths = np.fromiter(map(len, rows), np.intp, len(rows))
        return Lists.of_lengths(Text.of([*chain.from_iterable(rows)]), lengths)
    places, low, high = text.occurrences(b"\n")
    counts = high - low + ((text.sizes > 0) & ~text.has_affix("\n", at_end=True))
    return TokenLists(text, _tokens(text, places, 1), lambda: (low, counts))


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
    if spare or not stride or not (text.is_lines or (text.starts[1:] >= text.ends[:-1]).all()):
        return 0
    firsts, lasts = places[::stride], places[stride - 1 :: stride]
    return stride if (firsts >= text.starts).all() and (lasts < text.ends).all() else 0


def runs(text: Text, test: Callable[[str], object]) -> TokenLists:
    """Return each row's longest runs of characters that pass ``test``."""
    return _runs(text, test, inside=True)


def _runs(text: Text, test: Callable[[str], object], inside: bool) -> TokenLists:
    chars = alphabet(test)
    tokens = Text(text.buffer, *text.buffer.edges(chars, inside))
    if text.is_lines and chars.bytes[ord("\n")] != inside:  # No run crosses the end of a line.
        return _owning_all(text, tokens)

    def ranges() -> tuple[Array, Array]:
        firsts, stops = rank(tokens.ends, text.starts + 1), rank(tokens.starts, text.ends)
        return firsts, (stops - firsts) * (text.sizes > 0)

    return TokenLists(text, tokens, ranges)


class TokenLists:
    """A column of lists of strings, such as ``split`` makes. No list is ever built.

    The whole buffer is cut into ``tokens`` once, and each row owns a range of them.
    ``ranges()`` gives each row's first token and its count. A row's outer tokens can reach beyond
    its string in ``whole``, so they are clipped to it. After a limited split, ``rests`` has the
    token of each row that takes in the rest of the string, or with ``from_end`` its beginning.
    """

    kind = list
    from_end = False

    def __init__(
        self,
        whole: Text,
        tokens: Text,
        ranges: Callable[[], tuple[Array, Array]],
        rests: Array | None = None,
        from_end: bool = False,
        is_all: bool = False,
    ) -> None:
        self.from_end = from_end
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

    def changes(self) -> Array:
        """Say which rows may differ from the one before."""
        firsts, counts = self._ranges()
        rests = () if self.rests is None else (self.rests,)
        return changes(firsts, counts, self.whole.starts, self.whole.ends, *rests)

    def limited(self, splits: int, from_end: bool = False) -> TokenLists:
        """Return what ``split`` gives with ``maxsplit=splits``, or else ``rsplit``."""
        if splits < 0:
            return self
        firsts, counts = self._ranges()
        rests = firsts + counts - 1 - splits if from_end else firsts + splits
        ranges = np.maximum(firsts, rests) if from_end else firsts, np.minimum(counts, splits + 1)
        return TokenLists(self.whole, self.tokens, lambda: ranges, rests, from_end)

    def take(self, rows: Array) -> TokenLists:
        """Return the given rows."""
        rests = None if self.rests is None else self.rests.take(rows)
        firsts, counts = (array.take(rows) for array in self._ranges())
        return TokenLists(
            self.whole.take(rows), self.tokens, lambda: (firsts, counts), rests, self.from_end
        )

    def slice(self, part: slice) -> TokenLists:
        """Return ``row[part]``."""
        firsts, counts = self._ranges()
        low, high = slice_bounds(counts, part)
        return TokenLists(
            self.whole, self.tokens, lambda: (firsts + low, high - low), self.rests, self.from_end
        )

    def item(self, index: int | Array) -> Text:
        """Return ``row[index]``."""
        firsts, counts = self._ranges()
        chosen = firsts + offsets_of(counts, index)
        starts = np.maximum(self.tokens.starts.take(chosen), self.whole.starts)
        ends = np.minimum(self.tokens.ends.take(chosen), self.whole.ends)
        if self.rests is not None and self.from_end:
            starts = np.where(chosen == self.rests, self.whole.starts, starts)
        elif self.rests is not None:
            ends = np.where(chosen == self.rests, self.whole.ends, ends)
        return Text(self.whole.buffer, starts, ends)

    def position(self, word: str) -> Array:
        """Return ``row.index(word)``, or -1, with no copy of the items."""
        (firsts, counts), tokens = self._ranges(), self.tokens
        places = np.flatnonzero(tokens.equals(encode(word)))
        if self._is_all:
            found = np.append(places, len(tokens)).take(rank(places, firsts)) - firsts
            return np.where(found < counts, found, -1)
        # A row's outer tokens can differ from its items, so those are compared by themselves.
        found = np.append(places, len(tokens)).take(rank(places, firsts + 1)) - firsts
        found[found >= counts - 1] = -1
        filled = self if counts.all() else self.take(np.flatnonzero(counts))
        is_first, is_last = np.zeros((2, len(self)), bool)
        is_first[counts > 0], is_last[counts > 0] = (equals(filled.item(n), word) for n in (0, -1))
        return np.where(is_first, 0, np.where(is_last & (found < 0), counts - 1, found))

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
            most = max(len(self.tokens), _MAX_COPIES)
            require_at_most(counts.sum(), most, "too many items to copy")
            items = self.tokens.take(ramps(firsts, counts))
            starts, ends = items.starts, items.ends
        # Only a row's outer tokens can differ from its items.
        whole, heads, tails = filled.whole, stops - counts, stops - 1
        if self.rests is None:
            starts[heads] = np.maximum(starts.take(heads), whole.starts)
            ends[tails] = np.minimum(ends.take(tails), whole.ends)
        else:
            starts[heads], ends[tails] = filled.item(0).starts, filled.item(-1).ends
        return Text(self.whole.buffer, starts, ends)


class _Table(TokenLists):
    """Rows with one number of separators, of ``gap`` bytes. ``cuts`` has a row of their places."""

    def __init__(self, whole: Text, cuts: Array, gap: int = 1) -> None:
        self.whole, self.rests, self._is_all = whole, None, True
        self._cuts, self._gap = cuts, gap
        rows, count = len(cuts), cuts.shape[1] + 1
        self._ranges = cache(lambda: (np.arange(0, rows * count, count), np.full(rows, count)))

    @cached_property
    def tokens(self) -> Text:  # type: ignore[override]
        starts, ends = np.empty((2, len(self), self._cuts.shape[1] + 1), np.intp)
        starts[:, 0], ends[:, :-1], ends[:, -1] = self.whole.starts, self._cuts, self.whole.ends
        np.add(self._cuts, self._gap, out=starts[:, 1:])
        return Text(self.whole.buffer, starts.ravel(), ends.ravel())

    def lengths(self) -> Array:
        return np.full(len(self), self._cuts.shape[1] + 1)

    def take(self, rows: Array) -> TokenLists:
        if len(rows) > len(self):  # The turns of a loop share their row's tokens.
            return super().take(rows)
        return _Table(self.whole.take(rows), self._cuts[rows], self._gap)

    def item(self, index: int | Array) -> Text:
        last = self._cuts.shape[1]
        if not isinstance(index, int) or not -last - 1 <= index <= last:
            return super().item(index)
        index %= last + 1
        starts = self._cuts[:, index - 1] + self._gap if index else self.whole.starts
        ends = self._cuts[:, index].copy() if index < last else self.whole.ends
        return Text(self.whole.buffer, starts, ends)


def _in_two(text: Text, cuts: Array, gap: int) -> TokenLists:
    """Return the text before each cut and after its ``gap``. A cut at a row's end is none."""
    table, are_cut = _Table(text, cuts[:, None], gap), cuts < text.ends
    if are_cut.all():
        return table
    return TokenLists(text, table.tokens, lambda: (np.arange(0, 2 * len(text), 2), 1 + are_cut))


class Heads:
    """What ``split`` gives, with the rows cut only as far as is asked.

    The separators among a row's first bytes are the bits of one word. That shows its first items,
    and all those of a short row. Anything else is asked of the ``TokenLists`` of the whole rows.
    """

    kind = list

    def __init__(self, whole: Text, sep: str | None, maxsplit: int, most: int = 0) -> None:
        self.whole = whole
        self._sep, self._maxsplit = sep, maxsplit
        #: Unless this is 0, the rows are ``row[:most]``.
        self._most = most
        self._lists: TokenLists | None = None

    def __len__(self) -> int:
        return len(self.whole)

    def _all(self) -> TokenLists:
        if self._lists is None:
            self._lists = self._split(self.whole)
        return self._lists

    def _is_in_reach(self, index: int) -> bool:
        """Guess whether the bits show an item of most rows, or with -1 all of them."""
        if self._lists is not None or not len(self):
            return False
        sample = self.whole.sample()
        items = len(sample.split(self._sep.encode() if self._sep else None))
        return len(sample) < REACH or 0 <= index < items - 1 or 0 <= self._maxsplit < items

    @cached_property
    def _bits(self) -> tuple[Array, Array, Array]:
        """Where each row's items start, and where they end. And which rows go on beyond that."""
        whole, sep = self.whole, self._sep
        chars = all_but(sep) if sep else alphabet(str.isspace)
        words, reach = whole.buffer.bits(chars, whole.starts, whole.reach())
        are_long, last = whole.sizes > reach, 1 << np.minimum(whole.sizes, reach)
        marks = ~words & last - 1
        starts, ends = (marks << 1 | 1, marks | last) if sep else _edges(marks)
        return starts, ends & ~(last * are_long) if are_long.any() else ends, are_long

    def lengths(self) -> Array:
        """Return ``len`` of each row."""
        return self._lengths

    @cached_property
    def _lengths(self) -> Array:
        if not self._is_in_reach(-1):
            return self._all().lengths()
        starts, _, are_long = self._bits
        counts = bit_counts(starts).astype(np.int64)
        if self._maxsplit >= 0:
            are_long = are_long & (counts <= self._maxsplit)
            counts = np.minimum(counts, min(self._maxsplit + 1, self._most or REACH + 1))
        if len(rows := np.flatnonzero(are_long)):
            counts[rows] = self._split(self.whole.take(rows)).lengths()
        return counts

    def _split(self, text: Text) -> TokenLists:
        parts = _split_all(text.dense(), self._sep, self._maxsplit)
        return parts.slice(slice(self._most)) if self._most else parts

    def item(self, index: int | Array) -> Text:
        """Return ``row[index]``."""
        if not isinstance(index, int) or not self._is_in_reach(index):
            return self._all().item(index)
        whole, (starts, ends, are_long) = self.whole, self._bits
        offsets = offsets_of(self.lengths(), index) if index < 0 else index
        require(
            not (0 <= self._maxsplit < index or 0 < self._most <= index), "an index out of range"
        )
        for passed in range(min(int(np.max(offsets)), REACH + 1)):
            step = passed < offsets
            starts, ends = starts & starts - step, ends & ends - step
        found = Text(
            whole.buffer, whole.starts + low_ones(starts - 1), whole.starts + low_ones(ends - 1)
        )
        are_found = ends != 0
        if np.any(is_rest := offsets == self._maxsplit):
            found.ends = np.where(is_rest, whole.ends, found.ends)
            are_found = np.where(is_rest, starts != 0, are_found)
        if len(rows := np.flatnonzero(are_long > are_found)):
            parts = self._split(whole.take(rows))
            kept = np.flatnonzero(parts.lengths() > max(index, ~index))
            rows, parts = rows.take(kept), parts.take(kept)
            items, shifts = parts.item(index), whole.starts.take(rows) - parts.whole.starts
            found.starts[rows], found.ends[rows] = items.starts + shifts, items.ends + shifts
            are_found[rows] = True
        return only_if(are_found, "an index out of range", found)  # type: ignore[no-any-return]

    def take(self, rows: Array) -> TokenLists | Heads:
        """Return the given rows."""
        if self._lists is not None or len(rows) > len(self):
            return self._all().take(rows)
        return Heads(self.whole.take(rows), self._sep, self._maxsplit, self._most)

    def slice(self, part: slice) -> TokenLists | Heads:
        """Return ``row[part]``."""
        if part.start or self._most or self._lists is not None or (part.stop or 0) < 1:
            return self._all().slice(part)
        splits = part.stop if self._maxsplit < 0 else min(part.stop, self._maxsplit)
        return Heads(self.whole, self._sep, splits, part.stop)

    def position(self, word: str) -> Array:
        """Return ``row.index(word)``, or -1."""
        return self._all().position(word)

    def flattened(self) -> Text:
        """Return the items of all rows, in order."""
        return self._all().flattened()

    def tolist(self) -> list[list[str]]:
        """Return the rows as Python lists."""
        return self._all().tolist()


def _edges(words: Array) -> tuple[Array, Array]:
    """Return the first bit of each run of set bits, and the bit after its last."""
    before = words << 1
    return words & ~before, before & ~words
