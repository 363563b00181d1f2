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
import pickle
from collections import UserString
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain, compress, islice, repeat
from numbers import Number
from types import FunctionType
from typing import Any
from zlib import crc32

from daskmr.core.equality import (
    BadKey,
    ByValue,
    equality_owner,
    groupable,
    groupables,
    has_own_equality,
    original,
)
from daskmr.errors import shorten
from daskmr.serialize import dump_data

HASH_BITS = 32
_MASK = 2**HASH_BITS - 1

# The largest prime under 2**32, and its golden section: consecutive numbers spread evenly.
PRIME, GOLDEN = 4294967291, 2654435761
_FEW_KEYS = 8
_NUMBERS = frozenset({int, bool, float})
_PANDAS_PARTS = {"Period": operator.attrgetter("ordinal"), "Interval": operator.attrgetter("left")}
_PLAIN_TYPES = (str, bytes, int, float, tuple)
_EPOCH = dt.datetime(1970, 1, 1)


def stable_hash(key: Any) -> int:
    """Return the hash of a key that is ``groupable``."""
    cls: type = type(key)
    return _text_hash(key) if cls is str else _hasher(cls)(key)


def _text_hash(text: str) -> int:
    return crc32(str.encode(text, "utf-8", "surrogatepass"))


def _number_hash(number: Any) -> int:
    # Python hashes equal numbers alike whatever their type, and tuples of ints, with no seed.
    return hash(number) * GOLDEN % PRIME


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
    unknown = _UnknownClass(cls)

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
        return None if None in columns else _tuple_hashes(columns)
    if not kinds <= _NUMBERS or (float in kinds and any(map(operator.ne, keys, keys))):
        return None
    return [number * GOLDEN % PRIME for number in map(hash, keys)]


def _tuple_hashes(columns: Iterable[Any]) -> list[int]:
    """Return the hashes of tuples, given a column of hashes for each of their items."""
    return [mixed & _MASK for mixed in map(hash, zip(*columns))]


def _alike_hashes(keys: Sequence[Any]) -> list[int] | None:
    """Hash tuples of one length, or dicts with the same names, a field at a time.

    That gives the hashes of their forms, without taking apart each form's set of items.
    """

    def hashes(field: Iterable[Any]) -> list[int]:
        own = list(field)
        return plain_hashes(own) or _alike_hashes(own) or stable_hashes(groupables(own))

    kinds, first = set(map(type, keys)), keys[0]
    if kinds not in ({tuple}, {dict}) or len(set(map(len, keys))) > 1 or not first:
        return None
    if kinds == {tuple}:
        return _tuple_hashes(map(hashes, zip(*keys)))
    if set(map(type, names := list(chain(*keys)))) != {str} or len(set(names)) > len(first):
        return None
    items = [
        _tuple_hashes([repeat(_text_hash(name)), hashes(map(operator.itemgetter(name), keys))])
        for name in first
    ]
    tag = stable_hash(groupable({}).form[0])
    return _tuple_hashes([repeat(tag), map(_number_hash, map(sum, zip(*items)))])


def stable_hashes(keys: Sequence[Any]) -> list[int]:
    """Return the hashes of keys that are ``groupable``."""
    return plain_hashes(keys) or _hashes_by_type(keys)


def _hashes_by_type(keys: Sequence[Any]) -> list[int]:
    """Hash the keys of each type together, and all their parts too, with no call for each."""
    if len(keys) < _FEW_KEYS:
        return list(map(stable_hash, keys))
    types = list(map(type, keys))
    if len(kinds := set(types)) > 1:
        of_kind = {
            kind: iter(stable_hashes(list(compress(keys, map(operator.is_, types, repeat(kind))))))
            for kind in kinds
        }
        return list(map(next, map(of_kind.__getitem__, types)))
    if kinds == {ByValue}:
        return _alike_hashes(list(map(original, keys))) or stable_hashes([key.form for key in keys])
    if kinds == {tuple} and len(set(map(len, keys))) == 1 and keys[0]:
        return _tuple_hashes(map(stable_hashes, zip(*keys)))
    if kinds == {tuple} or kinds == {frozenset}:
        parts = iter(stable_hashes(list(chain.from_iterable(keys))))
        own = map(islice, repeat(parts), map(len, keys))
        if kinds == {frozenset}:
            return list(map(_number_hash, map(sum, own)))
        return [mixed & _MASK for mixed in map(hash, map(tuple, own))]
    return list(map(_hasher(*kinds), keys))


