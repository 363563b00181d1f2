"""``json.loads`` of a column. Only the fields in use become objects, and then columns.

A *path* leads from a line's value to values inside it. The paths that compiled code has lately
followed make a type for msgspec, which builds just those and only checks the rest of each line.
If a batch is asked for any other path, it is decoded again, this time whole.

msgspec is stricter than Python, which also reads NaN and lone surrogates. Such lines are refused.
"""

from __future__ import annotations

import copy
import io
import json
import re
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, lru_cache, reduce
from itertools import compress, pairwise
from operator import iadd
from types import EllipsisType, GenericAlias, NoneType
from typing import Any, NamedTuple

import msgspec
import numpy as np

from daskmr.columnar import BadRows, Unsupported, require
from daskmr.columnar.buffer import Array
from daskmr.columnar.columns import Column, Lists, Mixed, Nones, Objects, from_values
from daskmr.columnar.columns.shapes import with_nulls
from daskmr.columnar.tables import Records
from daskmr.columnar.text import Text

#: Each step is the name of a field, or one of the two below.
Path = tuple[str | int, ...]
#: The step to the items of arrays, and a last step which says that objects are needed whole.
_ITEMS, _WHOLE = range(2)

#: A path is forgotten when this many batches in a row have not followed it.
_REMEMBERED_BATCHES = 16
#: The names that msgspec allows the field of a ``Struct`` to have.
_PLAIN_NAME = re.compile(r'[^"\\\x00-\x1f\ud800-\udfff]+')
#: The types of value, in the order of their columns. ``...`` stands for a field that is missing.
_KINDS = (int, float, str, bool, dict, list, NoneType, EllipsisType)
_NULL, _MISSING = _KINDS.index(NoneType), _KINDS.index(EllipsisType)
#: A line that is too deep for Python's stack is one of the bad ones.
_ERRORS = (msgspec.DecodeError, RecursionError)


class _History(threading.local):
    def __init__(self) -> None:
        #: The paths that each of the last batches has followed. Only speed depends on them.
        self.paths: deque[set[Path]] = deque(maxlen=_REMEMBERED_BATCHES)


_history = _History()


def loads(text: Text) -> Any:
    """Return ``json.loads(row)``."""
    lines = text.apart()
    require(len(lines.buffer.places(b"\n")) == len(lines), "JSON over several lines")
    require(not _has_long_number(lines), "a very long number")
    decoder = _decoder(frozenset[Path]().union(*_history.paths))
    values, are_bad = _decoded_lines(decoder, lines)
    if len(values) < len(lines):
        lines = lines.take(np.flatnonzero(~are_bad))
    origin = _Origin(set(), (), cache(lambda: _whole(lines)), lines)
    _history.paths.append(origin.followed)
    column = _column(values, origin)[1]
    if are_bad.any():
        raise BadRows("a line that is not plain JSON", are_bad, column if values else None)
    return column


