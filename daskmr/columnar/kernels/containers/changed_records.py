"""Setting and deleting the fields of dicts. Those of ``Records`` are still converted on demand."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from operator import or_
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported, require, require_rows
from daskmr.columnar.columns import (
    Column,
    Dicts,
    JsonLines,
    Lists,
    Maps,
    Mixed,
    Moments,
    Nones,
    Nullable,
    Tuples,
    as_maps,
    equals,
    for_stream,
    has_nan,
    merged,
    stacked,
    variants,
)
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.json_lines import is_json
from daskmr.columnar.columns.text import Text
from daskmr.columnar.kernels.containers.dicts import converted, dict_of, get, has
from daskmr.columnar.kernels.containers.sequences import chained, fields_of, filtered, iterated
from daskmr.columnar.kernels.containers.sets import Sets
from daskmr.columnar.kernels.tables import Records


def united(left: Any, right: Any) -> Any:
    """Return ``left | right``."""
    right = converted(right)
    if isinstance(left, Records) and isinstance(right, Dicts) and not has_nan(right):
        return Updated(left, right)
    left = converted(left)
    if isinstance(left, Mixed):
        return merged([(rows, united(one, right.take(rows))) for rows, one in variants(left)])
    if isinstance(right, Mixed):
        return merged([(rows, united(left.take(rows), one)) for rows, one in variants(right)])
    if isinstance(left, Dicts) and isinstance(right, Dicts):
        fields = dict(zip(left.names + right.names, left.fields + right.fields))
        return Dicts(tuple(fields), tuple(fields.values()))
    return dict_of(chained(as_maps(left).entries, as_maps(right).entries))


def with_item(column: Any, name: str, values: Column) -> Any:
    """Return the dicts as ``row[name] = value`` leaves them."""
    return united(column, Dicts((name,), (values,)))


def without_item(column: Any, name: str) -> Any:
    """Return the dicts as ``del row[name]`` leaves them."""
    require_rows(has(column, name), "a key that the dict lacks")
    return discarded(column, name)


def discarded(column: Any, name: str) -> Any:
    """Return the dicts as ``row.pop(name, None)`` leaves them."""
    return Without(column, name) if isinstance(column, Records) else _removed(column, name)


def without_count(column: Any, name: str) -> Maps:
    """Return the ``Counter``s as ``del row[name]`` leaves them. They need not have that key."""
    return Maps(_other_entries(column, name), Counter)


def apart(others: Any, dicts: Any) -> Array:
    """Return true for each row, if the shapes show that ``others`` hold none of these dicts."""
    names = dicts.names if isinstance(dicts, Dicts) else None
    require(not _may_hold(others, names), "dicts that may be the same")
    return np.ones(len(dicts), bool)


def _may_hold(column: Any, names: tuple[str, ...] | None) -> bool:
    """Tell whether a row may have a dict with these keys, or else any dict."""
    if isinstance(column, np.ndarray | Text | Sets):
        return False
    is_other_dict = isinstance(column, Dicts) and names not in (None, column.names)
    if is_other_dict or isinstance(column, Nones | Moments | Tuples | Lists | Mixed | Nullable):
        return any(_may_hold(part, names) for part in column.children())
    return True


def _other_entries(column: Any, name: str) -> Any:
    entries = iterated(as_maps(column).entries)
    return filtered(entries, ~equals(fields_of(entries)[0].items, name))


def _removed(column: Any, name: str) -> Column:
    """Return dicts that are not ``Records`` without a key."""
    parts: list[tuple[Array, Column]] = []
    for rows, one in variants(column):
        if isinstance(one, Dicts) and one.names != (name,):
            fields = {key: field for key, field in zip(one.names, one.fields) if key != name}
            parts.append((rows, Dicts(tuple(fields), tuple(fields.values()))))
        else:
            parts.append((rows, Maps(_other_entries(one, name))))
    return merged(parts)


class Updated(Records):
    """Records with some fields set."""

    def __init__(self, records: Records, changes: Dicts) -> None:
        self._records, self._changes = records, changes

    def __len__(self) -> int:
        return len(self._changes)

    def take(self, rows: Array) -> Updated:
        return Updated(self._records.take(rows), self._changes.take(rows))

    def tolist(self) -> list[Any]:
        return list(map(or_, self._records.tolist(), self._changes.tolist()))

    def plain(self) -> Any:
        return united(self._records.plain(), self._changes)

    def in_transit(self) -> Any:
        lines = self._records.in_transit()
        if not isinstance(lines, JsonLines):
            return self
        changes: Any = for_stream(self._changes)
        return _updated_lines(lines, changes) if is_json(changes) else self

    def stacked_lazily(self, columns: Sequence[Any]) -> Updated | None:
        names = self._changes.names
        if not all(isinstance(one, Updated) and one._changes.names == names for one in columns):
            return None
        records = self._records.stacked_lazily([one._records for one in columns])
        changes: Any = stacked([one._changes for one in columns])
        return None if records is None else Updated(records, changes)

    def truth(self) -> Array:
        return np.ones(len(self), bool)

    def has(self, name: str) -> Array:
        return self.truth() if name in self._changes.names else self._records.has(name)

    def present(self, name: str) -> Column:
        is_changed = name in self._changes.names
        return get(self._changes, name) if is_changed else self._records.present(name)


class Without(Records):
    """Records without a field."""

    def __init__(self, records: Records, name: str) -> None:
        self._records, self._name = records, name

    def __len__(self) -> int:
        return len(self._records)

    def take(self, rows: Array) -> Without:
        return Without(self._records.take(rows), self._name)

    def tolist(self) -> list[Any]:
        rows = self._records.tolist()
        for row in rows:
            row.pop(self._name, None)
        return rows

    def plain(self) -> Column:
        return _removed(self._records.plain(), self._name)

    def in_transit(self) -> Any:
        if isinstance(lines := self._records.in_transit(), JsonLines):
            with suppress(Unsupported):
                return JsonLines(lines.spelled(without=self._name))
        return self

    def truth(self) -> Array:
        return np.greater(self._records.lengths(), self._records.has(self._name))

    def has(self, name: str) -> Array:
        return self._records.has(name) & (name != self._name)

    def present(self, name: str) -> Column:
        return self._records.present(name)


def _updated_lines(records: JsonLines, changes: Dicts) -> JsonLines:
    """Return ``row | changes``. A field that comes twice has its first place and last value."""
    from daskmr.columnar.kernels import formatting, json_text, strings

    lines, fields = strings.strip(records.text()), json_text.dumps(changes, ensure_ascii=False)
    lines = strings.strip(Text(lines.buffer, lines.starts, lines.ends - 1), left=False)
    commas = Text.of(["", ","]).take((lines.sizes > 1).astype(np.intp))
    fields = Text(fields.buffer, fields.starts + 1, fields.ends)
    return JsonLines(formatting.glued([lines, commas, fields]))
