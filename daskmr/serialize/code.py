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
import pkgutil
import random
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import starmap
from typing import Any

import cloudpickle

from daskmr.serialize.markers import Markers, Unpickler, is_marker, keep_nan, nan_token
from daskmr.serialize.modules import Needs, imported_names, is_importable, is_users, variables

_CachedFunction = type(functools.cache(len))
_DISPATCHER = functools.singledispatch(len).__code__  # type: ignore[attr-defined]
_LOCAL = frozenset({"__builtins__", "__loader__", "__spec__"})
_THIS_PROCESS = os.urandom(12)
#: A captured list or dict that is longer than this is not searched for markers.
_MOST_MARKERS = 1000
_RANDOM_MODULES = {"Random": "random", "RandomState": "numpy.random"}

_by_value_lock = threading.RLock()
_tokens: weakref.WeakKeyDictionary[type, bytes] = weakref.WeakKeyDictionary()
_originals: weakref.WeakValueDictionary[bytes, type] = weakref.WeakValueDictionary()
_copies: weakref.WeakSet[type] = weakref.WeakSet()
_script_markers = Markers()

#: Makes the copy of a function that has ``functools.cache``, from the plain function, the cache's
#: parameters and a number that stands for the original.
CacheMaker = Callable[[Callable[..., Any], dict[str, Any], int], Any]


class _Met(threading.local):
    """What this thread has learnt about classes since it last shipped or loaded code."""

    def __init__(self) -> None:
        self.classes: dict[bytes, type] = {}
        self.definitions: dict[type, bytes] = {}
        self.markers = Markers()
        self.make_cache: CacheMaker | None = None
        self.needs = Needs(set(), set())
        #: Whether the code of the job in hand holds or names a NaN.
        self.has_nan = False

    def forget(self) -> None:
        self.classes.clear()
        self.definitions.clear()
        self.markers = Markers()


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


class _Call:
    """Unpickles as ``fn(*arguments)``."""

    def __init__(self, fn: Callable[..., Any], *arguments: Any) -> None:
        self._recipe = fn, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe


class _Namespace(_Call):
    """Stands for a module's dict, so that its copy and its functions' globals are one thing."""

    def __init__(self, module: types.ModuleType) -> None:
        self._members = members = vars(module)
        names = members.keys() & {"__name__", "__package__", "__path__", "__file__"}
        self._empty = _Call(_new_module, {name: members[name] for name in sorted(names)})
        super().__init__(vars, self._empty)

    def whole(self) -> tuple[Any, ...]:
        """Reduce the module itself, with all that is in it."""
        members = {name: value for name, value in self._members.items() if name not in _LOCAL}
        return operator.itemgetter(0), ((self._empty,),), members


def _new_module(members: dict[str, Any]) -> types.ModuleType:
    module = types.ModuleType(members["__name__"])
    vars(module).update(members)
    return module


def _cached(fn: Callable[..., Any], parameters: dict[str, Any], original: int) -> Any:
    if _met.make_cache:
        return _met.make_cache(fn, parameters, original)
    return functools.lru_cache(**parameters)(fn)


def _empty_class(token: bytes, make: Callable[..., type], *arguments: Any) -> type:
    """Have cloudpickle make a class, or find it by its id, which is the last argument but one.

    Each thread of a worker gets its own class, since methods lead to one task's variables.
    """
    *before, tracked, last = arguments
    tracked = tracked.partition("@")[0]
    if token not in _originals:
        tracked += f"@{threading.get_ident()}"
    return make(*before, tracked, last)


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
        self.markers: dict[bytes, object] = {}
        self._cells: dict[int, types.CellType] = {}
        self.registered: list[types.ModuleType] = []
        self.needs = Needs(set(), set())
        if _met.has_nan:
            self.persistent_id = nan_token

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type | types.FunctionType | _CachedFunction) and _defined_by_user(obj):
            return self._reduce_definition(obj)
        if token := _token_of_marker(obj):
            self.markers[token] = obj
        elif type(obj) is random.SystemRandom:
            return random.SystemRandom, ()
        elif isinstance(obj, types.ModuleType):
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
            reduced: Any = NotImplemented
        elif isinstance(obj, _CachedFunction):
            return _cached, (obj.__wrapped__, obj.cache_parameters(), id(obj))
        elif getattr(obj, "__code__", None) is _DISPATCHER:
            return _dispatcher, (dict(obj.registry),)
        else:
            reduced = super().reducer_override(obj)
        if isinstance(obj, types.FunctionType):
            self.needs.functions.add((obj.__code__, obj.__globals__.get("__package__") or ""))
            if isinstance(reduced, tuple) and obj.__closure__:
                # cloudpickle would give two closures a cell each for a variable that they share.
                cells = (self._cells.setdefault(id(c), types.CellType()) for c in obj.__closure__)
                return reduced[0], (*reduced[1][:-1], tuple(cells)), *reduced[2:]
        elif isinstance(obj, type):
            self.classes[_token(obj)] = obj
            if isinstance(reduced, tuple) and len(reduced) == 6:
                if type(obj).__module__.startswith("msgspec."):
                    from daskmr.serialize.structs import with_fields

                    reduced = with_fields(obj, reduced)
                make = functools.partial(_empty_class, _token(obj), reduced[0])
                return make, *reduced[1:5], functools.partial(_fill_class, reduced[5])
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
                for module, name, value in variables(names):
                    if type(value) is not object:
                        settings += [(module, name, value)] if _can_pickle(value) else []
                    elif token := _token_of_marker(value):
                        # A copy could not stand in for a marker, so the module's own is named.
                        pickler.markers[token] = _Call(pkgutil.resolve_name, f"{module}:{name}")
                        needs.modules.add(module)
                needs.modules.update(module for module, _, _ in settings)
            pickler.dump((_THIS_PROCESS, settings))
            pickler.dump(dict(pickler.markers))
            pickler.dump(dict(pickler.classes))
        finally:
            for carried in pickler.registered:
                cloudpickle.unregister_pickle_by_value(carried)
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


