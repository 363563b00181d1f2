"""Pickling callbacks, and records whose classes are the user's own.

Code from the script and from the user's own modules travels by value. A worker therefore needs
none of those files, and sees their variables as they were when the job started. That will not do
if a module holds something that cannot be pickled, or if a callback imports one while it runs,
which would make a second copy. Then the modules travel by name, and only their data by value.

A class is the same class in every process because data names it by a token, and carries its
definition only for a process that has not met it.
"""

from __future__ import annotations

import functools
import importlib
import io
import marshal
import operator
import os
import pickle
import sys
import threading
import types
import weakref
from collections.abc import Callable
from contextlib import suppress
from itertools import starmap
from typing import Any

import cloudpickle

from daskmr.portable.modules import Needs, imported_names, is_importable, is_users, variables

_CachedFunction = type(functools.cache(len))
_DISPATCHER = functools.singledispatch(len).__code__  # type: ignore[attr-defined]
_LOCAL = frozenset({"__builtins__", "__loader__", "__spec__"})
_THIS_PROCESS = os.urandom(12)
_RANDOM_MODULES = {"Random": "random", "RandomState": "numpy.random"}

_by_value_lock = threading.RLock()
_tokens: weakref.WeakKeyDictionary[type, bytes] = weakref.WeakKeyDictionary()
_originals: weakref.WeakValueDictionary[bytes, type] = weakref.WeakValueDictionary()
_copies: weakref.WeakSet[type] = weakref.WeakSet()


class _Met(threading.local):
    """What this thread has learnt about classes since it last shipped or loaded code."""

    def __init__(self) -> None:
        self.classes: dict[bytes, type] = {}
        self.definitions: dict[type, bytes] = {}
        self.needs = Needs(set(), set())

    def forget(self) -> None:
        self.classes.clear()
        self.definitions.clear()


_met = _Met()


def _defined_by_user(obj: Any) -> bool:
    name = getattr(obj, "__module__", None)
    return name == "__main__" or name not in sys.modules or is_users(sys.modules[name])


def _spelling(obj: Any) -> bytes:
    return f"{obj.__module__}:{obj.__qualname__}".encode()


def _named(token: bytes) -> type | None:
    """Return the class that ``token`` spells as ``module:name``, if it is imported here."""
    module, _, name = token.decode().partition(":")
    with suppress(KeyError, AttributeError):
        if module != "__main__":
            return operator.attrgetter(name)(sys.modules[module])  # type: ignore[no-any-return]
    return None


def _token(cls: type) -> bytes:
    if cls not in _tokens:
        # Workers that import a class for themselves must agree on it, or equal keys would not meet.
        name = _spelling(cls)
        _tokens[cls] = name if _named(name) is cls else os.urandom(12).hex().encode()
        _originals[_tokens[cls]] = cls
    return _tokens[cls]


class _Namespace:
    """Stands for a module's dict, so that its copy and its functions' globals are one thing."""

    def __init__(self, module: types.ModuleType) -> None:
        self.module = module

    def __reduce__(self) -> tuple[Any, ...]:
        return vars, (self._shell,)

    @functools.cached_property
    def _shell(self) -> _Shell:
        names = "__name__", "__package__", "__path__", "__file__"
        return _Shell(
            {name: vars(self.module)[name] for name in names if name in vars(self.module)}
        )

    def whole(self) -> tuple[Any, ...]:
        """Reduce the module itself, with all that is in it."""
        members = {name: value for name, value in vars(self.module).items() if name not in _LOCAL}
        return operator.itemgetter(0), ((self._shell,),), members


class _Shell:
    def __init__(self, members: dict[str, Any]) -> None:
        self.members = members

    def __reduce__(self) -> tuple[Any, ...]:
        return _new_module, (self.members,)


def _new_module(members: dict[str, Any]) -> types.ModuleType:
    module = types.ModuleType(members["__name__"])
    vars(module).update(members)
    return module


