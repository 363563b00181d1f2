"""Dataclasses whose methods are generated when they are first used.

``dataclasses`` compiles up to six methods for each class as its module is imported. For this
package that takes 40 ms in the driver and in every worker, and few of them are ever called.
Classes that users handle, such as ``Job``, are ordinary dataclasses.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, dataclass_transform, overload

_T = TypeVar("_T")


@overload
def lazy_dataclass(cls: type[_T], /) -> type[_T]: ...
@overload
def lazy_dataclass(
    *, frozen: bool = False, eq: bool = True, kw_only: bool = False
) -> Callable[[type[_T]], type[_T]]: ...
@dataclass_transform(field_specifiers=(dataclasses.field,))
def lazy_dataclass(
    cls: Any = None, /, *, frozen: bool = False, eq: bool = True, kw_only: bool = False
) -> Any:
    """Do what ``dataclasses.dataclass`` does, but leave ``frozen`` for mypy to enforce."""
    if cls is None:
        return partial(lazy_dataclass, frozen=frozen, eq=eq, kw_only=kw_only)
    dataclasses.dataclass(cls, init=False, repr=False, eq=False, kw_only=kw_only)
    for name in "__init__", "__repr__", *["__eq__", "__hash__"] * eq:
        if name not in vars(cls):
            setattr(cls, name, _Method(cls, name) if frozen or name != "__hash__" else None)
    return cls


class _Method:
    """Stands for a method. The first use takes it from an ordinary dataclass with those fields."""

    def __init__(self, cls: type[Any], name: str) -> None:
        self._cls, self._name = cls, name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        cls, name = self._cls, self._name
        # Given a docstring, ``dataclasses`` does not spend time on making one.
        members = {"__doc__": "-", "__post_init__": getattr(cls, "__post_init__", None)}
        twin = dataclasses.make_dataclass(
            cls.__name__,
            [(field.name, field.type, copy.copy(field)) for field in dataclasses.fields(cls)],
            namespace={key: member for key, member in members.items() if member},
            init=name == "__init__",
            repr=name == "__repr__",
            eq=name == "__eq__",
            unsafe_hash=name == "__hash__",
        )
        setattr(cls, name, method := vars(twin)[name])
        return method.__get__(instance, owner)
