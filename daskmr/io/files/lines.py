"""Reading a piece of a file as chunks of whole lines, and numbering those lines on demand.

A piece owns the lines that begin within it. It skips to just past the first ``\\n`` at or after
the byte before its start, and reads on past its end to the same mark, so every line is read once
wherever the cuts fall.

A last line with no line end is a record, unless the file has continued that line by the time a task
reaches it.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import IO, Any

from daskmr.core.classes import lazy_dataclass
from daskmr.errors import InputError, PlanError
from daskmr.io.files.input_file import Piece
from daskmr.io.files.opening import Loaded
from daskmr.io.files.pinning import note_finding
from daskmr.io.files.signatures import SIGNATURE_BYTES, refuse_by_content

MAX_RECORD = 64 * 2**20

_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_SHORT_BYTES = 2**13
_SCAN_BYTES = 2**20
_PEEK_BYTES = 2**13
#: In these encodings, a byte below 128 is always that character of ASCII.
_LIKE_ASCII = ("utf-8", "ascii", "iso8859-", "cp125", "cp437", "cp85", "koi8-", "mac-roman")

# Other encodings are converted to UTF-8. This handler turns their invalid bytes into invalid UTF-8,
# so that the error is found later, on its own line.
codecs.register_error("daskmr.spoil", lambda error: ("\udcff", error.end))


@lazy_dataclass(frozen=True)
class LineFormat:
    """How bytes make lines. With no ``encoding`` they stay as they are, and only LF ends one."""

    encoding: str | None
    max_record: int = MAX_RECORD
    #: What becomes of bytes that are not in the encoding, as for ``bytes.decode``.
    errors: str = "strict"
    #: What ends a record in place of a line end, as UTF-8. ``DelimitedReader`` reads those.
    delimiter: bytes = b""

    @classmethod
    def of_text(
        cls,
        encoding: str | None,
        max_record: int,
        errors: str | None = None,
        delimiter: str | None = None,
    ) -> LineFormat:
        """Check a reader's options."""
        try:
            "".encode(encoding or "utf-8")
        except (LookupError, TypeError):
            raise PlanError(f"encoding={encoding!r} is not a text encoding") from None
        if not isinstance(max_record, int) or max_record < 1:
            raise PlanError(f"max_record= must be a number of bytes, not {max_record!r}")
        try:
            with suppress(UnicodeError):
                b"\xff".decode("utf-8", errors or "strict")
        except (LookupError, TypeError):
            known = "'strict', 'replace', 'ignore', 'backslashreplace' or 'surrogateescape'"
            raise PlanError(f"errors= must be {known}, not {errors!r}") from None
        if delimiter is not None and not (isinstance(delimiter, str) and delimiter):
            raise PlanError(f"delimiter= must be a string, such as '\\n\\n', not {delimiter!r}")
        name = codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")
        return cls(
            name, max_record, errors or "strict", (delimiter or "").encode("utf-8", "surrogatepass")
        )

    @property
    def can_cut(self) -> bool:
        """Whether a line can be found and decoded without reading what precedes it."""
        return self.encoding is None or self.encoding.startswith(_LIKE_ASCII)

    def decode(self, data: bytes) -> str:
        """Return the text of some of a chunk. Only ``errors`` may have put surrogates in it."""
        return data.decode("utf-8", "strict" if self.errors == "strict" else "surrogatepass")

    def count(self, data: bytes) -> int:
        """Count the line ends in ``data``."""
        return (unix_lines(data) if self.encoding else data).count(b"\n")

    def too_long(self, place: str, hint: str = "") -> InputError:
        """Return the error for a record over the limit."""
        problem = f"this record is longer than max_record={self.max_record:,} bytes{hint}"
        return InputError(problem, place=place)


def undecodable(form: LineFormat) -> str:
    """Say that bytes are not in the expected encoding, and what to do."""
    return (
        f"these bytes are not {form.encoding} text; name the file's encoding, as in"
        " encoding='cp1252' or encoding='utf-16'"
    )


def unix_lines(data: bytes) -> bytes:
    """Turn each CRLF, and each CR on its own, into LF."""
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


class Chunk:
    """Whole lines, with their ends, as UTF-8 that has not been checked yet."""

    __slots__ = ("_line", "_offset", "data", "reader")

    def __init__(self, data: bytes, reader: LineReader, offset: int, line: int | None) -> None:
        self.data = data
        #: The reader of the piece that the lines are in.
        self.reader = reader
        self._offset = offset
        self._line = line

    @property
    def line(self) -> int:
        """The number of the first line, from 1. Asking may read the file again up to here."""
        if self._line is None:
            self._line = self.reader.line_at(self._offset)
        return self._line

    def rest(self, start: int) -> Chunk:
        """Return the lines from byte ``start`` on."""
        line = self._line and self._line + self.reader.form.count(self.data[:start])
        return Chunk(self.data[start:], self.reader, self._offset + start, line)


