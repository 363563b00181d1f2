"""``json.loads`` of a column. Only the fields in use become objects, and then columns.

A *path* leads from a line's value to values inside it. The paths that compiled code has lately
followed make a type for msgspec, which builds just those and only checks the rest of each line.
If a batch is asked for any other path, it is decoded again, this time whole.

Lines are decoded a few at a time, so that their objects go into columns, and are freed, while they
are still in the processor's cache.

msgspec is stricter than Python, which also reads NaN and lone surrogates. Such lines are refused.
"""

from __future__ import annotations

import copy
import io
import re
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache, reduce
from itertools import compress, pairwise
from operator import iadd
from types import EllipsisType, GenericAlias, NoneType
from typing import Any, NamedTuple
from weakref import WeakSet

import msgspec
import numpy as np

from daskmr.columnar import BadRows, Unsupported, most_items, require, require_at_most
from daskmr.columnar.columns import (
    Column,
    JsonLines,
    Lists,
    Maps,
    Mixed,
    Nones,
    Objects,
    from_values,
    stacked,
)
from daskmr.columnar.columns.arrays import changes
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.converting import lengths_of, numbers_of
from daskmr.columnar.columns.shapes import with_nulls
from daskmr.columnar.columns.text import Text
from daskmr.columnar.kernels.tables import Records
from daskmr.core.context import TaskContext, running

#: Each step is the name of a field, or one of the two below.
Path = tuple[str | int, ...]
#: The step to the items of arrays, and a last step which says that objects are needed whole.
_ITEMS, _WHOLE = range(2)

#: A path is forgotten when this many batches in a row have not followed it.
_REMEMBERED_BATCHES = 8
#: About so many lines are decoded at a time.
_LINES_AT_ONCE = 2048
#: The names that msgspec allows the field of a ``Struct`` to have.
_PLAIN_NAME = re.compile(r'[^"\\\x00-\x1f\ud800-\udfff]+')
#: The types of value, in the order of their columns. ``...`` stands for a field that is missing.
_KINDS = (int, float, str, bool, dict, list, NoneType, EllipsisType)
_TAGS = {kind: tag for tag, kind in enumerate(_KINDS)}
_STRING, _OBJECT, _ARRAY = _TAGS[str], _TAGS[dict], _TAGS[list]
_NULL, _MISSING = _TAGS[NoneType], _TAGS[EllipsisType]
#: For each tag, a table that translates it to 1 and the other tags to 0.
_SELECTORS = [bytes(tag) + b"\1" + bytes(255 - tag) for tag in range(len(_KINDS))]
#: A line that is too deep for Python's stack is one of the bad ones.
_ERRORS = (msgspec.DecodeError, RecursionError)


class _History(threading.local):
    def __init__(self) -> None:
        #: The paths that each of the last batches has followed. Only speed depends on them.
        self.paths: deque[set[Path]] = deque(maxlen=_REMEMBERED_BATCHES)
        self._tasks: WeakSet[TaskContext] = WeakSet()

    def expected(self) -> frozenset[Path]:
        """Return the paths to decode. Those of another task are a guess for one batch only."""
        paths, task = frozenset[Path]().union(*self.paths), running.get()
        if task and task not in self._tasks:
            self.paths.clear()
            self._tasks.add(task)
        return paths


_history = _History()


def loads(text: Text) -> Any:
    """Return ``json.loads(row)``."""
    lines = text.apart()
    require(len(lines.buffer.places(b"\n")) == len(lines), "JSON over several lines")
    require(not _has_long_number(lines), "a very long number")
    decoder = _decoder(_history.expected())
    values, are_bad = _Values(), np.zeros(len(lines), bool)
    for some in _decoded_lines(decoder, lines, are_bad):
        values.add(some)
    if are_bad.any():
        lines = lines.take(np.flatnonzero(~are_bad))
    lineage = _Lineage(set(), (), cache(lambda: _whole(lines)), lines)
    _history.paths.append(lineage.followed)
    column = values.column(lineage)[1]
    if are_bad.any():
        raise BadRows("a line that is not plain JSON", are_bad, column if len(lines) else None)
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


def _decoded_lines(
    decoder: msgspec.json.Decoder[Any], lines: Text, are_bad: Array
) -> Iterator[list[Any]]:
    """Yield the values of a few lines at a time, and mark the lines that have none as bad."""
    buffer, values = lines.buffer, list[Any]()
    # One call for many lines is quicker, but lets a value span them. None can span `}` and `{`.
    are_braced = buffer.bytes.take(lines.starts) == ord("{")
    are_braced &= buffer.bytes.take(lines.ends - 1) == ord("}")
    are_first = changes(are_braced)
    are_first[::_LINES_AT_ONCE] = True
    for first, stop in pairwise([*np.flatnonzero(are_first).tolist(), len(lines)]):
        data = memoryview(buffer.data)[lines.starts[first] : lines.ends[stop - 1] + 1]
        row, before = first, len(values)
        if are_braced[first]:
            with suppress(*_ERRORS):
                values += decoder.decode_lines(data)
        if len(values) - before != stop - first:
            del values[before:]
            stream = io.BytesIO(data)
            while row < stop:
                before = len(values)
                with suppress(*_ERRORS):
                    values.extend(map(decoder.decode, stream))
                row += len(values) - before
                are_bad[row : min(row + 1, stop)] = True
                row += 1
        if stop % _LINES_AT_ONCE == 0 or stop == len(lines):
            yield values
            values.clear()


