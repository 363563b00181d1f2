"""Markers: captured objects that mean something only by their identity, as ``MISSING = object()``.

A pickled copy would not be ``MISSING`` any more. So the driver gives each marker a token, code
carries the tokens of its own copies, and a marker in the data is written as its token.
"""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from daskmr.core.records import ATOMS


class _Known(NamedTuple):
    marker: object
    token: bytes
    attributes: dict[str, Any]


def _attributes(obj: object) -> dict[str, Any]:
    return dict(getattr(obj, "__dict__", ()))


def is_marker(obj: object) -> bool:
    """Tell whether ``obj`` is compared by identity, and holds no more than a name or the like."""
    kind = type(obj)
    is_plain = kind.__eq__ is object.__eq__ and kind.__reduce_ex__ is object.__reduce_ex__
    if not is_plain or kind.__reduce__ is not object.__reduce__ or callable(obj):
        return False
    # Only a class that is written in C is immutable. Its objects may hold anything, as may slots.
    immutable, bases = 1 << 8, kind.__mro__[:-1]
    if any(base.__flags__ & immutable or vars(base).get("__slots__") for base in bases):
        return False
    return ATOMS.issuperset(map(type, _attributes(obj).values()))


class Markers:
    """Some markers and their tokens."""

    def __init__(self) -> None:
        self._by_id: dict[int, _Known] = {}
        self.by_token: dict[bytes, object] = {}

    def add(self, marker: object, token: bytes | None = None) -> None:
        """Give ``marker`` that token, or a new one if it has none."""
        token = token or self.token_of(marker) or os.urandom(12)
        self._by_id[id(marker)] = _Known(marker, token, _attributes(marker))
        self.by_token[token] = marker

    def token_of(self, obj: object) -> bytes | None:
        """Return the token of ``obj``, unless it has none or has been changed like a record."""
        known = self._by_id.get(id(obj))
        return known.token if known and known.attributes == _attributes(obj) else None
