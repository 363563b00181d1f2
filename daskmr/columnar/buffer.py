"""A block of UTF-8 text, and the scans of it that all the strings inside it share."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cached_property, lru_cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskmr.columnar import Unsupported, require

Array = NDArray[Any]

#: Spare bytes after the text, so that a fixed-width read may start anywhere in it.
PADDING = 256


class Alphabet:
    """The characters that pass a test. Python is asked once about each character that occurs."""

    def __init__(self, test: Callable[[str], object]) -> None:
        self._test = test
        members = np.array([code < 128 and bool(test(chr(code))) for code in range(256)])
        self._table = members.tobytes()
        self._ranges = np.flatnonzero(np.diff(members, prepend=False)).reshape(-1, 2).tolist()
        #: For each code point: 0 if not yet asked, 1 if outside, 2 if inside.
        self._verdicts = np.zeros(0x110000, np.int8)

    def has(self, codes: Array) -> Array:
        """Say which of these code points belong."""
        verdicts = self._verdicts.take(codes)
        if not verdicts.all():
            for code in set(codes[verdicts == 0].tolist()):
                self._verdicts[code] = 1 + bool(self._test(chr(code)))
            verdicts = self._verdicts.take(codes)
        return np.equal(verdicts, 2)

    def mask(self, buffer: Buffer) -> Array:
        """Say of each byte whether it is part of a character that belongs."""
        if not 0 < len(self._ranges) <= 6:
            mask = np.frombuffer(bytearray(buffer.data).translate(self._table), bool)
        else:  # A few vectorised comparisons beat a look-up for each byte.
            within = (buffer.bytes - np.uint8(low) < high - low for low, high in self._ranges)
            mask = reduce(operator.ior, within)
        if not buffer.ascii:
            places, codes = buffer.wide
            inside = self.has(codes)
            if inside.any():
                mask[places] = inside.repeat(2 + (codes > 0x7FF) + (codes > 0xFFFF))
        return mask


@lru_cache(maxsize=64)
def alphabet(chars: Callable[[str], object] | str) -> Alphabet:
    """Return the shared ``Alphabet`` of a test, or of the characters in a string."""
    return Alphabet(chars.__contains__ if isinstance(chars, str) else chars)


@lru_cache
def _cased(method: str) -> tuple[Alphabet, Alphabet]:
    """Return the characters that ``lower`` or ``upper`` changes, and those that are irregular."""
    change = getattr(str, method)

    def is_irregular(char: str) -> bool:
        changed = change(char)
        # A capital sigma's lower case depends on its neighbours.
        return char == "Σ" or len(changed) != 1 or len(changed.encode()) != len(char.encode())

    return Alphabet(lambda char: change(char) != char), Alphabet(is_irregular)


class Buffer:
    """Valid UTF-8. Each scan is made when it is first needed, and once."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.size = len(data)
        self.bytes = np.frombuffer(data, np.uint8)
        self.ascii = data.isascii()
        self._masks: dict[Alphabet, Array] = {}
        self._places: dict[bytes, Array] = {}
        self._cases: dict[str, Buffer] = {}

    @cached_property
    def text(self) -> str:
        """The decoded text. Asking for it checks the bytes."""
        try:
            return self.data.decode()
        except UnicodeDecodeError:
            raise Unsupported("text that is not UTF-8") from None

    @cached_property
    def padded(self) -> Array:
        """The bytes, followed by ``PADDING`` zeros."""
        return np.frombuffer(self.data + bytes(PADDING), np.uint8)

    @cached_property
    def wide(self) -> tuple[Array, Array]:
        """The places of the bytes beyond ASCII, and the code points that they spell."""
        places = np.flatnonzero(self.bytes > 127)
        spelled = self.bytes.take(places).tobytes().decode().encode("utf-32-le")
        return places, np.frombuffer(spelled, "<u4").astype(np.intp)

    @cached_property
    def char_starts(self) -> Array:
        """The place of each character, and of the end."""
        return np.flatnonzero(self.padded[: self.size + 1] & 0xC0 != 0x80)

    @cached_property
    def char_numbers(self) -> Array:
        """The inverse of ``char_starts``. It means nothing inside a character."""
        numbers = np.empty(self.size + 1, np.int32 if self.size < 2**31 else np.intp)
        numbers[self.char_starts] = np.arange(len(self.char_starts), dtype=numbers.dtype)
        return numbers

    def words(self, places: Array, width: int = 1) -> Array:
        """Read ``width`` 64-bit words at each place, whatever lies there."""
        return self.windows(places, 8 * width).view("<u8")

    def windows(self, places: Array, width: int) -> Array:
        """Read ``width`` bytes at each place, and return them end to end."""
        windows = np.ndarray(self.size + 1, f"V{width}", self.padded, strides=(1,))
        return windows[places].view(np.uint8)

    def mask(self, chars: Alphabet) -> Array:
        """Return ``chars.mask(self)``."""
        if chars not in self._masks:
            self._masks[chars] = chars.mask(self)
        return self._masks[chars]

    def places(self, needle: bytes) -> Array:
        """Return every place where ``needle`` starts, overlapping or not."""
        if needle not in self._places:
            room = max(self.size - len(needle) + 1, 0)
            found = self.bytes[:room] == needle[0]
            for offset in range(1, len(needle)):
                found &= self.bytes[offset : offset + room] == needle[offset]
            self._places[needle] = np.flatnonzero(found)
        return self._places[needle]

    def recased(self, method: str) -> Buffer:
        """Return the text in ``"lower"`` or ``"upper"`` case, with every character in its place."""
        if method not in self._cases:
            if self.ascii or not self._has_wide_case(method):
                first = np.uint8(ord("A" if method == "lower" else "a"))
                flips = (self.bytes - first < 26).view(np.uint8) * np.uint8(32)
                data = (self.bytes ^ flips).tobytes()
            else:
                data = getattr(self.text, method)().encode()
            self._cases[method] = Buffer(data)
        return self._cases[method]

    def _has_wide_case(self, method: str) -> bool:
        codes, (changing, irregular) = self.wide[1], _cased(method)
        require(not irregular.has(codes).any(), "a letter whose case is irregular")
        return bool(changing.has(codes).any())


def rank(marks: Array, places: Array) -> Array:
    """Count the ``marks``, which ascend, that lie before each of ``places``."""
    rows = len(places)
    if rows > 8 and len(marks) >= rows:
        # Tabular text has as many marks in every line, and checking that beats searching.
        step = len(marks) // rows
        first = int(marks.searchsorted(places[0]))
        if first <= step and step * rows == len(marks):
            before = marks[first - 1 :: step] if first else marks[step - 1 : -1 : step]
            after = marks[first::step]
            all_before = (before < places[rows - len(before) :]).all()
            if all_before and (after >= places[: len(after)]).all():
                return np.arange(first, first + step * rows, step)
    return marks.searchsorted(places)
