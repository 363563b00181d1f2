"""Numbering the distinct keys of a task, a column at a time.

Every key is spelled as up to 32 words of 64 bits, and each spelling has an open hash
table that is probed for all rows at once. The words themselves are compared, so a collision of
hashes costs time and nothing else. A table lasts for many batches, which Arrow's do not: its
kernels would hash every batch's distinct keys again to merge them.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cache, reduce
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported, most_bytes, require, require_at_most
from daskmr.columnar.columns import (
    Coded,
    Column,
    Mixed,
    Moments,
    Nones,
    Nullable,
    Tuples,
    sliced,
    type_of,
    variants,
)
from daskmr.columnar.columns.arrays import distinct
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.text import CodedText, Text

_WIDTHS = (1, 2, 4, 8, 16, 32)
_MIXERS = np.array([pow(0x9E3779B97F4A7C15, n + 1, 2**64) for n in range(64)], np.uint64)
_SLOTS_PER_KEY = 4
_MAX_PROBES = 200
_MANY_KEYS = 100_000
#: The arrays of so many rows stay in the processor's cache, beside a small table.
_CACHED_ROWS = 2**15
#: Ints from 0 index an array, if it needs at most this many places, and few for each key.
_MOST_PLACES, _PLACES_PER_KEY = 2**21, 16


@cache
def _fillers(width: int) -> Array:
    """Return words, of which row ``n`` sets the bytes after ``n`` to 0xFF, which is no UTF-8."""
    return np.triu(np.full((8 * width + 1, 8 * width), 0xFF, np.uint8)).view("<u8")


def grown(array: Array, rows: int, fill: Any = 0) -> Array:
    """Return ``array``, or a copy with room to spare if it has fewer than ``rows`` rows."""
    if rows <= len(array):
        return array
    larger = np.full((2 * rows, *array.shape[1:]), fill, array.dtype)
    larger[: len(array)] = array
    return larger


def mixed(rows: Array) -> Array:
    """Hash each row of a matrix of up to 256 bytes to a word, whose highest bits are the best."""
    halves = rows.view(np.uint32)
    return np.einsum("ij,j->i", halves, _MIXERS[: halves.shape[1]])  # type: ignore[no-any-return]


class _Table:
    """Maps rows of words to entries, from 1. A slot that holds 0 is free."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.entries = 1
        self.words = np.zeros((1, width), np.uint64)
        self.numbers = np.full(1, -1)
        self.slots = np.zeros(1 << 12, np.int32)

    def find(self, words: Array) -> tuple[Array, Array]:
        """Return each row's entry, and the rows that have none."""
        places = self._homes(words)
        entries = self.slots.take(places).astype(np.intp)
        rows = np.flatnonzero(self._differ(entries, words) & (entries != 0))
        for step in range(1, _MAX_PROBES):
            if not len(rows):
                return entries, np.flatnonzero(entries == 0)
            places[rows] = moved = (places.take(rows) + step) & (len(self.slots) - 1)
            entries[rows] = found = self.slots.take(moved)
            rows = rows[self._differ(found, words.take(rows, axis=0)) & (found != 0)]
        raise Unsupported("keys whose hashes collide")

    def add(self, words: Array, first_number: int) -> tuple[Array, Array]:
        """Enter absent rows, which may repeat. Return their entries, and a row for each new one."""
        # All rows write their numbers into a scratch table, and one write to each cell survives.
        # That row stands for those that equal it. The others try again in the next round.
        rows = np.arange(len(words))
        winners = rows.copy()
        cells = np.empty(2 << len(words).bit_length(), np.int32)
        places = self._homes(words, len(cells))
        for _ in range(_MAX_PROBES):
            cells[places] = rows
            winners[rows] = won = cells.take(places)
            lost = np.flatnonzero(won != rows)
            theirs, own = words.take(won.take(lost), axis=0), words.take(rows.take(lost), axis=0)
            lost = lost.compress(self._unequal(theirs, own))
            rows, places = rows.take(lost), places.take(lost)
            if not len(rows):
                break
        require(not len(rows), "keys whose hashes collide")
        fresh = np.flatnonzero(winners == np.arange(len(words)))
        start, stop = self.entries, self.entries + len(fresh)
        self.words, self.numbers = grown(self.words, stop), grown(self.numbers, stop)
        self.words[start:stop] = words.take(fresh, axis=0)
        self.numbers[start:stop] = np.arange(first_number, first_number + len(fresh))
        self.entries = stop
        cells[fresh] = np.arange(start, stop)
        if stop * _SLOTS_PER_KEY > len(self.slots):
            # Only a table that has been filled before is likely to grow again.
            room = 1 if start == 1 and stop > _MANY_KEYS else 2
            self.slots = np.zeros(room << (stop * _SLOTS_PER_KEY - 1).bit_length(), np.int32)
            start = 1
        self._settle(start, stop)
        return cells.take(winners), fresh

    def _settle(self, start: int, stop: int) -> None:
        """Give some entries a slot. Early entries, which tend to be the frequent keys, win ties."""
        entries = np.arange(stop - 1, start - 1, -1, dtype=np.int32)
        places = self._homes(self.words[start:stop])[::-1].copy()
        step = 0
        while len(entries):
            if start == 1 and not step:  # Every slot is free.
                self.slots[places] = entries
            else:
                held = self.slots.take(places)
                self.slots[places] = np.where(held, held, entries)
            lost = np.flatnonzero(self.slots.take(places) != entries)
            step += 1
            entries, places = entries.take(lost), (places.take(lost) + step) & (len(self.slots) - 1)

    def _homes(self, words: Array, slots: int = 0) -> Array:
        """Hash each row of words to the slot where its search starts."""
        if self.width > 2:
            homes = mixed(words)
        else:
            homes = words[:, 0] * _MIXERS[0]
            if self.width == 2:
                homes ^= homes >> np.uint64(32)
                homes += words[:, 1]
                homes *= _MIXERS[1]
        homes ^= homes >> np.uint64(32)
        homes *= _MIXERS[0]
        homes >>= np.uint64(65 - (slots or len(self.slots)).bit_length())
        return homes.view(np.int64)

    def _differ(self, entries: Array, words: Array) -> Array:
        return self._unequal(self.words.take(entries, axis=0), words)

    def _unequal(self, left: Array, right: Array) -> Array:
        differ = (left != right).view(f"u{min(self.width, 8)}")
        return reduce(np.bitwise_or, differ.T) != 0  # type: ignore[no-any-return]