class _Hash(int):
    """Stands in for the built-in ``hash``, and remembers what was hashed."""

    hashed: Any

    def __new__(cls, hashed: Any) -> _Hash:
        number = super().__new__(cls, hash(hashed))
        number.hashed = hashed
        return number


def _revealing(method: FunctionType) -> Callable[[Any], Any]:
    """Return a copy of a ``__hash__`` method that calls ``_Hash`` in place of ``hash``."""
    names = {**method.__globals__, "hash": _Hash}
    return FunctionType(method.__code__, names, None, method.__defaults__, method.__closure__)


def _names_in(method: object) -> set[str]:
    return set(method.__code__.co_names) if isinstance(method, FunctionType) else set()


class _UnknownClass:
    """Finds out how to route the keys of a class whose ``==`` daskmr does not know.

    Such keys all go to one task, where a dict groups them. But one of them may also equal a plain
    key, as a case-blind string equals its lower case, and that key goes wherever its own hash sends
    it. So a key that has such a *plain twin* is routed as the twin is.

    A dict finds two keys the same only if their ``hash`` is equal too. The twin is therefore the
    value that the class's ``__hash__`` passes to ``hash``, which a copy of that method reveals.
    """

    def __init__(self, cls: Any) -> None:
        self._cls = cls
        owners = (owner for owner in map(equality_owner, cls.__mro__) if owner is not cls)
        #: The nearest base class whose ``==`` is known, such as ``str``, or else ``object``.
        self.base: Any = next((owner for owner in owners if not has_own_equality(owner)), object)
        delegates = _names_in(cls.__hash__) <= {"super", "__hash__", self.base.__name__}
        self._may_inherit_hash = delegates and self.base is not object and self.base.__hash__
        methods = [vars(owner).get("__hash__") for owner in cls.__mro__]
        self._hashes = [_revealing(fn) for fn in methods if isinstance(fn, FunctionType)]
        # An `==` that compares hashes accepts any twin, even one that differs between processes.
        self._compares_hashes = bool(_names_in(cls.__eq__) & {"hash", "__hash__"})
        self._survives_pickling = False

    def hashes_as_its_base(self, key: Any) -> bool:
        """Tell whether the class leaves ``hash`` to its base, and so can be routed as that is."""
        return bool(self._may_inherit_hash and hash(key) == self.base.__hash__(key))

    def plain_twin(self, key: Any) -> list[Any]:
        """Return a list of the one value as which ``key`` must be routed, or an empty list.

        Raises:
            BadKey: there is no way to make ``key`` meet the keys that it equals.
        """
        self._check_pickling(key)
        if self._compares_hashes:
            return []
        number = hash(key)
        for revealing in self._hashes:
            with suppress(Exception):
                found = revealing(key)
                if type(found) is _Hash and found == number:
                    is_twin = type(found.hashed) is self.base or self._accepts(key, found.hashed)
                    return [found.hashed] if is_twin else []
        # An int is its own hash.
        if self._accepts(key, number):
            return [number]
        self._refuse_hidden_twin(key)
        return []

    def _accepts(self, key: Any, other: Any) -> bool:
        """Ask the class's own ``__eq__``, which may fail on a type that it did not expect."""
        try:
            answer = self._cls.__eq__(key, other)
            return answer is not NotImplemented and bool(answer)
        except Exception:
            return False

    def _refuse_hidden_twin(self, key: Any) -> None:
        """Refuse a key that equals the plain value that it extends, or one that it holds."""
        held = [v for v in getattr(key, "__dict__", {}).values() if type(v) in _PLAIN_TYPES]
        extended = vars(self.base)["__getnewargs__"](key) if self.base in _PLAIN_TYPES else ()
        twins = [plain for plain in extended if self._accepts(key, plain)]
        with suppress(Exception):
            twins += [plain for plain in (*extended, *held) if plain in {key}]
        if twins:
            raise BadKey(
                f"the key {shorten(key)} is a {self._cls.__name__}, which can equal a plain "
                f"{type(twins[0]).__name__}, and its __hash__ does not show which one. Use that "
                "plain value as the key, or end __hash__ with: return hash(the_plain_value)"
            )

    def _check_pickling(self, key: Any) -> None:
        """Refuse a class that compares by identity inside its ``==``. Its first key shows that."""
        if self._survives_pickling:
            return
        is_found = True
        # The shuffle has a better message for a key that cannot be pickled at all.
        with suppress(Exception):
            is_found = pickle.loads(dump_data(key)) in {key}
        if not is_found:
            raise BadKey(
                f"the key {shorten(key)} is not equal to a copy of itself, so its copies in other "
                "processes would never meet; use a tuple of its fields"
            )
        self._survives_pickling = True
