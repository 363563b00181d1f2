"""Finding where each value of a JSON file begins and ends, without holding the file in memory.

A *value* here is an item of a top-level array, or a whole document that is not an array. The file
is taken a block at a time, and each block starts where a value does.

The quick way guesses where the block's last value starts, by looking from the end for text like the
start of its first. msgspec then checks all that comes before, without making objects. That passes
only if the guess is right, since a cut within a string or within brackets leaves those open.

If it fails, the careful way takes the values one by one with ``json``. That also reads NaN, tells
where each value is, and says what is wrong with a file that is not JSON.
"""

from __future__ import annotations

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto
from typing import Any, NamedTuple

import msgspec

from daskmr.errors import InputError
from daskmr.io.files.input_file import Piece
from daskmr.io.files.lines import LineFormat

_one = msgspec.json.Decoder(msgspec.Raw)
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_ERRORS = msgspec.DecodeError, RecursionError
# Numbers stay text, since the values are thrown away and ``int`` refuses very long ones.
_skip = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode

_SPACE = re.compile(rb"[ \t\r\n]*")
#: How a value starts: an object with its first name, or else with a bracket, a quote or nothing.
_OPENING = re.compile(rb'\{\s*"[^"]{0,100}"?|[\[{"]|')
_GUESSES = 3
#: So near the end of a block, a value may go on, and what seems wrong may only be cut short.
_MARGIN = 16
_TOO_LONG = "; only the items of a top-level array are read one at a time"


class _Next(Enum):
    """What may come next in the file."""

    DOCUMENT = auto()
    FIRST_ITEM = auto()
    ITEM = auto()
    COMMA = auto()


class Values(NamedTuple):
    """Consecutive values, as bytes or as what can be read as bytes."""

    texts: Sequence[Any]
    #: How many values of the file come before them.
    before: int
    #: The text in which they lie, and the number of its first line.
    block: bytes
    line: int
    #: Where each starts in the block. If that is not known, only commas and spaces part them.
    starts: Sequence[int] | None

    def lines(self) -> list[int]:
        """Return the line of the file on which each value starts."""
        lines, line, start, end = [], self.line, 0, 0
        for number, text in enumerate(self.texts):
            found = self.starts[number] if self.starts else self.block.find(text, end)
            line += self.block.count(b"\n", start, found)
            start, end = found, found + len(text)
            lines.append(line)
        return lines


