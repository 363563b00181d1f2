"""The input of an ``MRJob``: lines as mrjob cuts and decodes them, each under its file's name."""

from __future__ import annotations

import json
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, ClassVar

from daskmr.core.classes import lazy_dataclass
from daskmr.core.records import RecordBatch, Source
from daskmr.errors import InputError
from daskmr.io.files.input_file import InputFile, Piece
from daskmr.io.files.lines import Chunk, LineFormat, LineReader, split_lines, unix_lines
from daskmr.io.formats.line_batches import LineBatch, TextReader
from daskmr.io.readers import FileSource
from daskmr.mrjob import protocol
from daskmr.mrjob.py2 import to_unicode
from daskmr.plan.steps import Callback, without_key


class FileName(str):
    """The key of a file's lines. It also knows which bytes of the file the task reads."""

    start = length = 0

    def __deepcopy__(self, memo: object) -> FileName:
        # `check` copies every pair many times, and rebuilding this one took a quarter of its time.
        return self


class _RawLines(LineBatch):
    def records(self) -> list[Any]:
        lines = split_lines(self.chunk.data, is_text=False)
        return [line.rstrip(b"\r") for line in lines] if b"\r" in self.chunk.data else lines


class _TextLines(_RawLines):
    #: What becomes of a line that may not be UTF-8.
    decode: ClassVar[Callable[[bytes], Any]] = staticmethod(to_unicode)

    def utf8(self) -> bytes | None:
        data = self.chunk.data
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n")
        return None if b"\r" in data else data

    def records(self) -> list[Any]:
        try:
            if (data := self.utf8()) is not None:
                return data.removesuffix(b"\n").decode().split("\n")
        except UnicodeDecodeError:
            pass
        return list(map(type(self).decode, super().records()))


class _JsonLines(_TextLines):
    """A line that is not UTF-8 stays as it is, so that the mapper fails on it."""

    @staticmethod
    def decode(line: bytes) -> Any:  # type: ignore[override]
        try:
            return line.decode()
        except UnicodeDecodeError:
            return line


class WholeLines(_RawLines):
    """Lines for a program, which takes them all at once. There are none in an empty file."""

    def joined(self) -> bytes:
        """Return the lines, each with an LF at its end."""
        data = self.chunk.data
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").removesuffix(b"\r")
        return data if data.endswith(b"\n") or not self.chunk.data else data + b"\n"

    def records(self) -> list[Any]:
        return self.joined().split(b"\n")[:-1]


class _RawReader(TextReader):
    batch: ClassVar[type[LineBatch]] = _RawLines

    def batches(self, piece: Piece, size: int) -> Iterator[RecordBatch]:
        name = FileName(piece.file.name)
        name.start, name.length = piece.start, (piece.end or piece.file.size or 0) - piece.start
        mark = b"" if piece.start else BOM_UTF8
        for chunk in LineReader(piece, self.form, size):
            chunk.data, mark = chunk.data.removeprefix(mark), b""
            if chunk.data:
                yield self.batch(name, chunk, self.form)


class _TextReader(_RawReader):
    batch = _TextLines


class _JsonReader(_RawReader):
    batch = _JsonLines


@lazy_dataclass(frozen=True)
class _ProgramReader(_RawReader):
    batch = WholeLines
    #: A file of no more bytes than this goes whole to one run of the program.
    whole_bytes: int

    def can_cut(self, file: InputFile) -> bool:
        return super().can_cut(file) and (file.size or 0) > self.whole_bytes

    def batches(self, piece: Piece, size: int) -> Iterator[RecordBatch]:
        batches: Iterator[Any] = super().batches(piece, size)
        first = next(batches, None)
        if first and not piece.start:
            data = first.chunk.data
            if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
                problem = "this is UTF-16 or UTF-32 text, whose lines cannot be found as bytes"
                raise InputError(f"{problem}; convert it to UTF-8", place=piece.file.name)
            if b"\n" not in data:  # This is the whole file, and each of its lines may end in a CR.
                first.chunk.data = unix_lines(data)
        elif not piece.start:
            empty = Chunk(b"", LineReader(piece, self.form, size), 0, 1)
            first = WholeLines(FileName(piece.file.name), empty, self.form)
        yield from chain([first] if first else [], batches)


# Each of these returns a plain function that reads a line as one protocol does, and calls the
# mapper ``fn``. The compiler can see through it.


def _on_text_values(fn: Callback) -> Callback:
    def mapper(name: Any, line: Any) -> Iterable[Any] | None:
        return fn(None, line)

    return mapper


def _on_text_pairs(fn: Callback) -> Callback:
    def mapper(name: Any, line: Any) -> Iterable[Any] | None:
        key, tab, value = line.partition("\t")
        return fn(key, value if tab else None)

    return mapper


def _on_json_values(fn: Callback) -> Callback:
    def mapper(name: Any, line: Any) -> Iterable[Any] | None:
        return fn(None, json.loads(line if isinstance(line, str) else line.decode()))

    return mapper


def _on_json_pairs(fn: Callback) -> Callback:
    def mapper(name: Any, line: Any) -> Iterable[Any] | None:
        key, tab, value = (line if isinstance(line, str) else line.decode()).partition("\t")
        if not tab:
            raise ValueError("StandardJSONProtocol needs a tab between the key and the value")
        return fn(json.loads(key), json.loads(value))

    return mapper


_PROTOCOLS: dict[type, tuple[type[_RawReader], Callable[[Callback], Callback]]] = {
    protocol.TextValueProtocol: (_TextReader, _on_text_values),
    protocol.TextProtocol: (_TextReader, _on_text_pairs),
    protocol.JSONValueProtocol: (_JsonReader, _on_json_values),
    protocol.JSONProtocol: (_JsonReader, _on_json_pairs),
}


def reads_text(read: object) -> bool:
    """Tell whether ``read`` is that of a protocol for which the source gives text."""
    return type(getattr(read, "__self__", None)) in _PROTOCOLS


def on_text(fn: Callback, read: Any) -> Callback:
    """Return the mapper ``fn`` as a function of a file's name and a line, if ``reads_text``."""
    return _PROTOCOLS[type(read.__self__)][1](fn)


def text_arguments(read: Any) -> Callable[[Any, Any], Any]:
    """Return the function from a file's name and a line to the mapper's arguments."""
    if type(read.__self__) is protocol.TextValueProtocol:
        return without_key
    if type(read.__self__) is protocol.JSONValueProtocol:
        from daskmr.columnar.compiler.equivalents import equivalent

        loads = equivalent(json.loads) or json.loads
        return lambda name, line: (None, loads(line if type(line) is str else line.decode()))
    return on_text(lambda key, value: (key, value), read)


def read_input(paths: Sequence[str], read: Any = None) -> Source:
    """Return ``(file name, line)`` pairs. A line is text if ``reads_text``, and otherwise bytes."""
    reader = _PROTOCOLS[type(read.__self__)][0] if reads_text(read) else _RawReader
    return FileSource(reader(LineFormat(None)), paths, None)


def read_for_program(paths: Sequence[str], whole_bytes: int) -> Source:
    """Return lines of bytes, as ``read_input`` does. No file of up to ``whole_bytes`` is cut."""
    return FileSource(_ProgramReader(LineFormat(None), whole_bytes), paths, None)


def decoder_for(read: Any) -> Callable[[bytes], Any] | None:
    """Return what ``read_input`` does to the bytes of each line, if anything."""
    if not reads_text(read):
        return None
    return _PROTOCOLS[type(read.__self__)][0].batch.decode  # type: ignore[attr-defined,no-any-return]
