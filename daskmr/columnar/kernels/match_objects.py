"""A column of ``re.Match`` objects, as the places of their groups."""

from __future__ import annotations

import re
from collections.abc import Iterable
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
    """What ``pattern``'s ``method`` finds in ``text``. ``marks`` is as in a ``Matcher``."""

    pattern: re.Pattern[str]
    method: str
    text: Text
    marks: Array
    #: Each row's place in the column that the call first gave. The next two go by these numbers.
    numbers: Array
    #: The objects that have been made. A match equals only itself, so each must be made once.
    made: dict[int, Any]
    #: For ``finditer``, how many matches come before each in its string.
    ordinals: Array | None = None
    kind = re.Match

    def __len__(self) -> int:
        return len(self.text)

    def take(self, rows: Array) -> Matches:
        """Return the given rows."""
        some = self.text.take(rows), self.marks.take(rows, axis=1), self.numbers.take(rows)
        return Matches(self.pattern, self.method, *some, self.made, self.ordinals)

    def tolist(self) -> list[Any]:
        """Return the rows as Python objects."""
        is_new = changes(self.text.starts, self.text.ends)
        strings = self.text if self.ordinals is None else self.text.take(np.flatnonzero(is_new))
        strings.require_copyable()
        found: Iterable[Any] = map(getattr(self.pattern, self.method), strings.tolist())
        if self.ordinals is not None:
            lists = list(map(list, found))
            places = zip((is_new.cumsum() - 1).tolist(), self.ordinals.take(self.numbers).tolist())
            found = [lists[string][ordinal] for string, ordinal in places]
        return list(map(self.made.setdefault, self.numbers.tolist(), found))

    def truth(self) -> Array:
        """Return ``bool(row)``."""
        return np.ones(len(self), bool)

    def group(self, *groups: int | str) -> Column:
        """Return ``row.group(*groups)``."""
        if groups[1:]:
            return Tuples(tuple(map(self.group, groups)))
        number = group_number(self.pattern, groups[0] if groups else 0)
        if self.marks[2 * number + 1].min(initial=0) >= 0:
            return Text(self.text.buffer, self.marks[2 * number], self.marks[2 * number + 1])
        took_part = self.marks[2 * number + 1] >= 0
        return where_valid(group_spans(self.text.buffer, self.marks, number), took_part)  # type: ignore[no-any-return]

    def offset(self, side: int, group: int | str = 0) -> Array:
        """Return ``row.start(group)``, or with ``side=1`` ``row.end(group)``."""
        places, text = self.marks[2 * group_number(self.pattern, group) + side], self.text
        before = Text(text.buffer, text.starts, np.maximum(places, text.starts))
        return np.where(places < 0, -1, before.lengths())

    def span(self, group: int | str = 0) -> Tuples:
        """Return ``row.span(group)``."""
        return Tuples((self.offset(0, group), self.offset(1, group)))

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


def group_spans(buffer: Buffer, marks: Array, group: int) -> Text:
    """Return a group's text, which is empty where it took no part."""
    return Text(buffer, np.maximum(marks[2 * group], 0), np.maximum(marks[2 * group + 1], 0))
