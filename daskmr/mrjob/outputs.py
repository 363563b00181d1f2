"""The output of an ``MRJob``: its last pairs become lines, a batch at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from daskmr.core.records import Pair, Sink
from daskmr.io.sinks.base import LineWriter
from daskmr.io.sinks.output import FolderSink
from daskmr.mrjob import protocol
from daskmr.mrjob.protocol import to_json
from daskmr.mrjob.wires import JsonWire, Wire, Write, as_line, is_protocol

_LINES_IN_CHUNK = 1024


class Output(Wire):
    """The wire out of the last task. A value that is ``bytes`` is a finished line.

    Subclasses let pairs that cannot change wait, so that many are encoded at once.
    """

    def pack(self, key: Any, value: Any) -> Sequence[Pair]:
        return ((None, as_line(self.write(key, value))),)

    @staticmethod
    def render(pairs: list[Pair]) -> bytes:
        """Return the lines of ``pairs``, each with its line feed."""
        return b"\n".join([line for _, line in pairs]) + b"\n"


class _JsonOutput(Output):
    plain_keys = plain_values = JsonWire.plain_values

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
    plain_keys = plain_values = frozenset([str])

    @staticmethod
    def render(pairs: list[Pair]) -> bytes:
        try:
            return ("\n".join(map("\t".join, pairs)) + "\n").encode()
        except TypeError:
            write = protocol.TextProtocol().write
            lines = [value if type(value) is bytes else write(key, value) for key, value in pairs]
            return b"\n".join(lines) + b"\n"


def output_for(write: Write) -> type[Output]:
    """Choose the wire for a last task that writes with ``write``."""
    if is_protocol(write, protocol.JSONProtocol):
        return _JsonOutput
    return _TextOutput if is_protocol(write, protocol.TextProtocol) else Output


@dataclass(frozen=True)
class _PartWriter(LineWriter):
    output: type[Output]

    def encode(self, pairs: list[Pair]) -> bytes:
        return self.output.render(pairs)


def parts_in(folder: str, output: type[Output]) -> Sink:
    """Return the sink that writes ``part-00000`` and so on."""
    return FolderSink(folder, _PartWriter(None, output), None)


def in_chunks(output: type[Output], pairs: Iterable[Pair]) -> Iterator[Pair]:
    """Yield the output as values of many lines each."""
    pairs = iter(pairs)
    while batch := list(islice(pairs, _LINES_IN_CHUNK)):
        yield None, output.render(batch)
