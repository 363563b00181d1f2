"""The form in which pairs travel between the tasks of an ``MRJob``, and out of the last one.

mrjob writes each pair as a line and reads it back. A serializer has the same effect with less work:
keys meet and sort as their bytes would, values arrive as the protocol would return them, and a
pair is safe from later changes. What the protocol would give back unchanged is never encoded.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any, ClassVar

from daskmr.core.records import Pair
from daskmr.mrjob import protocol
from daskmr.mrjob._adapter.keyfields import KeyFields
from daskmr.mrjob.protocol import to_json
from daskmr.plan.steps import Callback

Read = Callable[[bytes], Pair]
Write = Callable[[Any, Any], bytes]

_JSON_KEYS = frozenset[type]([str, int, type(None)])
_JSON_SCALARS = _JSON_KEYS | {float, bool}
_ONLY_TEXT = frozenset([str])
_LINES_IN_CHUNK = 1024


class Serializer:
    """Whole lines, each under its key's bytes. It serves any protocol.

    The task that sends calls ``pack``, and the task that receives ``unpack`` or ``grouped``.
    """

    #: A pair of these types travels as it is.
    plain_keys: ClassVar[frozenset[type]] = frozenset()
    plain_values: ClassVar[frozenset[type]] = frozenset()
    #: Whether such a pair must also hold no tab in the key and no line end.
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
        return [line.rstrip(b"\r") for line in self._written(key, value).split(b"\n")]

    def _written(self, key: Any, value: Any) -> bytes:
        line = self.write(key, value)
        if not isinstance(line, bytes | bytearray):
            raise TypeError(f"a protocol's write() must return bytes, not {type(line).__name__}")
        return bytes(line)

    def unpack(self, key: Any, value: Any) -> Pair:
        """Return the pair that a task gets."""
        return self.read(value)

    def grouped(self, fn: Callback) -> Callback:
        """Adapt a reducer to a key and values as they travel."""

        def reduce(_: Any, lines: Iterable[bytes]) -> Iterator[Pair]:
            groups = equal_key_groups(map(self.read, lines))
            return chain.from_iterable(fn(*group) or () for group in groups)

        return reduce


class JsonSerializer(Serializer):
    """For ``JSONProtocol``. A key is itself, a flat tuple, or else its JSON as bytes."""

    plain_keys = _JSON_KEYS
    plain_values = _JSON_SCALARS

    @staticmethod
    def key_order(key: Any) -> str:  # type: ignore[override]
        return key.decode() if type(key) is bytes else to_json(key)

    value_order = staticmethod(to_json)  # type: ignore[assignment]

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


class TextSerializer(Serializer):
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


class Output(Serializer):
    """For the last task, whose pairs become lines. A value that is ``bytes`` is a finished line.

    Subclasses let pairs that cannot change wait, so that many are encoded at once.
    """

    def pack(self, key: Any, value: Any) -> Sequence[Pair]:
        return ((None, self._written(key, value)),)

    @staticmethod
    def render(pairs: list[Pair]) -> bytes:
        """Return the lines of ``pairs``, each with its line feed."""
        return b"\n".join([line for _, line in pairs]) + b"\n"

    @classmethod
    def in_chunks(cls, pairs: Iterable[Pair]) -> Iterator[Pair]:
        """Yield the output as values of many lines each."""
        pairs = iter(pairs)
        while batch := list(islice(pairs, _LINES_IN_CHUNK)):
            yield None, cls.render(batch)


class _JsonOutput(Output):
    plain_keys = plain_values = _JSON_SCALARS

    @staticmethod
    def render(pairs: list[Pair]) -> bytes:
        # A key that is bytes is JSON already: it comes from a step that only sorts.
        lines = [
            f"{value.decode()}\n"
            if type(value) is bytes
            else f"{key.decode() if type(key) is bytes else to_json(key)}\t{to_json(value)}\n"
            for key, value in pairs
        ]
        return "".join(lines).encode()


class _TextOutput(Output):
    plain_keys = plain_values = _ONLY_TEXT

    @staticmethod
    def render(pairs: list[Pair]) -> bytes:
        try:
            return ("\n".join(map("\t".join, pairs)) + "\n").encode()
        except TypeError:
            write = protocol.TextProtocol().write
            lines = [value if type(value) is bytes else write(key, value) for key, value in pairs]
            return b"\n".join(lines) + b"\n"


def serializer_for(*methods: Read | Write) -> type[Serializer]:
    """Choose the serializer between tasks that write and read with ``methods``."""
    if all(is_protocol(method, protocol.JSONProtocol) for method in methods):
        return JsonSerializer
    if all(is_protocol(method, protocol.TextProtocol) for method in methods):
        return TextSerializer
    return Serializer


def output_for(write: Write) -> type[Output]:
    """Choose the serializer of a last task that writes with ``write``."""
    if is_protocol(write, protocol.JSONProtocol):
        return _JsonOutput
    return _TextOutput if is_protocol(write, protocol.TextProtocol) else Output


def is_protocol(method: Callable[..., Any], cls: type) -> bool:
    """Tell whether ``method`` is the ``read`` or ``write`` of exactly that class."""
    return type(getattr(method, "__self__", None)) is cls


def key_is_first_field(read: Read) -> bool:
    """Tell whether lines that differ before their first tab are sure to have different keys."""
    known = (protocol.BytesProtocol, protocol.TextProtocol, protocol._KeyCachingProtocol)
    return any(getattr(read, "__func__", None) is cls.read for cls in known)


def equal_key_groups(pairs: Iterable[Pair]) -> Iterator[tuple[Any, Iterator[Any]]]:
    """Group neighbouring pairs that have equal keys, as a streaming reducer meets them."""
    for key, group in groupby(pairs, itemgetter(0)):
        yield key, map(itemgetter(1), group)


def _json_key(key: Any) -> Any:
    """Return a hashable form of ``key`` that two keys share only if they have the same JSON."""
    if type(key) not in (tuple, list) or not _JSON_KEYS.issuperset(map(type, key)):
        text = json.dumps(key)
        key = json.loads(text)  # An enum, or another subclass, becomes the plain value.
        if type(key) in _JSON_KEYS:
            return key
        if type(key) is not list or not _JSON_KEYS.issuperset(map(type, key)):
            return text.encode()
    return tuple(key)


def _through_json(value: Any) -> Any:
    """Return ``json.loads(json.dumps(value))``, with a fast path for flat lists and dicts."""
    kind = type(value)
    if (kind is tuple or kind is list) and _JSON_SCALARS.issuperset(map(type, value)):
        return list(value)
    is_flat_dict = kind is dict and _JSON_SCALARS.issuperset(map(type, value.values()))
    if is_flat_dict and _ONLY_TEXT.issuperset(map(type, value)):
        return value.copy()
    return json.loads(json.dumps(value))
