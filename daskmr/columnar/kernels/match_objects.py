"""A column of ``re.Match`` objects, as the places of their groups."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import field
from typing import Any

import numpy as np

from daskmr.columnar import require
from daskmr.columnar.columns import Column, Dicts, Nones, Nullable, Tuples
from daskmr.columnar.columns.arrays import changes
from daskmr.columnar.columns.buffer import Array, Buffer
from daskmr.columnar.columns.text import Text
from daskmr.core.classes import lazy_dataclass


def where_valid(column: Any, valid: Array) -> Any:
    """Return ``column``, with ``None`` in the rows that are not ``valid``."""
    if valid.all():
        return column
    return Nullable(column, valid) if valid.any() else Nones(len(valid))


@lazy_dataclass(frozen=True, eq=False)
class Matches:
    """What ``pattern``'s ``method`` finds in ``strings``. ``marks`` is as in a ``Matcher``."""

    pattern: re.Pattern[str]
    method: str
    #: The strings and the marks of all the matches that the call gave. ``take`` copies neither.
    strings: Text
    marks: Array
    #: For ``finditer``, how many matches come before each of those in its string.
    ordinals: Array | None = None
    #: The objects that have been made. A match equals only itself, so each must be made once.
    made: dict[int, Any] = field(default_factory=dict)
    #: Each row's place among those matches, unless the rows are all of them.
    numbers: Array | None = None
    kind = re.Match

    def __len__(self) -> int:
        return len(self.strings if self.numbers is None else self.numbers)

    def _own(self, of_all: Any) -> Any:
        """Return the rows' items, given one for each match that the call gave."""
        return of_all if self.numbers is None else of_all.take(self.numbers)

    def take(self, rows: Array) -> Matches:
        """Return the given rows."""
        numbers = rows if self.numbers is None else self.numbers.take(rows)
        shared = self.pattern, self.method, self.strings, self.marks, self.ordinals, self.made
        return Matches(*shared, numbers)

    def tolist(self) -> list[Any]:
        """Return the rows as Python objects."""
        text, numbers = self._own(self.strings), self._own(np.arange(len(self.strings)))
        is_new = changes(text.starts, text.ends)
        strings = text if self.ordinals is None else text.take(np.flatnonzero(is_new))
        strings.require_copyable()
        found: Iterable[Any] = map(getattr(self.pattern, self.method), strings.tolist())
        if self.ordinals is not None:
            lists = list(map(list, found))
            places = zip((is_new.cumsum() - 1).tolist(), self._own(self.ordinals).tolist())
            found = [lists[string][ordinal] for string, ordinal in places]
        return list(map(self.made.setdefault, numbers.tolist(), found))

    def truth(self) -> Array:
        """Return ``bool(row)``."""
        return np.ones(len(self), bool)

    def group(self, *groups: int | str) -> Column:
        """Return ``row.group(*groups)``."""
        if groups[1:]:
            return Tuples(tuple(map(self.group, groups)))
        number = group_number(self.pattern, groups[0] if groups else 0)
        starts, ends = map(self._own, self.marks[2 * number : 2 * number + 2])
        if ends.min(initial=0) >= 0:
            return Text(self.strings.buffer, starts, ends)
        return where_valid(group_spans(self.strings.buffer, (starts, ends), 0), ends >= 0)  # type: ignore[no-any-return]

    def offset(self, side: int, group: int | str = 0) -> Array:
        """Return ``row.start(group)``, or with ``side=1`` ``row.end(group)``."""
        places = self._own(self.marks[2 * group_number(self.pattern, group) + side])
        text = self._own(self.strings)
        before = Text(text.buffer, text.starts, np.maximum(places, text.starts))
        return np.where(places < 0, -1, before.lengths())

    def span(self, group: int | str = 0) -> Tuples:
        """Return ``row.span(group)``."""
        return Tuples((self.offset(0, group), self.offset(1, group)))

    def byte_span(self) -> Any:
        """Return how many bytes of its string precede each match's start, and its end."""
        return np.array([self._own(side - self.strings.starts) for side in self.marks[:2]])

    def groups(self) -> Column:
        """Return ``row.groups()``."""
        require(self.pattern.groups, "no such group")
        return Tuples(tuple(map(self.group, range(1, self.pattern.groups + 1))))

    def groupdict(self) -> Column:
        """Return ``row.groupdict()``."""
        require(names := tuple(self.pattern.groupindex), "no such group")
        return Dicts(names, tuple(map(self.group, names)))


def group_number(pattern: re.Pattern[str], group: int | str) -> int:
    """Return the number of a group, which may be given by its name."""
    number = pattern.groupindex.get(group, -1) if isinstance(group, str) else group
    require(0 <= number <= pattern.groups, "no such group")
    return number


def group_spans(buffer: Buffer, marks: Any, group: int) -> Text:
    """Return a group's text, which is empty where it took no part."""
    return Text(buffer, np.maximum(marks[2 * group], 0), np.maximum(marks[2 * group + 1], 0))
