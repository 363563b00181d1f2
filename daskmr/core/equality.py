"""The one definition of when two keys are the same.

A key's *form* is a hashable value that is equal for keys that belong together. For most keys it
is the key itself. Lists, dicts, sets, record classes such as dataclasses, and anything with a NaN
in it get a stand-in, and enter tables wrapped in ``ByValue``.
"""

from __future__ import annotations

import dataclasses
import datetime as dt
import enum
import functools
import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from itertools import chain, repeat
from numbers import Number
from typing import Any

from daskmr.core.records import ATOMS, Pair
from daskmr.errors import shorten

#: The types whose values are ``groupable`` as they are.
PLAIN_KEYS = ATOMS - {float}

#: The packages whose classes define ``==`` in Python, in ways that daskmr knows.
_KNOWN_PACKAGES = frozenset({"collections", "fractions", "ipaddress", "pandas", "pathlib", "uuid"})


class BadKey(TypeError):
    """A key cannot be grouped. The step that met it turns this into a ``JobError``."""


class _Tag(enum.Enum):
    NAN = enum.auto()
    LIST = enum.auto()
    DICT = enum.auto()
    RECORD = enum.auto()

    # The one that enums inherit is written in Python, and would be called for every key.
    __hash__ = object.__hash__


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
    return kinds - PLAIN_KEYS <= {float, dt.date, dt.datetime, dt.timedelta} and not (
        float in kinds and any(map(operator.ne, keys, keys))
    )


def groupables(keys: list[Any]) -> list[Any]:
    """Return ``keys``, each made ``groupable``."""
    if all_plain(keys):
        return keys
    if (forms := _alike_forms(keys)) is None:
        return list(map(groupable, keys))
    return list(map(ByValue, keys, forms))


def groupable_pairs(pairs: list[Pair]) -> list[Pair]:
    """Return ``pairs`` with every key made ``groupable``."""
    keys = [pair[0] for pair in pairs]
    made = groupables(keys)
    return pairs if made is keys else list(zip(made, map(operator.itemgetter(1), pairs)))


def _alike_forms(keys: Sequence[Any]) -> Iterable[Any] | None:
    """Return the forms of flat dicts, or of tuples that hold such, with no call for each."""
    kinds = set(map(type, keys))
    if kinds == {dict}:
        parts = list(chain(*keys, *map(dict.values, keys)))
        is_flat = all_plain(parts)
        return zip(repeat(_Tag.DICT), map(frozenset, map(dict.items, keys))) if is_flat else None
    if kinds != {tuple} or len(set(map(len, keys))) > 1:
        return None
    columns = list(zip(*keys))
    forms = [column if all_plain(column) else _alike_forms(column) for column in columns]
    return None if None in forms or all(map(operator.is_, forms, columns)) else zip(*forms)


def _form(key: Any) -> Any:
    cls: type = type(key)
    return key if cls in PLAIN_KEYS else _former(cls)(key)


def _forms(parts: Iterable[Any]) -> list[Any]:
    # This is `_form`, written out to save a call for each part.
    return [part if type(part) in PLAIN_KEYS else _former(type(part))(part) for part in parts]  # type: ignore[arg-type]


def equality_owner(cls: type) -> Any:
    """Return the class, ``cls`` or one of its bases, whose ``__eq__`` compares its instances."""
    return next(base for base in cls.__mro__ if "__eq__" in vars(base))


def has_own_equality(cls: type) -> bool:
    """Tell whether ``cls`` has an ``__eq__`` whose meaning we cannot know."""
    owner = equality_owner(cls)
    is_known = owner.__module__.partition(".")[0] in _KNOWN_PACKAGES or _compared_fields(cls)
    return hasattr(vars(owner)["__eq__"], "__code__") and not is_known


def _compared_fields(cls: Any) -> Callable[[Any], list[Any]] | None:
    """For a record class, return a function that lists what its ``==`` compares, class first.

    Those are the classes whose ``__eq__`` comes from dataclasses, attrs, pydantic or msgspec.
    """
    owner = equality_owner(cls)
    code = getattr(vars(owner)["__eq__"], "__code__", None)
    if owner.__module__ in ("pydantic.main", "pydantic.root_model"):
        # The instances of `Model[int]` may equal those of `Model`.
        origin, names = cls.__pydantic_generic_metadata__["origin"] or cls, list(cls.model_fields)
        return lambda key: [
            origin,
            *map(vars(key).get, names),
            key.__pydantic_extra__ or None,
            key.__pydantic_private__,
        ]
    if code and code.co_filename.startswith("<attrs generated"):
        fields = [(f.name, f.eq_key or _itself) for f in owner.__attrs_attrs__ if f.eq]
        return lambda key: [cls, *(compared(getattr(key, name)) for name, compared in fields)]
    if code and dataclasses.is_dataclass(owner) and "__create_fn__" in code.co_qualname:
        names = [field.name for field in dataclasses.fields(owner) if field.compare]
    elif not code and isinstance(getattr(cls, "__struct_fields__", None), tuple):
        if not cls.__struct_config__.eq:
            return None
        names = cls.__struct_fields__
    else:
        return None
    return lambda key: [cls, *(getattr(key, name) for name in names)]


def _itself(value: Any) -> Any:
    return value


def _tuple_form(key: tuple[Any, ...]) -> Any:
    parts = _forms(key)
    return key if all(map(operator.is_, parts, key)) else tuple(parts)


def _dict_form(key: Mapping[Any, Any]) -> Any:
    if type(key) is dict and PLAIN_KEYS.issuperset(map(type, (*key, *key.values()))):
        return _Tag.DICT, frozenset(key.items())
    return _Tag.DICT, frozenset(zip(_forms(key), _forms(key.values())))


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
    if issubclass(cls, enum.Enum | type) or has_own_equality(cls):
        return _hashable
    if cls.__eq__ is object.__eq__:
        return _identity_only
    if fields := _compared_fields(cls):
        return lambda key: (_Tag.RECORD, *map(_form, fields(key)))
    if issubclass(cls, Number | dt.datetime) or cls.__name__ == "datetime64":
        return lambda key: key if key == key else _Tag.NAN
    if issubclass(cls, tuple):
        return _tuple_form
    if issubclass(cls, list):
        return lambda key: (_Tag.LIST, *_forms(key))
    if issubclass(cls, Set):
        return _set_form
    if issubclass(cls, Mapping):
        return _dict_form
    if issubclass(cls, bytearray):
        return bytes
    return _hashable
