"""Turning rows of cells into dicts, quickly."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any


def as_dicts(names: Sequence[Any], rows: Iterable[Sequence[Any]]) -> list[dict[Any, Any]]:
    """Return a dict for each row. A row of another length than ``names`` is a ``ValueError``."""
    return _builder(len(names))(rows, *names)


@cache
def _builder(width: int) -> Callable[..., list[dict[Any, Any]]]:
    # A dict display is several times faster than dict(zip()), which would be most of the cost of
    # the CSV and Parquet benchmarks. Only numbers go into the code; the names are arguments.
    names = "".join(f"n{i}, " for i in range(width))
    cells = "".join(f"c{i}, " for i in range(width))
    items = "".join(f"n{i}: c{i}, " for i in range(width))
    builder: Callable[..., list[dict[Any, Any]]]
    builder = eval(f"lambda rows, {names}: [{{{items}}} for ({cells}) in rows]")
    return builder
