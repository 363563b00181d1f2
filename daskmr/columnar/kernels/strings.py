"""The methods of ``str`` on a column, apart from the few that ``Text`` itself has."""

from __future__ import annotations

import html
import unicodedata
from collections.abc import Callable
from functools import cache, partial
from string import ascii_lowercase
from typing import Any

import numpy as np

from daskmr.columnar import require, require_rows
from daskmr.columnar.columns.alphabets import Alphabet, alphabet
from daskmr.columnar.columns.buffer import Array, Buffer
from daskmr.columnar.columns.text import Text, encode
from daskmr.columnar.comparing.hashing import text_hashes
from daskmr.columnar.kernels.formatting import joined

#: Stripping goes a byte at a time for all rows, and finishes in another way after this many.
_MAX_ROUNDS = 32
#: So many letters such as ``İ`` are replaced one by one. With more, Python changes their rows.
_FEW_LETTERS = 4


def recased(text: Text, method: str) -> Text:
    """Return ``row.lower()``, ``row.upper()`` or ``row.casefold()``."""
    text, change = text.dense(), getattr(str, method)
    buffer, irregular = text.buffer, _cased(method)[1]
    if not irregular.has_wide(buffer):
        return Text(_recased(buffer, method), text.starts, text.ends, text.is_lines)
    odd = list(map(chr, buffer.wide_codes[irregular.has(buffer.wide_codes)].tolist()))
    if len(odd) <= _FEW_LETTERS and "Σ" not in odd:
        for letter in odd:  # What a letter changes to is in that case already, and stays as it is.
            text = text.replace(letter, change(letter))
        return Text(_recased(text.buffer, method), text.starts, text.ends, text.is_lines)
    are_odd = buffer.mask(irregular)
    regular = _recased(Buffer((buffer.bytes * ~are_odd).tobytes()), method)
    rows = np.flatnonzero(text.holds(np.flatnonzero(are_odd)))
    return text.changed(rows, change, Text(regular, text.starts, text.ends))


def _recased(buffer: Buffer, method: str) -> Buffer:
    """Change the case of a text in which every character then keeps its place."""
    if method not in buffer.cases:
        first = np.uint8(ord("a" if method == "upper" else "A"))
        data = buffer.bytes ^ (buffer.bytes - first < 26).view(np.uint8) * np.uint8(32)
        if buffer.ascii:
            changed = Buffer(data.tobytes())
        else:
            places, codes = buffer.wide
            if _cased(method)[0].has_wide(buffer):
                letters = getattr(buffer.bytes.take(places).tobytes().decode(), method)()
                data[places] = np.frombuffer(letters.encode(), np.uint8)
                codes = np.frombuffer(letters.encode("utf-32-le"), "<u4").astype(np.intp)
            changed = Buffer(data.tobytes())
            changed.wide = places, codes  # This spares a scan.
        buffer.cases[method] = changed
    return buffer.cases[method]


@cache
def _cased(method: str) -> tuple[Alphabet, Alphabet]:
    """Return the characters that a method changes, and those of them that change their size."""
    change = getattr(str, method)

    def is_irregular(char: str) -> bool:
        changed = change(char)
        # A capital sigma's lower case depends on its neighbours.
        return char == "Σ" or len(changed) != 1 or len(changed.encode()) != len(char.encode())

    return Alphabet(lambda char: change(char) != char), Alphabet(is_irregular)