def _cached(fn: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(fn)


def _dispatcher(registry: dict[type, Callable[..., Any]]) -> Any:
    dispatcher: Any = functools.singledispatch(registry[object])
    for cls, fn in registry.items():
        dispatcher.register(cls, fn)
    return dispatcher


def _fill_class(fill: Callable[[type, Any], object], cls: type, state: Any) -> None:
    # cloudpickle would overwrite the user's live class, and bind its methods to stale globals.
    if cls in _copies or cls not in _tokens:
        _copies.add(cls)
        fill(cls, state)


class _CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, by_value: bool) -> None:
        super().__init__(file, protocol=5)
        self.by_value = by_value
        self.classes: dict[bytes, type] = {}
        self.registered: list[types.ModuleType] = []
        self.needs = Needs(set(), set())

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type | types.FunctionType | _CachedFunction) and _defined_by_user(obj):
            return self._reduce_definition(obj)
        if isinstance(obj, types.ModuleType):
            if namespace := self._carry(obj):
                return namespace.whole()
        elif isinstance(obj, types.CodeType):
            # cloudpickle drops the file name, which the user's tracebacks need.
            return marshal.loads, (marshal.dumps(obj),)
        elif obj is os.environ:
            # A copy would take the script's secrets along, and writes to it would go nowhere.
            return getattr, (os, "environ")
        elif obj is hash:
            self.needs.functions.add((compile("hash", "", "eval"), ""))
        elif type(obj) is functools.cached_property:
            return type(obj), (obj.func,), {"attrname": obj.attrname}
        elif module := sys.modules.get(_RANDOM_MODULES.get(type(obj).__name__, "")):  # noqa: SIM102
            # After `from random import random`, copies would give every task the same numbers.
            if obj is module.random.__self__:
                return operator.attrgetter("random.__self__"), (module,)
        return super().reducer_override(obj)

    def _reduce_definition(self, obj: Any) -> Any:
        self._carry(sys.modules.get(obj.__module__))
        if obj.__module__ in self.needs.modules and _named(_spelling(obj)) is obj:
            reduced = NotImplemented
        elif isinstance(obj, _CachedFunction):
            return _cached, (obj.__wrapped__, obj.cache_parameters())
        elif getattr(obj, "__code__", None) is _DISPATCHER:
            return _dispatcher, (dict(obj.registry),)
        else:
            reduced = super().reducer_override(obj)
        if isinstance(obj, types.FunctionType):
            self.needs.functions.add((obj.__code__, obj.__globals__.get("__package__") or ""))
        elif isinstance(obj, type):
            self.classes[_token(obj)] = obj
            if isinstance(reduced, tuple) and len(reduced) == 6:
                if type(obj).__module__.startswith("msgspec."):
                    from daskmr.portable.structs import with_fields

                    reduced = with_fields(obj, reduced)
                return *reduced[:5], functools.partial(_fill_class, reduced[5])
        return reduced

    def _carry(self, module: types.ModuleType | None) -> _Namespace | None:
        """Arrange for ``module`` to travel by value if it should, and return its namespace then."""
        if module is None or not is_users(module) or module.__name__ not in sys.modules:
            return None
        if not self.by_value and is_importable(module.__name__):
            self.needs.modules.add(module.__name__)
            return None
        if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self.registered.append(module)
        # This is where cloudpickle finds the globals for a function's copy. A test pins it.
        namespace = self.globals_ref.setdefault(id(vars(module)), _Namespace(module))
        return namespace if isinstance(namespace, _Namespace) else None


def _pickle_code(obj: Any, by_value: bool, data: bool = False) -> bytes:
    """Pickle ``obj``, its classes and, if asked, the ``data`` of the modules that it names."""
    file = io.BytesIO()
    pickler = _CodePickler(file, by_value)
    with _by_value_lock:
        try:
            pickler.dump(obj)
            needs, settings = pickler.needs, []
            if data:
                names = needs.modules.union(*starmap(imported_names, needs.functions))
                settings = [found for found in variables(names) if _can_pickle(found[2])]
                needs.modules.update(module for module, _, _ in settings)
            pickler.dump((_THIS_PROCESS, settings))
            pickler.dump(dict(pickler.classes))
        finally:
            for module in pickler.registered:
                cloudpickle.unregister_pickle_by_value(module)
    _met.needs = pickler.needs
    return file.getvalue()


def _can_pickle(value: Any) -> bool:
    try:
        _pickle_code(value, by_value=False)
    except Exception:
        return False
    return True


def pickle_definitions(obj: Any, data: bool = False) -> bytes:
    """Pickle ``obj`` with the user's modules by value, or else by name."""
    with suppress(Exception):
        code = _pickle_code(obj, by_value=True)
        imported = set().union(*starmap(imported_names, _met.needs.functions))
        if not data or not any(map(is_importable, imported)):
            return code
    return _pickle_code(obj, by_value=False, data=data)


def _unpickle_code(data: bytes) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    obj = unpickler.load()
    origin, settings = unpickler.load()
    for module, name, value in settings if origin != _THIS_PROCESS else ():
        setattr(importlib.import_module(module), name, value)
    for token, cls in unpickler.load().items():
        _met.classes[token] = cls
        _tokens[cls] = token
    return obj


def dump_code(obj: Any) -> bytes:
    """Pickle callbacks with all that they capture."""
    _met.forget()
    return pickle_definitions(obj, data=True)


def last_needs() -> Needs:
    """Return what the code that this thread last pickled may import."""
    return _met.needs


def load_code(data: bytes) -> Any:
    """Make a fresh copy of what ``dump_code`` pickled."""
    _met.forget()
    return _unpickle_code(data)


def _class_for(token: bytes, definition: bytes) -> type:
    known = _met.classes.get(token) or _named(token) or _originals.get(token)
    cls: type = known or _unpickle_code(definition)
    _met.definitions.setdefault(cls, definition)
    return cls


class _DataPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type) and (obj in _tokens or _defined_by_user(obj)):
            if obj not in _met.definitions:
                _met.definitions[obj] = pickle_definitions(obj)
            return _class_for, (_token(obj), _met.definitions[obj])
        if obj is os.environ:
            return getattr, (os, "environ")
        return super().reducer_override(obj)


def dump_data(obj: Any) -> bytes:
    """Pickle records. ``pickle.loads`` reads them."""
    file = io.BytesIO()
    _DataPickler(file, protocol=5).dump(obj)
    return file.getvalue()
