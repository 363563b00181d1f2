"""A column of named tuples, dataclasses or decimals, which lets them travel as plain data."""

from __future__ import annotations

import pickle
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass
from decimal import Decimal
from itertools import repeat
from typing import Any

from daskmr.columnar import Unsupported, require
from daskmr.columnar.buffer import Array
from daskmr.columnar.columns.shapes import Column, Composite, Later, sliced
from daskmr.core.equality import has_own_equality
from daskmr.memory.copying import has_own_pickling, storage_of
from daskmr.serialize import dump_data, is_captured


@dataclass(frozen=True, eq=False)
class Instances(Composite):
    """Each row is the instance of ``cls`` that is made of that row of ``parts``.

    No kernel reads these. Python makes them again wherever they are used.
    """

    parts: Column
    cls: Any
    kind = object

    def __len__(self) -> int:
        return len(self.parts)

    def __reduce__(self) -> tuple[Any, ...]:
        # A class of the user's may have to travel by value, which plain ``pickle`` cannot do.
        return Instances, (self.parts, Later(pickle.loads, dump_data(self.cls)))

    def take(self, rows: Array) -> Instances:
        return Instances(self.parts.take(rows), self.cls)

    def cut(self, start: int, stop: int) -> Instances:
        return Instances(sliced(self.parts, start, stop), self.cls)

    def tolist(self) -> list[Any]:
        parts = self.parts.tolist()
        if self.cls is Decimal:
            return list(map(Decimal, parts))
        if issubclass(self.cls, tuple):
            return list(map(tuple.__new__, repeat(self.cls), parts))
        rows = list(map(object.__new__, repeat(self.cls, len(parts))))
        deque(map(object.__setattr__, rows, repeat("__dict__"), parts), 0)
        return rows

    def children(self) -> tuple[Column, ...]:
        return (self.parts,)

    def rebuilt(self, change: Callable[[Any], Any]) -> Instances:
        return Instances(change(self.parts), self.cls)


def parts_of(values: Sequence[Any], cls: type) -> list[Any]:
    """Return the plain data in each of ``values``, or raise ``Unsupported``."""
    if cls is Decimal:
        require(all(map(Decimal.is_finite, values)), "a decimal that is no number")
        return list(map(str, values))
    storage = storage_of(cls)
    is_named_tuple = storage is tuple and hasattr(cls, "_fields") and not has_own_pickling(cls)
    is_record = storage is object and is_dataclass(cls) and not any(map(is_captured, values))
    is_known = (is_named_tuple or is_record) and not has_own_equality(cls)
    require(is_known, f"a value of type {cls.__name__}")
    try:
        dump_data(cls)
    except Exception:
        raise Unsupported("a class that cannot be pickled") from None
    return list(map(tuple if is_named_tuple else vars, values))
