"""Fingerprints: a checksum of all that a value holds, taken by pickling it."""

from __future__ import annotations

import hashlib
import io
import pickle
import random
import types
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum
from importlib import import_module
from typing import Any

from daskmr.core.records import ATOMS
from daskmr.serialize.arrays import array_class, reduce_small
from daskmr.serialize.inspection import (
    CachedFunction,
    is_installed,
    is_users_definition,
    is_written_in_c,
)

#: These have variables of their own, so a fingerprint holds only their names.
DEFINITIONS = (types.FunctionType, CachedFunction, type, types.ModuleType)

#: How to see the state of an object that cannot be pickled, by an attribute that its class has:
#: for an iterator, a running hash, a queue and a context variable.
_SHOWING: dict[str, Callable[[Any], object]] = {
    "__next__": repr,
    "hexdigest": lambda running: running.hexdigest(),
    "qsize": lambda queue: queue.qsize(),
    "reset": lambda variable: type(variable) is ContextVar and variable.get(None),
}


def is_generator(value: object) -> bool:
    """Tell whether ``value`` is a random generator of Python's or NumPy's that can be seeded."""
    if issubclass(type(value), random.Random):
        return not isinstance(value, random.SystemRandom)
    if not type(value).__module__.startswith("numpy.random"):
        return False
    numpy = import_module("numpy.random")
    if type(value) is numpy.RandomState:
        return "MT19937" in str(value)
    return issubclass(type(value), numpy.Generator | numpy.BitGenerator)


def is_scalar(value: object) -> bool:
    """Tell whether ``value`` is a number, a string, a date or the like, or a tuple of them."""
    if isinstance(value, tuple):
        return all(map(is_scalar, value))
    by_value = type(value).__hash__ not in (None, object.__hash__)
    return type(value) in ATOMS or (
        by_value and not isinstance(value, frozenset) and not callable(value)
    )


def may_hide_attributes(kind: type) -> bool:
    """Tell whether ``kind`` is a class of the user's whose pickles may leave attributes out."""
    for name in "__getstate__", "__reduce__", "__reduce_ex__":
        if (method := getattr(kind, name)) is not getattr(object, name):
            # The methods that dataclasses, attrs and pydantic supply leave nothing out.
            is_own = type(method) is types.FunctionType
            is_own = is_own and not is_installed(method.__code__.co_filename)
            if is_users_definition(kind) and (is_own or is_written_in_c(kind)):
                return True
    return False


def _attributes(obj: object) -> object:
    """Return what is in the dict and the slots of ``obj``."""
    if isinstance(obj, Enum):  # The other names are those of the enum's own caches.
        return {key: value for key, value in vars(obj).items() if not key.endswith("_")}
    return object.__getstate__(obj)


class _Pickler(pickle.Pickler):
    """Keeps only the checksum of its pickle, so it can describe whatever cannot be pickled."""

    def __init__(self, met: Callable[[Any], int] | None, with_hidden: bool = True) -> None:
        self._met, self._with_hidden = met, with_hidden
        self._hides: dict[type, bool] = {}
        self._array = array_class()
        self._hash = checksum = hashlib.sha1(usedforsecurity=False)

        def write(data: Any) -> None:
            checksum.update(data.raw() if type(data) is pickle.PickleBuffer else data)

        super().__init__(types.SimpleNamespace(write=write), protocol=5)

    def checksum_of(self, value: object) -> int:
        self.dump(value)
        return int.from_bytes(self._hash.digest()[:8])

    def reducer_override(self, obj: Any) -> Any:
        if obj is str or obj is tuple:
            return NotImplemented
        kind, number = type(obj), self._met and self._met(obj)
        if number or issubclass(kind, DEFINITIONS):
            return str, (_name_of(obj), number)
        if kind is self._array and (small := reduce_small(obj)):
            return tuple, small[1]  # ``met`` is to hear only of what the value holds.
        if kind.__module__.startswith("numpy.ma"):
            getattr(obj, "fill_value", None)  # A masked array stores this when it is first read.
        try:
            reduced = obj.__reduce_ex__(5)
        except Exception:
            reduced = tuple, (), _visible_state(obj)
        # A string is the name of a global, which pickle would go and look up.
        if isinstance(reduced, str):
            reduced = str, (reduced,)
        if kind not in self._hides:
            self._hides[kind] = self._with_hidden and may_hide_attributes(kind)
        if self._hides[kind]:
            return *reduced[:2], (reduced[2:3], _attributes(obj)), *reduced[3:]
        if kind.__module__.startswith("pandas."):
            return *reduced[:2], *map(without_cache, reduced[2:])
        return reduced


def without_cache(state: Any) -> Any:
    """Leave out what a pandas object remembers when it is merely read. A test pins the name."""
    if type(state) is tuple:
        parts = map(without_cache, state)
        return tuple(part for part in parts if type(part) is not dict or part)
    return {key: state[key] for key in state if key != "_cache"} if type(state) is dict else state


def _name_of(obj: Any) -> str:
    if type(obj) is types.FunctionType:
        return f"{obj.__qualname__}:{obj.__code__.co_firstlineno}"
    if issubclass(type(obj), DEFINITIONS):
        return str(getattr(obj, "__name__", ""))
    if is_generator(obj):
        # Reseeding does not reach the children of a NumPy generator, so spawning is a change.
        seeds = getattr(getattr(obj, "bit_generator", obj), "seed_seq", None)
        return str(getattr(seeds, "n_children_spawned", 0))
    return type(obj).__name__


def _visible_state(obj: Any) -> list[Any]:
    """Return what can be seen of an object that cannot be pickled."""
    if isinstance(obj, types.GeneratorType) and obj.gi_frame:
        return [obj.gi_frame.f_lasti, dict(obj.gi_frame.f_locals)]
    if isinstance(obj, io.IOBase):
        # Writing acts outside the process. Reading moves a position that the next read depends on.
        with suppress(OSError, ValueError):
            return [obj.readable() and not obj.writable() and obj.tell()]
        return []
    shown = [getattr(obj, "__dict__", None)]
    for method, show in _SHOWING.items():
        with suppress(Exception):
            shown += [show(obj)] if hasattr(type(obj), method) else []
    return shown


def fingerprint(value: object, met: Callable[[Any], int] | None = None) -> int:
    """Return a number that changes when ``value``, or anything in it, does.

    ``met`` hears of each object that is not built in. It returns 0, or a number to stand for it.
    A value that cannot be examined gets another number every time, and so counts as changed.
    """
    with suppress(Exception):
        return _Pickler(met).checksum_of(value)
    return random.SystemRandom().getrandbits(64)


def fingerprint_of_contents(value: object, met: Callable[[Any], bool] | None = None) -> int:
    """Return a fingerprint that equal values share, whichever of their parts are one object.

    Without ``met`` the value is taken for data, of which only what is pickled counts.
    """
    pickler = _Pickler(met, with_hidden=met is not None)
    pickler.fast = True
    with suppress(Exception):  # Without a memo, pickle cannot write a value that holds itself.
        return pickler.checksum_of(value)
    return fingerprint(value, met)


def objects_in(value: object) -> dict[int, object]:
    """Return ``value`` and the objects that it holds, by their ids."""
    pickler = _Pickler(None)
    with suppress(Exception):
        pickler.dump(value)
    return {id(value): value} | {key: held for key, (_, held) in pickler.memo.copy().items()}
