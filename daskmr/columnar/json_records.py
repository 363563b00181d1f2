"""``json.loads`` of a column. No object is built, and only the fields in use are read.

msgspec first checks that each line is JSON. In valid JSON, the brackets and commas outside strings
tell the whole structure, and a running count of the brackets gives the depth of each. The marks of
one depth make a *level*. The text between two of its marks is a *member*: an item of an array, or
``"name": value``. A field is found by comparing the start of every member with its name.

msgspec is stricter than Python, which also reads NaN and lone surrogates. Such lines are refused.
"""

from __future__ import annotations

import io
import json
import re
import sys
from collections import deque
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from daskmr.columnar import BadRows, Unsupported, require
from daskmr.columnar.buffer import Array, Buffer, alphabet, rank, unquoted
from daskmr.columnar.columns import Column, Dicts, Lists, Mixed, Nones, Objects, from_values
from daskmr.columnar.columns.shapes import with_nulls
from daskmr.columnar.numbers import to_float, to_int
from daskmr.columnar.tables import Records
from daskmr.columnar.text import LOW_BYTES, Text, begin_with, encode, ramps

_CHECKER = msgspec.json.Decoder(msgspec.Raw)
#: How deep Python can go depends on its stack, so it is left to try.
_MAX_DEPTH = 64
_MAX_FIELDS = 32

_INT, _FLOAT, _STRING, _BOOL, _OBJECT, _ARRAY, _NULL = range(7)
#: The type of a value by its first byte. A float is told from an int later.
_TYPES = np.zeros(256, np.uint8)
_TYPES[list(b'"tf{[n')] = _STRING, _BOOL, _BOOL, _OBJECT, _ARRAY, _NULL
_DIGIT_BITS = LOW_BYTES & np.uint64(0x1010101010101010)


def loads(text: Text) -> Any:
    """Return ``json.loads(row)``."""
    lines = text.apart()
    data = lines.buffer.data
    require(len(lines.buffer.places(b"\n")) == len(lines), "JSON over several lines")
    # Python refuses an int of more digits, but a field that is passed over is never converted.
    digits = sys.get_int_max_str_digits()
    if digits and lines.sizes.max() > digits:
        require(not re.search(rb"(?<!\d)\d{%d}" % digits, data), "a very long number")
    stops = _after_bad_lines(lines)
    if not stops:
        return _Document(lines.buffer).values(lines, 1)
    are_bad = np.zeros(len(lines), bool)
    are_bad[lines.ends.searchsorted(np.array(stops) - 1)] = True
    good = zip([0, *stops], [*lines.starts[are_bad].tolist(), len(data)])
    rest = Text.of_lines(b"".join(data[start:end] for start, end in good), lines.sizes[~are_bad])
    answer = _Document(rest.buffer).values(rest, 1) if len(rest) else None
    raise BadRows("a line that is not plain JSON", are_bad, answer)


def _after_bad_lines(lines: Text) -> list[int]:
    """Return the place after each line that is not one JSON value."""
    data, chars = lines.buffer.data, lines.buffer.bytes
    # One call is quicker, but lets a value span lines. None can span a `}` and then a `{`.
    if (chars.take(lines.starts) == ord("{")).all() and (
        chars.take(lines.ends - 1) == ord("}")
    ).all():
        with suppress(msgspec.DecodeError, RecursionError):
            if len(_CHECKER.decode_lines(data)) == len(lines):
                return []
    stream, stops = io.BytesIO(data), []
    while stream.tell() < len(data):
        try:
            deque(map(_CHECKER.decode, stream), maxlen=0)
        except (msgspec.DecodeError, RecursionError):
            stops.append(stream.tell())
    return stops


def json_lines(data: bytes) -> Any:
    """Return the record on each line of ``data``, or raise ``Unsupported`` if one has none."""
    try:
        return loads(Text.lines(data))
    except BadRows as error:
        raise Unsupported(str(error)) from None


def _decoded(values: Text) -> Any:
    """Return the Python objects that some valid JSON values spell."""
    values.require_copyable()
    array = b"[%b]" % values.as_lines()[:-1].replace(b"\n", b",")
    try:
        return msgspec.json.decode(array)
    except msgspec.DecodeError:  # Python reads a float that is out of range as infinity.
        return json.loads(array)


def _trimmed(spans: Text) -> tuple[Text, Array]:
    """Return values without the white space and the colon around them, and their first bytes."""
    data = spans.buffer.bytes
    starts = spans.starts + (data.take(spans.starts) == ord(" "))  # One space is usual.
    values, firsts = Text(spans.buffer, starts, spans.ends), data.take(starts)
    if min(firsts.min(), data.take(spans.ends - 1).min()) <= ord(" ") or ord(":") in firsts:
        values = values.strip(" \t\r:")
        firsts = data.take(values.starts)
    return values, firsts


