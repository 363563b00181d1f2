"""Dataclasses whose methods are generated when they are first used.

``dataclasses`` compiles up to six methods for each class as its module is imported. For this
package that takes 40 ms in the driver and in every worker, and few of them are ever called.
Classes that users handle, such as ``Job``, are ordinary dataclasses.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from dataclasses import MISSING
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
    # Given a docstring, ``dataclasses`` does not spend time on making one.
    cls.__doc__ = cls.__doc__ or cls.__name__
    dataclasses.dataclass(cls, init=False, repr=False, eq=False, kw_only=kw_only)
    for name in "__init__", "__repr__", *["__eq__", "__hash__"] * eq:
        if name not in vars(cls):
            setattr(cls, name, _Method(cls, name) if frozen or name != "__hash__" else None)
    return cls


class _Method:
    """Stands for a method, and puts the real one in its place at the first use."""

    def __init__(self, cls: type[Any], name: str) -> None:
        self._cls, self._name = cls, name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        cls, name = self._cls, self._name
        setattr(cls, name, method := _init_of(cls) if name == "__init__" else _borrowed(cls, name))
        return method.__get__(instance, owner)


def _init_of(cls: type[Any]) -> Any:
    """Write ``__init__``. A job needs dozens, and ``_borrowed`` takes five times as long."""
    positional, named, body = list[str](), list[str](), list[str]()
    scope: dict[str, Any] = {"__name__": cls.__module__, "_MISSING": MISSING}
    for field in dataclasses.fields(cls):
        name = parameter = value = field.name
        if field.default_factory is not MISSING:
            scope[f"_make_{name}"], parameter = field.default_factory, f"{name}=_MISSING"
            value = f"_make_{name}() if {name} is _MISSING else {name}"
        elif field.default is not MISSING:
            scope[f"_default_{name}"], parameter = field.default, f"{name}=_default_{name}"
        (named if field.kw_only else positional).append(parameter)
        body.append(f"self.{name} = {value}")
    body.append("self.__post_init__()" if hasattr(cls, "__post_init__") else "pass")
    parameters = ", ".join(["self", *positional, *["*"] * bool(named), *named])
    exec(f"def __init__({parameters}): {'; '.join(body)}", scope)
    scope["__init__"].__qualname__ = f"{cls.__qualname__}.__init__"
    return scope.pop("__init__")


def _borrowed(cls: type[Any], name: str) -> Any:
    """Take a method from an ordinary dataclass with the same fields."""
    twin = dataclasses.make_dataclass(
        cls.__name__,
        [(field.name, field.type, copy.copy(field)) for field in dataclasses.fields(cls)],
        namespace={"__doc__": cls.__doc__},
        init=False,
        repr=name == "__repr__",
        eq=name == "__eq__",
        unsafe_hash=name == "__hash__",
    )
    return vars(twin)[name]
