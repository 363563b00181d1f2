"""The JSON form of a value: the same bytes in every process, with no item lost."""

from __future__ import annotations

import gc
import json
from collections import deque
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import fields, is_dataclass
from itertools import chain
from numbers import Real
from types import SimpleNamespace
from typing import Any

from msgspec import Struct, to_builtins
from msgspec.json import Encoder

from daskmr.errors import shorten
from daskmr.io.columns import is_missing

_LEAVES = frozenset({str, int, float, bool, type(None)})
_TEXT = frozenset({str})
_SEQUENCES = (list, tuple)
_JSON_TYPES = _LEAVES | {dict, *_SEQUENCES}
_CHECKED = frozenset({float, dict, *_SEQUENCES})
_HOLDERS = (*_SEQUENCES, dict, set, frozenset, deque, SimpleNamespace)
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def as_json(value: object) -> str:
    """Return compact JSON. Numbers that are not finite are spelled as Python spells them."""
    try:
        return _encode(to_builtins(canonical(value), enc_hook=simplify))
    except TypeError as error:
        raise TypeError(f"{shorten(value)} has no JSON form: {error}") from None


def all_as_json(values: Sequence[Any]) -> list[str] | None:
    """Do ``as_json`` to many values at once, or return None unless they hold only JSON's types."""
    try:  # Encoding comes first, since it refuses a value that contains itself.
        data = Encoder().encode_lines(values)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return None
    level, are_alike = values, True
    while level:
        if not (kinds := set(map(type, level))) <= _JSON_TYPES:
            return None
        by_kind: dict[type, Any] = {
            kind: [one for one in level if type(one) is kind] for kind in kinds & _CHECKED
        }
        dicts = by_kind.get(dict, ())
        if not _TEXT.issuperset(map(type, chain.from_iterable(dicts))):
            return None
        # msgspec has its own spelling of exponents, and none for what is not finite.
        are_alike &= all(1e-4 <= abs(x) < 1e16 or not x for x in by_kind.get(float, ()))
        holders = chain(map(dict.values, dicts), by_kind.get(list, ()), by_kind.get(tuple, ()))
        level = list(chain.from_iterable(holders))
    return data.decode().split("\n")[:-1] if are_alike else list(map(_encode, values))


def simplify(value: Any) -> object:
    """Return a built-in stand-in for a value that JSON libraries do not know."""
    if is_missing(type(value)):
        return None
    if hasattr(value, "iloc"):  # As a list, a Series would lose its labels and a frame its rows.
        raise TypeError(f"yield to_dict() or a list in place of a {type(value).__name__}")
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(value, "tolist"):
        # NumPy turns a moment or a duration with nanoseconds into a bare integer.
        kind = getattr(getattr(value, "dtype", None), "kind", None)
        is_time = kind == "M" or (kind == "m" and "ns" in str(value.dtype))
        return canonical((value.astype(str) if is_time else value).tolist())
    if type(value).__name__ in ("Period", "Interval"):  # pandas' types, as CSV has them.
        return str(value)
    if isinstance(value, Mapping):
        return canonical(dict(value))
    for plain in str, int, float:
        if isinstance(value, plain):
            return plain(value)
    if isinstance(value, Collection):  # An iterator could not be written a second time.
        return canonical(value if isinstance(value, Set) else list(value))
    raise TypeError(f"yield a dict, a list, text or a number in place of a {type(value).__name__}")


def canonical(value: Any) -> Any:
    """Return ``value`` with sorted lists for its sets, and text for the keys of its dicts.

    Two keys of one dict that have the same text are a ``TypeError``.
    """
    if type(value) in _LEAVES:
        return value
    if isinstance(value, _SEQUENCES):
        return value if _LEAVES.issuperset(map(type, value)) else list(map(canonical, value))
    if isinstance(value, dict):
        named = value if _TEXT.issuperset(map(type, value)) else _by_name(value)
        if _LEAVES.issuperset(map(type, named.values())):
            return named
        return {name: canonical(item) for name, item in named.items()}
    if isinstance(value, Set):
        return list(map(canonical, sorted_items(value)))
    if is_dataclass(type(value)):
        return {field.name: canonical(getattr(value, field.name)) for field in fields(value)}
    if _has_fields(type(value)):
        return to_builtins(value, enc_hook=simplify, order="deterministic")
    return value


def sorted_items(items: Set[Any]) -> list[Any]:
    """Return the items of a set in an order that is the same in every process."""
    if set(map(type, items)) in ({str}, {int}):
        return sorted(items)
    return sorted(items, key=lambda item: _rank(canonical(item)))


def with_sorted_sets(text: str, value: object, seen: set[int]) -> str:
    """Sort each set that ``text``, the ``str`` of ``value``, shows in the order of its hashes."""
    if id(value) in seen or not (isinstance(value, _HOLDERS) or _has_fields(type(value))):
        return text
    seen.add(id(value))
    if isinstance(value, set | frozenset) and value:
        shown, ordered = (", ".join(map(repr, items)) for items in (value, sorted_items(value)))
        text = text.replace(f"{{{shown}}}", f"{{{ordered}}}")
    for part in gc.get_referents(value):
        text = with_sorted_sets(text, part, seen)
    return text


def is_canonical(values: Collection[Any]) -> bool:
    """Tell whether ``values`` are written as their ``canonical`` forms would be.

    It looks at a whole level of nesting at a time, which costs a fraction of ``canonical``.
    """
    kinds = set(map(type, values))
    for kind in kinds - _LEAVES:
        if issubclass(kind, Set) or _has_fields(kind):
            return False
        if issubclass(kind, (dict, *_SEQUENCES)):
            some: Any = values if len(kinds) == 1 else [v for v in values if type(v) is kind]
            if issubclass(kind, dict):
                if not _TEXT.issuperset(map(type, set().union(*some))):
                    return False
                some = map(dict.values, some)
            if not is_canonical(list(chain.from_iterable(some))):
                return False
    return True


def _has_fields(kind: type) -> bool:
    return is_dataclass(kind) or issubclass(kind, Struct) or hasattr(kind, "__attrs_attrs__")


def _by_name(value: dict[Any, Any]) -> dict[str, Any]:
    if set(map(type, value)) == {int}:
        return dict(zip(map(str, value), value.values()))
    keys: dict[str, Any] = {}
    for key in value:
        name = to_builtins(key, enc_hook=simplify)
        if isinstance(name, (dict, *_SEQUENCES)):
            problem = f"the key {shorten(key)} is neither text nor a number"
        elif (name := name if isinstance(name, str) else _encode(name)) in keys:
            problem = f"the keys {shorten(keys[name])} and {shorten(key)} would both be {name!r}"
        else:
            keys[name] = key
            continue
        raise TypeError(f"{problem}; yield list(d.items()) in place of the dict")
    return dict(zip(keys, value.values()))


def _rank(item: Any) -> tuple[int, Any]:
    """Order canonical items: numbers, then text, then sequences, then the rest by their text."""
    if isinstance(item, Real) and item == item:
        return 0, item
    if isinstance(item, str):
        return 1, item
    if isinstance(item, _SEQUENCES):
        return 2, list(map(_rank, item))
    return 3, (str(item), type(item).__name__)
