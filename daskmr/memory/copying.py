"""Copying a key or a value at the moment it is yielded, and weighing it on the way.

A pair waits some time before it is serialized or combined. Meanwhile the callback may change its
objects, or yield them again. So whatever holds pairs holds copies. A copy follows the protocol of
``pickle``, and is what another task would have received. But classes, strings and all else that
cannot change are shared with the original, which makes it several times cheaper.

The copy visits every part of the value, so its weight is measured and not sampled. That includes
what only pickling reveals, such as an image's pixels. A view of a large array becomes a small one.

From one mapper to the next, a file, an iterator or a lock passes as itself. So does a model or a
large table that is captured, or that ``per_worker`` has loaded.
"""

from __future__ import annotations

import datetime as dt
import enum
import functools
import gc
import operator
import sys
import time
import types
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable
from numbers import Number
from sys import getsizeof
from typing import Any

import cloudpickle

from daskmr.errors import DaskmrError
from daskmr.memory.array_tuples import copier_for
from daskmr.serialize import is_captured
from daskmr.serialize.arrays import array_class

#: The commonest types whose values are small and cannot change.
SCALARS = frozenset({int, float, bool, type(None), dt.date, dt.datetime})

_PLAIN = SCALARS | {str}
_CONSTANT = (
    *(Number, enum.Enum, dt.date, dt.time, dt.timedelta, dt.tzinfo, range),
    *(type, types.BuiltinFunctionType, types.ModuleType),
)
_CONTAINERS = frozenset({tuple, list, set, frozenset})
#: The weight of a number in a container, with its place there.
_MEMBER_BYTES = 40
#: The weight of an instance and its dict, without their members.
_INSTANCE_BYTES = 160
_FLOAT_BYTES = getsizeof(0.0)
_HUGE_INT = 2**4096
#: A container with more members than this, or a dict with more fields, is weighed more quickly
#: without a Python loop.
_FEW_MEMBERS, _FEW_FIELDS = 6, 12

_SECONDS_BETWEEN_LOOKS = 0.002
_SUSPECT_GROWTH = 4 * 2**20
_TRIAL_GROWTH = 2**20
#: No thread can fill more bytes than this in a second. A trial does not count if other threads ran
#: for long enough to have caused its growth.
_FASTEST_GROWTH = 20e9
#: A class's first trial, and each later one, gives up when its copies weigh this much.
_FIRST_TRIAL_WEIGHT, _TRIAL_WEIGHT = 4 * 1024, 128 * 1024


@functools.lru_cache(maxsize=256)
def is_constant(cls: type) -> bool:
    """Tell whether the instances of ``cls`` are never copied, since they stay as they are."""
    return cls in (str, bytes, type(None), object) or issubclass(cls, _CONSTANT)


@functools.lru_cache(maxsize=256)
def has_own_pickling(cls: type) -> bool:
    """Tell whether an instance of ``cls`` may be more than its attributes."""
    return hasattr(cls, "__setstate__") or any(
        getattr(cls, name) is not getattr(object, name) for name in ("__reduce__", "__reduce_ex__")
    )


@functools.lru_cache(maxsize=256)
def storage_of(cls: Any) -> type | None:
    """Say where an instance keeps all that it is: in a ``tuple``, a ``dict``, or its attributes."""
    if issubclass(cls, tuple):
        # A class that has travelled by value says that it has no attributes, but allows them.
        is_bare = all(vars(base).get("__slots__") == () for base in cls.__mro__[:-2])
        return tuple if is_bare or not cls.__dictoffset__ else None
    if cls is Counter:
        return dict
    special = {"__slots__", "__new__", "__getstate__", "__getnewargs__", "__getnewargs_ex__"}
    is_plain = all(special.isdisjoint(vars(base)) for base in cls.__mro__[:-1])
    is_plain &= cls.__basicsize__ == _Plain.__basicsize__ and cls.__dictoffset__ != 0
    return object if is_plain and not has_own_pickling(cls) and not _reducer(cls) else None


class _Plain:
    """An instance of a class that is written in Python takes as many bytes as one of these."""


@functools.lru_cache(maxsize=256)
def _reducer(cls: type) -> Any:
    return cloudpickle.Pickler.dispatch_table.get(cls)


