"""A block of UTF-8 text, and the scans of it that all the strings inside it share."""

from __future__ import annotations

import operator
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskmr.columnar import Unsupported
from daskmr.columnar.columns.alphabets import Alphabet

Array = NDArray[Any]

#: Spare bytes after the text, so that a fixed-width read may start anywhere in it.
PADDING = 256
#: This many bits of a packed mask can be read as one word, wherever in a byte they start.
REACH = 56
#: Most runs of one class of characters are shorter than this.
_SHORT_RUN = 16
#: Comparing a needle at this share of a text's places takes as long as a scan for one more byte.
_FEW_PLACES = 1 / 64
#: A byte is rare if it makes up no more than this share of a sample.
_RARE, _SAMPLE_BYTES = 1 / 24, 4096
#: ``LOW_BYTES[n]`` keeps the first ``n`` bytes of a little-endian word.
LOW_BYTES = np.array([(1 << 8 * n) - 1 for n in range(9)], np.uint64)


class Buffer:
    """Valid UTF-8. Each scan is made when it is first needed, and once."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.size = len(data)
        self.bytes = np.frombuffer(data, np.uint8)
        self.ascii = data.isascii()
        #: A part of the text that has all its characters beyond ASCII.
        self._excerpt = data
        self._masks: dict[Alphabet, Array] = {}
        self._bits: dict[Alphabet, Array] = {}
        #: How many bytes have been tested for each alphabet, where the whole text has not been.
        self._tested: dict[Alphabet, int] = {}
        self._edges: dict[tuple[Alphabet, bool], tuple[Array, Array]] = {}
        self._places: dict[bytes, Array] = {}
        #: The text as ``lower`` and the like have changed it.
        self.cases: dict[str, Buffer] = {}

    @cached_property
    def text(self) -> str:
        """The decoded text."""
        return self.data.decode()

    def checked(self) -> Buffer:
        """Return this buffer of bytes from outside, or raise ``Unsupported`` if it is not UTF-8."""
        data, sample = self.data, self.bytes[: 4 * _SAMPLE_BYTES]
        if self.ascii:
            return self
        # Python decodes ASCII several times as slowly once it has met a character beyond Latin-1.
        # If wide ones are rare, it gets only the 64-bit words that are not ASCII. Each comes with
        # the word after it, so that a character that is cut short is still seen to be.
        if np.count_nonzero(sample > 127) < _RARE * len(sample):
            words = np.frombuffer(data, np.uint64, self.size // 8)
            are_kept = words & np.uint64(0x8080808080808080) != 0
            are_kept[1:] |= are_kept[:-1]
            data = words.take(np.flatnonzero(are_kept)).tobytes() + data[8 * len(words) :]
            self._excerpt = data
        try:
            data.decode()
        except UnicodeDecodeError:
            raise Unsupported("text that is not UTF-8") from None
        return self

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
    def wide_codes(self) -> Array:
        """The distinct code points beyond ASCII."""
        if self.ascii:
            return np.arange(0)
        excerpt = self if self._excerpt is self.data else Buffer(self._excerpt)
        return np.flatnonzero(np.bincount(excerpt.wide[1]) > 0)

    @cached_property
    def _continuations(self) -> Array:
        """The places of the bytes that are not the first of their character."""
        return np.flatnonzero(self.bytes.view(np.int8) < -64)

    @cached_property
    def _continuation_bits(self) -> Array:
        return _packed(self.bytes.view(np.int8) < -64)

    def continuations_in(self, starts: Array, sizes: Array) -> Array:
        """Count the bytes that begin no character, in spans of at most ``REACH`` bytes."""
        words = self._continuation_bits[starts >> 3]
        words >>= starts & 7
        words &= (1 << sizes) - 1
        return bit_counts(words)

    @cached_property
    def _numbering(self) -> tuple[Array, Array]:
        """The place of each character and of the end, and its inverse."""
        places = np.flatnonzero(self.padded[: self.size + 1].view(np.int8) >= -64)
        numbers = np.empty(self.size + 1, np.int32 if self.size < 2**31 else np.intp)
        numbers[places] = np.arange(len(places), dtype=numbers.dtype)
        return places, numbers

    def _is_worth_numbering(self, rows: int) -> bool:
        """Tell whether a table of all characters costs less than a search for each row."""
        return self.size < 32 * rows and self.size < 64 * len(self._continuations)

    def char_numbers(self, places: Array) -> Array:
        """Count the characters before each of ``places``."""
        if self._is_worth_numbering(len(places)):
            return self._numbering[1].take(places).astype(np.int64)
        return np.subtract(places, rank(self._continuations, places))

    def char_places(self, numbers: Array) -> Array:
        """Undo ``char_numbers``."""
        if self._is_worth_numbering(len(numbers)):
            return self._numbering[0].take(numbers)
        begun = self._continuations - np.arange(len(self._continuations))
        return np.add(numbers, rank(begun, numbers + 1))

    def words(self, places: Array, width: int = 1) -> Array:
        """Read ``width`` 64-bit words at each place, whatever lies there."""
        return self.windows(places, 8 * width).view("<u8")

    def windows(self, places: Array, width: int) -> Array:
        """Read ``width`` bytes at each place, and return them end to end."""
        return windows_of(self.padded, width)[places].view(np.uint8)

    def gathered(self, starts: Array, sizes: Array, places: Array, size: int) -> Array:
        """Return ``size`` bytes with each span at its place. The places ascend, with any gaps."""
        width = int(sizes.max(initial=0))
        target = np.empty(size + width, np.uint8)
        if 0 < width <= PADDING and width * len(sizes) <= 16 * size:
            # All are copied at the width of the longest, and each overwrites the last one's excess.
            windows_of(target, width)[places] = windows_of(self.padded, width)[starts]
        else:
            self.copy(starts, sizes, target, places)
        return target[:size]

    def copy(self, starts: Array, sizes: Array, target: Array, places: Array) -> None:
        """Copy each span to its place in ``target``, and touch nothing else there.

        NumPy copies items of one width quickly. A span of at least ``width`` bytes and under twice
        that is covered by two such items, one at each end. So each power of two has a round.
        """
        levels = np.frexp(sizes)[1]
        for level in np.flatnonzero(np.bincount(levels)[1:]).tolist():
            rows, width = np.flatnonzero(levels == level + 1), 1 << level
            source, windows = windows_of(self.bytes, width), windows_of(target, width)
            at, to, rest = starts.take(rows), places.take(rows), sizes.take(rows) - width
            windows[to] = source[at]
            if rest.any():
                windows[to + rest] = source[at + rest]

    def mask(self, chars: Alphabet) -> Array:
        """Return ``chars.mask(self)``."""
        if chars not in self._masks:
            self._masks[chars] = chars.mask(self)
        return self._masks[chars]

    def bits(self, chars: Alphabet, places: Array, reach: int) -> tuple[Array, int]:
        """Say which bytes from each place on are of ``chars``, as the low bits of a word.

        Also return how many bits that is: ``reach`` or more, up to ``REACH``. Only those bytes are
        tested, until it would have been as quick to test the whole text.
        """
        if chars not in self._bits:
            width = 16 if reach <= 16 else 32 if reach <= 32 else 64
            self._tested[chars] = self._tested.get(chars, 0) + width * len(places)
            is_sparse = self._tested[chars] < self.size and chars not in self._masks
            if is_sparse and (verdict := chars.wide_verdict(self)) is not None:
                mask = chars.among(self.windows(places, width), verdict)
                words = np.packbits(mask, bitorder="little").view(f"<u{width // 8}")
                words = words.astype(np.int64)
                return (words, width) if width < REACH else (words & (1 << REACH) - 1, REACH)
            self._bits[chars] = _packed(self.mask(chars))
        words = self._bits[chars][places >> 3]
        words >>= places & 7
        words &= (1 << REACH) - 1
        return words, REACH

    def run_ends(
        self, chars: Alphabet, places: Array, limits: Array | None = None, reach: int = _SHORT_RUN
    ) -> Array:
        """Return the first place, from each of ``places`` to its limit, that has none of ``chars``.

        ``reach`` is a guess at the length of the runs.
        """
        limits = np.full(len(places), self.size) if limits is None else limits
        ends: Array = places
        rows: Any = None
        for _ in range(5):
            words, reach = self.bits(chars, places, reach)
            counts = low_ones(words)
            places = places + counts
            np.minimum(places, limits, out=places)
            longer = np.flatnonzero((counts == reach) & (places < limits))
            if rows is None:
                ends, rows = places, longer
            else:
                ends[rows], rows = places, rows.take(longer)
            if not len(rows):
                return ends
            places, limits, reach = places.take(longer), limits.take(longer), REACH
        # Each of these places follows a member, so it is within a run or at the end of one.
        stops = self.edges(chars, inside=True)[1]
        ends[rows] = np.minimum(stops.take(stops.searchsorted(places)), limits)
        return ends

    def edges(self, chars: Alphabet, inside: bool) -> tuple[Array, Array]:
        """Return the starts and the ends of the longest runs of ``chars``, or of the others."""
        if (chars, inside) not in self._edges:
            mask = self.mask(chars)
            changes = np.zeros(len(mask) + 1, bool)
            np.not_equal(mask[1:], mask[:-1], out=changes[1:-1])
            changes[:: len(mask) or 1] = len(mask) and mask[[0, -1]] == inside
            edges = np.flatnonzero(changes)
            self._edges[chars, inside] = edges[::2].copy(), edges[1::2].copy()
        return self._edges[chars, inside]

    def has_at(self, places: Array, needle: bytes) -> Array:
        """Say which of ``places`` are followed by ``needle``, in the text or in the padding."""
        if len(needle) == 1:
            return np.equal(self.padded.take(places), needle[0])
        head, rest = needle[:64], needle[64:]
        width = (len(head) + 7) // 8 or 1
        words = self.words(places, width)
        found = (begin_with(words[n::width], head[8 * n : 8 * n + 8]) for n in range(width))
        are_there: Array = reduce(operator.iand, found)
        for offset in range(0, len(rest), 64):
            further = np.minimum(places + 64 + offset, self.size)
            are_there &= self.has_at(further, rest[offset : offset + 64])
        return are_there

    def has_found(self, needle: bytes) -> bool:
        """Tell whether the ``places`` of ``needle`` are known already."""
        return needle in self._places

    def places(self, needle: bytes) -> Array:
        """Return every place where ``needle`` starts, overlapping or not."""
        if needle not in self._places:
            room = max(self.size - len(needle) + 1, 0)
            # Its rarest bytes leave few places, and only those are compared with the rest.
            offset, *others = self._by_rarity(needle)
            found = self.bytes[offset : offset + room] == needle[offset]
            share = self._shares[needle[offset]] if others else 0
            # A scan for the last byte spares the comparison altogether.
            while others and share > _FEW_PLACES / (1 if others[1:] else 4):
                offset = others.pop(0)
                found &= self.bytes[offset : offset + room] == needle[offset]
                share *= self._shares[needle[offset]] ** 0.5  # The bytes of a word go together.
            places = np.flatnonzero(found)
            self._places[needle] = places[self.has_at(places, needle)] if others else places
        return self._places[needle]

    def likely_places(self, needle: bytes) -> Array:
        """Return the ``places`` of ``needle``, and perhaps others, if a shared scan gives those."""
        offset = self._by_rarity(needle)[0]
        if self._shares[needle[offset]] > _RARE or not needle.isascii():
            return self.places(needle)
        places = self.places(needle[offset : offset + 1])
        return places[places.searchsorted(offset) :] - offset

    def _by_rarity(self, needle: bytes) -> list[int]:
        """Return the offsets of the bytes of ``needle``, from the rarest here to the commonest."""
        if len(needle) == 1:
            return [0]
        return sorted(range(len(needle)), key=lambda offset: self._shares[needle[offset]])

    @cached_property
    def _shares(self) -> list[float]:
        """About what share of the text each byte makes up."""
        sample = self.bytes[self.size // 2 :][:_SAMPLE_BYTES]
        return (np.bincount(sample, minlength=256) / max(len(sample), 1)).tolist()  # type: ignore[no-any-return]


def _packed(mask: Array) -> Array:
    """Return a view whose word ``n`` has the bits of ``mask`` from ``8 * n`` on."""
    bits = np.packbits(mask, bitorder="little").tobytes() + bytes(8)
    return np.ndarray(len(bits) - 7, "<i8", bits, strides=(1,))


def begin_with(words: Array, head: bytes) -> Array:
    """Say which 64-bit words begin with ``head``, which has at most eight bytes."""
    wanted = np.uint64(int.from_bytes(head, "little"))
    return np.equal(words & LOW_BYTES[len(head)] if len(head) < 8 else words, wanted)


def low_ones(words: Array) -> Array:
    """Count the set bits below each word's lowest clear one."""
    flipped = words + 1
    flipped ^= words
    return bit_counts(flipped) - np.uint8(1)


