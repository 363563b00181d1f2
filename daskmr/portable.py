"""Pickling of the user's code, data and exceptions, so that they mean the same in every process.

Code from the script and from the user's own modules travels by value. A worker therefore needs
none of those files, and sees their variables as they were when the job started.

Unpickling a class by value overwrites the attributes of the live class, which would leave the
user's methods bound to stale copies of their globals. So data names such a class by a token, and
carries its definition only for a process that has not met it.
"""

from __future__ import annotations

import functools
import io
import marshal
import operator
import os
import pickle
import sys
import sysconfig
import threading
import types
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import cloudpickle

from daskmr.errors import DaskmrError, JobError, shorten

_CachedFunction = type(functools.cache(len))
_INSTALLED = (
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib")),
    os.path.dirname(__file__) + os.sep,
)
_RANDOM_MODULES = {"Random": "random", "RandomState": "numpy.random"}
_MAX_RECORD_BYTES = 32 * 2**20

_by_value_lock = threading.RLock()
_tokens: weakref.WeakKeyDictionary[type, bytes] = weakref.WeakKeyDictionary()
_originals: weakref.WeakValueDictionary[bytes, type] = weakref.WeakValueDictionary()


class Needs(NamedTuple):
    """What pickled code may import on a worker."""

    #: The modules that it names instead of carrying them.
    modules: set[str]
    #: The bytecode of each of the user's functions, and the package of its relative imports.
    functions: set[tuple[types.CodeType, str]]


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


def is_users(module: object) -> bool:
    """Tell whether ``module`` is Python source of the user's own, rather than installed."""
    path = vars(module).get("__file__") if isinstance(module, types.ModuleType) else None
    return (
        isinstance(path, str)
        and path.endswith(".py")
        and not path.startswith(_INSTALLED)
        and "site-packages" not in path
        and "dist-packages" not in path
    )


def _defined_by_user(obj: Any) -> bool:
    name = getattr(obj, "__module__", None)
    return name == "__main__" or name not in sys.modules or is_users(sys.modules[name])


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
        name = f"{cls.__module__}:{cls.__qualname__}".encode()
        _tokens[cls] = name if _named(name) is cls else os.urandom(12).hex().encode()
        _originals[_tokens[cls]] = cls
    return _tokens[cls]


class _CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, by_value: bool) -> None:
        super().__init__(file, protocol=5)
        self.by_value = by_value
        self.classes: dict[bytes, type] = {}
        self.registered: list[types.ModuleType] = []
        self.needs = Needs(set(), set())

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type | types.FunctionType | _CachedFunction) and _defined_by_user(obj):
            if isinstance(obj, types.FunctionType):
                self.needs.functions.add((obj.__code__, obj.__globals__.get("__package__") or ""))
            self._send_by_value(sys.modules.get(obj.__module__))
            if isinstance(obj, type):
                self.classes[_token(obj)] = obj
            elif isinstance(obj, _CachedFunction):
                return _cached, (obj.__wrapped__, obj.cache_parameters())
        elif isinstance(obj, types.ModuleType):
            self._send_by_value(obj)
        elif isinstance(obj, types.CodeType):
            # cloudpickle drops the file name, which the user's tracebacks need.
            return marshal.loads, (marshal.dumps(obj),)
        elif module := sys.modules.get(_RANDOM_MODULES.get(type(obj).__name__, "")):
            # After `from random import random`, copies would give every task the same numbers.
            if obj is module.random.__self__:
                return operator.attrgetter("random.__self__"), (module,)
        return super().reducer_override(obj)

    def _send_by_value(self, module: types.ModuleType | None) -> None:
        if module is not None and not self.by_value:
            self.needs.modules.add(module.__name__)
        if (
            self.by_value
            and module is not None
            and is_users(module)
            and module.__name__ in sys.modules
            and module.__name__ not in cloudpickle.list_registry_pickle_by_value()
        ):
            cloudpickle.register_pickle_by_value(module)
            self.registered.append(module)


