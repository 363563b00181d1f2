"""Sending one of the user's classes by value, and knowing it again in every process.

cloudpickle makes an empty class and then fills it. This module amends both steps, so that the copy
is what the script's class is, and so that making it runs none of the user's code a second time.

A class is the same class in every process because data names it by a token, and carries its
definition only for a process that has not met it.
"""

from __future__ import annotations

import copyreg
import operator
import os
import sys
import threading
import typing
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from enum import EnumType
from functools import partial
from types import FunctionType, MemberDescriptorType
from typing import Any, NewType

import cloudpickle

from daskmr.core.context import NeedsOneProcess
from daskmr.serialize.inspection import (
    Needs,
    is_special,
    is_users_definition,
    is_written_in_c,
    modules_used,
    names_in,
)

#: The token of each class that has travelled, and which of those are originals and which copies.
tokens: weakref.WeakKeyDictionary[type, bytes] = weakref.WeakKeyDictionary()
originals: weakref.WeakValueDictionary[bytes, type] = weakref.WeakValueDictionary()
_copies: weakref.WeakSet[type] = weakref.WeakSet()
_making = threading.RLock()

#: A class, and the name of its method that Python calls whenever a class is made from it.
_Hook = tuple[type, str]


def spelling(obj: Any) -> bytes:
    """Return the ``module:name`` of a class or a function."""
    return f"{obj.__module__}:{obj.__qualname__}".encode()


def named(token: bytes) -> type | None:
    """Return the class that ``token`` spells as ``module:name``, if it is imported here."""
    module, _, name = token.decode().partition(":")
    with suppress(KeyError, AttributeError):
        if module != "__main__":
            return operator.attrgetter(name)(sys.modules[module])  # type: ignore[no-any-return]
    return None


def token_of(cls: type) -> bytes:
    """Return the token of a class, which gets one if it has none."""
    if cls not in tokens:
        # Workers that import a class for themselves must agree on it, or equal keys would not meet.
        name = spelling(cls)
        tokens[cls] = name if named(name) is cls else os.urandom(12).hex().encode()
        originals[tokens[cls]] = cls
    return tokens[cls]


def complete(cls: Any) -> None:
    """Build a pydantic model that has put that off, as its first use would. A copy could not."""
    if vars(cls).get("__pydantic_complete__") is False and hasattr(cls, "model_rebuild"):
        cls.model_rebuild(raise_errors=False)


def amended(cls: type, reduced: tuple[Any, ...], with_subclasses: bool) -> tuple[Any, ...]:
    """Amend what cloudpickle gives for ``cls``."""
    attributes = {}
    if type(cls).__module__.startswith("msgspec."):
        from daskmr.serialize.structs import with_fields

        reduced = with_fields(cls, reduced)
    elif isinstance(cls, EnumType):
        reduced, attributes = _with_members(cls, reduced), _attributes_of_members(cls)
    elif "__slots__" in vars(cls) and not issubclass(cls, tuple):  # `NamedTuple` sets its own.
        # Slots must be there when the class is made. An object of a copy that had none would have
        # a dict, and so could not be unpickled as one of the original.
        reduced[1][3]["__slots__"] = vars(cls)["__slots__"]
    make, arguments, (members, extra), _, _, fill = reduced
    state = _as_written(cls, members), extra
    subclasses: list[type] = type.__subclasses__(cls) if with_subclasses else []
    make = partial(_empty_class, token_of(cls), list(_hooks(cls)), with_subclasses, make)
    # The subclasses come first, so that they are made in their own order.
    return make, arguments, (subclasses, state, attributes), None, None, partial(_fill_class, fill)


def listed_subclasses(needs: Needs) -> list[type]:
    """Return the subclasses that code may list, if the modules that it ``needs`` travel by name.

    A worker would otherwise lack those from the modules that only the script has imported.
    """
    modules = [sys.modules[name] for name in modules_used(needs.imported())]
    is_asked = any("__subclasses__" in names_in(code) for code, _ in needs.functions)
    if not (is_asked or any(map(_may_list_subclasses, modules))):
        return []
    members = (value for module in modules for value in list(vars(module).values()))
    waiting = [cls for cls in members if issubclass(type(cls), type) and is_users_definition(cls)]
    # A module is listed when its import ends. The script's classes follow their elder siblings.
    imported = {name: n for n, name in enumerate(sys.modules.copy()) if name != "__main__"}
    ranks: dict[type, int] = {}
    for cls in waiting:
        rank = ranks.get(cls, 0)
        for subclass in type.__subclasses__(cls):
            rank = max(rank, imported.get(subclass.__module__, 0))
            waiting += [] if subclass in ranks else [subclass]
            ranks.setdefault(subclass, rank)
    return sorted(ranks, key=ranks.__getitem__)


def _may_list_subclasses(module: Any) -> bool:
    if vars(module).get("__file__") is None:  # It is a folder without `__init__.py`.
        return False
    with suppress(OSError), open(module.__file__, "rb") as file:
        return b"__subclasses__" in file.read()
    return True


def reduce_alias(obj: Any) -> tuple[Any, ...] | None:
    """Reduce a ``NewType`` or a ``type`` statement of the user's, which pickle would only name."""
    kind: Any = type(obj)
    if kind is NewType and is_users_definition(obj):
        return NewType, (obj.__qualname__, obj.__supertype__), {"__module__": obj.__module__}
    is_statement = kind is getattr(typing, "TypeAliasType", None)  # It is new in Python 3.12.
    # One in a module keeps its name, since one that refers to itself can travel no other way.
    if is_statement and named(f"{obj.__module__}:{obj.__name__}".encode()) is not obj:
        return partial(kind, type_params=obj.__type_params__), (obj.__name__, obj.__value__)
    return None