def bit_counts(words: Array) -> Array:
    """Count the set bits of each word, which is not negative. Each count is one byte."""
    if hasattr(np, "bitwise_count"):  # NumPy 2
        return np.bitwise_count(words)
    # Neighbouring counts are added, and then the multiplication adds up the bytes.
    words = words - (words >> 1 & 0x5555555555555555)
    words = (words & 0x3333333333333333) + (words >> 2 & 0x3333333333333333)
    words = (words + (words >> 4) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101
    counts: Array = (words >> 56).astype(np.uint8)
    return counts


def windows_of(data: Array, width: int) -> Array:
    """Return a view of ``data`` that has an item of ``width`` bytes at every place."""
    return np.ndarray(len(data) - width + 1, f"V{width}", data, strides=(1,))


def unquoted(marks: Array, quotes: Array) -> Array:
    """Return the places of the ``marks`` that follow an even number of ``quotes``. Both are masks.

    The quotes are packed into words. Six shifts make each bit the parity of the bits up to it in
    its word, and the last bits then say which words must be inverted.
    """
    packed = np.packbits(quotes, bitorder="little").tobytes()
    words = np.frombuffer(bytearray(packed + bytes(-len(packed) % 8)), "<i8")
    for shift in 1, 2, 4, 8, 16, 32:
        words ^= words << shift
    words[1:] ^= np.bitwise_xor.accumulate(words[:-1] >> 63)
    inside = np.unpackbits(words.view(np.uint8), count=len(marks), bitorder="little").view(bool)
    return np.flatnonzero(marks > inside)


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
    if rows > 4 * len(marks) + 64 and (places[1:] >= places[:-1]).all():
        # It is quicker to look for a few marks among many places.
        counts = np.diff(places.searchsorted(marks, side="right"), prepend=0, append=rows)
        return np.arange(len(counts)).repeat(counts)
    return marks.searchsorted(places)