def _cached(fn: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    return functools.lru_cache(**parameters)(fn)


def _pickle_code(obj: Any, by_value: bool) -> bytes:
    file = io.BytesIO()
    pickler = _CodePickler(file, by_value)
    with _by_value_lock:
        try:
            pickler.dump(obj)
            pickler.dump(dict(pickler.classes))
        finally:
            for module in pickler.registered:
                cloudpickle.unregister_pickle_by_value(module)
    _met.needs = pickler.needs
    return file.getvalue()


def _pickle_code_somehow(obj: Any) -> bytes:
    try:
        return _pickle_code(obj, by_value=True)
    except Exception:
        # A module that holds a lock or a connection works if each worker imports it for itself.
        return _pickle_code(obj, by_value=False)


def _unpickle_code(data: bytes) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    obj = unpickler.load()
    for token, cls in unpickler.load().items():
        _met.classes[token] = cls
        _tokens[cls] = token
    return obj


def dump_code(obj: Any) -> bytes:
    """Pickle callbacks with all that they capture."""
    _met.forget()
    return _pickle_code_somehow(obj)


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
                _met.definitions[obj] = _pickle_code_somehow(obj)
            return _class_for, (_token(obj), _met.definitions[obj])
        return super().reducer_override(obj)


def dump_data(obj: Any) -> bytes:
    """Pickle records. ``pickle.loads`` reads them."""
    file = io.BytesIO()
    _DataPickler(file, protocol=5).dump(obj)
    return file.getvalue()


def _members(obj: Any) -> Iterator[tuple[str, Any]]:
    """Yield what ``obj`` drags into a pickle, each with the text that extends a path to it."""
    if isinstance(obj, types.MethodType):
        yield " self", obj.__self__
        yield "", obj.__func__
    elif isinstance(obj, types.FunctionType):
        for name, cell in zip(obj.__code__.co_freevars, obj.__closure__ or ()):
            with suppress(ValueError):
                yield f" {name}", cell.cell_contents
        codes = [obj.__code__]
        for code in codes:
            codes += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
            yield from (
                (f" {n}", obj.__globals__[n]) for n in code.co_names if n in obj.__globals__
            )
        yield from ((" a default argument", value) for value in obj.__defaults__ or ())
    elif isinstance(obj, functools.partial):
        yield from (("", obj.func), (" args", obj.args), (" keywords", obj.keywords))
    elif isinstance(obj, dict):
        yield from ((f"[{shorten(key)}]", value) for key, value in obj.items())
    elif isinstance(obj, list | tuple):
        yield from ((f"[{index}]", value) for index, value in enumerate(obj))
    else:
        for name, value in getattr(obj, "__dict__", {}).items():
            if not name.startswith("__") and not hasattr(type(value), "__set__"):
                yield f".{name}", value


def find_unpicklable(obj: Any) -> tuple[str, Any]:
    """Return the innermost thing in ``obj`` that cannot be pickled, and its name in the code."""
    path, seen = "", {id(obj)}
    while True:
        for name, member in _members(obj):
            if id(member) in seen:
                continue
            try:
                _pickle_code_somehow(member)
            except Exception:
                path = name[1:] if name.startswith(" ") else path + name
                obj = member
                seen.add(id(obj))
                break
        else:
            return path.lstrip("."), obj


class Unsent(str):
    """The description of a record that was too large, or impossible, to send with its error."""

    def __repr__(self) -> str:
        return str(self)


def _sendable(obj: Any) -> bytes | None:
    with suppress(Exception):
        data = dump_data(obj)
        pickle.loads(data)
        if len(data) <= _MAX_RECORD_BYTES:
            return data
    return None


def _save_exception(error: BaseException) -> tuple[Any, ...]:
    from tblib import Traceback

    # The second form serves exceptions whose constructor does not take back their own `args`.
    body = (
        _sendable(error)
        or _sendable((type(error), error.args, vars(error)))
        or _sendable((type(error), (str(error),), {}))
        or dump_data(RuntimeError(f"{type(error).__name__}: {error}"))
    )
    frames = error.__traceback__ and Traceback(error.__traceback__).as_dict()
    return body, frames, error.__cause__ and _save_exception(error.__cause__)


def _restore_exception(body: bytes, frames: Any, cause: Any) -> BaseException:
    from tblib import Traceback

    error = pickle.loads(body)
    if isinstance(error, tuple):
        cls, args, state = error
        error = cls.__new__(cls)
        error.args = args
        vars(error).update(state)
    assert isinstance(error, BaseException)
    if cause:
        error.__cause__ = _restore_exception(*cause)
    return error.with_traceback(frames and Traceback.from_dict(frames).as_traceback())


def save_error(error: JobError) -> tuple[Any, ...]:
    """Reduce ``error`` to plain data, keeping its record and its cause where they can be sent."""
    state = {**vars(error), "callback": None, "arguments": None}
    arguments = error.arguments and [
        _sendable(part) or dump_data(Unsent(shorten(part))) for part in error.arguments
    ]
    return type(error), state, arguments, error.__cause__ and _save_exception(error.__cause__)


def restore_error(
    cls: type[JobError], state: dict[str, Any], arguments: list[bytes] | None, cause: Any
) -> JobError:
    """Rebuild what ``save_error`` reduced."""
    error = cls(state["problem"])
    vars(error).update(state)
    if arguments:
        error.arguments = pickle.loads(arguments[0]), pickle.loads(arguments[1])
    if cause:
        error.__cause__ = _restore_exception(*cause)
    return error


class Carried(Exception):
    """Takes a ``DaskmrError`` through a library that would rewrite its cause or its traceback."""

    def open(self) -> DaskmrError:
        restore, arguments, *_ = pickle.loads(self.args[0])
        error: DaskmrError = restore(*arguments)
        return error

    @classmethod
    @contextmanager
    def errors(cls) -> Iterator[None]:
        """Raise any ``DaskmrError`` of the block as a ``Carried``."""
        try:
            yield
        except DaskmrError as error:
            # Dask registers its own way to pickle every exception, which would be used instead.
            carried = cls(pickle.dumps(error.__reduce__()))
            try:
                raise carried from None
            finally:
                carried.__context__ = None

    def __str__(self) -> str:
        return "the job failed; its driver has the error"

    __repr__ = __str__
