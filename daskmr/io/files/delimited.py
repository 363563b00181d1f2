"""Reading a piece of a file as chunks of records that end at any string.

The records are those of ``text.split(delimiter)``, which works from left to right. A task that
starts in the middle of a file cannot tell which occurrences those are if they overlap, as ``"aa"``
does in ``"aaa"``. But an occurrence that no earlier one overlaps always ends a record. So a piece
runs from the first such *sure* occurrence after its start to the first after its end, and two
neighbours find the same one.
"""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import partial
from itertools import chain, repeat
from typing import IO

from daskmr.io.files.lines import LineReader, unix_lines
from daskmr.io.files.pinning import note_finding

_PEEK_BYTES = 2**13
#: Any ASCII but CR. Even where bad bytes are dropped, what follows it can be decoded by itself.
_BEFORE_CLEAN_CUT = re.compile(rb"[^\r\x80-\xff]")


def _is_sure(data: bytes, delimiter: bytes, at: int) -> bool:
    reach = len(delimiter) - 1
    return data.find(delimiter, max(0, at - reach), at + reach) < 0


class _Search:
    """Looks for the first sure delimiter in some blocks. What precedes them is not known."""

    def __init__(self, delimiter: bytes) -> None:
        self._delimiter = delimiter
        self._tail = b""

    def end_in(self, block: bytes) -> int | None:
        """Return how far into the next block that delimiter ends, if it does."""
        delimiter, data = self._delimiter, self._tail + block
        reach = len(delimiter) - 1
        at = data.find(delimiter, reach)
        while at >= 0 and not _is_sure(data, delimiter, at):
            at = data.find(delimiter, at + 1)
        if at >= 0:
            return at + len(delimiter) - len(self._tail)
        self._tail = data[max(0, len(data) - 2 * reach) :]
        return None


def _ends_as_lf(blocks: Iterator[bytes], keeps_lone_cr: bool) -> Iterator[bytes]:
    held = b""
    for block in blocks:
        data, held = held + block, b"\r" * block.endswith(b"\r")  # It may be half of a CRLF.
        if b"\r" in (data := data.removesuffix(held)):
            data = data.replace(b"\r\n", b"\n") if keeps_lone_cr else unix_lines(data)
        yield data
    yield held if keeps_lone_cr else unix_lines(held)


def _clean_cut(stream: IO[bytes], position: int) -> int:
    """Return the first place from ``position`` on that is within no character and no CRLF."""
    position = stream.seek(position - 1)
    while block := stream.read(_PEEK_BYTES):
        if found := _BEFORE_CLEAN_CUT.search(block):
            return position + found.end()
        position += len(block)
    return position


class DelimitedReader(LineReader):
    """The chunks of one piece. Each is whole records with their delimiters, but for the last."""

    def _whole_lines(self) -> Iterator[bytes]:
        delimiter, limit = self.form.delimiter, self.form.max_record
        mark = b"" if self.piece.start else BOM_UTF8
        held, offset = bytearray(), 0
        with self._open() as stream:
            for block in self._own_blocks(stream):
                searched = max(0, len(held) - len(delimiter) + 1)
                held += block
                if (at := held.rfind(delimiter, searched)) >= 0:
                    data = bytes(held)
                    is_sure = _is_sure(data, delimiter, at)
                    rest = data[at + len(delimiter) :] if is_sure else data.split(delimiter)[-1]
                    data = data[: len(data) - len(rest)].removeprefix(mark)
                    yield self._checked(data, offset)
                    held, offset, mark = bytearray(rest), offset + len(data), b""
                if len(held) > limit + len(delimiter) + len(mark):
                    self._checked(bytes(held), offset)
            data = self._checked(bytes(held).removeprefix(mark), offset)
            # A last record with no end is whole, unless the file has gone on since.
            if data and stream.appended() not in (b"", delimiter):
                note_finding(self.piece.file.name, len(data))
                return
        if data:
            yield data

    def _checked(self, data: bytes, offset: int) -> bytes:
        """Return ``data``, which is ``offset`` bytes into the chunks, if no record is too long."""
        form = self.form
        for record in data.split(form.delimiter) if len(data) > form.max_record else ():
            if len(record) > form.max_record:
                line = self.line_at(offset) + form.count(data[: data.index(record)])
                raise form.too_long(f"{self.piece.file.name}:{line}", "; is delimiter= right?")
        return data

    def _own_blocks(self, stream: IO[bytes]) -> Iterator[bytes]:
        """Yield the text from the start of the piece's first record to the end of its last."""
        _, start, end = self.piece
        delimiter = self.form.delimiter
        end = end and _clean_cut(stream, end)
        if not self.piece.is_whole:
            stream.seek(start and _clean_cut(stream, start))
        within = self._text(self._only_text(self._blocks_up_to(stream, end)))
        beyond = self._text(iter(partial(stream.read, _PEEK_BYTES), b"")) if end else ()
        opening, closing, passed = _Search(delimiter) if start else None, _Search(delimiter), 0
        for block, is_beyond in chain(zip(within, repeat(False)), zip(beyond, repeat(True))):
            first = opening.end_in(block) if opening else 0
            last = closing.end_in(block) if is_beyond else None
            if first is not None:
                opening = None
                yield block[first:last]
            passed += len(block) * is_beyond
            # From here on both searches would find the same, so the piece has no record.
            if last is not None or (opening and passed >= 2 * len(delimiter)):
                return

    def _blocks_up_to(self, stream: IO[bytes], end: int | None) -> Iterator[bytes]:
        size = self._size
        while block := stream.read(size if end is None else max(0, min(size, end - stream.tell()))):
            yield block

    def _text(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        blocks, delimiter = self._as_utf8(blocks), self.form.delimiter
        if b"\n" not in delimiter or b"\r" in delimiter:
            return blocks
        # A delimiter of just LF is the way to say that a CR does not end a line.
        return _ends_as_lf(blocks, keeps_lone_cr=delimiter == b"\n")
