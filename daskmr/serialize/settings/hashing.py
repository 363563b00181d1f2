"""``hash()`` in a callback, with the results that it has in the script.

Python hashes text under a key that each process draws as it starts, and that cannot be changed
later. So where the user's code names ``hash``, a worker with another key computes that hash itself.
Dicts and sets go on using the worker's own.

That covers text, bytes and dates, and the tuples, frozensets and objects made of those. It is
slower than Python's own, which serves if the script and the workers start with one
``PYTHONHASHSEED``. The pool's workers share a key, as do those that a Dask nanny starts, so sets
that they build in the same way have one order.
"""

from __future__ import annotations

import builtins
import copy
import ctypes
import datetime as dt
import sys
from contextlib import AbstractContextManager, suppress
from types import FrameType, FunctionType
from typing import Any, NamedTuple

from siphash24 import siphash13

from daskmr.serialize.inspection import is_installed
from daskmr.serialize.settings.threads import replaced

_own_hash = hash


class Key(NamedTuple):
    """All that makes one process's hashes differ from another's."""

    secret: bytes
    #: Before Python 3.12, this comes from an address.
    of_none: int

    @classmethod
    def here(cls) -> Key:
        """Return the key of the ``hash`` that the user's code calls in this process."""
        # Python has no public way to read the secret. A test pins this one.
        secret = (ctypes.c_char * 16).in_dll(ctypes.pythonapi, "_Py_HashSecret")
        return getattr(builtins.hash, "key", None) or cls(secret.raw, _own_hash(None))


class _Hashed:
    """An item with a given hash, so that Python combines the hashes of a tuple or a frozenset."""

    def __init__(self, number: int) -> None:
        self._number = number

    def __hash__(self) -> int:
        return self._number


def _in_memory(text: str) -> bytes:
    """Return the bytes that Python hashes: one, two or four for each character."""
    if text.isascii():
        return str.encode(text)
    widest, order = max(text), "le" if sys.byteorder == "little" else "be"
    codec = "latin-1" if widest <= "\xff" else f"utf-{16 if widest <= chr(0xFFFF) else 32}-{order}"
    return str.encode(text, codec, "surrogatepass")


def _spare_copy(value: Any) -> Any:
    """Return an equal object if there can be one. One that caches its hash must keep its own."""
    with suppress(Exception):
        if (spare := copy.copy(value)) == value:
            return spare
    return value


def _hash_with(key: Key, value: Any) -> int:
    if isinstance(type(value).__hash__, FunctionType):
        return _own_hash(_spare_copy(value))  # The method calls `hash` in turn.
    if isinstance(value, str):
        value = _in_memory(value)
    elif isinstance(value, dt.date | dt.time) and getattr(value, "tzinfo", None) is None:
        plain = next(cls for cls in (dt.datetime, dt.date, dt.time) if isinstance(value, cls))
        value = plain.__reduce__(value)[1][0]
    if isinstance(value, bytes):
        return _own_hash(_Hashed(siphash13(value, key=key.secret).intdigest())) if value else 0
    for container in tuple, frozenset:
        if isinstance(value, container):
            return _own_hash(container([_Hashed(_hash_with(key, item)) for item in value]))
    return key.of_none if value is None else _own_hash(value)


def _is_for_the_user(caller: FrameType) -> bool:
    """Tell whether the user's code wants this hash, rather than a library, a dict or a set.

    A ``__hash__`` method works for whoever called it, which is the user only if ``_hash_with`` did.
    """
    frame, is_in_method = caller, False
    while frame.f_back is not None:
        code = frame.f_code
        is_lambda_method = code.co_name == "<lambda>" and "self" in code.co_varnames
        if code.co_name == "__hash__" or is_lambda_method:
            is_in_method = True
        elif is_installed(code.co_filename):
            break
        frame = frame.f_back
    return frame.f_code is _hash_with.__code__ if is_in_method else frame is not caller


def hashing_with(key: Key) -> AbstractContextManager[None]:
    """Within the block, give the user's code the hashes of the process that has ``key``."""

    def hash(value: Any, /) -> int:
        return _hash_with(key, value) if _is_for_the_user(sys._getframe(1)) else _own_hash(value)

    vars(hash).update(key=key)
    hash.__module__, hash.__qualname__ = "builtins", "hash"
    return replaced(builtins, "hash", builtins.hash if key == Key.here() else hash)