def _whole(lines: Text) -> Any:
    lines.require_copyable()
    return JsonLines(lines).tolist()


def decoded(column: JsonLines) -> Any:
    """Return the rows of ``column`` as compiled code reads them."""
    try:
        return loads(column.text())
    except BadRows as error:  # A field that was passed over before may be beyond a float.
        raise Unsupported(str(error)) from None


class _Lineage(NamedTuple):
    """Where a list of decoded values came from."""

    #: The paths that have been followed in their batch.
    followed: set[Path]
    path: Path
    #: Returns the same values, with every object whole.
    whole: Callable[[], list[Any]]
    #: The text of each value, if they are whole lines.
    lines: Text | None = None

    def chosen(self, mask: Array) -> _Lineage:
        """Return the lineage of some of the values."""
        lines = self.lines and self.lines.take(np.flatnonzero(mask))
        return self._replace(whole=lambda: _chosen(self.whole(), mask), lines=lines)

    def inside(self, step: str | int, follow: Callable[[list[Any]], list[Any]]) -> _Lineage:
        """Return the lineage of what ``follow`` takes out of the values."""
        return _Lineage(self.followed, (*self.path, step), lambda: follow(self.whole()))


def _chosen(values: list[Any], mask: Array) -> list[Any]:
    return list(compress(values, mask.tobytes()))


def _items(lists: list[Any]) -> list[Any]:
    return reduce(iadd, lists, [])


class _Values:
    """The values on one path, which are added a few at a time and then become one column."""

    def __init__(self) -> None:
        #: The place in ``_KINDS`` of each value's type.
        self._tags = bytearray()
        #: Whether several types have come at once, so that they probably will again.
        self._are_mixed = False
        #: For each tag: columns of its strings or numbers, of the arrays' lengths, or whole dicts.
        self._parts: defaultdict[int, list[Any]] = defaultdict(list)
        #: What is in each attribute of the ``Struct``s.
        self._fields: defaultdict[str, _Values] = defaultdict(_Values)

    @cached_property
    def _items(self) -> _Values:
        """What is in the arrays."""
        return _Values()

    def add(self, values: list[Any]) -> None:
        if not values:
            return
        if type(values[0]) is str:
            with suppress(TypeError):
                self._parts[_STRING].append(Text.of(values))
                self._tags += bytes([_STRING]) * len(values)
                return
        types = list(map(type, values))
        if not self._are_mixed and types.count(types[0]) == len(types):
            self._add_alike(tag := _TAGS.get(types[0], _OBJECT), values)
            self._tags += bytes([tag]) * len(values)
            return
        self._are_mixed = True
        tags = bytearray(map(defaultdict(lambda: _OBJECT, _TAGS).__getitem__, types))
        for tag in filter(tags.__contains__, range(_NULL)):
            self._add_alike(tag, list(compress(values, tags.translate(_SELECTORS[tag]))))
        self._tags += tags

    def _add_alike(self, tag: int, values: list[Any]) -> None:
        if tag == _STRING:
            self._parts[tag].append(Text.of(values))
        elif tag == _ARRAY:
            self._parts[tag].append(lengths_of(values))
            self._items.add(_items(values))
        elif type(values[0]) is dict:
            self._parts[tag] += values
        elif tag == _OBJECT:
            for attribute in values[0].__struct_fields__:
                self._fields[attribute].add(_getter(attribute)(values))
        elif tag < _NULL:
            try:
                self._parts[tag].append(numbers_of(values, _KINDS[tag]))
            except Unsupported:  # An int is beyond 64 bits.
                self._parts[tag].append(Objects(values[:]))

    def are_missing(self) -> Array:
        return np.equal(np.frombuffer(self._tags, np.uint8), _MISSING)

    def column(self, lineage: _Lineage) -> tuple[Array, Any]:
        """Say which of the values are not missing, and return the column of those."""
        tags = np.frombuffer(self._tags, np.uint8)
        are_there, are_valid = tags != _MISSING, tags < _NULL
        found = list(filter(self._tags.__contains__, range(_NULL)))
        parts = [self._column_of(tag, tags == tag, lineage) for tag in found]
        column = parts[0] if parts else Nones(0)
        if parts[1:]:
            column = Mixed(np.searchsorted(found, tags[are_valid]).astype(np.uint8), tuple(parts))
        has_nulls = _NULL in self._tags
        return are_there, with_nulls(column, are_valid[are_there]) if has_nulls else column

    def _column_of(self, tag: int, mask: Array, lineage: _Lineage) -> Any:
        """Return the values that have one tag, and are where ``mask`` says."""
        parts = self._parts[tag]
        if tag not in (_ARRAY, _OBJECT):
            return stacked(parts)
        lineage = lineage if mask.all() else lineage.chosen(mask)
        if tag == _ARRAY:
            items = self._items.column(lineage.inside(_ITEMS, _items))[1]
            return Lists.of_lengths(items, np.concatenate(parts))
        decoded = _Decoded(lineage, parts, self._fields)
        return JsonObjects(decoded, np.arange(np.count_nonzero(mask)))