def load_definitions(data: bytes) -> Any:
    """Undo ``pickle_definitions``, and forget nothing about the job in hand."""
    unpickler = Unpickler(io.BytesIO(data))
    obj = unpickler.load()
    origin, settings = unpickler.load()
    for module, name, value in settings if origin != _THIS_PROCESS else ():
        setattr(importlib.import_module(module), name, value)
    for token, marker in unpickler.load().items():
        if token not in _met.markers.by_token:
            _met.markers.add(marker, token)
    for token, cls in unpickler.load().items():
        _met.classes[token] = cls
        _tokens[cls] = token
    return obj


def dump_code(obj: Any) -> bytes:
    """Pickle callbacks with all that they capture."""
    _met.forget()
    return pickle_definitions((obj, _met.has_nan), data=True)


def last_needs() -> Needs:
    """Return what the code that this thread last pickled may import."""
    return _met.needs


def load_code(data: bytes, make_cache: CacheMaker | None = None) -> Any:
    """Make a fresh copy of what ``dump_code`` pickled."""
    _met.forget()
    _met.make_cache = make_cache
    try:
        obj, _met.has_nan = load_definitions(data)
        return obj
    finally:
        _met.make_cache = None


def keep_identities(values: Iterable[Any]) -> bool:
    """Have the markers among ``values`` stay themselves. Tell whether any of them is a NaN."""
    has_nan = False
    for value in values:
        held = value.values() if type(value) is dict else value
        is_table = type(value) in (dict, list, tuple, set, frozenset) and len(held) <= _MOST_MARKERS
        for item in held if is_table else [value]:
            if type(item) is float and item != item:
                keep_nan(item)
                has_nan = True
            # In a table, an object with attributes is more likely to be a record than a marker.
            elif type(item) is object or (not is_table and is_marker(item)):
                _script_markers.add(item)
    return has_nan


@contextmanager
def keeping_nans(has_nan: bool) -> Iterator[None]:
    """In the driver: say whether the job that runs in the block has a NaN in its code."""
    outer, _met.has_nan = _met.has_nan, has_nan
    try:
        yield
    finally:
        _met.has_nan = outer


def may_hold_marker(pickled: bytes) -> bool:
    """Tell whether a pickle has a float that may be one of the job's own NaNs."""
    return _met.has_nan and (b"G\x7f\xf8" in pickled or b"G\xff\xf8" in pickled)


def _token_of_marker(obj: object) -> bytes | None:
    return _met.markers.token_of(obj) or _script_markers.token_of(obj)


def is_captured(obj: object) -> bool:
    """Tell whether ``obj`` is a marker, which must be passed on and not copied."""
    return _token_of_marker(obj) is not None


def _marker_for(token: bytes, cls: type, attributes: dict[str, Any]) -> object:
    for markers in _met.markers, _script_markers:
        if token in markers.by_token:
            return markers.by_token[token]
    # This stage does not capture it, but a later one may.
    marker: object = object.__new__(cls)
    getattr(marker, "__dict__", {}).update(attributes)
    _met.markers.add(marker, token)
    return marker


def _class_for(token: bytes, definition: bytes) -> type:
    known = _met.classes.get(token) or _named(token) or _originals.get(token)
    cls: type = known or load_definitions(definition)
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
        if token := _token_of_marker(obj):
            return _marker_for, (token, type(obj), getattr(obj, "__dict__", {}))
        return super().reducer_override(obj)


def dump_data(obj: Any) -> bytes:
    """Pickle records. ``pickle.loads`` reads them."""
    file = io.BytesIO()
    _DataPickler(file, protocol=5).dump(obj)
    if not may_hold_marker(data := file.getvalue()):
        return data
    pickler = _DataPickler(file := io.BytesIO(), protocol=5)
    pickler.persistent_id = nan_token
    pickler.dump(obj)
    return pickle.dumps(_Call(_load_with_nans, file.getvalue()))


def _load_with_nans(data: bytes) -> Any:
    return Unpickler(io.BytesIO(data)).load()
