"""The form in which pairs travel between the tasks of an ``MRJob``, and out of the last one.

mrjob writes each pair as a line and reads it back. A serializer has the same effect with less work:
keys meet and sort as their bytes would, values arrive as the protocol would return them, and a
pair is safe from later changes. What the protocol would give back unchanged is never encoded.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import import_module
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any, ClassVar

from daskmr.columnar import Unsupported
from daskmr.core.classes import lazy_dataclass
from daskmr.core.records import Pair
from daskmr.io.writers import LineWriter
from daskmr.memory.json_copying import JSON_SCALARS, NotPlain, json_copy
from daskmr.mrjob import protocol
from daskmr.mrjob._adapter.keyfields import KeyFields
from daskmr.mrjob.protocol import to_json
from daskmr.plan.steps import Callback, Rank

Read = Callable[[bytes], Pair]
Write = Callable[[Any, Any], bytes]

_JSON_KEYS = frozenset[type]([str, int, type(None)])
_ONLY_TEXT = frozenset([str])
_LINES_IN_CHUNK = 1024


@lazy_dataclass(frozen=True)
class OnColumns:
    """Stands for the function ``name`` of ``columns``, which is imported only if it is called."""

    name: str

    def __call__(self, columns: Any) -> Any:
        return getattr(import_module("daskmr.mrjob._adapter.columns"), self.name)(columns)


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
    key_order: ClassVar[Rank | None] = None
    #: What ``pack`` does, on columns. Without it, the tasks on either side cannot be compiled.
    pack_columns: ClassVar[OnColumns | None] = None
    #: What ``unpack`` does to columns, if anything, and the same with ``SORT_VALUES``.
    unpack_columns: ClassVar[OnColumns | None] = None
    unpack_sorted_columns: ClassVar[OnColumns | None] = None
    #: Sorts a column of groups by ``value_order``.
    sort_columns: ClassVar[OnColumns | None] = None
    #: Returns a reducer's arguments for a group, if each group is one call.
    unpack_group: ClassVar[Any] = None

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
        if unpack := self.unpack_group:
            return lambda key, values: fn(*unpack(key, values))

        def reduce(_: Any, lines: Iterable[bytes]) -> Iterator[Pair]:
            groups = equal_key_groups(map(self.read, lines))
            return chain.from_iterable(fn(*group) or () for group in groups)

        return reduce


def json_key(key: Any) -> Any:
    """Return a hashable form of ``key`` that two keys share only if they have the same JSON.

    A string, an int or ``None`` is itself, and a list or a tuple of those is a tuple. Any other key
    is spelled out, as ``((text,),)``: columns can hold that, and it equals none of the others.
    """
    if type(key) not in (tuple, list) or not _JSON_KEYS.issuperset(map(type, key)):
        text = json.dumps(key)
        key = json.loads(text)  # An enum, or another subclass, becomes the plain value.
        if type(key) in _JSON_KEYS:
            return key
        if type(key) is not list or not _JSON_KEYS.issuperset(map(type, key)):
            return ((text,),)
    return tuple(key)


def key_of(sent: Any) -> Any:
    """Undo ``json_key``, to give the key that ``JSONProtocol`` would read."""
    if type(sent) is not tuple:
        return sent
    return json.loads(sent[0][0]) if sent and type(sent[0]) is tuple else list(sent)


def _json_of_key(sent: Any) -> str:
    is_spelled = type(sent) is tuple and sent and type(sent[0]) is tuple
    return sent[0][0] if is_spelled else to_json(sent)


class JsonSerializer(Serializer):
    """For ``JSONProtocol``. A key travels as ``json_key`` makes it."""

    plain_keys = _JSON_KEYS
    plain_values = JSON_SCALARS
    key_order: ClassVar[Rank] = Rank(_json_of_key, OnColumns("rank_json"))
    value_order = staticmethod(to_json)  # type: ignore[assignment]
    pack_columns = OnColumns("pack_json")
    unpack_columns = OnColumns("unpack_json")
    unpack_sorted_columns = OnColumns("unpack_sorted_json")
    sort_columns = OnColumns("sorted_json")

    def pack(self, key: Any, value: Any) -> Sequence[Pair]:
        if type(key) not in _JSON_KEYS:
            key = json_key(key)
        return ((key, value if type(value) in JSON_SCALARS else _through_json(value)),)

    def unpack(self, key: Any, value: Any) -> Pair:
        return key_of(key), value

    def unpack_group(self, key: Any, values: Any) -> Pair:
        return key if type(key) is str else key_of(key), iter(values)


class TextSerializer(Serializer):
    """For ``TextProtocol``. Strings sort as their UTF-8 does."""

    plain_keys = plain_values = _ONLY_TEXT
    is_text = True
    pack_columns = OnColumns("pack_text")
    unpack_sorted_columns = OnColumns("unpack_sorted_text")
    sort_columns = OnColumns("sorted_text")

    @staticmethod
    def value_order(line: Any) -> Any:
        return "\n" if line is None else f"\t{line}\n"

    def pack(self, key: Any, value: Any) -> Sequence[Pair]:
        return list(map(protocol.TextProtocol().read, self._lines(key, value)))

    def unpack(self, key: Any, value: Any) -> Pair:
        return key, value

    def unpack_group(self, key: Any, values: Any) -> Pair:
        return key, iter(values)


class Output(Serializer):
    """For the last task, whose pairs become lines. A value that is ``bytes`` is a finished line.

    Subclasses let pairs that cannot change wait, so that many are encoded at once.
    """

    #: What ``render`` does, on columns.
    render_columns: ClassVar[OnColumns | None] = None

    def pack(self, key: Any, value: Any) -> Sequence[Pair]:
        return ((None, self._written(key, value)),)

    @staticmethod
    def render(pairs: list[Pair]) -> bytes:
        """Return the lines of ``pairs``, each with its line feed."""
        return b"\n".join([line for _, line in pairs]) + b"\n"

    @classmethod
    def lines_of(cls, pairs: Any) -> bytes:
        """Do ``render`` on ``Columns``, or raise ``Unsupported``."""
        if cls.render_columns is None:
            raise Unsupported("a protocol that has no form for columns")
        return cls.render_columns(pairs)  # type: ignore[no-any-return]

    @classmethod
    def as_chunk(cls, pairs: Any) -> list[Pair]:
        """Do ``in_chunks`` on ``Columns``, or raise ``Unsupported``."""
        return [(None, cls.lines_of(pairs))]

    @classmethod
    def in_chunks(cls, pairs: Iterable[Pair]) -> Iterator[Pair]:
        """Yield the output as values of many lines each."""
        pairs = iter(pairs)
        while batch := list(islice(pairs, _LINES_IN_CHUNK)):
            yield None, cls.render(batch)


class ChunkOutput(Output):
    """For a program, whose values are chunks of whole lines."""

    @staticmethod
    def render(pairs: list[Pair]) -> bytes:
        return b"".join([chunk for _, chunk in pairs])

    @classmethod
    def in_chunks(cls, pairs: Iterable[Pair]) -> Iterator[Pair]:
        return ((None, chunk) for _, chunk in pairs if chunk)


class _JsonOutput(Output):
    plain_keys = plain_values = JSON_SCALARS
    pack_columns = OnColumns("pack_json_output")
    render_columns = OnColumns("render_json")

    def pack(self, key: Any, value: Any) -> Sequence[Pair]:
        return ((None, f"{to_json(key)}\t{to_json(value)}".encode()),)

    @staticmethod
    def render(pairs: list[Pair]) -> bytes:
        # After a step that only sorts, a key is still in the form in which it travelled.
        lines = [
            f"{value.decode()}\n"
            if type(value) is bytes
            else f"{_json_of_key(key)}\t{to_json(value)}\n"
            for key, value in pairs
        ]
        return "".join(lines).encode()


class _JsonValueOutput(Output):
    plain_keys = plain_values = JSON_SCALARS
    pack_columns = OnColumns("pack_json_value_output")
    render_columns = OnColumns("render_json_value")

    @staticmethod
    def render(pairs: list[Pair]) -> bytes:
        lines = [value if type(value) is bytes else to_json(value).encode() for _, value in pairs]
        return b"\n".join(lines) + b"\n"


class _TextValueOutput(Output):
    plain_keys, plain_values = JSON_SCALARS, _ONLY_TEXT
    pack_columns = OnColumns("pack_text_value_output")
    render_columns = OnColumns("render_text_value")

    @staticmethod
    def render(pairs: list[Pair]) -> bytes:
        lines = [value if type(value) is bytes else value.encode() for _, value in pairs]
        return b"\n".join(lines) + b"\n"


class _TextOutput(Output):
    plain_keys = plain_values = _ONLY_TEXT
    pack_columns = OnColumns("pack_text_output")
    render_columns = OnColumns("render_text")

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
    known: dict[type, type[Output]] = {
        protocol.JSONProtocol: _JsonOutput,
        protocol.JSONValueProtocol: _JsonValueOutput,
        protocol.TextProtocol: _TextOutput,
        protocol.TextValueProtocol: _TextValueOutput,
    }
    return known.get(type(getattr(write, "__self__", None)), Output)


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


def _through_json(value: Any) -> Any:
    """Return ``json.loads(json.dumps(value))``, without the text where that is certain."""
    kind = type(value)
    if (kind is tuple or kind is list) and JSON_SCALARS.issuperset(map(type, value)):
        return list(value)
    try:
        return json_copy(value)[0]
    except NotPlain:
        pass  # An error of JSON's must not seem to follow from this one.
    return json.loads(json.dumps(value))


@lazy_dataclass(frozen=True)
class PartWriter(LineWriter):
    """Writes ``part-00000`` and so on."""

    output: type[Output]

    def encode(self, pairs: list[Pair]) -> bytes:
        return self.output.render(pairs)

    def encode_columns(self, pairs: Any) -> bytes:
        return self.output.lines_of(pairs)