def _weight_if_alike(members: Any) -> int | None:
    """Return what ``members`` weigh beyond ``_MEMBER_BYTES``, if all are numbers or all text."""
    kinds = set(map(type, members))
    if len(kinds) > 1:
        return None
    if str in kinds:
        return sum(map(str.__sizeof__, members))
    return 0 if float in kinds or (int in kinds and sum(members) < _HUGE_INT) else None


def _no_copy(copier: Copier, obj: Any) -> None:
    return None


class Copier:
    """Makes deep copies, and keeps count of them."""

    def __init__(self) -> None:
        #: The estimated bytes of all that ``copy`` has returned.
        self.weight = 0
        #: Whether any of that can change.
        self.changeable = False
        #: Whether some value could not be copied.
        self.failed = False
        #: If its user sets this, it becomes the memo of the latest value that needed one.
        self.met: dict[int, Any] | None = None
        #: NumPy's array type, once an array has been met. NumPy is not imported for this.
        self._array: type | None = None
        #: Python's small types, and from then on NumPy's types of number too.
        self._scalars: frozenset[Any] = SCALARS - {int}
        #: Copies a tuple that has its arrays where the last such tuple had them.
        self._copy_like_last: Callable[[Any, Any], Any] = _no_copy

    def copy(self, obj: Any, memo: dict[int, Any] | None = None) -> Any:
        """Return a copy of ``obj``; or ``obj`` itself if it cannot change, or cannot be copied."""
        kind: type = type(obj)
        if memo and id(obj) in memo:
            return memo[id(obj)]
        if kind is self._array and not obj.dtype.hasobject:
            new = obj.copy("K")
            self.weight += new.__sizeof__()
            self.changeable = True
            return new if memo is None else _remembered(obj, new, memo)
        if self._array and kind is tuple and memo is None:  # noqa: SIM102
            if new := self._copy_like_last(self, obj) or self._copy_numeric(obj):
                return new
        if kind in _CONTAINERS:
            # Most containers hold only text and numbers, and this loop is all that they cost.
            weight, is_flat = 64 + _MEMBER_BYTES * len(obj), True
            if kind is set or kind is frozenset:  # Its hash table is mostly empty.
                weight += obj.__sizeof__()
            members = obj
            if len(obj) > _FEW_MEMBERS and (extra := _weight_if_alike(obj)) is not None:
                weight, members = weight + extra, ()
            for member in members:
                member_kind: Any = type(member)
                if member_kind is str or (member_kind is int and member > _HUGE_INT):
                    weight += member.__sizeof__()
                elif member_kind in SCALARS or not is_flat:
                    pass
                elif is_flat := is_constant(member_kind):
                    weight += 0 if member_kind is type else member_kind.__sizeof__(member)
            self.weight += weight
            if is_flat and (kind is tuple or kind is frozenset):
                return obj
            if is_flat:
                self.changeable = True
                return obj.copy() if memo is None else _remembered(obj, obj.copy(), memo)
        elif kind is dict:
            pass
        elif kind in _PLAIN or is_constant(kind):
            self.weight += 0 if kind is type else getsizeof(obj)
            return obj
        elif memo is None and (new := self._copy_if_flat(obj, storage_of(kind))) is not None:
            return new
        copy_parts = self._copy_dict if kind is dict else self._copy_parts
        if memo is not None:
            return copy_parts(obj, memo)
        memo = {}
        if self.met is not None:
            self.met = memo
        try:
            return copy_parts(obj, memo)
        except DaskmrError:
            raise
        except Exception:
            # This is no error unless the value has to travel, and then pickling will explain it.
            self.failed = self.changeable = True
            self.weight += getsizeof(obj) + sum(map(getsizeof, gc.get_referents(obj)))
            return obj

    def _copy_numeric(self, obj: tuple[Any, ...]) -> Any:
        """Copy a short tuple of numbers and small arrays that are all different, or return None."""
        if len(obj) > _FEW_FIELDS or self._array not in (kinds := tuple(map(type, obj))):
            return None
        are_arrays = tuple(kind is self._array for kind in kinds)
        self._copy_like_last = copier_for(are_arrays, self._array, self._scalars)
        return self._copy_like_last(self, obj)

    def _copy_if_flat(self, obj: Any, storage: Any) -> Any:
        """Copy the usual kinds of record, if they hold only text and numbers, or return None."""
        if storage is None or (storage is object and is_captured(obj)):
            return None
        fields = vars(obj) if storage is object else obj
        members = obj if storage is tuple else fields.values()
        weight = 64
        for member in (*obj, *members) if storage is dict else members:
            kind: Any = type(member)
            if kind is float:
                weight += _MEMBER_BYTES + _FLOAT_BYTES
            elif kind is str or kind is int:
                weight += _MEMBER_BYTES + member.__sizeof__()
            elif kind in SCALARS or is_constant(kind):
                weight += _MEMBER_BYTES + kind.__sizeof__(member)
            else:
                return None
        self.weight += weight
        if storage is tuple:
            return obj
        new: Any = storage.__new__(type(obj))
        dict.update(new if storage is dict else vars(new), fields)
        self.weight += _INSTANCE_BYTES
        self.changeable = True
        return new

    def _copy_dict(self, obj: dict[Any, Any], memo: dict[int, Any]) -> dict[Any, Any]:
        """Copy and weigh a dict in one pass, since a record of JSON has several."""
        memo[id(obj)] = new = obj.copy()
        memo[-id(obj)] = obj
        weight, keys = 64 + _MEMBER_BYTES * len(obj), {}
        entries: Any = obj.items()
        if (
            len(obj) > _FEW_FIELDS
            and (of_values := _weight_if_alike(obj.values())) is not None
            and (of_keys := _weight_if_alike(obj)) is not None
        ):
            weight, entries = weight + of_keys + of_values, ()
        for key, part in entries:
            if type(key) is str:
                weight += key.__sizeof__()
            elif type(key) not in SCALARS or (type(key) is int and key > _HUGE_INT):
                keys[id(key)] = self.copy(key, memo)
            kind = type(part)
            if kind is str or (kind is int and part > _HUGE_INT):
                weight += part.__sizeof__()
            elif kind is dict and id(part) not in memo:
                new[key] = self._copy_inner_dict(part, memo)
            elif kind not in SCALARS:
                new[key] = self.copy(part, memo)
        if keys:
            entries = [(keys.get(id(key), key), part) for key, part in new.items()]
            new.clear()
            new.update(entries)
        self.weight += weight
        self.changeable = True
        return new

    #: A dict within a dict skips the tests of ``copy``, unless a subclass needs them.
    _copy_inner_dict = _copy_dict

    def _copy_parts(self, obj: Any, memo: dict[int, Any]) -> Any:
        kind: type = type(obj)
        copy = self.copy
        if kind is tuple:
            parts = [part if type(part) in _PLAIN else copy(part, memo) for part in obj]
            same = all(map(operator.is_, parts, obj))
            return obj if same else _remembered(obj, tuple(parts), memo)
        new: Any
        if kind is list:
            new = _remembered(obj, [], memo)
            new += [part if type(part) in _PLAIN else copy(part, memo) for part in obj]
        elif kind is types.FunctionType:
            # A function is shared, but what it has captured counts towards the weight.
            new = _remembered(obj, obj, memo)
            copy([obj.__defaults__, *(cell.cell_contents for cell in obj.__closure__ or ())], memo)
        elif storage_of(kind) is tuple and copy(fields := tuple(obj), memo) is fields:
            return obj
        elif kind is array_class() and not obj.dtype.hasobject:
            self._array = kind
            self._scalars |= set(filter(is_constant, sys.modules["numpy"].sctypeDict.values()))
            return Copier.copy(self, obj, memo)
        elif (storage_of(kind) in (object, dict) or kind is defaultdict) and not is_captured(obj):
            new = self._refilled(obj, memo)
        else:
            new = self._rebuilt(obj, memo)
            self.weight += 64 + (self._hidden_weight(obj) if has_own_pickling(kind) else 0)
        self.changeable = True
        return new

    def _refilled(self, obj: Any, memo: dict[int, Any]) -> Any:
        """Do ``_rebuilt`` for a plain instance, a ``Counter`` or a ``defaultdict``, in one step."""
        kind: Any = type(obj)
        new = _remembered(obj, kind.__new__(kind), memo)
        if kind is defaultdict:
            new.default_factory = self.copy(obj.default_factory, memo)
        is_dict = issubclass(kind, dict)
        contents = self._copy_dict(dict(obj if is_dict else vars(obj)), memo)
        dict.update(new if is_dict else vars(new), contents)
        self.weight += 64
        return new

    def _rebuilt(self, obj: Any, memo: dict[int, Any]) -> Any:
        """Do what pickling and unpickling would."""
        if is_captured(obj):
            return obj
        kind: type = type(obj)
        reducer, copy = _reducer(kind), self.copy
        recipe = reducer(obj) if reducer else obj.__reduce_ex__(4)
        if isinstance(recipe, str):
            return obj
        padded: list[Any] = [*recipe, None, None, None, None]
        make, arguments, state, items, entries, set_state = padded[:6]
        new = _remembered(obj, make(*[copy(argument, memo) for argument in arguments]), memo)
        if new is obj:
            return obj
        if items is not None:
            for item in copy(list(items), memo):
                new.append(item)
        for key, member in entries or ():
            new[copy(key, memo)] = copy(member, memo)
        if state is not None:
            (set_state or getattr(type(new), "__setstate__", _set_state))(new, copy(state, memo))
        return new

    def _hidden_weight(self, obj: Any) -> int:
        return _real_memory.hidden_in(obj)