class Scanner:
    """Yields the values that begin within a piece. ``blocks`` has the file's text from its top."""

    def __init__(self, piece: Piece, form: LineFormat, blocks: Iterator[bytes]) -> None:
        self._piece = piece
        self._form = form
        self._blocks = blocks
        self._has_ended = False
        #: The text that has been read but not yet taken, and where in the file it starts.
        self._text = b""
        self._offset = self._column = 0
        self._line = 1
        self._next = _Next.DOCUMENT

    def __iter__(self) -> Iterator[Values]:
        _, start, end = self._piece
        before = 0
        while not self._has_ended and (end is None or self._offset < end):
            self._read_more()
            text, offset, line = self._text, self._offset, self._line
            has_edge = any(edge and offset < edge <= offset + len(text) for edge in (start, end))
            if not has_edge and (texts := self._quickly()) is not None:
                own = texts if start <= offset and (end is None or offset < end) else []
                first, count, starts = 0, len(texts), None
            else:
                spans = self._carefully()
                first, count = sum(offset + low < start for low, _ in spans), len(spans)
                spans = [span for span in spans[first:] if end is None or offset + span[0] < end]
                own = [text[low:high] for low, high in spans]
                starts = [low for low, _ in spans]
            if own:
                yield Values(own, before + first, text, line, starts)
            before += count
            if not count and len(self._text) > self._form.max_record + _MARGIN:
                raise self._too_long(0)

    def _read_more(self) -> None:
        """Add to the text. That of a long value doubles, so it is not gone through too often."""
        parts, size = [self._text], len(self._text)
        wanted = max(size + _MARGIN, min(2 * size, self._form.max_record))
        # One block more shows whether a small file has ended, which the quick way needs to know.
        while not self._has_ended and (size < wanted or len(parts) < 3 - bool(self._offset)):
            parts.append(next(self._blocks, b""))
            size, self._has_ended = size + len(parts[-1]), not parts[-1]
        self._text = b"".join(parts)
        if not self._offset and self._text.startswith(BOM_UTF8):
            self._text, self._offset = self._text[len(BOM_UTF8) :], len(BOM_UTF8)
        self._take(self._next_value(0))

    def _take(self, size: int) -> None:
        if size:
            text = self._text
            self._line, self._column = self._position(size)
            self._text, self._offset = text[size:], self._offset + size

    def _position(self, at: int) -> tuple[int, int]:
        """Return the line of a place in the text, and how many bytes precede it on that line."""
        last = self._text.rfind(b"\n", 0, at)
        if last < 0:
            return self._line, self._column + at
        return self._line + self._text.count(b"\n", 0, at), at - last - 1

    def _next_value(self, at: int) -> int:
        """Pass over white space and the marks of a top-level array, up to a value or the end."""
        text = self._text
        while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            match self._next, text[at : at + 1]:
                case _Next.DOCUMENT, b"[":
                    self._next = _Next.FIRST_ITEM
                case _Next.FIRST_ITEM | _Next.COMMA, b"]":
                    self._next = _Next.DOCUMENT
                case _Next.COMMA, b",":
                    self._next = _Next.ITEM
                case _Next.COMMA, _:
                    raise self._invalid(at, "Expecting ',' or ']'")
                case _:
                    break
            at += 1
        return at

    def _quickly(self) -> list[Any] | None:
        """Take most of the values in the text, or return ``None`` and leave it as it is."""
        text, in_array = self._text, self._next is not _Next.DOCUMENT
        if not text or (self._has_ended and self._next is _Next.COMMA):
            return None
        for cut in [len(text)] if self._has_ended else self._guesses():
            with suppress(*_ERRORS):
                if not in_array:
                    values = _one.decode_lines(memoryview(text)[:cut])
                    if not all(memoryview(value)[0] == ord("{") for value in values):
                        return None
                elif self._has_ended:
                    values = _items(b"[" + text)
                elif (some := text[:cut].rstrip(b" \t\r\n")).endswith(b","):
                    values = _items(b"".join((b"[", memoryview(some)[:-1], b"]")))
                else:
                    continue
                limit = self._form.max_record
                if not values or (cut > limit and max(map(len, values)) > limit):
                    return None
                self._take(cut)
                self._next = _Next.ITEM if in_array else _Next.DOCUMENT
                return values
        return [] if not self._has_ended and _is_cut_short(text) else None

    def _guesses(self) -> Iterator[int]:
        """Yield some of the last places at which a value may start."""
        text, cut = self._text, len(self._text)
        opening = _OPENING.match(text)[0]  # type: ignore[index]
        # A quote also closes a string, and a number has no mark at all, so those go by commas.
        by_comma = opening in (b"", b'"')
        for _ in range(_GUESSES):
            if (cut := text.rfind(b"," if by_comma else opening, 1, cut)) < 0:
                return
            yield cut + by_comma

    def _carefully(self) -> list[tuple[int, int]]:
        """Take all the whole values in the text, and return where each began and ended in it."""
        # In Latin-1 each byte is a character. Whether the bytes are UTF-8 is checked later.
        text, spans = self._text.decode("latin-1"), []
        sure = len(text) if self._has_ended else len(text) - _MARGIN
        at = 0
        while (at := self._next_value(at)) < len(text):
            try:
                end = _skip(text, at)[1]
            except json.JSONDecodeError as error:
                is_open = error.pos > sure or error.msg.startswith("Unterminated string")
                if is_open and not self._has_ended:
                    break
                raise self._invalid(error.pos, error.msg.removesuffix(" at")) from None
            except RecursionError:
                raise self._invalid(at, "it is nested too deeply") from None
            if end > sure:
                break
            if end - at > self._form.max_record:
                raise self._too_long(at)
            if self._next is not _Next.DOCUMENT:
                self._next = _Next.COMMA
            elif text[at] not in '{"' and text[end : end + 1] not in " \t\r\n":
                raise self._invalid(end, "Extra data")  # It is text such as 2024-01-31.
            spans.append((at, end))
            at = end
        if self._has_ended and self._next is not _Next.DOCUMENT:
            raise self._invalid(at, "the array never closes")
        self._take(at)
        return spans

    def _invalid(self, at: int, problem: str) -> InputError:
        line, column = self._position(at)
        problem = f"not valid JSON: {problem} at column {column + 1}"
        if found := self._text[at : at + _MARGIN].decode(errors="replace").splitlines():
            problem += f", where it has {found[0]!r}"
        if self._has_ended and not self._text[at:].strip():
            problem += "; the file is cut off or unfinished"
        elif self._text.startswith((b"]", b"}", b"//", b"/*", b"'"), at):
            problem += "; JSON has no trailing commas, comments or single quotes"
        return InputError(problem, place=f"{self._piece.file.name}:{line}")

    def _too_long(self, at: int) -> InputError:
        place = f"{self._piece.file.name}:{self._position(at)[0]}"
        return self._form.too_long(place, _TOO_LONG if self._next is _Next.DOCUMENT else "")


def is_one_object(text: bytes) -> bool:
    """Tell whether ``text`` is a whole JSON object, with nothing before it."""
    try:
        return text.startswith(b"{") and bool(_one.decode(text))
    except _ERRORS:
        return False


def _is_cut_short(text: bytes) -> bool:
    """Tell whether ``text`` is the start of one value. This is far quicker than ``json``."""
    # msgspec would stop at these, which Python reads. Their stand-ins keep JSON valid.
    for odd, plain in (b"NaN", b"0"), (b"Infinity", b"0"), (b"\\ud", b"\\u0"), (b"\\uD", b"\\u0"):
        text = text.replace(odd, plain) if odd[:1] in text else text
    try:
        _one.decode(text)
    except _ERRORS as error:
        return "truncated" in str(error)
    return False
