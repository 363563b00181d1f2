"""Pickling callbacks, and records whose classes are the user's own.

Code from the script and from the user's own modules travels by value. A worker therefore needs
none of those files, and sees their variables as they were when the job started. That will not do
if a module holds something that cannot be pickled, or if a callback imports one while it runs,
which would make a second copy. Then the modules travel by name, and only their data by value.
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
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import cloudpickle

from daskmr.serialize import arrays, classes, markers
from daskmr.serialize.inspection import (
    DISPATCHER,
    CachedFunction,
    Needs,
    is_importable,
    is_users,
    is_users_definition,
    module_data,
    names_in,
)

_LOCAL = frozenset({"__builtins__", "__loader__", "__spec__"})
_THIS_PROCESS = os.urandom(12)
_RANDOM_MODULES = {"Random": "random", "RandomState": "numpy.random"}

_by_value_lock = threading.RLock()

#: Makes the copy of a function that has ``functools.cache``, from the plain function, the cache's
#: parameters and a number that stands for the original.
CacheMaker = Callable[[Callable[..., Any], dict[str, Any], int], Any]


class _Met(threading.local):
    """What this thread knows about the job whose code it last pickled or loaded."""

    needs = Needs(set(), set())
    make_cache: CacheMaker | None = None
    #: Whether that code holds or names a NaN.
    has_nan = False

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.classes: dict[bytes, type] = {}
        self.definitions: dict[type, bytes] = {}
        self.markers = markers.Markers()


_met = _Met()


class Call:
    """Unpickles as ``fn(*arguments)``."""

    def __init__(self, fn: Callable[..., Any], *arguments: Any) -> None:
        self._recipe = fn, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe


class _Namespace(Call):
    """Stands for a module's dict, so that its copy and its functions' globals are one thing."""

    def __init__(self, module: types.ModuleType) -> None:
        self._members = members = vars(module)
        if members.get("__path__"):  # That of a folder without `__init__.py` works only here.
            self._members = members = members | {"__path__": list(members["__path__"])}
        names = members.keys() & {"__name__", "__package__", "__path__", "__file__"}
        self._empty = Call(_new_module, {name: members[name] for name in sorted(names)})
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


def _dispatcher(registry: dict[type, Callable[..., Any]]) -> Any:
    dispatcher: Any = functools.singledispatch(registry[object])
    for cls, fn in registry.items():
        dispatcher.register(cls, fn)
    return dispatcher


class _CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, by_value: bool, with_subclasses: bool) -> None:
        super().__init__(file, protocol=5)
        self.by_value, self._with_subclasses = by_value, with_subclasses
        self.classes: dict[bytes, type] = {}
        self.markers: dict[bytes, object] = {}
        self._cells: dict[int, types.CellType] = {}
        self.registered: list[types.ModuleType] = []
        self.needs = Needs(set(), set())
        self._array = arrays.array_class()
        if _met.has_nan:
            self.persistent_id = markers.nan_id

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is self._array and not is_captured(obj):
            return arrays.reduce_small(obj) or NotImplemented
        if isinstance(obj, type | types.FunctionType | CachedFunction) and is_users_definition(obj):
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
        elif alias := classes.reduce_alias(obj):
            return alias
        elif type(obj) is functools.partialmethod:
            return functools.partial(type(obj), obj.func, *obj.args, **obj.keywords), ()
        elif module := sys.modules.get(_RANDOM_MODULES.get(type(obj).__name__, "")):  # noqa: SIM102
            # After `from random import random`, copies would give every task the same numbers.
            if obj is module.random.__self__:
                return operator.attrgetter("random.__self__"), (module,)
        return super().reducer_override(obj)

    def _reduce_definition(self, obj: Any) -> Any:
        self._carry(sys.modules.get(obj.__module__))
        if obj.__module__ in self.needs.modules and classes.named(classes.spelling(obj)) is obj:
            reduced: Any = NotImplemented
        elif isinstance(obj, CachedFunction):
            return _cached, (obj.__wrapped__, obj.cache_parameters(), id(obj))
        elif getattr(obj, "__code__", None) is DISPATCHER:
            return _dispatcher, (dict(obj.registry),)
        else:
            classes.complete(obj)
            reduced = super().reducer_override(obj)
        if isinstance(obj, types.FunctionType):
            self.needs.functions.add((obj.__code__, obj.__globals__.get("__package__") or ""))
            if isinstance(reduced, tuple) and obj.__closure__:
                # cloudpickle would give two closures a cell each for a variable that they share.
                cells = (self._cells.setdefault(id(c), types.CellType()) for c in obj.__closure__)
                return reduced[0], (*reduced[1][:-1], tuple(cells)), *reduced[2:]
        elif isinstance(obj, type):
            self.classes[classes.token_of(obj)] = obj
            if isinstance(reduced, tuple) and len(reduced) == 6:
                return classes.amended(obj, reduced, self._with_subclasses)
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

    def data_of_modules(self) -> list[tuple[str, str, Any]]:
        """Return the variables of the modules that the pickle names, where they can be pickled."""
        data = []
        for module, name, value in module_data(self.needs.imported()):
            if type(value) is object and (token := _token_of_marker(value)):
                # A copy could not stand in for a marker, so the module's own is named.
                self.markers[token] = Call(pkgutil.resolve_name, f"{module}:{name}")
                self.needs.modules.add(module)
            elif type(value) is not object and _can_pickle(value):
                data.append((module, name, value))
                self.needs.modules.add(module)
        return data


def _pickle_code(obj: Any, by_value: bool, data: bool = False, subclasses: bool = False) -> bytes:
    """Pickle ``obj``, its classes and, if asked, the ``data`` of the modules that it names."""
    file = io.BytesIO()
    pickler = _CodePickler(file, by_value, subclasses)
    with _by_value_lock:
        try:
            pickler.dump(obj)
            pickler.dump((_THIS_PROCESS, pickler.data_of_modules() if data else []))
            pickler.dump((dict(pickler.markers), dict(pickler.classes)))
        finally:
            for carried in pickler.registered:
                cloudpickle.unregister_pickle_by_value(carried)
    names = (names_in(code) for code, _ in pickler.needs.functions)
    if pickler.classes and not subclasses and any("__subclasses__" in each for each in names):
        # A class does not hold its subclasses, so they travel only if the code asks for them.
        return _pickle_code(obj, by_value, data, subclasses=True)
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
        if not data or not any(map(is_importable, _met.needs.imported())):
            return code
    code = _pickle_code(obj, by_value=False, data=data)
    if data and (subclasses := classes.listed_subclasses(_met.needs)):
        # They come first, so that they are made in their own order.
        both = Call(operator.itemgetter(1), (subclasses, obj))
        return _pickle_code(both, by_value=False, data=True, subclasses=True)
    return code


def load_definitions(data: bytes) -> Any:
    """Undo ``pickle_definitions``, and forget nothing about the job in hand."""
    unpickler = markers.Unpickler(io.BytesIO(data))
    obj = unpickler.load()
    origin, variables = unpickler.load()
    for module, name, value in variables if origin != _THIS_PROCESS else ():
        setattr(importlib.import_module(module), name, value)
    captured, carried = unpickler.load()
    for token, marker in captured.items():
        _met.markers.add(marker, token)
    for token, cls in carried.items():
        _met.classes[token] = cls
        classes.tokens[cls] = token
    return obj


def dump_code(obj: Any) -> bytes:
    """Pickle callbacks with all that they capture."""
    _met.forget()
    return pickle_definitions((obj, _met.has_nan), data=True)


def lent_job() -> Callable[[], None]:
    """Return what makes another thread know the classes and the markers that this one knows."""
    known = dict(vars(_met))
    return lambda: vars(_met).update(known)


def last_needs() -> Needs:
    """Return what the code that this thread last pickled may import."""
    return _met.needs


def load_code(data: bytes, make_cache: CacheMaker | None = None) -> Any:
    """Make a fresh copy of what ``dump_code`` pickled."""
    _met.forget()
    markers.originals.drop_unused()
    _met.make_cache = make_cache
    try:
        obj, _met.has_nan = load_definitions(data)
        return obj
    finally:
        _met.make_cache = None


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
    # These are the opcode of a float, and the first bytes of a NaN of either sign.
    return _met.has_nan and (b"G\x7f\xf8" in pickled or b"G\xff\xf8" in pickled)


def _token_of_marker(obj: object) -> bytes | None:
    return _met.markers.token_of(obj) or markers.originals.token_of(obj)


def is_captured(obj: object) -> bool:
    """Tell whether ``obj`` is a marker, which must be passed on and not copied."""
    # This is asked of every record, so the usual answer takes no further call.
    may_be = id(obj) in _met.markers.by_id or id(obj) in markers.originals.by_id
    return may_be and _token_of_marker(obj) is not None


def tokens_of(obj: object) -> tuple[bytes, ...]:
    """Return the random names by which pickled records refer to a marker or to a class."""
    if isinstance(obj, type) and is_users_definition(obj):
        # The second is cloudpickle's own id for the class. A test pins it.
        tracked = cloudpickle.cloudpickle._get_or_create_tracker_id(obj)
        return classes.token_of(obj), tracked.encode()
    token = _token_of_marker(obj)
    return (token,) if token else ()


def _marker_for(token: bytes, copy: object, attributes: dict[str, Any]) -> object:
    original = markers.originals.by_token.get(token)
    if original is not None and token not in _met.markers.by_token:
        return original
    # If this stage does not capture it, a later one may, so even a copy keeps the token.
    getattr(copy, "__dict__", {}).update(attributes)
    return _met.markers.add(copy, token)


def _class_for(token: bytes, definition: bytes) -> type:
    known = _met.classes.get(token) or classes.named(token) or classes.originals.get(token)
    cls: type = known or load_definitions(definition)
    _met.definitions.setdefault(cls, definition)
    return cls


class _DataPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5)
        #: The classes so far whose instances reduce themselves. To find that out is slow.
        self._ordinary: set[type] = set()
        self._array = arrays.array_class()

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind in self._ordinary:
            if kind is self._array and (small := arrays.reduce_small(obj)):
                return small
            if not is_captured(obj):
                return obj.__reduce_ex__(5)
        if isinstance(obj, type) and (obj in classes.tokens or is_users_definition(obj)):
            if obj not in _met.definitions:
                _met.definitions[obj] = pickle_definitions(obj)
            return _class_for, (classes.token_of(obj), _met.definitions[obj])
        if obj is os.environ:
            return getattr, (os, "environ")
        if token := _token_of_marker(obj):
            make, arguments, *_ = obj.__reduce_ex__(5)
            return _marker_for, (
                token,
                Call(operator.call, make, *arguments),
                markers.attributes(obj),
            )
        is_special = isinstance(obj, type | types.FunctionType) or kind is type(os.environ)
        if not is_special and kind not in self.dispatch_table:
            self._ordinary.add(kind)
        return super().reducer_override(obj)


def dump_data(obj: Any) -> bytes:
    """Pickle records. ``pickle.loads`` reads them."""
    file = io.BytesIO()
    _DataPickler(file).dump(obj)
    if not may_hold_marker(data := file.getvalue()):
        return data
    pickler = _DataPickler(file := io.BytesIO())
    pickler.persistent_id = markers.nan_id
    pickler.dump(obj)
    return pickle.dumps(Call(_load_with_nans, file.getvalue()))


def _load_with_nans(data: bytes) -> Any:
    return markers.Unpickler(io.BytesIO(data)).load()
