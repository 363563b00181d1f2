"""Pairs as named columns, and rows of cells as dicts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from operator import itemgetter, methodcaller
from typing import TYPE_CHECKING, Any

from daskmr.columnar import require
from daskmr.core.records import Pair

if TYPE_CHECKING:
    from daskmr.columnar.columns import Column
    from daskmr.columnar.producing import Columns

Converters = Mapping[str, Callable[[str], Any]]


class MapItems(list[tuple[Any, Any]]):
    """The ``(key, value)`` items of a Parquet map. Parquet output writes them as a map again."""

    __slots__ = ()


def is_missing(kind: type) -> bool:
    """Tell whether a type is that of pandas' ``NA`` or ``NaT``, which are written as ``None``."""
    return kind.__name__ in ("NAType", "NaTType")


def as_columns(pairs: Sequence[Pair]) -> dict[str, list[Any]]:
    """Return ``key``, and ``value`` or the fields of dict values, with ``None`` for any missing.

    Only a plain dict whose keys are all strings is spread out; a ``Counter`` is one value.
    """
    columns = {"key": list(map(itemgetter(0), pairs))}
    values = list(map(itemgetter(1), pairs))
    kinds = set(map(type, values))
    if dict not in kinds:
        return columns | {"value": values}
    fields = _fields(values) if kinds == {dict} else None
    if fields is None or not all(isinstance(field, str) for field in fields):
        spread = [type(v) is dict and all(isinstance(name, str) for name in v) for v in values]
        columns["value"] = [None if is_row else v for is_row, v in zip(spread, values)]
        values = [v if is_row else {} for is_row, v in zip(spread, values)]
        fields = _fields(values)
    for field in fields:
        columns[_column_name(field)] = list(map(methodcaller("get", field), values))
    return columns


def named_columns(pairs: Columns) -> dict[str, Column]:
    """Do what ``as_columns`` does, for pairs that are in columns, or raise ``Unsupported``."""
    from daskmr.columnar.columns import Dicts, Lists, Nullable, Tuples, type_of

    keys, values = pairs
    if isinstance(values, Dicts) and all(type(name) is str for name in values.names):
        return {"key": keys, **dict(zip(map(_column_name, values.names), values.fields))}
    present = values.column if isinstance(values, Nullable) else values
    has_no_dicts = isinstance(present, Tuples | Lists) or type_of(present) not in (dict, object)
    require(has_no_dicts, "values of which some may be dicts")
    return {"key": keys, "value": values}


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """Order the columns of several batches as those of one: ``value`` comes before any field."""
    return tuple(sorted(names, key=lambda name: name not in ("key", "value")))


def _fields(rows: Iterable[dict[Any, Any]]) -> list[Any]:
    return list(dict.fromkeys(chain.from_iterable(rows)))


def _column_name(field: str) -> str:
    """Keep a field named ``key`` or ``value`` apart from those columns, the same way everywhere."""
    return f"{field}_" if field.rstrip("_") in ("key", "value") else field


def as_dicts(
    names: Sequence[Any], rows: Iterable[Sequence[Any]], converters: Converters | None = None
) -> list[dict[Any, Any]]:
    """Return a dict for each row. A row of another length than ``names`` is a ``ValueError``.

    A cell in a column that has a converter is converted, or is ``None`` if it is empty.
    """
    functions = [converters.get(name) if converters else None for name in names]
    return _builder(tuple(f is not None for f in functions))(rows, names, functions)


@lru_cache(maxsize=64)
def _builder(converted: tuple[bool, ...]) -> Callable[..., list[dict[Any, Any]]]:
    """Compile a function that builds each dict with a literal such as ``{n0: c0, n1: f1(c1)}``.

    That is several times faster than ``dict(zip(names, row))``. The source holds only the numbers
    of the columns: their names and converters are passed as arguments.
    """

    def each(template: str) -> str:
        return "".join(template.format(column) for column in range(len(converted)))

    items = "".join(
        f"n{i}: f{i}(c{i}) if c{i} else None, " if convert else f"n{i}: c{i}, "
        for i, convert in enumerate(converted)
    )
    build = f"lambda {each('n{}, ')}{each('f{}, ')}: [{{{items}}} for ({each('c{}, ')}) in rows]"
    builder: Callable[..., list[dict[Any, Any]]] = eval(
        f"lambda rows, names, functions: ({build})(*names, *functions)"
    )
    return builder