def _are_floats(numbers: Text) -> Array:
    """Say which numbers have a point or an exponent. Unlike digits, those lack the bit 16."""
    starts, sizes = numbers.starts + 1, numbers.sizes - 1
    lacking = ~numbers.buffer.words(starts) & _DIGIT_BITS.take(sizes, mode="clip")
    are_floats: Array = lacking != 0
    longer = np.flatnonzero((sizes > 8) > are_floats)
    if len(longer):
        ends = numbers.buffer.run_ends(alphabet("0123456789"), starts.take(longer))
        are_floats[longer] = ends < numbers.ends.take(longer)
    return are_floats


class _Document:
    """Lines of valid JSON, and the places and depths of their marks."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer
        self.has_escapes = b"\\" in buffer.data
        #: The same text, but with no quote inside a string.
        self.unescaped = buffer
        if self.has_escapes and b'\\"' in buffer.data:
            self.unescaped = Buffer(buffer.data.replace(b"\\\\", b"..").replace(b'\\"', b".."))
        folded = buffer.bytes
        if b"[" in buffer.data:
            folded = folded | np.uint8(32)  # This makes square brackets curly.
        marks = folded == ord("{")
        marks |= folded == ord("}")
        marks |= buffer.bytes == ord(",")
        self.marks = unquoted(marks, self.unescaped.bytes == ord('"'))
        marked = folded.take(self.marks)
        are_closing = (marked == ord("}")).view(np.int8)
        self.steps = (marked == ord("{")).view(np.int8) - are_closing
        self._depths = self.steps.cumsum(dtype=np.int8) + are_closing
        self._is_flat = self._depths.max(initial=0) == 1
        require(self._depths.max(initial=0) <= _MAX_DEPTH, "JSON that is nested too deeply")
        self._levels: dict[int, _Level] = {}

    def level(self, depth: int) -> _Level:
        if depth not in self._levels:
            marks, steps = self.marks, self.steps
            if not self._is_flat:
                chosen = np.flatnonzero(self._depths == depth)
                marks, steps = marks.take(chosen), steps.take(chosen)
            self._levels[depth] = _Level(self, marks, steps)
        return self._levels[depth]

    def values(self, spans: Text, depth: int) -> Any:
        """Return the column of the values in ``spans``, whose own marks are at ``depth``."""
        if not len(spans):
            return Nones(0)
        values, firsts = _trimmed(spans)
        types = _TYPES.take(firsts)
        if types.min() == _INT:
            types += (types == _INT) & _are_floats(values)
        if types.min() == types.max():
            return self._of_type(types[0], values, depth)
        found, valid = np.flatnonzero(np.bincount(types)[:_NULL]), types != _NULL
        parts = [
            self._of_type(one, values.take(np.flatnonzero(types == one)), depth) for one in found
        ]
        tags = found.searchsorted(np.arange(_NULL)).astype(np.uint8).take(types[valid])
        column = Mixed(tags, tuple(parts)) if parts[1:] else parts[0]
        return column if valid.all() else with_nulls(column, valid)

    def _of_type(self, kind: Any, values: Text, depth: int) -> Any:
        if kind == _STRING:
            return self.strings(values)
        if kind == _BOOL:
            return values.sizes == len("true")
        if kind == _NULL:
            return Nones(len(values))
        if kind in (_INT, _FLOAT):
            try:
                return to_int(values) if kind == _INT else to_float(values)
            except Unsupported:  # An int is beyond 64 bits.
                return Objects(_decoded(values))
        level = self.level(depth)
        numbers = np.arange(len(values))
        if not np.array_equal(level.containers.starts, values.starts):
            numbers = rank(level.containers.starts, values.starts)
        if kind == _OBJECT:
            return JsonObjects(self, depth, numbers)
        firsts, counts = level.firsts.take(numbers), level.counts.take(numbers)
        items = self.values(level.members.take(ramps(firsts, counts)), depth + 1)
        return Lists.of_lengths(items, counts)

    def strings(self, quoted: Text) -> Text:
        """Return the strings that are spelled in ``quoted``."""
        strings = Text(self.buffer, quoted.starts + 1, quoted.ends - 1)
        if not self.has_escapes:
            return strings
        rows = np.flatnonzero(strings.holds(self.buffer.places(b"\\")))
        return strings.patched(rows, _decoded(quoted.take(rows)))


class _Level:
    """The objects and arrays of one depth, which are its ``containers``, and their members."""

    def __init__(self, document: _Document, marks: Array, steps: Array) -> None:
        buffer = document.buffer
        self.firsts, stops = np.flatnonzero(steps > 0), np.flatnonzero(steps < 0)
        self.containers = Text(buffer, marks.take(self.firsts), marks.take(stops) + 1)
        #: The text between two containers is among these too, but belongs to neither.
        starts = marks[:-1] + 1
        starts += buffer.bytes.take(starts) == ord(" ")
        self.members = Text(buffer, starts, marks[1:])
        firsts = buffer.bytes.take(starts)
        if ((firsts <= ord(" ")) & (steps[:-1] >= 0)).any():
            self.members = self.members.strip(" \t\r", right=False)
        is_empty = self.members.starts.take(self.firsts) == self.containers.ends - 1
        self.counts = stops - self.firsts - is_empty
        self._found: dict[str, Array] = {}
        self._escaped_names = self._find_escaped_names(document) if document.has_escapes else {}

    def _find_escaped_names(self, document: _Document) -> dict[str, list[int]]:
        """Return the members whose names have an escape, which can be spelled in several ways."""
        buffer, starts = document.buffer, self.members.starts
        is_quoted = buffer.bytes.take(starts) == ord('"')
        stops = buffer.run_ends(alphabet(_is_unescaped), starts + 1)
        odd = np.flatnonzero(is_quoted & (buffer.padded.take(stops) == ord("\\")))
        some = self.members.take(odd)
        ends = Text(document.unescaped, some.starts + 1, some.ends).find(b'"') + 1
        members: dict[str, list[int]] = {}
        for member, name in zip(odd.tolist(), _decoded(Text(buffer, some.starts, ends))):
            members.setdefault(name, []).append(member)
        return members

    @cached_property
    def _heads(self) -> Array:
        """The first and the second word of each member."""
        return self.members.buffer.words(self.members.starts, 2).reshape(-1, 2).T.copy()

    @cached_property
    def _owners(self) -> Array:
        return np.arange(len(self.firsts)).repeat(np.diff(self.firsts, append=len(self.members)))

    def find(self, name: str) -> Array:
        """Return each container's last member of this name, or -1. One more -1 is at the end."""
        if name not in self._found:
            spelled = json.dumps(name, ensure_ascii=False)
            needle = encode(spelled)
            members = np.flatnonzero(begin_with(self._heads[0], needle[:8]))
            if len(needle) > 8:
                members = members[begin_with(self._heads[1].take(members), needle[8:16])]
            if len(needle) > 16:
                members = members[self.members.take(members).has_affix(spelled, at_end=False)]
            if name in self._escaped_names:
                members = np.union1d(members, self._escaped_names[name])
            self._found[name] = found = np.full(len(self.firsts) + 1, -1)
            is_one_each = len(members) == len(self.firsts) and (members >= self.firsts).all()
            if is_one_each and (members[:-1] < self.firsts[1:]).all():
                found[:-1] = members
            else:
                found[self._owners.take(members)] = members
        return self._found[name]

    def after_name(self, members: Array, name: str, document: _Document) -> Text:
        """Return the values of these members, which have this name."""
        some = self.members.take(members)
        if name in self._escaped_names:
            ends = Text(document.unescaped, some.starts + 1, some.ends).find(b'"') + 1
        else:
            ends = some.starts + len(encode(name)) + 2
        return Text(some.buffer, ends + 1, some.ends)