def _has_long_number(lines: Text) -> bool:
    """Python refuses an int of too many digits, but msgspec passes over one that is not in use."""
    digits = sys.get_int_max_str_digits()
    if not digits or lines.sizes.max(initial=0) <= digits:
        return False
    are_digits = lines.buffer.bytes[:: digits // 32] - np.uint8(ord("0")) < 10
    is_possible = b"\1" * 32 in are_digits.tobytes()
    return is_possible and bool(re.search(rb"(?<!\d)\d{%d}" % digits, lines.buffer.data))


@lru_cache(maxsize=64)
def _decoder(paths: frozenset[Path]) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(_type_for(paths))


def _type_for(paths: Iterable[Path]) -> Any:
    """Return a type that takes any JSON, and keeps only what is on these paths."""
    rests: dict[Any, list[Path]] = {}
    for path in filter(None, paths):
        rests.setdefault(path[0], []).append(path[1:])
    if _WHOLE in rests:
        return Any
    inner = {step: _type_for(some) for step, some in rests.items()}
    array = GenericAlias(list, inner.pop(_ITEMS, Any))
    fields = [(_attribute(name), inner[name], ...) for name in sorted(inner)]
    names = {_attribute(name): name for name in inner}
    struct = msgspec.defstruct("Fields", fields, rename=names, gc=False)
    return struct | array | str | int | float | bool | None


def _attribute(name: str) -> str:
    return f"field_{name.encode().hex()}"


@lru_cache(maxsize=256)
def _getter(attribute: str) -> Callable[[list[Any]], list[Any]]:
    """Return a function that lists an attribute of some objects, thrice as fast as attrgetter."""
    return eval(f"lambda objects: [one.{attribute} for one in objects]")  # type: ignore[no-any-return]


def _decoded_lines(decoder: msgspec.json.Decoder[Any], lines: Text) -> tuple[list[Any], Array]:
    """Return the values of the lines that each have one, and say which lines do not."""
    buffer, values, are_bad = lines.buffer, list[Any](), np.zeros(len(lines), bool)
    # One call for many lines is quicker, but lets a value span them. None can span `}` and `{`.
    are_braced = buffer.bytes.take(lines.starts) == ord("{")
    are_braced &= buffer.bytes.take(lines.ends - 1) == ord("}")
    changes = np.flatnonzero(np.diff(are_braced, prepend=~are_braced[:1])).tolist()
    for first, stop in pairwise([*changes, len(lines)]):
        data = memoryview(buffer.data)[lines.starts[first] : lines.ends[stop - 1] + 1]
        with suppress(*_ERRORS):
            if are_braced[first] and len(some := decoder.decode_lines(data)) == stop - first:
                values += some
                continue
        stream, row = io.BytesIO(data), first
        while row < stop:
            before = len(values)
            with suppress(*_ERRORS):
                values.extend(map(decoder.decode, stream))
            row += len(values) - before
            are_bad[row : min(row + 1, stop)] = True
            row += 1
    return values, are_bad


def _whole(lines: Text) -> Any:
    """Return the Python objects that some lines of valid JSON spell."""
    lines.require_copyable()
    data = lines.buffer.data if lines.is_lines else lines.as_lines()
    try:
        return msgspec.json.Decoder().decode_lines(data)
    except msgspec.DecodeError:  # Python reads a float that is out of range as infinity.
        return list(map(json.loads, lines.tolist()))


class _Origin(NamedTuple):
    """Where a list of decoded values came from."""

    #: The paths that have been followed in their batch.
    followed: set[Path]
    path: Path
    #: Returns the same values, with every object whole.
    whole: Callable[[], list[Any]]
    #: The text of each value, if they are whole lines.
    lines: Text | None = None

    def chosen(self, mask: Array) -> _Origin:
        """Return the origin of some of the values."""
        lines = self.lines and self.lines.take(np.flatnonzero(mask))
        return self._replace(whole=lambda: _chosen(self.whole(), mask), lines=lines)

    def inside(self, step: str | int, follow: Callable[[list[Any]], list[Any]]) -> _Origin:
        """Return the origin of what ``follow`` takes out of the values."""
        return _Origin(self.followed, (*self.path, step), lambda: follow(self.whole()))


def _chosen(values: list[Any], mask: Array) -> list[Any]:
    return list(compress(values, mask.tobytes()))


def _items(lists: list[Any]) -> list[Any]:
    return reduce(iadd, lists, [])


def _column(values: list[Any], origin: _Origin) -> tuple[Array | slice, Any]:
    """Return an index of the ``values`` that are not missing, and their column."""
    if values and type(values[0]) is str:
        with suppress(TypeError):
            return slice(None), Text.of(values)
    types = list(map(type, values))
    if values and values[0] is not ... and types.count(types[0]) == len(types):
        return slice(None), _of_one_type(values, origin)
    codes = {one: _KINDS.index(one if one in _KINDS else dict) for one in set(types)}
    tags = np.frombuffer(bytearray(map(codes.__getitem__, types)), np.uint8)
    found = sorted(set(codes.values()) - {_NULL, _MISSING})
    masks = (tags == tag for tag in found)
    parts = [_of_one_type(_chosen(values, mask), origin.chosen(mask)) for mask in masks]
    are_there, are_valid = tags != _MISSING, tags < _NULL
    column = parts[0] if parts else Nones(0)
    if parts[1:]:
        column = Mixed(np.searchsorted(found, tags[are_valid]).astype(np.uint8), tuple(parts))
    return are_there, with_nulls(column, are_valid[are_there]) if NoneType in codes else column


def _of_one_type(values: list[Any], origin: _Origin) -> Any:
    if isinstance(values[0], str):
        return Text.of(values)
    if isinstance(values[0], list):
        items = _column(_items(values), origin.inside(_ITEMS, _items))[1]
        return Lists.of_lengths(items, np.fromiter(map(len, values), np.int64, len(values)))
    if isinstance(values[0], dict | msgspec.Struct):
        return JsonObjects(_Decoded(values, origin), np.arange(len(values)))
    try:
        return from_values(values, fresh=True)
    except Unsupported:  # An int is beyond 64 bits.
        return Objects(values)


class _Decoded:
    """Some objects on one path, as dicts or as ``Struct``s that have only some of their fields."""

    def __init__(self, objects: list[Any], origin: _Origin) -> None:
        self.objects = objects
        self.origin = origin
        #: For each name, each object's row in the column or else -1, one more -1, and the column.
        self.fields: dict[str, tuple[Array, Any]] = {}

    def dicts(self, step: str | int = _WHOLE) -> list[Any]:
        """Return them whole, and note that what is on ``step`` was needed."""
        self.origin.followed.add((*self.origin.path, step))
        if type(self.objects[0]) is not dict:
            self.objects = self.origin.whole()
        return self.objects

    def convert(self, name: str) -> None:
        """Add a column to ``fields``."""

        def follow(dicts: list[Any]) -> list[Any]:
            return [one.get(name, ...) for one in dicts]

        origin, is_plain = self.origin.inside(name, follow), _PLAIN_NAME.fullmatch(name)
        if is_plain and hasattr(self.objects[0], _attribute(name)):
            origin.followed.add(origin.path)
            values = _getter(_attribute(name))(self.objects)
        else:
            values = follow(self.dicts(name if is_plain else _WHOLE))
        are_there, column = _column(values, origin)
        rows = np.full(len(values) + 1, -1)
        rows[:-1][are_there] = np.arange(len(column))
        self.fields[name] = rows, column


class JsonObjects(Records):
    """Some decoded objects, by their ``numbers``. The number -1 stands for ``{}``."""

    def __init__(self, decoded: _Decoded, numbers: Array) -> None:
        self._decoded = decoded
        self._numbers = numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def take(self, rows: Array) -> JsonObjects:
        return JsonObjects(self._decoded, self._numbers.take(rows))

    def tolist(self) -> Any:
        if lines := self._decoded.origin.lines:
            return _whole(lines.take(self._numbers))
        dicts = self._dicts()
        # A trip through MessagePack is the quickest copy.
        with suppress(OverflowError, UnicodeError):
            return msgspec.msgpack.decode(msgspec.msgpack.encode(dicts))
        return list(map(copy.deepcopy, dicts))

    def plain(self) -> Column:
        lines = self._decoded.origin.lines
        are_few = lines and 2 * len(self) < len(lines.buffer.places(b"\n"))
        return from_values(self.tolist() if are_few else self._dicts(), fresh=True)

    def lengths(self) -> Array:
        return np.fromiter(map(len, self._dicts()), np.int64, len(self))

    def truth(self) -> Array:
        objects = self._decoded.objects
        if type(objects[0]) is dict:
            return np.array([*map(bool, objects), False]).take(self._numbers)
        # A Struct can show that an object has a field, but not that it has none.
        are_unsure = self._numbers >= 0
        for attribute in objects[0].__struct_fields__:
            are_missing = bytes([one is ... for one in _getter(attribute)(objects)])
            are_unsure &= np.frombuffer(are_missing, bool).take(self._numbers)
            if not are_unsure.any():
                return self._numbers >= 0
        return self.lengths() > 0

    def has(self, name: str) -> Array:
        return np.greater_equal(self._field(name)[0], 0)

    def present(self, name: str) -> Any:
        rows, column = self._field(name)
        return column.take(rows)

    def among_empty(self, rows: Array, size: int) -> JsonObjects:
        numbers = np.full(size, -1)
        numbers[rows] = self._numbers
        return JsonObjects(self._decoded, numbers)

    def _field(self, name: str) -> tuple[Array, Any]:
        """Return each row's place in a column of this field, or -1, and that column."""
        if name not in self._decoded.fields:
            self._narrow()
            self._decoded.convert(name)
        rows, column = self._decoded.fields[name]
        return rows.take(self._numbers), column

    def _narrow(self) -> None:
        """Leave out the objects that are in no row, so that their fields are not converted."""
        decoded, are_used = self._decoded, np.zeros(len(self._decoded.objects) + 1, bool)
        are_used[self._numbers] = True
        if (mask := are_used[:-1]).any() and not mask.all():
            self._decoded = _Decoded(_chosen(decoded.objects, mask), decoded.origin.chosen(mask))
            self._numbers = np.append(mask.cumsum() - 1, -1).take(self._numbers)

    def _dicts(self) -> list[Any]:
        """Return the rows themselves, not copies."""
        return list(map([*self._decoded.dicts(), {}].__getitem__, self._numbers.tolist()))