def titled(text: Text, method: str) -> Text:
    """Return ``row.title()`` or ``row.capitalize()``. Python does the rows beyond ASCII."""
    require(len(text.wide_rows) <= len(text) // 4, "text that is seldom ASCII")
    lines = text.apart()
    data = lines.buffer.bytes
    are_letters = (data | 32) - np.uint8(ord("a")) < 26
    are_first = np.zeros(len(data), bool)
    if method == "title":
        np.logical_not(are_letters[:-1], out=are_first[1:])
    are_first[lines.starts] = True
    lower, upper = (mask.view(np.uint8) << 5 for mask in (are_letters, are_letters & are_first))
    answer = Text(Buffer(((data | lower) ^ upper).tobytes()), lines.starts, lines.ends)
    return text.changed(text.wide_rows, getattr(str, method), answer)


def strip(text: Text, chars: str | None = None, left: bool = True, right: bool = True) -> Text:
    """Drop ``chars``, or else white space, from either end, or from both."""
    if not text.buffer.size:
        return text
    unwanted = alphabet(str.isspace if chars is None else chars)
    starts = _skip(text.buffer, unwanted, text.starts, text.ends, 1) if left else text.starts
    ends = _skip(text.buffer, unwanted, text.ends - 1, starts - 1, -1) + 1 if right else text.ends
    if starts is text.starts and (ends == text.ends).all():
        return text
    return Text(text.buffer, starts, ends)


def consists_of(text: Text, test: Callable[[str], object]) -> Array:
    """Say which rows have characters, and only such as pass ``test``."""
    chars, are_single = alphabet(test), text.sizes == 1
    if 4 * np.count_nonzero(are_single) <= 3 * len(text):
        ends = text.buffer.run_ends(chars, text.starts, text.ends)
        are_whole: Array = (ends == text.ends) & (text.sizes > 0)
        return are_whole
    # Most rows are one byte, for which a table has the answer.
    found: Array = chars.bytes.take(text.buffer.padded.take(text.starts)) & are_single
    if len(rows := np.flatnonzero(text.sizes > 1)):
        found[rows] = consists_of(text.take(rows), test)
    return found


def is_ascii(text: Text) -> Array:
    """Return ``row.isascii()``."""
    return np.equal(text.lengths(), text.sizes)


def is_title(text: Text) -> Array:
    """Return ``row.istitle()``. Python is spared those like ``Word``, and those like ``w...``."""
    firsts = text.buffer.padded.take(text.starts)
    found: Array = (firsts - np.uint8(ord("A")) < 26) & (text.sizes > 0)
    stops = text.buffer.run_ends(alphabet(ascii_lowercase), text.starts + found, text.ends)
    rows = np.flatnonzero(~(found & (stops == text.ends)) & (firsts - np.uint8(ord("a")) >= 26))
    found[rows] = list(map(str.istitle, text.take(rows).tolist()))
    return found


def is_in_case(text: Text, method: str) -> Array:
    """Return ``row.isupper()`` or ``row.islower()``."""
    allowed, uncased = _case_tests(method)
    return consists_of(text, allowed) > consists_of(text, uncased)


def without_affix(text: Text, affix: str, at_end: bool) -> Text:
    """Return ``row.removeprefix(affix)``, or ``row.removesuffix(affix)``."""
    cut = text.has_affix(affix, at_end) * len(encode(affix))
    starts, ends = (text.starts, text.ends - cut) if at_end else (text.starts + cut, text.ends)
    return Text(text.buffer, starts, ends)


def replace_first(text: Text, old: str, new: str, _: int) -> Text:
    """Return ``row.replace(old, new, 1)``."""
    cuts = text.find(needle := encode(old))
    are_found, substitute = cuts < text.ends, Buffer(encode(new))
    middle = Text(substitute, np.zeros_like(cuts), are_found * substitute.size)
    rest = Text(text.buffer, cuts + are_found * len(needle), text.ends)
    return joined(Text(text.buffer, text.starts, cuts), middle, rest)


def unescaped(text: Text) -> Text:
    """Return ``html.unescape(row)``."""
    return text.changed(np.flatnonzero(text.contains("&")), html.unescape)


def normalized(form: Any, text: Text) -> Text:
    """Return ``unicodedata.normalize(form, row)``."""
    return text.changed(text.wide_rows, partial(unicodedata.normalize, form))


def count(text: Text, needle: str) -> Array:
    """Return ``row.count(needle)``."""
    _, low, high = text.dense().occurrences(encode(needle))
    return high - low


def position(text: Text, needle: str, start: Array | None = None, from_end: bool = False) -> Array:
    """Return ``row.find(needle, start)``, or ``row.rfind(needle, start)``."""
    rest = text
    if start is not None:
        lengths = text.lengths()
        rest = text.characters((start + lengths * (start < 0)).clip(0, lengths), lengths)
    found = (rest.find_last if from_end else rest.find)(encode(needle))
    return np.where(found < text.ends, Text(text.buffer, text.starts, found).lengths(), -1)


def index(text: Text, needle: str, start: Array | None = None, from_end: bool = False) -> Array:
    """Return ``row.index(needle, start)``, or ``row.rindex(needle, start)``."""
    found = position(text, needle, start, from_end)
    require_rows(found >= 0, "a substring that is not found")
    return found


@cache
def _case_tests(method: str) -> tuple[Callable[[str], bool], Callable[[str], bool]]:
    """Return tests of whether a character is in no other case than this, and not in this one."""
    test, letter = getattr(str, method), "A" if method == "isupper" else "a"
    return lambda char: test(char + letter), lambda char: not test(char)


def _skip(buffer: Buffer, chars: Alphabet, places: Array, limits: Array, step: int) -> Array:
    """Move each place by ``step`` until it leaves ``chars`` or meets its limit."""

    def is_inside(places: Array) -> Array:
        found = buffer.bytes.take(places, mode="clip")
        if buffer.ascii or chars.is_ascii or found.max(initial=0) < 128:
            return chars.bytes.take(found)  # This spares a scan of the whole buffer.
        return buffer.mask(chars).take(places, mode="clip")

    rows = np.flatnonzero(is_inside(places) & (places != limits))
    places = places.copy() if len(rows) else places
    for _ in range(_MAX_ROUNDS):
        if not len(rows):
            return places
        moved = places.take(rows) + step
        places[rows] = moved
        rows = rows[is_inside(moved) & (moved != limits.take(rows))]
    others = np.concatenate(([-1], np.flatnonzero(~buffer.mask(chars)), [buffer.size]))
    found = others.take(others.searchsorted(places.take(rows) + (step < 0)) - (step < 0))
    places[rows] = (np.minimum if step > 0 else np.maximum)(found, limits.take(rows))
    return places


def crcs(text: Text) -> Array:
    """Return ``zlib.crc32(row.encode())``."""
    return text_hashes(text).astype(np.int64)
