"""One variable: which names are one, and how to reach it without calling the user's code."""

from __future__ import annotations

import types
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum, EnumType
from functools import partial
from typing import Any, NamedTuple

from daskmr.core.classes import lazy_dataclass
from daskmr.serialize.inspection import is_special
from daskmr.serialize.state.fingerprints import DEFINITIONS

#: The value of a variable that has not been assigned.
ABSENT: Any = object()
#: Python writes these as code runs, so they are no variables even if the code names them.
PYTHONS_OWN = frozenset(
    {"__annotations__", "__builtins__", "__dict__", "__warningregistry__", "_abc_impl"}
)

Place = tuple[int, str]
Read = Callable[[], Any]
Write = Callable[[Any], None] | None


@lazy_dataclass(eq=False)
class Variable:
    """One place that holds a value, and what it held when it was last accepted."""

    #: As the user would write it, such as ``seen`` or ``Stats.count``.
    name: str
    #: The same for all the ways to reach this place within one process.
    place: Place
    read: Read
    #: None if the place cannot be assigned, as with the object that a built-in method is bound to.
    write: Write
    #: Whether the callbacks' code has this name in it. If not, only a library can reach it.
    is_named: bool
    value: Any = ABSENT
    #: None if only a new value can change it, as when it is a number or has variables of its own.
    fingerprint: int | None = None
    #: Whether ``functools.cached_property`` fills it, which the script could do for itself.
    is_cached_property: bool = False


class Namespace(NamedTuple):
    """A dict in which new variables can appear, and the names that it is known to have."""

    prefix: str
    members: Mapping[str, Any]
    owner: object
    known: set[str]


def assign(owner: Any, key: str, value: Any) -> None:
    """Set or remove an item of a dict, or an attribute, without calling any code of the user's."""
    kind: Any = type if isinstance(owner, type) else object
    if isinstance(owner, dict) and value is ABSENT:
        owner.pop(key, None)
    elif isinstance(owner, dict):
        owner[key] = value
    elif value is ABSENT:
        with suppress(AttributeError):
            kind.__delattr__(owner, key)
    else:
        kind.__setattr__(owner, key, value)


def contents(slot: Any, owner: object) -> Any:
    """Return what is in a slot of an object, or in a cell."""
    with suppress(AttributeError, ValueError):
        return slot.__get__(owner)
    return ABSENT


cell_contents = partial(contents, types.CellType.cell_contents)


def is_bookkeeping(owner: object, key: object) -> bool:
    """Tell whether Python or a library may keep notes under this name, as in ``__slotnames__``."""
    if issubclass(type(owner), Enum | EnumType) and is_special(key, "_"):
        return key != "_value_"
    if key == "__pydantic_fields__":
        # It leads to the default factories. A model that is not complete has yet to fill it in.
        return not getattr(owner, "__pydantic_complete__", False)
    is_definition = issubclass(type(owner), (*DEFINITIONS, dict))
    return key in PYTHONS_OWN or (is_definition and is_special(key))


def member_of(space: Namespace, key: str) -> tuple[str, Place, Read, Write]:
    """Return the name and the place of one variable in a namespace, and how to reach it."""
    # Only a class has no dict that can be changed directly.
    target = space.owner if isinstance(space.owner, type) else space.members
    read, write = partial(space.members.get, key, ABSENT), partial(assign, target, key)
    return f"{space.prefix}{key}", (id(space.owner), key), read, write
