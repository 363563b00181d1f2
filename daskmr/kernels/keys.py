"""The one definition of when two keys are the same, for grouping and for routing.

A key's *form* is a hashable value that is equal for keys that belong together. For most keys it
is the key itself. Lists, dicts, sets, mutable dataclasses and anything with a NaN in it get a
stand-in, and enter tables wrapped in ``ByValue``.

The stable hash is computed from the form. It has ``HASH_BITS`` bits and is the same in every
process, whatever the hash seed. Its leading bits choose a key's bucket, and groups are reduced
in its order, so the order of a job's output does not depend on how it was partitioned.
"""

from __future__ import annotations

import dataclasses
import datetime as dt
import enum
import functools
import operator
from collections import UserString
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from itertools import chain
from numbers import Number
from typing import Any
from zlib import crc32

from daskmr.errors import shorten
from daskmr.records import ATOMS, Pair

HASH_BITS = 32
_MASK = 2**HASH_BITS - 1

# The largest prime under 2**32, and its golden section: consecutive numbers spread evenly.
_PRIME, _GOLDEN = 4294967291, 2654435761
#: The types whose values are ``groupable`` as they are.
PLAIN_KEYS = ATOMS - {float}
_NUMBERS = frozenset({int, bool, float})
_PANDAS_PARTS = {"Period": operator.attrgetter("ordinal"), "Interval": operator.attrgetter("left")}
_EPOCH = dt.datetime(1970, 1, 1)


class BadKey(TypeError):
    """A key cannot be grouped. The step that met it turns this into a ``JobError``."""


class _Tag(enum.Enum):
    NAN = enum.auto()
    LIST = enum.auto()
    DICT = enum.auto()
    RECORD = enum.auto()


class ByValue:
    """A key that a dict could not group by itself."""

    __slots__ = ("form", "key")

    def __init__(self, key: Any, form: Any) -> None:
        self.key = key
        self.form = form

    def __hash__(self) -> int:
        return hash(self.form)

    def __eq__(self, other: object) -> bool:
        return bool(self.form == (other.form if type(other) is ByValue else other))

    def __reduce__(self) -> tuple[Any, ...]:
        return groupable, (self.key,)

    def __repr__(self) -> str:
        return repr(self.key)


def groupable(key: Any) -> Any:
    """Return ``key`` if a dict groups it rightly, or else a ``ByValue``."""
    if type(key) in PLAIN_KEYS or type(key) is ByValue:
        return key
    form = _form(key)
    return key if form is key else ByValue(key, form)


def original(key: Any) -> Any:
    """Undo ``groupable``."""
    return key.key if type(key) is ByValue else key


def originals(keys: Collection[Any]) -> Iterable[Any]:
    """Undo ``groupable`` for many keys."""
    return map(original, keys) if ByValue in set(map(type, keys)) else keys


def all_plain(keys: Sequence[Any]) -> bool:
    """Tell, quickly, that ``groupable`` would change none of ``keys``. It may say no wrongly."""
    kinds = set(map(type, keys))
    if kinds == {tuple}:
        return all_plain(list(chain.from_iterable(keys)))
    return kinds - PLAIN_KEYS <= {float} and not (
        float in kinds and any(map(operator.ne, keys, keys))
    )


def groupable_pairs(pairs: list[Pair]) -> list[Pair]:
    """Return ``pairs`` with every key made ``groupable``."""
    if all_plain([pair[0] for pair in pairs]):
        return pairs
    return [(groupable(key), value) for key, value in pairs]


def _form(key: Any) -> Any:
    cls: type = type(key)
    return key if cls in PLAIN_KEYS else _former(cls)(key)


def _own_equality(cls: type) -> bool:
    """Tell whether ``cls`` has an ``__eq__`` whose meaning we cannot know."""
    owner = next(base for base in cls.__mro__ if "__eq__" in vars(base))
    code = getattr(vars(owner)["__eq__"], "__code__", None)
    if code is None or (dataclasses.is_dataclass(owner) and "__create_fn__" in code.co_qualname):
        return False
    return owner.__module__.partition(".")[0] not in ("collections", "pandas", "fractions")


def _fields(key: Any) -> tuple[Any, ...]:
    return tuple([getattr(key, f.name) for f in dataclasses.fields(key) if f.compare])


def _tuple_form(key: tuple[Any, ...]) -> Any:
    parts = tuple(map(_form, key))
    return key if all(map(operator.is_, parts, key)) else parts


def _set_form(key: Set[Any]) -> Any:
    parts = list(map(_form, key))
    unchanged = isinstance(key, frozenset) and all(map(operator.is_, parts, key))
    return key if unchanged else frozenset(parts)


def _hashable(key: Any) -> Any:
    try:
        hash(key)
    except TypeError:
        raise BadKey(
            f"the key {shorten(key)} is a {type(key).__name__}, which cannot be grouped; "
            "use a tuple of its contents, or a string"
        ) from None
    return key


