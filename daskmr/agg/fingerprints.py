"""A 64-bit number for any value: the same in every process, and for values that are equal as keys.

The stable hash that routes keys will not do for counting them. It has only 32 bits, and gives
many values one hash on purpose, such as ``0``, ``""`` and ``None``.
"""

from __future__ import annotations

import datetime as dt
import enum
import math
import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from numbers import Complex, Number
from typing import Any

from xxhash import xxh3_64_intdigest

from daskmr.core.equality import BadKey, ByValue, equality_owner, groupable, has_own_equality
from daskmr.errors import shorten

#: An int from minus this up to it is its own fingerprint. Any other float has its bits as one.
INT_LIMIT = 2**63
#: Equal bytes stand for different things under different seeds.
TEXT, TUPLE, _BYTES, _SET, _SPELLED = range(5)
_EPOCH = dt.datetime(1970, 1, 1)


def digests(datas: Iterable[bytes], seed: int) -> list[int]:
    """Return the fingerprints of things of one kind, from their bytes."""
    return [xxh3_64_intdigest(data, seed) >> 1 for data in datas]


def fingerprints(values: Sequence[Any]) -> Sequence[int]:
    """Return the fingerprint of each of ``values``, of which there is at least one."""
    kinds = set(map(type, values))
    if kinds == {int} and min(values) >= -INT_LIMIT and max(values) < INT_LIMIT:
        return values
    if kinds == {str}:
        with suppress(UnicodeEncodeError):
            return digests(map(str.encode, values), TEXT)
    return [_fingerprint(groupable(value)) for value in values]


def _digest(data: bytes, seed: int) -> int:
    return xxh3_64_intdigest(data, seed) >> 1


def _packed(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(numbers)}q", *numbers)


def _spelled(*parts: object) -> int:
    return _digest(ascii(parts).encode(), _SPELLED)


def _fingerprint(form: Any) -> int:
    cls: type = type(form)
    if cls is ByValue:
        return _fingerprint(form.form)
    if cls is not str and has_own_equality(cls):
        raise _unknown(form)
    if isinstance(form, str):
        return _digest(str.encode(form, "utf-8", "surrogatepass"), TEXT)
    if cls.__module__ != "numpy":
        return _of_plain(form)
    if form.dtype.kind not in "mM":
        return _of_plain(form.item())
    nanoseconds = form.item() % 1000 if form.dtype.name.endswith("[ns]") else 0
    return _of_plain(form.astype(f"{form.dtype.kind}8[us]").item(), nanoseconds)


def _of_plain(form: Any, nanoseconds: int = 0) -> int:
    """``nanoseconds`` are those of a NumPy time, for which Python's types have no room."""
    match form:
        case Number():
            return _of_number(form)
        case tuple():
            return _digest(_packed(list(map(_fingerprint, form))), TUPLE)
        case frozenset():
            return _digest(_packed(sorted(map(_fingerprint, form))), _SET)
        case bytes():
            return _digest(form, _BYTES)
        case None:
            return _spelled()
        case dt.datetime():
            offset = form.utcoffset()
            since = dt.datetime.combine(form.date(), form.time()) - _EPOCH
            since -= offset or dt.timedelta()
            return _spelled(
                "moment", since, offset is None, getattr(form, "nanosecond", nanoseconds)
            )
        case dt.date():
            return _spelled("date", form.toordinal())
        case dt.time():
            return _spelled("time", _of_plain(dt.datetime.combine(_EPOCH, form)))
        case dt.timedelta():
            nanoseconds = getattr(form, "nanoseconds", nanoseconds)
            return _spelled("span", form.days, form.seconds, form.microseconds, nanoseconds)
        case enum.Enum():
            return _spelled("member", type(form).__name__, form.name)
        case type():
            return _spelled("class", form.__name__)
    owner = equality_owner(type(form))
    if owner.__module__.partition(".")[0] in ("pathlib", "uuid", "ipaddress"):
        return _spelled(owner.__module__.partition(".")[0], owner.__str__(form))
    raise _unknown(form)


def _of_number(number: Any) -> int:
    if isinstance(number, Complex) and number.imag:
        return _spelled("complex", _of_number(number.real), _of_number(number.imag))
    number = number.real
    if number in (math.inf, -math.inf):
        return _bits(float(number))
    top, bottom = number.as_integer_ratio()
    if bottom == 1 and -INT_LIMIT <= top < INT_LIMIT:
        return int(top)
    with suppress(OverflowError):
        if (nearest := top / bottom).as_integer_ratio() == (top, bottom):
            return _bits(nearest)
    return _spelled("ratio", hex(top), hex(bottom))


def _bits(number: float) -> int:
    return int.from_bytes(struct.pack("<d", number), "little", signed=True)


def _unknown(value: Any) -> BadKey:
    return BadKey(
        f"agg.approx_distinct cannot tell which values equal the {type(value).__name__} "
        f"{shorten(value)}; count a string or a tuple that stands for it, as with .of(str)"
    )