class _Decoded:
    """Some objects on one path, of which there are the ``dicts`` or else only some fields."""

    def __init__(self, lineage: _Lineage, dicts: list[Any], ready: dict[str, _Values]) -> None:
        self.lineage = lineage
        self.whole = dicts
        #: The values of the fields that were decoded, by their attributes.
        self.ready = ready
        #: For each name, each object's row in the column or else -1, one more -1, and the column.
        self.fields: dict[str, tuple[Array, Any]] = {}

    def dicts(self, step: str | int = _WHOLE) -> list[Any]:
        """Return them whole, and note that what is on ``step`` was needed."""
        self.lineage.followed.add((*self.lineage.path, step))
        self.whole = self.whole or self.lineage.whole()
        return self.whole

    def convert(self, name: str) -> None:
        """Add a column to ``fields``."""

        def follow(dicts: list[Any]) -> list[Any]:
            return [one.get(name, ...) for one in dicts]

        lineage, is_plain = self.lineage.inside(name, follow), _PLAIN_NAME.fullmatch(name)
        if is_plain and (values := self.ready.get(_attribute(name))):
            lineage.followed.add(lineage.path)
        else:
            values = _Values()
            values.add(follow(self.dicts(name if is_plain else _WHOLE)))
        are_there, column = values.column(lineage)
        rows = np.full(len(are_there) + 1, -1)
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
        if lines := self._lines():
            return _whole(lines)
        dicts = self._dicts()
        # A trip through MessagePack is the quickest copy.
        with suppress(OverflowError, UnicodeError):
            return msgspec.msgpack.decode(msgspec.msgpack.encode(dicts))
        return list(map(copy.deepcopy, dicts))

    def in_transit(self) -> Any:
        if not (lines := self._lines()):
            return self
        whole = JsonLines(lines)
        # A flat record is as quick to convert as to decode again.
        sample = whole.sample()
        return whole if sample.count(b"{") + sample.count(b"[") > sample.count(b"\n") else self

    def plain(self) -> Column:
        lines = self._decoded.lineage.lines
        are_few = lines and 2 * len(self) < len(lines.buffer.places(b"\n"))
        return from_values(self.tolist() if are_few else self._dicts(), fresh=True)

    def names(self) -> Lists:
        dicts = self._dicts()
        require_at_most(
            (lengths := lengths_of(dicts)).sum(), most_items(), "too many items to copy"
        )
        return Lists.of_lengths(from_values(_items(dicts)), lengths)

    def lengths(self) -> Array:
        return np.fromiter(map(len, self._dicts()), np.int64, len(self))

    def truth(self) -> Array:
        if dicts := self._decoded.whole:
            return np.array([*map(bool, dicts), False]).take(self._numbers)
        # A field can show that an object is not empty, but not that it is.
        are_unsure = self._numbers >= 0
        for values in self._decoded.ready.values():
            are_unsure &= values.are_missing().take(self._numbers)
            if not are_unsure.any():
                return self._numbers >= 0
        return self.lengths() > 0

    def has(self, name: str) -> Array:
        return np.greater_equal(self._field(name)[0], 0)

    def present(self, name: str) -> Any:
        rows, column = self._field(name)
        return column.take(rows)

    def stacked_lazily(self, columns: Sequence[Any]) -> JsonObjects | None:
        numbers = []
        for one in columns:
            if isinstance(one, JsonObjects) and one._decoded is self._decoded:
                numbers.append(one._numbers)
            elif isinstance(one, Maps) and one.kind is dict and not one.lengths().any():
                numbers.append(np.full(len(one), -1))
            else:
                return None
        return JsonObjects(self._decoded, np.concatenate(numbers))

    def among_empty(self, rows: Array, size: int) -> JsonObjects:
        numbers = np.full(size, -1)
        numbers[rows] = self._numbers
        return JsonObjects(self._decoded, numbers)

    def _field(self, name: str) -> tuple[Array, Any]:
        """Return each row's place in a column of this field, or -1, and that column."""
        if name not in self._decoded.fields:
            self._decoded.convert(name)
        rows, column = self._decoded.fields[name]
        return rows.take(self._numbers), column

    def _lines(self) -> Text | None:
        """Return the text of each row, if each is a whole line."""
        lines = self._decoded.lineage.lines
        return lines.take(self._numbers) if lines and (self._numbers >= 0).all() else None

    def _dicts(self) -> list[Any]:
        """Return the rows themselves, not copies."""
        return list(map([*self._decoded.dicts(), {}].__getitem__, self._numbers.tolist()))