class LineReader:
    """The chunks of one piece. Lines are not counted until someone has asked for a number."""

    def __init__(self, piece: Piece, form: LineFormat, size: int) -> None:
        self.piece = piece
        self.form = form
        self._size = max(1, min(size, form.max_record))
        self._counting = piece.file.storage.is_streamed

    def __iter__(self) -> Iterator[Chunk]:
        offset, line = 0, None
        for data in self._whole_lines():
            if self._counting and line is None:
                line = self.line_at(offset)
            yield Chunk(data, self, offset, line)
            offset += len(data)
            if line is not None:
                line += self.form.count(data)

    def line_at(self, offset: int) -> int:
        """Return the number of the line that starts ``offset`` bytes into the chunks."""
        file, start, _ = self.piece
        line = 1
        if start:
            before = type(self)(Piece(file, 0, start), self.form, _SCAN_BYTES)
            line += sum(map(self.form.count, before._whole_lines()))
        if left := offset:
            for data in self._whole_lines():
                line += self.form.count(data[:left])
                left -= len(data)
                if left <= 0:
                    break
        self._counting = True
        return line

    def _whole_lines(self) -> Iterator[bytes]:
        """Cut each block after its last line end, and hold the rest back for the next block."""
        is_text, limit = self.form.encoding is not None, self.form.max_record
        mark = codecs.BOM_UTF8 if is_text and not self.piece.start else b""
        held: list[bytes] = []
        held_bytes = offset = 0
        with self._open() as stream:
            if data := self._ready_lines(stream):
                yield from filter(None, [data.removeprefix(mark)])
                return
            for block in self.text(stream):
                cut = block.rfind(b"\n") + 1
                if is_text and not cut:
                    cut = block.rfind(b"\r", 0, -1) + 1  # A final CR may be half of a CRLF.
                if held_bytes + len(block) > limit:
                    lines = b"".join([*held, block]).removeprefix(mark)
                    for number, line in enumerate(split_lines(lines, is_text)):
                        if len(line) > limit:
                            place = f"{self.piece.file.name}:{self.line_at(offset) + number}"
                            raise self.form.too_long(place)
                if cut:
                    is_ready = cut == len(block) and not held_bytes
                    data = block if is_ready else b"".join([*held, memoryview(block)[:cut]])
                    data = data.removeprefix(mark)
                    yield data
                    held, held_bytes, mark = [], 0, b""
                    offset += len(data)
                held.append(block[cut:])
                held_bytes += len(block) - cut
            data = b"".join(held).removeprefix(mark)
            # A last line with no end is whole, unless the file has gone on with that line since.
            if data and stream.appended() not in (b"", b"\r", b"\n"):
                note_finding(self.piece.file.name, len(data))
                data = data[: data.rfind(b"\r") + 1] if is_text else b""
        if data:
            yield data

    def _ready_lines(self, stream: IO[bytes]) -> bytes:
        """Return all of a small file, if it is whole lines that need no converting."""
        if not (type(stream) is Loaded and self.piece.is_whole and self._is_utf8()):
            return b""
        data = stream.getvalue()
        refuse_by_content(self.piece.file.name, data, self.form.encoding)
        return data if data.endswith(b"\n") else b""

    def _is_utf8(self) -> bool:
        form = self.form
        return form.encoding is None or (form.encoding == "utf-8" and form.errors == "strict")

    def _open(self) -> AbstractContextManager[Any]:
        return self.piece.file.open(small=self._size)

    def text(self, stream: IO[bytes]) -> Iterator[bytes]:
        """Yield the piece's lines from ``stream``, its open file, as UTF-8 that is cut anywhere."""
        return self._as_utf8(self._only_text(self._blocks(stream)))

    def _only_text(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """Pass ``blocks`` on, unless the first bytes of the file show that it is not text."""
        file, first = self.piece.file, next(blocks, b"")
        start = file.storage.first_bytes(file, SIGNATURE_BYTES) if self.piece.start else first
        refuse_by_content(file.name, start, self.form.encoding, b"\0" in self.form.delimiter)
        return chain([first], blocks) if first else blocks

    def _blocks(self, stream: IO[bytes]) -> Iterator[bytes]:
        """Yield the bytes from the start of the piece's first line to the end of its last."""
        _, start, end = self.piece
        position = line_start(stream, start, end) if start else 0
        if end is None:
            yield from iter(partial(stream.read, self._size), b"")
            return
        block = b"\n"
        while position < end and (block := stream.read(min(self._size, end - position))):
            position += len(block)
            yield block
        if not block.endswith(b"\n"):
            yield from _rest_of_line(stream)

    def _as_utf8(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        encoding, errors = self.form.encoding or "", self.form.errors
        return blocks if self._is_utf8() else _converted(blocks, encoding, errors)


def _converted(blocks: Iterator[bytes], encoding: str, errors: str) -> Iterator[bytes]:
    """Yield text as UTF-8, in blocks that are not empty."""
    is_strict, is_like_ascii = errors == "strict", encoding.startswith(_LIKE_ASCII)
    decoder = codecs.getincrementaldecoder(encoding)("daskmr.spoil" if is_strict else errors)
    surrogates = "surrogateescape" if is_strict else "surrogatepass"
    for block in blocks:
        if is_like_ascii and block.isascii() and not decoder.getstate()[0]:
            yield block
        elif text := decoder.decode(block):
            yield text.encode("utf-8", surrogates)
    if text := decoder.decode(b"", final=True):
        yield text.encode("utf-8", surrogates)


def split_lines(data: bytes, is_text: bool = True) -> list[bytes]:
    """Return the lines of a chunk without their ends."""
    if is_text:
        return data.splitlines()
    return data.removesuffix(b"\n").split(b"\n")


def each_line(data: bytes) -> Iterator[bytes]:
    """Lazily yield the lines of some text, with their ends."""
    if len(data) < _SHORT_BYTES:
        return iter(data.splitlines(keepends=True))
    return map(itemgetter(0), _LINE.finditer(data))


def line_start(stream: IO[bytes], position: int, end: int | None = None) -> int:
    """Move to the first line that begins at or after ``position``, giving up at ``end``."""
    position = stream.seek(position - 1)
    for block in _rest_of_line(stream):
        position += len(block)
        if end is not None and position >= end:
            break
    return stream.seek(position)


def _rest_of_line(stream: IO[bytes]) -> Iterator[bytes]:
    # ``readline`` is not used, because on a remote file it takes no limit.
    while block := stream.read(_PEEK_BYTES):
        line, end, _ = block.partition(b"\n")
        yield line + end
        if end:
            return
