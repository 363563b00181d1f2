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
    """Each row is the instance of ``cls`` that is made of that row of ``contents``.

    Compiled code reads their fields. For any other use, Python makes them again.
    """

    contents: Column
    cls: Any
    kind = object

    def __len__(self) -> int:
        return len(self.contents)

    def __reduce__(self) -> tuple[Any, ...]:
        # A class of the user's may have to travel by value, which plain ``pickle`` cannot do.
        return Instances, (self.contents, Later(pickle.loads, dump_data(self.cls)))

    def take(self, rows: Array) -> Instances:
        return Instances(self.contents.take(rows), self.cls)

    def cut(self, start: int, stop: int) -> Instances:
        return Instances(sliced(self.contents, start, stop), self.cls)

    def tolist(self) -> list[Any]:
        contents = self.contents.tolist()
        if self.cls is Decimal or self.cls in SETS:
            return list(map(self.cls, contents))
        if issubclass(self.cls, tuple):
            return list(map(tuple.__new__, repeat(self.cls), contents))
        rows = list(map(object.__new__, repeat(self.cls, len(contents))))
        deque(map(object.__setattr__, rows, repeat("__dict__"), contents), 0)
        return rows

    def children(self) -> tuple[Column, ...]:
        return (self.contents,)

    def rebuilt(self, change: Callable[[Any], Any]) -> Instances:
        return Instances(change(self.contents), self.cls)

    def truth(self) -> Array:
        """Return ``bool(row)``."""
        has_fields = isinstance(self.contents, Tuples | Dicts)
        is_usual = getattr(self.cls, "__len__", tuple.__len__) is tuple.__len__
        require(has_fields and is_usual and not hasattr(self.cls, "__bool__"), "an unusual truth")
        return np.ones(len(self), bool)

    def field(self, name: str) -> Column | None:
        """Return the attribute ``name`` of each row, if that is a field as it is stored."""
        cls, contents = self.cls, self.contents
        if type(cls.__getattribute__) is not type(object.__getattribute__):
            return None
        found = getattr_static(cls, name, None)
        if isinstance(contents, Tuples) and type(found) is _TUPLE_FIELD:
            return contents.item(found.__reduce__()[1][0])
        if isinstance(contents, Dicts) and name in contents.names and not isdatadescriptor(found):
            return contents.fields[contents.names.index(name)]
        return None


def instances_of(cls: Any, names: tuple[str, ...], fields: tuple[Column, ...]) -> Column:
    """Return the named tuples or the dataclasses that have these fields."""
    contents = Tuples(fields) if issubclass(cls, tuple) else Dicts(names, fields)
    try:
        require_plain(cls)
    except Unsupported:
        return Objects([cls(**row) for row in Dicts(names, fields).tolist()])
    return Instances(contents, cls)


def classes_in(column: Column) -> set[type]:
    """Return the classes of all the ``Instances`` that ``column`` is or holds."""
    contents = column.children() if isinstance(column, Composite) else ()
    own = {column.cls} if isinstance(column, Instances) else set()
    return own.union(*map(classes_in, contents))


def contents_of(values: Sequence[Any], cls: type, any_class: bool) -> list[Any]:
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