def _as_written(cls: type, members: dict[str, Any]) -> dict[str, Any]:
    """Return the members with which to fill a copy, in the order in which the class has them.

    cloudpickle sorts them, and leaves out any that a base has too, though another may override it.
    """
    written = {"__qualname__": cls.__qualname__}  # A dataclass has it in its `repr`.
    for name, value in vars(cls).items():
        if type(value) is MemberDescriptorType and value.__objclass__ is cls:
            members.pop(name, None)  # It is a slot, whose name may have been mangled.
        elif name in members or (not is_special(name, "_") and _is_inherited(cls, name, value)):
            written[name] = value
    return written | members


def _is_inherited(cls: type, name: str, value: object) -> bool:
    return any(name in vars(base) and vars(base)[name] is value for base in cls.__bases__)


def _hooks(cls: type) -> Iterator[_Hook]:
    inherited = [(base, "__init_subclass__") for base in cls.__mro__[1:]]
    of_metaclass = [(m, name) for m in type.mro(type(cls)) for name in ("__new__", "__init__")]
    for owner, name in inherited + of_metaclass:
        if name in vars(owner) and is_users_definition(owner):
            yield owner, name


def _empty_class(
    token: bytes, hooks: list[_Hook], is_listed: bool, make: Any, *arguments: Any
) -> Any:
    """Have cloudpickle make a class, or find it by its id, which is the last argument but one.

    Each thread of a worker gets its own class, since methods lead to one task's variables. So does
    each run that imports a base afresh. If ``is_listed``, the code may list a base's subclasses.
    """
    *before, tracked, last = arguments
    given = (
        typing.get_origin(base) or base for part in before if type(part) is tuple for base in part
    )
    bases: list[Any] = [
        base for base in given if isinstance(base, type) and is_users_definition(base)
    ]
    tracked = original = tracked.partition("@")[0]
    if token not in originals:
        tracked += f"@{threading.get_ident()} {list(map(id, bases))}"
    # cloudpickle would make a spare class first, which its bases would list. A test pins the name.
    if (known := cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.get(tracked)) is not None:
        return known
    with _making, ExitStack() as stack:
        for base in bases if is_listed else ():
            ids = map(cloudpickle.cloudpickle._get_or_create_tracker_id, type.__subclasses__(base))
            if any(each.startswith(original) for each in ids):
                raise NeedsOneProcess(
                    f"{base.__name__}.__subclasses__() would list a class of the script's "
                    "once for each thread of a worker"
                )
        # What the hooks did in the script has travelled. Here they would register an empty class.
        for owner, name in hooks:
            if owner in _copies and name in vars(owner):
                stack.callback(type.__setattr__, owner, name, vars(owner)[name])
                type.__delattr__(owner, name)
        return make(*before, tracked, last)


def _fill_class(fill: Callable[[type, Any], object], cls: Any, contents: tuple[Any, ...]) -> None:
    # cloudpickle would overwrite the user's live class, and bind its methods to stale globals.
    if cls in _copies or cls not in tokens:
        _copies.add(cls)
        _, state, attributes = contents
        fill(cls, state)
        for name, own in attributes.items():
            vars(cls[name]).update(own)


def _attributes_of_members(cls: Any) -> dict[str, dict[str, Any]]:
    """Return what an enum's members hold besides their names and values. cloudpickle drops it."""
    return {
        name: {key: value for key, value in vars(member).items() if not is_special(key, "_")}
        for name, member in cls.__members__.items()
    }


def _with_members(cls: Any, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
    """Give an enum its aliases too, and have it make its members without the user's constructor."""
    make, (bases, name, qualname, _, *ids), (state, slots), *rest = reduced
    members, kind = cls.__members__, cls._member_type_
    body = {key: member._value_ for key, member in members.items()}
    constructors = (fn for fn in (cls._new_member_, cls.__init__) if type(fn) is FunctionType)
    # cloudpickle calls the base with the value, as in ``int(1)``. A date or a tuple is not made so.
    is_plain = kind in (int, float, str, bytes) or not is_written_in_c(kind)
    is_needed = any(map(is_users_definition, constructors)) if is_plain else kind.__hash__
    made = {key: _arguments_of(member, kind) for key, member in members.items() if is_needed}
    if made and None not in made.values():
        body = {key: [value, *made[key]] for key, value in body.items()}
        body |= {"__new__": _new_member, "__init__": _leave_member}
    state = {key: value for key, value in state.items() if key not in members}
    return make, (bases, name, qualname, body, *ids), (state, slots), *rest


def _arguments_of(member: Any, kind: Any) -> Any:
    """Return what ``kind.__new__`` needs to make an enum's ``member``, or None if it is unknown."""
    if not is_written_in_c(kind):
        return ()
    make, arguments, *_ = kind.__reduce_ex__(member, 2)
    if make is vars(copyreg)["__newobj__"]:
        return arguments[1:]
    return arguments if make is type(member) and arguments else None


def _new_member(cls: Any, given: Any) -> Any:
    """Make a member from its value and, if it is also a number or the like, from that."""
    value, *contents = given[0] if cls._member_type_ is tuple else given  # Python wraps a tuple's.
    member = (cls._member_type_ if contents else object).__new__(cls, *contents)
    member._value_ = value
    return member


def _leave_member(member: object, given: object) -> None:
    """Stand in for an enum's ``__init__``, whose results come when the class is filled."""
