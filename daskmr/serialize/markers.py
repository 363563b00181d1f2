"""Markers: captured objects that mean something only by their identity, as ``MISSING = object()``.

A pickled copy would not be ``MISSING`` any more. So the driver gives each marker a token, code
carries the tokens of its own copies, and a marker in the data is written as its token.

A NaN is a marker too, since ``is`` and ``in`` find no NaN but the very same object. Pickle asks
about floats only through ``persistent_id``, which is slow. So that is used only in a job whose code
has a NaN, and only for data in whose pickle the bytes of a NaN are found.
"""

from __future__ import annotations

import os
import pickle
import pkgutil
import struct
import sys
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


#: The NaNs that callbacks have captured, by their tokens, and those tokens by the NaNs' ids.
_nans: dict[bytes, float] = {}
_nan_tokens: dict[int, bytes] = {}


def keep_nan(nan: float, token: bytes | None = None) -> float:
    """Return the one NaN that has ``token``. A new token starts with the bytes of its NaN."""
    token = token or _nan_tokens.get(id(nan)) or struct.pack(">d", nan) + os.urandom(12)
    nan = _nans.setdefault(token, nan)
    _nan_tokens[id(nan)] = token
    return nan


def nan_token(obj: object) -> str | bytes | None:
    """Return the name of a library's NaN or the token of a captured one, as a persistent id."""
    if type(obj) is not float or obj == obj:
        return None
    for library in "math", "cmath", "numpy":
        if obj is getattr(sys.modules.get(library), "nan", None):
            return f"{library}:nan"
    return _nan_tokens.get(id(obj))


class Unpickler(pickle.Unpickler):
    """Reads what was pickled with ``nan_token``."""

    def persistent_load(self, token: str | bytes) -> Any:
        if isinstance(token, str):
            return pkgutil.resolve_name(token)
        return keep_nan(*struct.unpack_from(">d", token), token)
