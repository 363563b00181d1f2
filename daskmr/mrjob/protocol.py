"""Protocols, which turn a line of bytes into a pair with ``read``, and back with ``write``.

Those with ``Value`` in their name leave the key out, and read it as ``None``.
"""

from __future__ import annotations

import json
import pickle
from importlib import import_module
from json.encoder import encode_basestring_ascii
from math import isfinite
from typing import Any, ClassVar

from daskmr.mrjob.py2 import to_unicode
from daskmr.mrjob.util import safeeval

#: Spelling a few items of these types takes less time than setting up Python's encoder.
_SPELLED, _FEW_ITEMS = frozenset({str, int, float}), 5


def to_json(value: Any) -> str:
    """Return ``json.dumps(value)``, with a fast path for the commonest types."""
    kind = type(value)
    if kind is str:
        return encode_basestring_ascii(value)
    if kind is int or (kind is float and isfinite(value)):
        return repr(value)
    is_short = (kind is tuple or kind is list) and len(value) <= _FEW_ITEMS
    if is_short and _SPELLED.issuperset(map(type, value)):
        return f"[{', '.join(map(to_json, value))}]"
    return json.dumps(value)


class _Format:
    """How one object is written."""

    def _loads(self, data: bytes) -> Any:
        raise NotImplementedError

    def _dumps(self, value: Any) -> bytes:
        raise NotImplementedError


class _KeyCachingProtocol(_Format):
    """Key, tab, value. Users subclass it by this name. A run of equal keys is decoded once."""

    _latest: tuple[bytes | None, Any] = (None, None)

    def read(self, line: bytes) -> tuple[Any, Any]:
        key, tab, value = line.partition(b"\t")
        if not tab:
            raise ValueError(f"{type(self).__name__} needs a tab between the key and the value")
        if key != self._latest[0]:
            self._latest = (key, self._loads(key))
        return self._latest[1], self._loads(value)

    def write(self, key: Any, value: Any) -> bytes:
        return b"%b\t%b" % (self._dumps(key), self._dumps(value))


class _ValueProtocol(_Format):
    def read(self, line: bytes) -> tuple[None, Any]:
        return None, self._loads(line)

    def write(self, key: Any, value: Any) -> bytes:
        return self._dumps(value)


class _Json(_Format):
    def _loads(self, data: bytes) -> Any:
        return json.loads(data.decode())

    def _dumps(self, value: Any) -> bytes:
        return to_json(value).encode()


class _LibraryJson(_Format):
    _library: ClassVar[str]

    def _loads(self, data: bytes) -> Any:
        return import_module(self._library).loads(data)

    def _dumps(self, value: Any) -> bytes:
        text: str = import_module(self._library).dumps(value)
        return text.encode()


class _Pickle(_Format):
    """Pickles, escaped so that they hold no tab or line end."""

    def _loads(self, data: bytes) -> Any:
        return pickle.loads(str(data, "unicode_escape").encode("latin-1"))

    def _dumps(self, value: Any) -> bytes:
        return str(pickle.dumps(value), "latin-1").encode("unicode_escape")


class _Repr(_Format):
    def _loads(self, data: bytes) -> Any:
        return safeeval(data)

    def _dumps(self, value: Any) -> bytes:
        return repr(value).encode()


class StandardJSONProtocol(_Json, _KeyCachingProtocol):
    """The key and the value as JSON, in ASCII. Tuples come back as lists."""


class StandardJSONValueProtocol(_Json, _ValueProtocol):
    """The value as JSON, in ASCII."""


class RapidJSONProtocol(_LibraryJson, _KeyCachingProtocol):
    """The key and the value as JSON, by the ``rapidjson`` package."""

    _library = "rapidjson"


class RapidJSONValueProtocol(_LibraryJson, _ValueProtocol):
    """The value as JSON, by the ``rapidjson`` package."""

    _library = "rapidjson"


class SimpleJSONProtocol(_LibraryJson, _KeyCachingProtocol):
    """The key and the value as JSON, by the ``simplejson`` package."""

    _library = "simplejson"


class SimpleJSONValueProtocol(_LibraryJson, _ValueProtocol):
    """The value as JSON, by the ``simplejson`` package."""

    _library = "simplejson"


class UltraJSONProtocol(_LibraryJson, _KeyCachingProtocol):
    """The key and the value as JSON, by the ``ujson`` package."""

    _library = "ujson"


class UltraJSONValueProtocol(_LibraryJson, _ValueProtocol):
    """The value as JSON, by the ``ujson`` package."""

    _library = "ujson"


class PickleProtocol(_Pickle, _KeyCachingProtocol):
    """The key and the value as pickles. Reading a pickle runs code: trust the file."""


class PickleValueProtocol(_Pickle, _ValueProtocol):
    """The value as a pickle. Reading a pickle runs code: trust the file."""


class ReprProtocol(_Repr, _KeyCachingProtocol):
    """The key and the value as Python literals."""


class ReprValueProtocol(_Repr, _ValueProtocol):
    """The value as a Python literal."""


class BytesProtocol:
    """The bytes before and after the first tab. Without a tab the value is ``None``."""

    def read(self, line: bytes) -> tuple[bytes, bytes | None]:
        key, tab, value = line.partition(b"\t")
        return key, value if tab else None

    def write(self, key: bytes | None, value: bytes | None) -> bytes:
        return b"\t".join([field for field in (key, value) if field is not None])


class BytesValueProtocol:
    """The whole line, as bytes."""

    def read(self, line: bytes) -> tuple[None, bytes]:
        return None, line

    def write(self, key: Any, value: bytes) -> bytes:
        return value


class TextProtocol:
    """The text before and after the first tab. Without a tab the value is ``None``."""

    def read(self, line: bytes) -> tuple[str, str | None]:
        key, tab, value = to_unicode(line).partition("\t")
        return key, value if tab else None

    def write(self, key: str | None, value: str | None) -> bytes:
        if key is None or value is None:
            return "".join([field for field in (key, value) if field is not None]).encode()
        return "\t".join((key, value)).encode()


class TextValueProtocol:
    """The whole line, as text: UTF-8, or Latin-1 if it is not."""

    def read(self, line: bytes) -> tuple[None, str]:
        return None, to_unicode(line)

    def write(self, key: Any, value: str) -> bytes:
        return value.encode()


JSONProtocol = StandardJSONProtocol
JSONValueProtocol = StandardJSONValueProtocol
RawProtocol = TextProtocol
RawValueProtocol = TextValueProtocol