def _identity_only(key: Any) -> Any:
    raise BadKey(
        f"the key {shorten(key)} is equal only to itself, so its copies in other processes would "
        f"never meet it; use a tuple of its fields, or make {type(key).__name__} a dataclass"
    )


@functools.lru_cache(maxsize=256)
def _former(cls: type) -> Callable[[Any], Any]:
    if _own_equality(cls) or issubclass(cls, enum.Enum | type):
        return _hashable
    if cls.__eq__ is object.__eq__:
        return _identity_only
    if issubclass(cls, Number | dt.datetime) or cls.__name__ == "datetime64":
        return lambda key: key if key == key else _Tag.NAN
    if issubclass(cls, tuple):
        return _tuple_form
    if issubclass(cls, list):
        return lambda key: (_Tag.LIST, *map(_form, key))
    if issubclass(cls, Set):
        return _set_form
    if issubclass(cls, Mapping):
        return lambda key: (_Tag.DICT, frozenset(map(_form, key.items())))
    if issubclass(cls, bytearray):
        return bytes
    if dataclasses.is_dataclass(cls):
        return lambda key: (_Tag.RECORD, type(key), *map(_form, _fields(key)))
    return _hashable


def stable_hash(key: Any) -> int:
    """Return the hash of a key that is ``groupable``."""
    cls: type = type(key)
    return _text_hash(key) if cls is str else _hasher(cls)(key)


def _text_hash(text: str) -> int:
    return crc32(str.encode(text, "utf-8", "surrogatepass"))


def _number_hash(number: Any) -> int:
    # Python hashes equal numbers alike whatever their type, and tuples of ints, with no seed.
    return hash(number) * _GOLDEN % _PRIME


def _instant_hash(moment: dt.date) -> int:
    if not isinstance(moment, dt.datetime):
        moment = dt.datetime.combine(moment, dt.time())
    offset = moment.replace(fold=0).utcoffset() or dt.timedelta()
    return _span_hash(dt.datetime.combine(moment.date(), moment.time()) - _EPOCH - offset)


def _span_hash(span: dt.timedelta) -> int:
    return _number_hash((span.days, span.seconds, span.microseconds))


def _numpy_hash(scalar: Any) -> int:
    if scalar.dtype.kind in "mM":
        scalar = scalar.astype(f"{scalar.dtype.kind}8[us]")
    item = scalar.item()
    return _number_hash(item) if isinstance(item, Number) else stable_hash(item)


@functools.lru_cache(maxsize=256)
def _hasher(cls: type) -> Callable[[Any], int]:
    package = cls.__module__.partition(".")[0]
    if cls is ByValue:
        return lambda key: stable_hash(key.form)
    if package in ("pathlib", "uuid", "ipaddress"):
        return lambda key: _text_hash(str(key).lower())
    if package == "pandas" and cls.__name__ in _PANDAS_PARTS:
        return lambda key: stable_hash(_PANDAS_PARTS[cls.__name__](key))
    if _own_equality(cls):
        # Nothing that we can compute is known to agree with its `==`, so all such keys meet.
        return lambda key: 0
    if issubclass(cls, str):
        return _text_hash
    if issubclass(cls, bytes | memoryview):
        return crc32
    if package == "numpy" and not issubclass(cls, type) and hasattr(cls, "item"):
        return _numpy_hash
    hashers: list[tuple[type, Callable[[Any], int]]] = [
        (Number, _number_hash),
        (tuple, lambda key: hash(tuple(map(stable_hash, key))) & _MASK),
        (frozenset, lambda key: _number_hash(sum(map(stable_hash, key)))),
        (dt.date, _instant_hash),
        (dt.timedelta, _span_hash),
        (dt.time, lambda key: _instant_hash(dt.datetime.combine(_EPOCH, key))),
        (UserString, lambda key: _text_hash(key.data)),
        (enum.Enum, lambda key: _text_hash(str(key.name))),
        (type, lambda key: _text_hash(key.__name__)),
    ]
    return next((fn for kind, fn in hashers if issubclass(cls, kind)), lambda key: 0)


def plain_hashes(keys: Sequence[Any]) -> list[int] | None:
    """Hash many keys at once, if they are all alike and need no ``ByValue``; else return None."""
    kinds = set(map(type, keys))
    if kinds == {str}:
        try:
            return list(map(crc32, map(str.encode, keys)))
        except UnicodeEncodeError:
            return None
    if kinds == {bytes}:
        return list(map(crc32, keys))
    if kinds == {tuple} and len(set(map(len, keys))) == 1 and keys[0]:
        columns = [plain_hashes(column) for column in zip(*keys)]
        if None in columns:
            return None
        return [mixed & _MASK for mixed in map(hash, zip(*columns))]
    if not kinds <= _NUMBERS or (float in kinds and any(map(operator.ne, keys, keys))):
        return None
    return [number * _GOLDEN % _PRIME for number in map(hash, keys)]


def stable_hashes(keys: Sequence[Any]) -> list[int]:
    """Return the hashes of keys that are ``groupable``."""
    return plain_hashes(keys) or list(map(stable_hash, keys))
