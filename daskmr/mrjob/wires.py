"""The form in which pairs travel between the tasks of an ``MRJob``.

mrjob writes each pair as a line and reads it back. A wire has the same effect with less work:
keys meet and sort as their bytes would, values arrive as the protocol would return them, and a
pair is safe from later changes. What the protocol would give back unchanged is never encoded.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, ClassVar

from daskmr.core.records import Pair
from daskmr.mrjob import protocol
from daskmr.mrjob.keyfields import KeyFields
from daskmr.plan.steps import Callback

Read = Callable[[bytes], Pair]
Write = Callable[[Any, Any], bytes]

_JSON_KEYS = frozenset[type]([str, int, type(None)])
_JSON_SCALARS = _JSON_KEYS | {float, bool}
_ONLY_TEXT = frozenset([str])


class Wire:
    """Whole lines, each under its key's bytes. It serves any protocol.

    A wire is made for one end: with ``write`` for the task that sends, or ``read``.
    """

    #: A pair of these types travels as it is.
    plain_keys: ClassVar[frozenset[type]] = frozenset()
    plain_values: ClassVar[frozenset[type]] = frozenset()
    #: If so, it must also hold no tab in the key and no line end.
    is_text: ClassVar[bool] = False
    #: What to sort keys by, if not by themselves.
    key_order: ClassVar[Callable[[Any], Any] | None] = None

    def __init__(self, read: Read, write: Write, fields: KeyFields) -> None:
        self.read, self.write, self.fields = read, write, fields

    @staticmethod
    def value_order(line: Any) -> Any:
        """Return what ``SORT_VALUES`` sorts by."""
        return line + b"\n"

    def pack(self, key: Any, value: Any) -> Sequence[Pair]:
        """Return what travels for a pair. It is several if the pair's line has line feeds."""
        return [self.fields.split(line) for line in self._lines(key, value)]

    def _lines(self, key: Any, value: Any) -> list[bytes]:
        return [line.rstrip(b"\r") for line in as_line(self.write(key, value)).split(b"\n")]

    def unpack(self, key: Any, value: Any) -> Pair:
        """Return the pair that a task gets."""
        return self.read(value)

    def grouped(self, fn: Callback) -> Callback:
        """Adapt a reducer to a key and values as they travel."""

        def reduce(_: Any, lines: Iterable[bytes]) -> Iterator[Pair]:
            return chain.from_iterable(fn(*group) or () for group in runs(map(self.read, lines)))

        return reduce


class JsonWire(Wire):
    """For ``JSONProtocol``. A key is itself, a flat tuple, or else its JSON as bytes."""

    plain_keys = _JSON_KEYS
    plain_values = _JSON_SCALARS

    @staticmethod
    def key_order(key: Any) -> str:  # type: ignore[override]
        return key.decode() if type(key) is bytes else protocol.to_json(key)

    value_order = staticmethod(protocol.to_json)  # type: ignore[assignment]

    def pack(self, key: Any, value: Any) -> Sequence[Pair]:
        if type(key) not in _JSON_KEYS:
            key = _json_key(key)
        return ((key, value if type(value) in _JSON_SCALARS else _through_json(value)),)

    def unpack(self, key: Any, value: Any) -> Pair:
        if type(key) in _JSON_KEYS:
            return key, value
        return list(key) if type(key) is tuple else json.loads(key), value

    def grouped(self, fn: Callback) -> Callback:
        def reduce(key: Any, values: Iterable[Any]) -> Iterable[Any] | None:
            return fn(key if type(key) is str else self.unpack(key, None)[0], iter(values))

        return reduce


class TextWire(Wire):
    """For ``TextProtocol``. Strings sort as their UTF-8 does."""

    plain_keys = plain_values = _ONLY_TEXT
    is_text = True

    @staticmethod
    def value_order(line: Any) -> Any:
        return "\n" if line is None else f"\t{line}\n"

    def pack(self, key: Any, value: Any) -> Sequence[Pair]:
        return list(map(protocol.TextProtocol().read, self._lines(key, value)))

    def unpack(self, key: Any, value: Any) -> Pair:
        return key, value

    def grouped(self, fn: Callback) -> Callback:
        return lambda key, values: fn(key, iter(values))


def wire_for(write: Write, read: Read | Write) -> type[Wire]:
    """Choose the wire from a task that writes with ``write`` to one that reads with ``read``."""
    if is_protocol(write, protocol.JSONProtocol) and is_protocol(read, protocol.JSONProtocol):
        return JsonWire
    if is_protocol(write, protocol.TextProtocol) and is_protocol(read, protocol.TextProtocol):
        return TextWire
    return Wire


def is_protocol(method: Callable[..., Any], *classes: type) -> bool:
    """Tell whether ``method`` is the ``read`` or ``write`` of exactly one of ``classes``."""
    return type(getattr(method, "__self__", None)) in classes


def key_is_first_field(read: Read) -> bool:
    """Tell whether lines that differ before their first tab are sure to have different keys."""
    known = (protocol.BytesProtocol, protocol.TextProtocol, protocol._KeyCachingProtocol)
    return any(getattr(read, "__func__", None) is cls.read for cls in known)


def runs(pairs: Iterable[Pair]) -> Iterator[tuple[Any, Iterator[Any]]]:
    """Yield each run of pairs with equal keys, as a streaming reducer meets them."""
    for key, run in groupby(pairs, itemgetter(0)):
        yield key, map(itemgetter(1), run)


def as_line(line: Any) -> bytes:
    """Check what a protocol's ``write`` returned."""
    if not isinstance(line, bytes | bytearray):
        raise TypeError(f"a protocol's write() must return bytes, not {type(line).__name__}")
    return bytes(line)


def _json_key(key: Any) -> Any:
    if type(key) not in (tuple, list) or not _JSON_KEYS.issuperset(map(type, key)):
        text = json.dumps(key)
        key = json.loads(text)  # An enum, or another subclass, becomes the plain value.
        if type(key) in _JSON_KEYS:
            return key
        if type(key) is not list or not _JSON_KEYS.issuperset(map(type, key)):
            return text.encode()
    return tuple(key)


def _through_json(value: Any) -> Any:
    """Return ``json.loads(json.dumps(value))``, sooner for flat lists and dicts."""
    kind = type(value)
    if kind is tuple or kind is list:
        if _JSON_SCALARS.issuperset(map(type, value)):
            return list(value)
    elif kind is dict and _JSON_SCALARS.issuperset(map(type, value.values())):
        return value.copy() if _ONLY_TEXT.issuperset(map(type, value)) else _reread(value)
    return _reread(value)


def _reread(value: Any) -> Any:
    return json.loads(json.dumps(value))
