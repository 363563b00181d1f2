"""Taking a value apart into the plain data that says what it is."""

from __future__ import annotations

import copyreg
import enum
import functools
import gc
import inspect
import io
import logging
import pickle
import struct
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from daskmr.core.records import ATOMS
from daskmr.serialize.digests.bytecode import without_lines
from daskmr.serialize.inspection import CachedFunction
from daskmr.serialize.state.fingerprints import without_cache

_PLAIN = ATOMS | {tuple, list, dict}
#: Data that is deeper than this, or has more items at one depth, may well contain itself.
_DEEPEST, _WIDEST = 12, 2_000_000

#: How to see into the objects that pickle refuses, or would say too little about.
_PARTS: dict[type, Callable[[Any], object]] = {
    types.CodeType: without_lines,
    types.MethodType: lambda method: (method.__func__, method.__self__),
    types.MappingProxyType: dict,
    type({}.keys()): list,
    type({}.values()): list,
    type({}.items()): list,
    property: lambda each: (each.fget, each.fset, each.fdel),
    staticmethod: lambda each: each.__func__,
    classmethod: lambda each: each.__func__,
    functools.cached_property: lambda each: each.func,
    CachedFunction: lambda each: (each.__wrapped__, each.cache_parameters()),
    weakref.ref: lambda reference: reference(),
    struct.Struct: lambda each: each.format,
    ContextVar: lambda variable: (variable.name, variable.get(None)),
    threading.local: vars,
    type(threading.Lock()): lambda lock: None,
    type(threading.RLock()): lambda lock: None,
}

#: What Python and common libraries work out from a class, or note in it as it is used. Some of it
#: has line numbers or addresses.
_DERIVED = frozenset(
    """
    __dict__ __weakref__ __firstlineno__ __static_attributes__ __slotnames__ __abstractmethods__
    _abc_impl __annotations__ __annotate__ __annotate_func__ __annotations_cache__ __signature__
    _value2member_map_ _hashable_values_ __pydantic_core_schema__ __pydantic_validator__
    __pydantic_serializer__ __pydantic_parent_namespace__ __pydantic_setattr_handlers__
    __pydantic_complete__ __struct_config__ __msgspec_cache__
    """.split()  # noqa: SIM905
)


def plain_pickle(items: Sequence[Any]) -> bytes | None:
    """Return one spelling of ``items``, quickly, if all are atoms, tuples, lists and dicts."""
    level = items
    for _ in range(_DEEPEST):
        kinds = set(map(type, level))
        if kinds <= ATOMS:
            pickler = pickle.Pickler(file := io.BytesIO(), 5)
            pickler.fast = True  # It then writes equal strings alike, shared or not.
            pickler.dump(items)
            return file.getvalue()
        if not kinds <= _PLAIN or len(level) > _WIDEST:
            break
        level = gc.get_referents(*level)
    return None


def parts_of(obj: Any) -> object:
    """Return what an object is made of. This raises if that cannot be seen."""
    kind = type(obj)
    if kind in _PARTS:
        return _PARTS[kind](obj)
    if isinstance(obj, logging.Logger | logging.Handler):
        return obj.name
    if obj is sys.stdout or obj is sys.stderr:
        return None
    if isinstance(obj, io.FileIO | io.BufferedWriter | io.TextIOWrapper) and not obj.readable():
        return obj.name
    if isinstance(obj, set | frozenset):
        return frozenset(obj), getattr(obj, "__dict__", None)
    if isinstance(obj, enum.Enum):
        own = {name: value for name, value in vars(obj).items() if not name.startswith("_")}
        return obj.name, obj.value, own
    if kind is types.BuiltinFunctionType:
        owner = obj.__self__
        return obj.__qualname__, owner.__name__ if isinstance(owner, types.ModuleType) else owner
    package = kind.__module__.partition(".")[0]
    if package == "pydantic" and hasattr(obj, "cls_ref"):  # That is the address of a class.
        return obj.cls_var_name, obj.func, obj.info
    return _reduced(obj, package)


def _reduced(obj: Any, package: str) -> object:
    reduce = copyreg.dispatch_table.get(type(obj))
    reduced = reduce(obj) if reduce else obj.__reduce_ex__(5)
    if isinstance(reduced, str):  # It is the name of a global.
        return getattr(obj, "__module__", None), reduced
    make, arguments, *rest = reduced
    rest = [list(part) if isinstance(part, Iterator) else part for part in rest]
    return make, arguments, list(map(without_cache, rest)) if package == "pandas" else rest


def annotations_of(definition: Any) -> object:
    """Return the annotations of a function or a class, which a library may act on."""
    with suppress(NameError):  # Then nothing can.
        return inspect.get_annotations(definition)
    return None


def members_of(cls: type) -> dict[str, Any]:
    """Return what the body of a class has defined, or the script has put in it since."""
    members = {name: value for name, value in vars(cls).items() if name not in _DERIVED}
    if str(members.get("__doc__")).startswith(f"{cls.__name__}("):
        del members["__doc__"]  # A dataclass writes its own, with the `repr` of its defaults.
    if config := getattr(cls, "__struct_config__", None):
        members["options"] = [getattr(config, name) for name in dir(config) if name[0] != "_"]
    return members | {"__annotations__": annotations_of(cls)}