class _TrialCopier(Copier):
    """Copies during a trial, and so must start no trial of its own."""

    def _hidden_weight(self, obj: Any) -> int:
        return 0


class _RealMemory:
    """Finds the memory that objects build for themselves, which not even their pickles show.

    A class has a trial when it is first met, and again whenever this process has grown. The trial
    watches resident memory while it makes copies, so what callbacks allocate does not confuse it.
    """

    def __init__(self) -> None:
        self._hidden: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()
        self._next_look = 0.0
        self._resident = sys.maxsize

    def hidden_in(self, obj: Any) -> int:
        cls = type(obj)
        if cls not in self._hidden:
            self._hidden[cls] = self._trial(obj, _FIRST_TRIAL_WEIGHT)
        elif time.monotonic() > self._next_look and self._has_grown():
            self._hidden[cls] = max(self._hidden[cls] // 2, self._trial(obj, _TRIAL_WEIGHT))
        return self._hidden[cls]

    def _has_grown(self) -> bool:
        resident = _resident_bytes()
        grown = resident - self._resident > _SUSPECT_GROWTH
        self._resident = resident if grown else min(resident, self._resident)
        self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        return grown

    def _trial(self, obj: Any, most_weight: int) -> int:
        """Return the real bytes of a copy of ``obj`` if they are many times its weight, or 0."""
        held, results = [], []
        # A process grows in steps, so one result proves nothing.
        for _ in range(2):
            others = _time_in_other_threads()
            copier, before, count, growth = _TrialCopier(), _resident_bytes(), 0, 0
            while growth < max(_TRIAL_GROWTH, 8 * copier.weight):
                if copier.weight > most_weight:
                    return 0
                held.append([copier.copy(obj) for _ in range(count or 1)])
                count, growth = count + len(held[-1]), _resident_bytes() - before
            if _time_in_other_threads() - others > growth / _FASTEST_GROWTH:
                return 0
            results.append(growth // count)
        return min(results)


_real_memory = _RealMemory()


def _time_in_other_threads() -> float:
    return time.process_time() - time.thread_time()


def _resident_bytes() -> int:
    import psutil

    return psutil.Process().memory_info().rss


def _remembered(obj: Any, new: Any, memo: dict[int, Any]) -> Any:
    """Return the one copy of ``obj``, which is ``new`` unless it was copied before."""
    # The original is kept alive, or another object could take its id.
    memo[-id(obj)] = obj
    return memo.setdefault(id(obj), new)


def _set_state(obj: Any, state: Any) -> None:
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(obj).update(attributes)
    for name, value in slots.items():
        setattr(obj, name, value)


def copy_of(value: Any) -> Any:
    """Return a deep copy of ``value``, or the value itself if it needs none or can have none."""
    return Copier().copy(value)


def footprint(value: Any) -> int:
    """Estimate the bytes that a copy of ``value`` takes."""
    copier = Copier()
    copier.copy(value)
    return copier.weight
