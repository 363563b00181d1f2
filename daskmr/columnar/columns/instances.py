"""A column of instances of one class, such as a dataclass, which lets them travel as plain data."""

from __future__ import annotations

import pickle
from collections import deque, namedtuple
from collections.abc import Callable, Sequence
from dataclasses import is_dataclass
from decimal import Decimal
from inspect import getattr_static, isdatadescriptor
from itertools import repeat
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported, require
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.shapes import Column, Composite, Dicts, Later, Objects, Tuples, sliced
from daskmr.core.classes import lazy_dataclass
from daskmr.core.equality import has_own_equality
from daskmr.memory.copying import has_own_pickling, storage_of
from daskmr.serialize import dump_data, is_captured

_TUPLE_FIELD = type(vars(namedtuple("Model", "field"))["field"])
SETS = set, frozenset


@lazy_dataclass(frozen=True, eq=False)
class Instances(Composite):
    """Each row is the instance of ``cls`` that is made of that row of ``parts``.

    Compiled code reads their fields. For any other use, Python makes them again.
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
        if self.cls is Decimal or self.cls in SETS:
            return list(map(self.cls, parts))
        if issubclass(self.cls, tuple):
            return list(map(tuple.__new__, repeat(self.cls), parts))
        rows = list(map(object.__new__, repeat(self.cls, len(parts))))
        deque(map(object.__setattr__, rows, repeat("__dict__"), parts), 0)
        return rows

    def children(self) -> tuple[Column, ...]:
        return (self.parts,)

    def rebuilt(self, change: Callable[[Any], Any]) -> Instances:
        return Instances(change(self.parts), self.cls)

    def truth(self) -> Array:
        """Return ``bool(row)``."""
        has_fields = isinstance(self.parts, Tuples | Dicts)
        is_usual = getattr(self.cls, "__len__", tuple.__len__) is tuple.__len__
        require(has_fields and is_usual and not hasattr(self.cls, "__bool__"), "an unusual truth")
        return np.ones(len(self), bool)

    def field(self, name: str) -> Column | None:
        """Return the attribute ``name`` of each row, if that is a field as it is stored."""
        cls, parts = self.cls, self.parts
        if type(cls.__getattribute__) is not type(object.__getattribute__):
            return None
        found = getattr_static(cls, name, None)
        if isinstance(parts, Tuples) and type(found) is _TUPLE_FIELD:
            return parts.item(found.__reduce__()[1][0])
        if isinstance(parts, Dicts) and name in parts.names and not isdatadescriptor(found):
            return parts.fields[parts.names.index(name)]
        return None


def instances_of(cls: Any, names: tuple[str, ...], fields: tuple[Column, ...]) -> Column:
    """Return the named tuples or the dataclasses that have these fields."""
    parts = Tuples(fields) if issubclass(cls, tuple) else Dicts(names, fields)
    try:
        require_plain(cls)
    except Unsupported:
        return Objects([cls(**row) for row in Dicts(names, fields).tolist()])
    return Instances(parts, cls)


def classes_in(column: Column) -> set[type]:
    """Return the classes of all the ``Instances`` that ``column`` is or holds."""
    parts = column.children() if isinstance(column, Composite) else ()
    own = {column.cls} if isinstance(column, Instances) else set()
    return own.union(*map(classes_in, parts))


def parts_of(values: Sequence[Any], cls: type, any_class: bool) -> list[Any]:
    """Return the plain data in each of ``values``, or raise ``Unsupported``."""
    if cls is Decimal:
        require(all(map(Decimal.is_finite, values)), "a decimal that is no number")
        return list(map(str, values))
    if any_class and cls in SETS:
        return list(map(tuple, values))
    require_plain(cls, any_class)
    if issubclass(cls, tuple):
        return list(map(tuple, values))
    require(not any(map(is_captured, values)), f"a value of type {cls.__name__}")
    return list(map(vars, values))


def require_plain(cls: type, any_class: bool = False) -> None:
    """Raise ``Unsupported`` unless an instance of ``cls`` can travel as its fields.

    It must be a named tuple or a dataclass, unless ``any_class`` will do.
    """
    storage = storage_of(cls)
    is_named_tuple = storage is tuple and hasattr(cls, "_fields") and not has_own_pickling(cls)
    is_record = storage is object and (any_class or is_dataclass(cls))
    is_known = (is_named_tuple or is_record) and not has_own_equality(cls)
    require(is_known, f"a value of type {cls.__name__}")
    try:
        dump_data(cls)
    except Exception:
        raise Unsupported("a class that cannot be pickled") from None
