"""The stable hash of a key, which routes it. ``daskmr.core.equality`` says when keys are equal.

The hash is computed from the key's form. It has ``HASH_BITS`` bits and is the same in every
process, whatever the hash seed. Its leading bits choose a key's bucket, and groups are reduced
in its order, so the order of a job's output does not depend on how it was partitioned.
"""

from __future__ import annotations

import datetime as dt
import enum
import functools
import operator
from collections import UserString
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any
from zlib import crc32

from daskmr.core.equality import ByValue, equality_owner, groupable, has_own_equality
from daskmr.shuffle.own_equality import UnknownClass

HASH_BITS = 32
_MASK = 2**HASH_BITS - 1

# The largest prime under 2**32, and its golden section: consecutive numbers spread evenly.
_PRIME, _GOLDEN = 4294967291, 2654435761
_NUMBERS = frozenset({int, bool, float})
_PANDAS_PARTS = {"Period": operator.attrgetter("ordinal"), "Interval": operator.attrgetter("left")}
_EPOCH = dt.datetime(1970, 1, 1)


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
    if has_own_equality(cls):
        return _unknown_hasher(cls)
    owner = equality_owner(cls)
    if owner.__module__.partition(".")[0] in ("pathlib", "uuid", "ipaddress"):
        # A subclass may spell itself in another way, and still be equal to its base.
        return lambda key: _text_hash(owner.__str__(key).lower())
    if package == "pandas" and cls.__name__ in _PANDAS_PARTS:
        return lambda key: stable_hash(_PANDAS_PARTS[cls.__name__](key))
    if issubclass(cls, str):
        return _text_hash
    if issubclass(cls, bytes | memoryview):
        return crc32
    if package == "numpy" and not issubclass(cls, type) and hasattr(cls, "item"):
        return _numpy_hash
    hashers: list[tuple[type, Callable[[Any], int]]] = [
        (type(None), lambda key: 0),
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
    known = next((fn for kind, fn in hashers if issubclass(cls, kind)), None)
    return known or _unknown_hasher(cls)


def _unknown_hasher(cls: type) -> Callable[[Any], int]:
    unknown = UnknownClass(cls)

    def hasher(key: Any) -> int:
        if unknown.hashes_as_its_base(key):
            return _hasher(unknown.base)(key)
        # If nothing is known to agree with their `==`, all such keys must meet in one task.
        twins = unknown.plain_twin(key)
        return stable_hash(groupable(twins[0])) if twins else 0

    return hasher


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