def _is_unescaped(char: str) -> bool:
    return char not in '"\\'


class JsonObjects(Records):
    """Some containers of one level, by their ``numbers``. The number -1 stands for ``{}``."""

    def __init__(self, document: _Document, depth: int, numbers: Array) -> None:
        self._document = document
        self._depth = depth
        self._level = document.level(depth)
        self._numbers = numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def take(self, rows: Array) -> JsonObjects:
        return JsonObjects(self._document, self._depth, self._numbers.take(rows))

    def tolist(self) -> Any:
        empty = np.flatnonzero(self._numbers < 0)
        return _decoded(
            self._level.containers.take(self._numbers).patched(empty, ["{}"] * len(empty))
        )

    def plain(self) -> Column:
        counts, firsts = self._counts(), self._level.firsts.take(self._numbers)
        if len(self) and 0 < counts[0] <= _MAX_FIELDS and (counts == counts[0]).all():
            names = tuple(self.take(np.arange(1)).tolist()[0])
            in_order = ((self._members(name) == firsts + n).all() for n, name in enumerate(names))
            if len(names) == counts[0] and all(in_order):
                return Dicts(names, tuple(map(self.present, names)))
        return from_values(self.tolist(), fresh=True)

    def truth(self) -> Array:
        return self._counts() > 0

    def has(self, name: str) -> Array:
        return self._members(name) >= 0

    def present(self, name: str) -> Any:
        spans = self._level.after_name(self._members(name), name, self._document)
        return self._document.values(spans, self._depth + 1)

    def among_empty(self, rows: Array, size: int) -> JsonObjects:
        numbers = np.full(size, -1)
        numbers[rows] = self._numbers
        return JsonObjects(self._document, self._depth, numbers)

    def _members(self, name: str) -> Array:
        return self._level.find(name).take(self._numbers)

    def _counts(self) -> Array:
        return np.where(self._numbers >= 0, self._level.counts.take(self._numbers), 0)