class KeyNumbers:
    """Gives equal keys one number. Numbers count up from 0, in no particular order."""

    def __init__(self) -> None:
        self.count = 0
        self._tables: dict[tuple[Any, int], _Table] = {}
        self._others: dict[Any, int] = {}
        self._fields: dict[int, KeyNumbers] = defaultdict(KeyNumbers)
        self._number_type: type | None = None
        #: For ints, and for the tuples of each length, the number of each small int or -1.
        #: The table's entries for those ints are out of use.
        self._by_int: dict[object, Array] = defaultdict(lambda: np.full(0, -1))
        #: For each place in a tuple, the bits that are kept for the number of the fields before it.
        self._bits: dict[int, int] = {}

    def number(self, column: Column, *, add: bool = True) -> Array:
        """Return each row's number. Without ``add``, that of an unknown key is -1."""
        if isinstance(column, CodedText):
            numbers = self._strings(column.distinct, add=False)
            if add and numbers.min(initial=0) < 0:  # Only a key that occurs gets a number.
                fresh = np.flatnonzero((numbers < 0) & (column.code_counts > 0))
                numbers[fresh] = self._strings(column.distinct.take(fresh), add)
            return numbers.take(column.codes)
        if isinstance(column, Text):
            return self._strings(column, add)
        if isinstance(column, Nones):
            return self._by_dict([None], add).repeat(len(column))
        if isinstance(column, Moments):
            column = column.coded()
        if isinstance(column, Coded):
            used, codes = distinct(column.codes)
            return self._by_dict(Coded(used, column.objects).tolist(), add).take(codes)
        if isinstance(column, Tuples) and column.kind is tuple:
            return self._tuples(column, add)
        if isinstance(column, Nullable | Mixed):
            numbers = np.empty(len(column), np.intp)
            for rows, shape in variants(column):
                numbers[rows] = self.number(shape, add=add)
            return numbers
        if not isinstance(column, np.ndarray):
            raise Unsupported("keys that are dicts, or of any length")
        kind = type_of(column)
        # 1, 1.0 and True are one key, which goes by the one that came first.
        require(self._number_type in (None, kind), "keys of several numeric types")
        self._number_type = kind
        if kind is int and len(column):
            return self._ints(column, add)
        if kind is float:
            odd = np.isnan(column) | ((column == 0) & np.signbit(column))
            require(not odd.any(), "NaN or -0.0 as a key")
        words = (column if kind is float else column.astype(np.int64, copy=False)).view(np.uint64)
        return self._by_table(kind, words[:, None], add)

    def encoded(self, column: Column) -> tuple[Array, Array]:
        """Return each row's number, and a row for each number. All keys so far must occur here."""
        codes = self.number(column)
        rows = np.empty(self.count, np.intp)
        rows[codes] = np.arange(len(codes))
        return codes, rows

    def _ints(self, ints: Array, add: bool, kind: object = int) -> Array:
        """Number small ints, as most ids are, through an array, and the others through a table."""
        words = ints.view(np.uint64)  # A negative int is a large word.
        largest = int(words.max(initial=0))
        room = min(_MOST_PLACES, _PLACES_PER_KEY * (self.count + len(ints)))
        by_int = self._by_int[kind]
        if len(by_int) < (places := 1 << largest.bit_length()) <= room:
            earlier, by_int = by_int, np.full(places, -1)
            if table := self._tables.get((kind, 1)):
                entries = 1 + np.flatnonzero(table.words[1 : table.entries, 0] < np.uint64(places))
                by_int[table.words[entries, 0]] = table.numbers.take(entries)
            by_int[: len(earlier)] = earlier
            self._by_int[kind] = by_int
        if largest >= len(by_int):
            is_small = words < np.uint64(len(by_int))
            if not is_small.any():
                return self._by_table(kind, words[:, None], add)
            numbers = np.empty(len(ints), np.intp)
            for rows in map(np.flatnonzero, (is_small, ~is_small)):
                numbers[rows] = self._ints(ints.take(rows), add, kind)
            return numbers
        numbers = by_int.take(ints)
        if add and len(absent := np.flatnonzero(numbers < 0)):
            # Of the rows that write to one place, one remains, and stands for its int.
            unknown = ints.take(absent)
            by_int[unknown] = absent
            fresh = unknown.compress(by_int.take(unknown) == absent)
            by_int[fresh] = np.arange(self.count, self.count + len(fresh))
            self.count += len(fresh)
            numbers[absent] = by_int.take(unknown)
        return numbers

    def _tuples(self, column: Tuples, add: bool) -> Array:
        """Number each field by itself, and then number the combinations of those numbers."""
        before = self._fields[0]
        numbers = before.number(column.fields[0], add=add)
        for place, field in enumerate(column.fields[1:], 1):
            if place > 1:  # Number the pair so far, so that it fits in half a word again.
                numbers = (before := self._fields[-place]).number(numbers, add=add)
            # Few numbers on each side make small ints. If those before outgrow the bits that they
            # needed at first, their higher bits go above the half word of this field.
            bits = self._bits.setdefault(place, before.count.bit_length())
            if before.count >> bits:
                numbers = numbers & ((1 << bits) - 1) | numbers >> bits << (32 + bits)
            numbers |= self._fields[place].number(field, add=add) << bits
        return self._ints(numbers, add, len(column.fields))

    def _strings(self, text: Text, add: bool) -> Array:
        """Number each string in the narrowest table that fits. Width 0 stands for a dict."""
        sizes = text.sizes
        shortest, longest = sizes.min(initial=1 << 62), sizes.max(initial=0)
        numbers = np.empty(len(text), np.intp)
        low = -1
        for width in (*_WIDTHS, 0):
            high = 8 * width or longest
            if low < shortest and longest <= high:
                return self._of_width(text, width, add)
            if low < longest and shortest <= high:
                rows = np.flatnonzero((sizes > low) & (sizes <= high))
                numbers[rows] = self._of_width(text.take(rows), width, add)
            low = high
        return numbers

    def _of_width(self, text: Text, width: int, add: bool) -> Array:
        if not width:
            return self._by_dict(text.tolist(), add)
        if width > 8:  # Rows may share their text.
            require_at_most(text.sizes.sum(), most_bytes(), "too much text to copy")
        if len(text) > 2 * _CACHED_ROWS and self.count < _CACHED_ROWS:
            starts = range(0, len(text), _CACHED_ROWS)
            some: Any = (sliced(text, start, start + _CACHED_ROWS) for start in starts)
            return np.concatenate([self._of_width(each, width, add) for each in some])
        words = text.buffer.words(text.starts, width).reshape(-1, width)
        words |= _fillers(width).take(text.sizes, axis=0)
        return self._by_table(str, words, add)

    def _by_table(self, kind: object, words: Array, add: bool) -> Array:
        name = kind, words.shape[1]
        table = self._tables.get(name) or self._tables.setdefault(name, _Table(name[1]))
        entries, absent = table.find(words)
        if add and len(absent):
            entries[absent], fresh = table.add(words.take(absent, axis=0), self.count)
            self.count += len(fresh)
        return table.numbers.take(entries)

    def _by_dict(self, keys: list[Any], add: bool) -> Array:
        known = self._others
        if add and (fresh := [key for key in dict.fromkeys(keys) if key not in known]):
            known.update(zip(fresh, range(self.count, self.count + len(fresh))))
            self.count += len(fresh)
        return np.array([known.get(key, -1) for key in keys], np.intp)
