"""Columns of strings, as spans of one buffer. No slice copies text."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported, most_bytes, require_at_most, require_rows
from daskmr.columnar.columns.alphabets import all_but
from daskmr.columnar.columns.arrays import offsets_of, slice_bounds
from daskmr.columnar.columns.buffer import LOW_BYTES, PADDING, REACH, Array, Buffer, rank

#: Rows are compared a word at a time, and one by one after this many words.
_MAX_ROUNDS = 32
#: Fewer rows than this are quicker to handle one by one.
_FEW_ROWS = 100
#: Strings that come this often on average are best handled by their codes.
REPEATS = 16
#: Rows may share their text, as a line's words share the line, but Python's strings do not.
_MAX_COPIED_BYTES = 2**25
#: The size of a character in UTF-8, by its first byte.
_CHARACTER_SIZES = np.repeat([1, 2, 3, 4], [0xC0, 0x20, 0x10, 0x10])


def encode(string: str) -> bytes:
    """Return ``string`` as UTF-8."""
    try:
        return string.encode()
    except UnicodeEncodeError:
        raise Unsupported("a lone surrogate") from None


def require_bytes(size: int) -> None:
    """Raise ``TooLarge`` unless there is room to make ``size`` bytes of text."""
    require_at_most(size, most_bytes(_MAX_COPIED_BYTES), "too much text to copy")


def lines_of(data: bytes) -> list[str]:
    """Return the strings that each end with an LF in ``data``."""
    lines = data.decode().split("\n")
    lines.pop()
    return lines


class Text:
    """Row ``i`` is ``buffer[starts[i]:ends[i]]``. Spans may overlap and come in any order."""

    kind = str

    def __init__(self, buffer: Buffer, starts: Array, ends: Array, is_lines: bool = False) -> None:
        self.buffer = buffer
        self.starts = starts
        self.ends = ends
        #: Whether the rows are all the lines of the buffer, in order.
        self.is_lines = is_lines

    @classmethod
    def up_to(cls, buffer: Buffer, ends: Array, gap: int = 1, is_lines: bool = False) -> Text:
        """Return the strings that reach to ``ends``. Each starts ``gap`` bytes after the last."""
        starts = np.empty_like(ends)
        starts[:1] = 0
        np.add(ends[:-1], gap, out=starts[1:])
        return cls(buffer, starts, ends, is_lines)

    @classmethod
    def of(cls, strings: Sequence[str]) -> Text:
        """Pack Python strings."""
        buffer = Buffer(encode("\n".join(strings)) + b"\n")
        ends = np.flatnonzero(buffer.bytes == ord("\n"))
        if len(ends) != len(strings):  # Some string has an LF of its own.
            ends = (np.fromiter(map(len, strings), np.intp, len(strings)) + 1).cumsum() - 1
            ends = ends if buffer.ascii else buffer.char_places(ends)
        return cls.up_to(buffer, ends)

    @classmethod
    def lines(cls, data: bytes) -> Text:
        """Cut ``data`` at each LF. The last line needs none."""
        buffer = Buffer(data).checked()
        ends = buffer.places(b"\n")
        if data and not data.endswith(b"\n"):
            ends = np.append(ends, buffer.size)
        return cls.up_to(buffer, ends, is_lines=True)

    @classmethod
    def delimited(cls, data: bytes, delimiter: bytes) -> Text:
        """Return the strings of ``data.split(delimiter)``, without an empty last one."""
        buffer, gap = Buffer(data).checked(), len(delimiter)
        ends = np.append(buffer.places(delimiter), buffer.size)
        if (np.diff(ends) < gap).any():  # Some overlap, so not all of them count.
            ends = (np.fromiter(map(len, data.split(delimiter)), np.intp) + gap).cumsum() - gap
        text = cls.up_to(buffer, ends, gap)
        return text if text.starts[-1] < buffer.size else cls(buffer, text.starts[:-1], ends[:-1])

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
    def of_lines(cls, data: bytes, sizes: Array) -> Text:
        """Return the strings of these ``sizes``, each of which is followed by an LF in ``data``."""
        ends = np.cumsum(sizes, dtype=np.intp) + np.arange(len(sizes))
        return cls(Buffer(data), ends - sizes, ends)

    @classmethod
    def of_width(cls, data: bytes, sizes: Array) -> Text:
        """Return the strings of these ``sizes``, each of which starts an equal part of ``data``."""
        starts = np.arange(0, len(data), len(data) // len(sizes))
        return cls(Buffer(data), starts, starts + sizes)

    def _packing(self) -> tuple[Callable[[bytes, Array], Text], bytes]:
        """Return a copy of the rows in order, and what makes a column of that and their sizes."""
        width, count = int(self.sizes.max(initial=0)), len(self)
        # Strings of about one size are quickest to copy with whatever follows the shorter ones.
        is_even = 0 < width <= PADDING and 2 * width * count <= 3 * (self.sizes.sum() + count)
        if is_even:
            # Those of just one size also get an LF each, and then become strings with no copy.
            has_breaks = int(self.sizes.min()) == width < PADDING
            rows = self.buffer.windows(self.starts, width + has_breaks).reshape(count, -1)
            rows[:, width:] = ord("\n")
            if (data := rows.tobytes()).isascii():
                return Text.of_width, data
        return Text.of_lines, self.as_lines()

    def packed(self) -> Text:
        """Return the rows in a buffer of their own, in which they lie in order."""
        make, data = self._packing()
        return make(data, self.sizes)

    def __reduce__(self) -> tuple[Any, ...]:
        narrowest = np.min_scalar_type(self.sizes.max(initial=0))
        make, data = self._packing()
        return make, (data, self.sizes.astype(narrowest if narrowest.itemsize < 8 else np.intp))

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def sizes(self) -> Array:
        """The number of bytes in each row."""
        return self.ends - self.starts

    @cached_property
    def size_bound(self) -> int:
        """At least the number of bytes in all the rows, and near it."""
        return int(self.sizes.sum())

    def take(self, rows: Array) -> Text:
        """Return the given rows."""
        return Text(self.buffer, self.starts.take(rows), self.ends.take(rows))

    def decoded(self, codes: Array) -> Text:
        """Return ``take(codes)``, in a form that remembers which rows are alike."""
        return CodedText(self, codes)

    def tolist(self) -> list[str]:
        """Return the rows as Python strings."""
        require_at_most(self.sizes.sum(), most_bytes(), "too much text to copy")
        rows = lines_of(self.as_lines())
        return rows if len(rows) == len(self) else [row.decode() for row in self._slices()]

    def patched(self, rows: Array, strings: Text | Sequence[str]) -> Text:
        """Return this column with ``strings`` in the given rows."""
        if not len(rows):
            return self
        patch = strings if isinstance(strings, Text) else Text.of(strings)
        order = np.arange(len(self))
        order[rows] = np.arange(len(self), len(self) + len(rows))
        return Text.stacked([self, patch]).take(order)

    def changed(self, rows: Array, change: Callable[[str], str], rest: Text | None = None) -> Text:
        """Have Python ``change`` some rows. The others stay as they are, or come from ``rest``."""
        strings = list(map(change, self.take(rows).tolist()))
        return (self if rest is None else rest).patched(rows, strings)

    def holds(self, places: Array) -> Array:
        """Say which rows cover any of ``places``, which ascend."""
        if not len(places):
            return np.zeros(len(self), bool)
        return np.not_equal(rank(places, self.starts), rank(places, self.ends))

    def apart(self) -> Text:
        """Return the rows as the lines of a buffer, in order. A row may have an LF of its own."""
        if self.is_lines and (self.ends[-1:] < self.buffer.size).all():
            return self
        self.require_copyable()
        return Text.of_lines(self.as_lines(), self.sizes)

    def dense(self) -> Text:
        """Copy out rows that are a small part of their buffer, which is about to be scanned."""
        return self.apart() if self.is_sparse else self

    @cached_property
    def is_sparse(self) -> bool:
        """Whether it is quicker to copy the rows and scan those, than to scan their buffer."""
        return not self.is_lines and 3 * (self.sizes.sum() + 4 * len(self)) < self.buffer.size

    def sample(self, size: int = REACH) -> bytes:
        """Return the first bytes of a row, from which to guess at the others."""
        start, end = self.starts[len(self) // 2], self.ends[len(self) // 2]
        return self.buffer.data[start : min(end, start + size)]

    def reach(self) -> int:
        """Return the size of the longest row, or ``REACH`` if that is less."""
        return min(int(self.sizes.max(initial=0)), REACH)

    def without(self, unwanted: Array) -> Text:
        """Return the rows without the bytes of the buffer that are in the mask ``unwanted``."""
        places = np.flatnonzero(unwanted)
        if not len(places):
            return self
        starts, ends = (bounds - rank(places, bounds) for bounds in (self.starts, self.ends))
        is_lines = self.is_lines and not unwanted.take(self.ends, mode="clip").any()
        return Text(Buffer(self.buffer.bytes[~unwanted].tobytes()), starts, ends, is_lines)

    def require_copyable(self) -> None:
        """Raise ``Unsupported`` if a separate copy of each row would take too much memory."""
        require_bytes(self.sizes.sum())

    def _slices(self) -> list[bytes]:
        data = self.buffer.data
        return [data[start:end] for start, end in zip(self.starts.tolist(), self.ends.tolist())]

    def as_lines(self) -> bytes:
        """Return the rows end to end, with an LF after each."""
        if len(self) < _FEW_ROWS:
            return b"\n".join([*self._slices(), b""])
        ends = (self.sizes + 1).cumsum()
        first, last = int(self.starts[0]), int(self.ends[-1])
        if first + ends[-1] == last + 1 <= self.buffer.size and self._are_lines():
            return self.buffer.data[first : last + 1]
        data = self.buffer.gathered(self.starts, self.sizes, ends - 1 - self.sizes, int(ends[-1]))
        data[ends - 1] = ord("\n")
        return data.tobytes()

    def _are_lines(self) -> bool:
        """Tell whether the rows lie in order, with just an LF after each."""
        are_next = self.starts[1:] == self.ends[:-1] + 1
        return bool(are_next.all() and (self.buffer.bytes.take(self.ends) == ord("\n")).all())

    def lengths(self) -> Array:
        """Return ``len`` of each row."""
        return self.sizes if self.buffer.ascii else self._lengths

    @cached_property
    def _lengths(self) -> Array:
        buffer, width = self.buffer, int(self.sizes.max(initial=1))
        is_small = width <= PADDING and 4 * width * len(self) < buffer.size
        if is_small and buffer.windows(self.starts, width).max(initial=0) < 128:
            return self.sizes
        if width <= REACH:
            return self.sizes - buffer.continuations_in(self.starts, self.sizes)
        return buffer.char_numbers(self.ends) - buffer.char_numbers(self.starts)

    @cached_property
    def wide_rows(self) -> Array:
        """The rows that are not ASCII."""
        return np.arange(0) if self.buffer.ascii else np.flatnonzero(self._lengths != self.sizes)

    def slice(self, part: slice) -> Text:
        """Return ``row[part]``."""
        return self.characters(*slice_bounds(self.lengths(), part))

    def item(self, index: int | Array) -> Text:
        """Return ``row[index]``."""
        if isinstance(index, int) and index == 0 and not self.buffer.ascii:
            # A character's first byte tells its size, so no row's characters need to be counted.
            require_rows(self.sizes > 0, "an index out of range")
            sizes = _CHARACTER_SIZES.take(self.buffer.padded.take(self.starts))
            return Text(self.buffer, self.starts, self.starts + sizes)
        offsets = offsets_of(self.lengths(), index)
        return self.characters(offsets, offsets + 1)

    def characters(self, low: Any, high: Any) -> Text:
        """Return ``row[low:high]``, for bounds that are within each row."""
        starts, ends, rows = self.starts + low, self.starts + high, self.wide_rows
        if len(rows):
            firsts = self.buffer.char_numbers(origins := self.starts.take(rows))
            for bounds in starts, ends:
                bounds[rows] = self.buffer.char_places(firsts + (bounds.take(rows) - origins))
        return Text(self.buffer, starts, ends)

    def has_affix(self, affix: str | tuple[str, ...], at_end: bool) -> Array:
        """Return ``row.startswith(affix)``, or ``row.endswith(affix)``."""
        if isinstance(affix, tuple):
            return reduce(np.logical_or, (self.has_affix(one, at_end) for one in affix))
        needle = encode(affix)
        places = np.maximum(self.ends - len(needle), 0) if at_end else self.starts
        found: Array = self.buffer.has_at(places, needle) & (self.sizes >= len(needle))
        return found

    def equals(self, wanted: bytes) -> Array:
        """Say which rows are ``wanted``. If few have its size, only those are read."""
        found: Array = self.sizes == len(wanted)
        if 3 * np.count_nonzero(found) > len(self):
            return found & self.buffer.has_at(self.starts, wanted)
        rows = np.flatnonzero(found)
        found[rows] = self.buffer.has_at(self.starts.take(rows), wanted)
        return found

    def contains(self, needle: str) -> Array:
        """Return ``needle in row``."""
        return self.find(encode(needle)) < self.ends

    def find(self, needle: bytes) -> Array:
        """Return the place in the buffer of each row's first ``needle``, or else of its end."""
        one = self.sample(2 * REACH) if len(self) else b""
        if len(needle) == 1 and len(self) and (needle in one or not one[32:]):
            reach = self.reach() if needle not in one[:8] or self.reach() <= 32 else 32
            return self.buffer.run_ends(all_but(needle.decode()), self.starts, self.ends, reach)
        if self.is_sparse and not self.buffer.has_found(needle):
            return self._found_apart(Text.find, needle)
        places = self.buffer.places(needle)
        found = np.append(places, self.buffer.size).take(rank(places, self.starts))
        return np.where(found + len(needle) <= self.ends, found, self.ends)

    def _found_apart(self, find: Callable[[Text, bytes], Array], needle: bytes) -> Array:
        rows = self.apart()
        places: Array = find(rows, needle) - rows.starts + self.starts
        return places

    def occurrences(self, needle: bytes) -> tuple[Array, Array, Array]:
        """Return the places of ``needle``, and how many precede each row's start and its end."""
        places = self.buffer.places(needle)
        high = rank(places, self.ends)
        is_all = self.is_lines and len(self) and b"\n" not in needle
        low = np.concatenate(([0], high[:-1])) if is_all else rank(places, self.starts)
        if len(needle) > 1 and len(places):
            # No occurrence may reach into the next one, or across either end of a row.
            reach = np.concatenate(([0], places + len(needle)))
            are_apart = (reach.take(low) <= self.starts) & (reach.take(high) <= self.ends)
            are_apart &= ~self.holds(places[reach[:-1] > places])
            require_rows(are_apart, "separators that overlap")
        return places, low, high

    def replace(self, old: str, new: str) -> Text:
        """Return ``row.replace(old, new)``."""
        if self.is_sparse:
            return self.apart().replace(old, new)
        needle, substitute = encode(old), encode(new)
        if len(needle) == len(substitute) == 1 and "\n" not in old + new:
            data = self.buffer.data
            buffer = Buffer(data.replace(needle, substitute)) if needle in data else self.buffer
            return Text(buffer, self.starts, self.ends, self.is_lines)
        if not len(self.buffer.places(needle)):
            return self
        if len(needle) > 1 and (np.diff(self.buffer.places(needle)) < len(needle)).any():
            self.require_copyable()
            return Text.of([row.replace(old, new) for row in self.tolist()])
        places, low, high = self.occurrences(needle)
        growth = len(substitute) - len(needle)
        require_at_most(growth * len(places), most_bytes(), "too much text to copy")
        buffer = Buffer(self.buffer.data.replace(needle, substitute))
        is_lines = self.is_lines and "\n" not in old + new
        return Text(buffer, self.starts + growth * low, self.ends + growth * high, is_lines)

    def find_last(self, needle: bytes) -> Array:
        """Return the place in the buffer of each row's last ``needle``, or else of its end."""
        if self.is_sparse:
            return self._found_apart(Text.find_last, needle)
        places = self.buffer.places(needle)
        found = np.append(places, -1).take(rank(places, self.ends - len(needle) + 1) - 1)
        return np.where(found >= self.starts, found, self.ends)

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
        pairs = zip(self.take(rows)._slices(), other.take(rows)._slices())
        signs[rows] = [(left > right) - (left < right) for left, right in pairs]
        return signs


