"""A column of strings, as spans of one buffer. Slicing and stripping copy no text."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from daskmr.columnar import Unsupported, require
from daskmr.columnar.buffer import PADDING, Alphabet, Array, Buffer, rank

#: ``LOW_BYTES[n]`` keeps the first ``n`` bytes of a little-endian word.
LOW_BYTES = np.array([(1 << 8 * n) - 1 for n in range(9)], np.uint64)

#: Loops that advance all rows by a byte or a word give up after this many rounds.
_MAX_ROUNDS = 256
#: Fewer rows than this are quicker to handle one by one.
_FEW_ROWS = 100


def encode(string: str) -> bytes:
    """Return ``string`` as UTF-8."""
    try:
        return string.encode()
    except UnicodeEncodeError:
        raise Unsupported("a lone surrogate") from None


def lines_of(data: bytes) -> list[str]:
    """Return the strings that each end with an LF in ``data``."""
    return data.decode().split("\n")[:-1]


def ramps(firsts: Array, counts: Array) -> Array:
    """Return ``range(first, first + count)`` for each row, end to end."""
    ends = counts.cumsum()
    steps: Array = (firsts - ends + counts).repeat(counts)
    steps += np.arange(len(steps))
    return steps


def slice_bounds(sizes: Array, start: int | None, stop: int | None) -> tuple[Array, Array]:
    """Return where ``[start:stop]`` begins and ends in sequences of these sizes."""

    def clamp(index: int) -> Array:
        return np.minimum(sizes, index) if index >= 0 else np.maximum(sizes + index, 0)

    low = clamp(start or 0)
    return low, sizes if stop is None else np.maximum(low, clamp(stop))


class Text:
    """Row ``i`` is ``buffer[starts[i]:ends[i]]``. Spans may overlap and come in any order."""

    #: If the rows are known to be ``distinct.take(codes)``, those two.
    coded: tuple[Text, Array] | None = None

    def __init__(self, buffer: Buffer, starts: Array, ends: Array, is_lines: bool = False) -> None:
        self.buffer = buffer
        self.starts = starts
        self.ends = ends
        #: Whether the rows are all the lines of the buffer, in order.
        self.is_lines = is_lines

    @classmethod
    def of(cls, strings: Sequence[str]) -> Text:
        """Pack Python strings."""
        buffer = Buffer(encode("".join(strings)))
        bounds = np.zeros(len(strings) + 1, np.intp)
        np.cumsum(np.fromiter(map(len, strings), np.intp, len(strings)), out=bounds[1:])
        if not buffer.ascii:
            bounds = buffer.char_starts.take(bounds)
        return cls(buffer, bounds[:-1], bounds[1:])

    @classmethod
    def lines(cls, data: bytes) -> Text:
        """Cut ``data`` at each LF. The last line needs none."""
        buffer = Buffer(data)
        require(buffer.ascii or buffer.text, "text that is not UTF-8")
        breaks = buffer.places(b"\n")
        starts = np.concatenate(([0], breaks + 1))
        if starts[-1] == buffer.size:
            return cls(buffer, starts[:-1], breaks, is_lines=True)
        return cls(buffer, starts, np.append(breaks, buffer.size), is_lines=True)

    @classmethod
    def stacked(cls, texts: Sequence[Text]) -> Text:
        """Return the rows of all ``texts``, one column after another."""
        buffers = list(dict.fromkeys(text.buffer for text in texts))
        shifts = dict(zip(buffers, np.cumsum([0, *(buffer.size for buffer in buffers)])))
        return cls(
            Buffer(b"".join(buffer.data for buffer in buffers)) if buffers[1:] else buffers[0],
            np.concatenate([text.starts + shifts[text.buffer] for text in texts]),
            np.concatenate([text.ends + shifts[text.buffer] for text in texts]),
        )

    @classmethod
    def joined(cls, texts: Sequence[Text]) -> Text:
        """Concatenate the strings of each row."""
        pieces = cls.stacked(texts)
        starts, sizes = (
            column.reshape(len(texts), -1).T.ravel() for column in (pieces.starts, pieces.sizes)
        )
        require(sizes.sum() < 1 << 24, "too much text to concatenate")
        data = pieces.buffer.bytes.take(ramps(starts, sizes)).tobytes()
        bounds = np.concatenate(([0], sizes.cumsum()[len(texts) - 1 :: len(texts)]))
        return cls(Buffer(data), bounds[:-1], bounds[1:])

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def sizes(self) -> Array:
        """The number of bytes in each row."""
        return self.ends - self.starts

    def take(self, rows: Array) -> Text:
        """Return the given rows."""
        return Text(self.buffer, self.starts.take(rows), self.ends.take(rows))

    def tolist(self) -> list[str]:
        """Return the rows as Python strings."""
        rows = lines_of(self.as_lines())
        return rows if len(rows) == len(self) else [row.decode() for row in self._slices()]

    def _slices(self) -> list[bytes]:
        data = self.buffer.data
        return [data[start:end] for start, end in zip(self.starts.tolist(), self.ends.tolist())]

    def as_lines(self) -> bytes:
        """Return the rows end to end, with an LF after each."""
        sizes, count = self.sizes, len(self)
        width, total = int(sizes.max(initial=0)) + 1, int(sizes.sum()) + count
        if count < _FEW_ROWS or width > PADDING or width * count > 8 * total:
            return b"\n".join([*self._slices(), b""])
        rows = self.buffer.windows(self.starts, width)
        rows[np.arange(0, len(rows), width) + sizes] = ord("\n")
        if len(rows) > total:
            rows = rows[
                (np.arange(width, dtype=np.uint8) <= sizes.astype(np.uint8)[:, None]).ravel()
            ]
        return rows.tobytes()

    def lengths(self) -> Array:
        """Return ``len`` of each row."""
        if self.buffer.ascii:
            return self.sizes
        numbers = self.buffer.char_numbers
        return (numbers.take(self.ends) - numbers.take(self.starts)).astype(np.int64)

    def slice(self, start: int | None, stop: int | None) -> Text:
        """Return ``row[start:stop]``."""
        low, high = slice_bounds(self.lengths(), start, stop)
        if self.buffer.ascii:
            return Text(self.buffer, self.starts + low, self.starts + high)
        first, places = self.buffer.char_numbers.take(self.starts), self.buffer.char_starts
        return Text(self.buffer, places.take(first + low), places.take(first + high))

    def item(self, index: int) -> Text:
        """Return ``row[index]``."""
        chars = self.slice(index, index + 1 or None)
        require((self.lengths() > (index if index >= 0 else ~index)).all(), "an index out of range")
        return chars

    def recased(self, method: str) -> Text:
        """Return ``row.lower()`` or ``row.upper()``."""
        return Text(self.buffer.recased(method), self.starts, self.ends, self.is_lines)

    def strip(self, chars: Alphabet, left: bool, right: bool) -> Text:
        """Drop ``chars`` from either end, or from both."""
        if not self.buffer.size:
            return self
        mask = self.buffer.mask(chars)
        starts = _skip(mask, self.starts, self.ends, 1) if left else self.starts
        ends = _skip(mask, self.ends - 1, starts - 1, -1) + 1 if right else self.ends
        return Text(self.buffer, starts, ends)

    def consists_of(self, chars: Alphabet) -> Array:
        """Say which rows have characters, and only those of ``chars``."""
        others = np.flatnonzero(~self.buffer.mask(chars))
        following = np.append(others, self.buffer.size).take(rank(others, self.starts))
        return (following >= self.ends) & (self.sizes > 0)

    def has_affix(self, affix: str, at_end: bool) -> Array:
        """Return ``row.startswith(affix)``, or ``row.endswith(affix)``."""
        needle = encode(affix)
        found: Array = self.sizes >= len(needle)
        places = self.ends - len(needle) if at_end else self.starts
        for offset in range(0, len(needle), 8):
            piece = needle[offset : offset + 8]
            words = self.buffer.words((places + offset).clip(0, self.buffer.size))
            found &= words & LOW_BYTES[len(piece)] == np.uint64(int.from_bytes(piece, "little"))
        return found

    def equals(self, string: str) -> Array:
        """Return ``row == string``."""
        return self.has_affix(string, False) & (self.sizes == len(encode(string)))  # type: ignore[no-any-return]

    def find(self, needle: bytes) -> Array:
        """Return the place in the buffer of each row's first ``needle``, or else of its end."""
        places = self.buffer.places(needle)
        found = np.append(places, self.buffer.size).take(rank(places, self.starts))
        return np.where(found + len(needle) <= self.ends, found, self.ends)

    def partition(self, separator: str) -> tuple[Text, Text, Text]:
        """Return ``row.partition(separator)``."""
        needle = encode(separator)
        cut = self.find(needle)
        rest = np.minimum(cut + len(needle), self.ends)
        bounds = self.starts, cut, rest, self.ends
        head, middle, tail = (Text(self.buffer, bounds[n], bounds[n + 1]) for n in range(3))
        return head, middle, tail

    def occurrences(self, needle: bytes) -> tuple[Array, Array, Array]:
        """Return the places of ``needle``, and how many precede each row's start and its end."""
        places = self.buffer.places(needle)
        low, high = rank(places, self.starts), rank(places, self.ends)
        if len(needle) > 1 and len(places):
            reach = np.concatenate(([0], places + len(needle)))
            require(
                (reach[:-1] <= places).all()
                and (reach.take(low) <= self.starts).all()
                and (reach.take(high) <= self.ends).all(),
                "separators that overlap",
            )
        return places, low, high

    def replace(self, old: str, new: str) -> Text:
        """Return ``row.replace(old, new)``."""
        needle, substitute = encode(old), encode(new)
        _, low, high = self.occurrences(needle)
        growth = len(substitute) - len(needle)
        buffer = Buffer(self.buffer.data.replace(needle, substitute))
        return Text(buffer, self.starts + growth * low, self.ends + growth * high)

    def compare(self, other: Text) -> Array:
        """Return -1, 0 or 1 for each row. UTF-8 bytes sort as their code points do."""
        signs: Array = np.sign(self.sizes - other.sizes)
        shared = np.minimum(self.sizes, other.sizes)
        rows = np.arange(len(self))
        for offset in range(0, 8 * _MAX_ROUNDS, 8):
            left = shared.take(rows) - offset
            keep = LOW_BYTES.take(left, mode="clip")
            mine, theirs = (
                (text.buffer.words(text.starts.take(rows) + offset) & keep).byteswap()
                for text in (self, other)
            )
            differ = mine != theirs
            signs[rows[differ]] = np.where(mine > theirs, 1, -1)[differ]
            rows = rows[~differ & (left > 8)]
            if not len(rows):
                return signs
        raise Unsupported("long strings to compare")


def _skip(mask: Array, places: Array, limits: Array, step: int) -> Array:
    """Move each place by ``step`` until it leaves ``mask`` or meets its limit."""
    rows = np.flatnonzero(mask.take(places, mode="clip") & (places != limits))
    places = places.copy()
    for _ in range(_MAX_ROUNDS):
        if not len(rows):
            return places
        moved = places.take(rows) + step
        places[rows] = moved
        rows = rows[mask.take(moved, mode="clip") & (moved != limits.take(rows))]
    raise Unsupported("a long run of characters to strip")
