"""Classes of characters, and which bytes of a text belong to them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import lru_cache, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from daskmr.columnar.columns.buffer import Array, Buffer


class Alphabet:
    """The characters that pass a test. Python is asked once about each character that occurs."""

    def __init__(self, test: Callable[[str], object], are_wide_inside: bool | None = None) -> None:
        self._test = test
        #: The answer for every character beyond ASCII, if that is known to be one.
        self._are_wide_inside = are_wide_inside
        #: Whether it is known that all members are ASCII.
        self.is_ascii = are_wide_inside is False
        members = np.array([code < 128 and bool(test(chr(code))) for code in range(256)])
        #: Which bytes are members that are ASCII.
        self.bytes = members
        inside, outside = _ranges(members[:128]), _ranges(~members[:128])
        #: Whether the ASCII members are just the digits.
        self.are_digits = inside == [[ord("0"), ord("9") + 1]]
        #: The ASCII character that does not belong, if there is only one.
        self.only_outsider = bytes(outside[0][:1]) if members.sum() == 127 else b""
        #: Whether ``_ranges`` has the ASCII characters that do not belong, as those are simpler.
        self._is_inverted = 0 < len(outside) < len(inside)
        self._ranges = outside if self._is_inverted else inside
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

    def has_wide(self, buffer: Buffer) -> bool:
        """Tell whether any character of ``buffer`` that is beyond ASCII belongs."""
        return not (buffer.ascii or self.is_ascii) and bool(self.has(buffer.wide_codes).any())

    def compared(self, other: Alphabet, buffer: Buffer) -> Array:
        """Say of each member that ``buffer`` may have whether it belongs to ``other`` too."""
        codes = buffer.wide_codes
        return np.append(other.bytes[self.bytes], other.has(codes[self.has(codes)]))

    def among(self, data: Array, are_wide_inside: bool) -> Array:
        """Say which bytes of ``data`` belong, given one answer for all those beyond ASCII."""
        if not 0 < len(self._ranges) <= 6:
            table = self.bytes[:128].tobytes() + bytes([are_wide_inside]) * 128
            return np.frombuffer(bytearray(data.data).translate(table), bool)
        # A few vectorised comparisons beat a look-up for each byte.
        mask: Array = reduce(operator.ior, (_within(data, *one) for one in self._ranges))
        if are_wide_inside != self._is_inverted and data.max(initial=0) > 127:
            mask |= data > 127
        return np.logical_not(mask, out=mask) if self._is_inverted else mask

    def wide_verdict(self, buffer: Buffer) -> bool | None:
        """Tell whether the characters of ``buffer`` beyond ASCII belong, unless only some do."""
        if self._are_wide_inside is not None:
            return self._are_wide_inside
        if buffer.ascii:
            return self._is_inverted
        inside = self.has(buffer.wide_codes)
        return True if inside.all() else None if inside.any() else False

    def mask(self, buffer: Buffer) -> Array:
        """Say of each byte whether it is part of a character that belongs."""
        if (verdict := self.wide_verdict(buffer)) is not None:
            return self.among(buffer.bytes, verdict)
        mask, (places, codes) = self.among(buffer.bytes, self._is_inverted), buffer.wide
        mask[places] = self.has(codes).repeat(2 + (codes > 0x7FF) + (codes > 0xFFFF))
        return mask


def _ranges(members: Array) -> Any:
    """Return the start and the end of each run of members."""
    return np.flatnonzero(np.diff(members, prepend=False, append=False)).reshape(-1, 2).tolist()


def _within(data: Array, low: int, high: int) -> Any:
    if high == low + 1:
        return data == low
    if not low:
        return data < high
    shifted = data - np.uint8(low)
    return np.less(shifted, high - low, out=shifted.view(bool))


@lru_cache(maxsize=64)
def alphabet(chars: Callable[[str], object] | str) -> Alphabet:
    """Return the shared ``Alphabet`` of a test, or of the characters in a string."""
    if isinstance(chars, str):
        return Alphabet(chars.__contains__, False if chars.isascii() else None)
    return Alphabet(chars)


@lru_cache(maxsize=128)
def all_but(char: str) -> Alphabet:
    """Return the shared ``Alphabet`` of everything but one character, which is ASCII."""
    return Alphabet(char.__ne__, are_wide_inside=True)