class CodedText(Text):
    """The rows ``distinct.take(codes)``. Spans are found on demand: a key needs just its code."""

    def __init__(self, distinct: Text, codes: Array) -> None:
        self.buffer, self.is_lines = distinct.buffer, False
        self.distinct, self.codes = distinct, codes

    def __len__(self) -> int:
        return len(self.codes)

    def __getattr__(self, name: str) -> Any:
        if name not in ("starts", "ends"):
            raise AttributeError(name)
        setattr(self, name, places := getattr(self.distinct, name).take(self.codes))
        return places

    @cached_property
    def code_counts(self) -> Array:
        """How many rows have each code."""
        return np.bincount(self.codes, minlength=len(self.distinct))

    @cached_property
    def size_bound(self) -> int:
        """The sum of the sizes or, if all are small, a bound on it that needs no counting."""
        longest = int(self.distinct.sizes.max(initial=0))
        return longest * len(self) if longest < 32 else int(self.code_counts @ self.distinct.sizes)

    def equals(self, wanted: bytes) -> Array:
        return self.distinct.equals(wanted).take(self.codes)

    def take(self, rows: Array) -> Text:
        codes = self.codes.take(rows)
        is_repetitive = len(rows) > REPEATS * len(self.distinct)
        return CodedText(self.distinct, codes) if is_repetitive else self.distinct.take(codes)
