"""Rows of cells as dicts, and the values that tables treat in a way of their own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

Converters = Mapping[str, Callable[[str], Any]]


class MapItems(list[tuple[Any, Any]]):
    """The ``(key, value)`` items of a Parquet map. Parquet output writes them as a map again."""

    __slots__ = ()


def is_missing(kind: type) -> bool:
    """Tell whether a type is that of pandas' ``NA`` or ``NaT``, which are written as ``None``."""
    return kind.__name__ in ("NAType", "NaTType")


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
