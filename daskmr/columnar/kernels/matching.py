"""Matching a regular expression at many places of a buffer at once.

This is the backtracking of Python's own matcher, but each element of the pattern is tried at all
places together. Where there is a choice, all attempts take the first option and go on to the end of
the pattern. Those that fail then try the next. So each gets the match that Python would find.

Most patterns need little backtracking. Where attempts become few, or the work passes a limit, those
that are left are *undecided*, and Python must match their rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from daskmr.columnar.columns.alphabets import alphabet
from daskmr.columnar.columns.buffer import Array, Buffer, rank
from daskmr.columnar.columns.text import Text
from daskmr.columnar.kernels.patterns import (
    ENDLESS,
    Anchor,
    Choice,
    Elements,
    Literal,
    Look,
    Loop,
    Mark,
    Repeat,
    inner_marks,
    openers,
    shortest,
)

FAILED, MATCHED, UNDECIDED = range(3)
#: Python is quicker at fewer attempts than this.
_FEW = 24
#: One step costs as much as this many more attempts would.
_STEP_COST = 500
#: The steps that an attempt may take on average, besides two for each element.
_SPARE_STEPS = 24
_MAX_DEPTH = 48
#: So many bytes are quicker to look up than to read from a mask of the whole buffer.
_SHORT_RUN = 4
_STENCIL_BYTES = 64
#: The size of a character, by the highest four bits of its first byte.
_CHAR_SIZES = np.array([1] * 12 + [2, 2, 3, 4])


class _Attempts(NamedTuple):
    """Attempts in progress: their numbers, where each is, its row's end, and the marks so far."""

    numbers: Array
    places: Array
    limits: Array
    marks: dict[int, Array]

    def take(self, rows: Array) -> _Attempts:
        marks = {number: places.take(rows) for number, places in self.marks.items()}
        return _Attempts(
            self.numbers.take(rows), self.places.take(rows), self.limits.take(rows), marks
        )

    def where(self, mask: Array) -> _Attempts:
        return self if mask.all() else self.take(np.flatnonzero(mask))


class Matcher:
    """Makes one attempt for each row of ``text``, at its place in ``places``.

    ``verdicts`` then says how each ended. ``marks[2 * n]`` and ``marks[2 * n + 1]`` bound its
    group ``n``, and are -1 if that took no part. Without a match, only ``marks[1]`` is sure to be.
    """

    def __init__(self, elements: Elements, groups: int, text: Text, places: Array) -> None:
        self._buffer = text.buffer
        self._starts = text.starts
        self._are_lines = text.is_lines
        self._work = (len(places) + _STEP_COST) * (2 * len(elements) + _SPARE_STEPS)
        self._optional = set(inner_marks(elements))
        self.verdicts = np.zeros(len(places), np.uint8)
        self.marks = np.full((2 * groups + 2, len(places)), -1)
        self.marks[0] = places
        self._match(elements, _Attempts(np.arange(len(places)), places, text.ends, {}), 0)

    def _match(self, elements: Elements, attempts: _Attempts, depth: int) -> None:
        """Record the attempts for which ``elements``, the rest of the pattern, match."""
        if elements and (len(attempts.numbers) < _FEW or self._work < 0 or depth > _MAX_DEPTH):
            self.verdicts[attempts.numbers] = UNDECIDED
            return None
        # Attempts that have failed are carried along until they are many.
        alive = np.ones(len(attempts.numbers), bool)
        position = 0
        while position < len(elements):
            element, rest = elements[position], elements[position + 1 :]
            if isinstance(element, Mark):
                attempts, position = self._marked(attempts, element.number, 0), position + 1
                continue
            if 2 * np.count_nonzero(alive) <= len(alive):
                return (
                    self._match(elements[position:], attempts.where(alive), depth)
                    if alive.any()
                    else None
                )
            self._work -= len(alive) + _STEP_COST
            places, limits = attempts.places, attempts.limits
            if any((stencil := _stencil(elements[position:], self._buffer)).leeway):
                alive &= stencil.fits(self._buffer, places) & (places + stencil.size <= limits)
                for number, offset in stencil.marks:
                    attempts = self._marked(attempts, number, offset)
                places, position = (
                    np.minimum(places + stencil.size, limits),
                    position + stencil.count - 1,
                )
            elif isinstance(element, Literal):
                alive &= self._has(word := element.text.encode(), attempts)
                places = np.minimum(places + len(word), limits)
            elif words := _words(element):
                sizes = sum(self._has(word, attempts) * len(word) for word in words)
                alive &= sizes > 0
                places = places + sizes
            elif isinstance(element, Anchor):
                alive &= self._is_at(element, attempts)
            elif isinstance(element, Look):
                self._look(element, attempts, alive)
            elif isinstance(element, Repeat):
                lows, places = self._run(element, attempts, alive)
                if not _is_forced(element, rest, self._buffer):
                    stops = self._stops(element, rest, attempts, lows, places, alive)
                    return self._try(((rest, some) for some in stops), depth)
            else:
                assert isinstance(element, Choice | Loop)
                options = (
                    element.options
                    if isinstance(element, Choice)
                    else ((*element.body, element), ())
                )
                return self._try(self._options(options, rest, attempts.where(alive)), depth)
            attempts, position = attempts._replace(places=places), position + 1
        if len(alive) == len(self.verdicts) and alive.all():
            chosen: Array | slice = slice(None)
        else:
            attempts = attempts.where(alive)
            chosen = attempts.numbers
        self.verdicts[chosen] = MATCHED
        for number, places in {**attempts.marks, 1: attempts.places}.items():
            self.marks[number][chosen] = places
        return None

    def _try(self, ways: Iterator[tuple[Elements, _Attempts]], depth: int) -> None:
        for elements, attempts in ways:
            if len(attempts.numbers):
                self._match(elements, attempts, depth + 1)

    def _marked(self, attempts: _Attempts, number: int, offset: int) -> _Attempts:
        """Set a mark. If every match sets it at this point, the attempts need not carry it."""
        places = attempts.places + offset if offset else attempts.places
        if number in self._optional:
            return attempts._replace(marks={**attempts.marks, number: places})
        is_all = len(places) == len(self.verdicts)
        self.marks[number][slice(None) if is_all else attempts.numbers] = places
        return attempts

    def _has(self, word: bytes, attempts: _Attempts) -> Array:
        has_room = attempts.places + len(word) <= attempts.limits
        return np.logical_and(self._buffer.has_at(attempts.places, word), has_room)

    def _have_failed(self, attempts: _Attempts) -> Array:
        return np.equal(self.verdicts.take(attempts.numbers), FAILED)

    def _options(
        self, options: tuple[Elements, ...], rest: Elements, attempts: _Attempts
    ) -> Iterator[tuple[Elements, _Attempts]]:
        for option in options:
            attempts = attempts.where(self._have_failed(attempts))
            yield option + rest, attempts

    def _is_at(self, anchor: Anchor, attempts: _Attempts) -> Any:
        places, limits = attempts.places, attempts.limits
        if anchor.name in "$Z":
            at_lf = (self._buffer.padded.take(places) == ord("\n")) & (anchor.name == "$")
            return np.less_equal(limits - places, at_lf)
        is_first: Array = places == self._starts.take(attempts.numbers)
        if anchor.word is None:
            return is_first
        words = self._buffer.mask(alphabet(anchor.word))
        after = words.take(places, mode="clip") & (places < limits)
        return np.not_equal(after, words.take(places - 1, mode="clip") > is_first)

    def _look(self, look: Look, attempts: _Attempts, alive: Array) -> None:
        """Match the body of ``look`` by itself, and update ``alive``."""
        rows, buffer = np.flatnonzero(alive), self._buffer
        numbers, places, limits = (array.take(rows) for array in attempts[:3])
        text, has_room = Text(buffer, self._starts.take(numbers), limits), np.ones(len(rows), bool)
        if look.is_behind:  # Python allows only a body of one length.
            before = Text(buffer, text.starts, places)
            has_room = before.lengths() >= (length := shortest(look.body))
            places = before.slice(slice(-length, None)).starts if length else places
        verdicts = Matcher(look.body, 0, text, places).verdicts * has_room
        self.verdicts[numbers[verdicts == UNDECIDED]] = UNDECIDED
        alive[rows] = verdicts == (MATCHED if look.is_wanted else FAILED)

    def _run(self, run: Repeat, attempts: _Attempts, alive: Array) -> tuple[Array, Array]:
        """Return the first and the last place where a run may end, and update ``alive``."""
        places, buffer = attempts.places, self._buffer
        lows, chars = places + run.least, alphabet(run.test)
        if run.least == run.most <= _SHORT_RUN and not chars.has_wide(buffer):
            for offset in range(run.least):
                alive &= chars.bytes.take(buffer.padded[offset:].take(places))
            alive &= lows <= attempts.limits
            return lows, np.minimum(lows, attempts.limits)
        if run.most == 1 and chars.has_wide(buffer):
            is_inside = buffer.mask(chars).take(places, mode="clip") & (places < attempts.limits)
            highs = places + _CHAR_SIZES.take(buffer.padded.take(places) >> 4) * is_inside
            alive &= highs >= lows
            return lows, highs
        if chars.only_outsider and chars.wide_verdict(buffer):
            is_absent = self._are_lines and chars.only_outsider == b"\n"
            rest = Text(buffer, places, attempts.limits)
            highs = rest.ends if is_absent else rest.find(chars.only_outsider)
        else:
            highs = buffer.run_ends(chars, places, attempts.limits)
        if run.most < ENDLESS:
            highs = np.minimum(highs, places + run.most)
        if (run.least > 1 or run.most < ENDLESS) and chars.has_wide(buffer):
            # The bounds count bytes, so they are wrong if they cover a longer character.
            counted = highs if run.most < ENDLESS else np.minimum(lows, highs)
            is_wide = alive & Text(buffer, places, counted).holds(buffer.wide[0])
            self.verdicts[attempts.numbers[is_wide]] = UNDECIDED
            alive &= ~is_wide
        alive &= highs >= lows
        return lows, highs

    def _stops(
        self,
        run: Repeat,
        rest: Elements,
        attempts: _Attempts,
        lows: Array,
        highs: Array,
        alive: Array,
    ) -> Iterator[_Attempts]:
        """Yield the attempts with the run ended at each place in turn, while they keep failing."""
        is_greedy = run.manner == "greedy"
        following = next((one for one in rest if not isinstance(one, Mark)), None)
        if is_greedy and not isinstance(following, Literal):
            # The longest run usually matches, and then there is no need to find the other places.
            yield attempts._replace(places=highs).where(alive)
            alive, highs = alive & self._have_failed(attempts) & (highs > lows), highs - 1
        if not alive.any():
            return
        if isinstance(following, Literal):
            # A lazy run mostly ends at the first such place, so a few false ones cost little.
            find = self._buffer.places if is_greedy else self._buffer.likely_places
            stops = find(following.text.encode())
        else:
            stops = _places_before(rest, self._buffer, attempts.limits)
            self._work -= self._buffer.size // 8
        if not len(stops):
            return
        indices = rank(stops, highs + 1) - 1 if is_greedy else rank(stops, lows)
        while True:
            places = stops.take(indices, mode="clip")
            alive &= (places >= lows) & (places <= highs) & (indices >= 0) & (indices < len(stops))
            if not alive.all():
                rows = np.flatnonzero(alive)
                indices, places, lows, highs = (
                    one.take(rows) for one in (indices, places, lows, highs)
                )
                attempts = attempts.take(rows)
            if not len(places):
                return
            self._work -= 2 * (len(places) + _STEP_COST)
            yield attempts._replace(places=places)
            alive, indices = self._have_failed(attempts), indices + (-1 if is_greedy else 1)


class _Stencil(NamedTuple):
    r"""Some elements of a fixed size, such as ``(\d\d):\d\d``, to test a word at a time."""

    count: int  # type: ignore[assignment]
    #: The bytes that are wanted, with 0 for any digit, and by how much each may differ from that.
    wanted: bytes
    leeway: bytes
    #: The number and the offset of each mark.
    marks: tuple[tuple[int, int], ...]

    @property
    def size(self) -> int:
        return len(self.wanted)

    def fits(self, buffer: Buffer, places: Array) -> Array:
        """Say which of ``places`` are followed by such bytes."""
        width = (self.size + 7) // 8
        words, faults = buffer.words(places, width), np.zeros(len(places), np.uint64)
        # A byte that differs by too much overflows into its highest bit, or has that already.
        rows = self.wanted, bytes(0x7F - one for one in self.leeway), b"\x80" * self.size
        columns = zip(*(np.frombuffer(row.ljust(8 * width, b"\0"), "<u8") for row in rows))
        for number, (wanted, slack, highest) in enumerate(columns):
            differences = words[number::width] ^ wanted
            faults |= (differences + slack | differences) & highest
        return np.equal(faults, 0)


def _stencil(elements: Elements, buffer: Buffer) -> _Stencil:
    """Return the stencil of as many of the first ``elements`` as can have one."""
    stencil = _Stencil(0, b"", b"", ())
    for element in elements:
        count, wanted, leeway, marks = stencil
        if isinstance(element, Mark):
            marks += ((element.number, len(wanted)),)
        elif isinstance(element, Literal):
            wanted += element.text.encode()
            leeway = leeway.ljust(len(wanted), b"\0")
        elif isinstance(element, Repeat) and 0 < element.least == element.most <= _STENCIL_BYTES:
            chars = alphabet(element.test)
            if not chars.are_digits or chars.has_wide(buffer):
                break
            wanted, leeway = wanted + b"0" * element.least, leeway + b"\x09" * element.least
        else:
            break
        if len(wanted) > _STENCIL_BYTES:
            break
        stencil = _Stencil(count + 1, wanted, leeway, marks)
    return stencil


def _words(element: object) -> list[bytes]:
    """Return the options of a choice among literals, if no two can match at one place."""
    options = element.options if isinstance(element, Choice) else ()
    if not all(len(one) == 1 and isinstance(one[0], Literal) for one in options):
        return []
    words = sorted(one[0].text.encode() for one in options)  # type: ignore[union-attr]
    return [] if any(map(bytes.startswith, words[1:], words)) else words


def _is_forced(run: Repeat, rest: Elements, buffer: Buffer) -> bool:
    """Tell whether a run has only one length that is worth trying, which is its longest."""
    if run.least == run.most or run.manner == "possessive":
        return True
    following, may_end = openers(rest)
    if may_end and run.manner == "lazy":
        return False
    return all(_is_never_inside(one, run, buffer) for one in following)


def _is_never_inside(element: object, run: Repeat, buffer: Buffer) -> bool:
    """Tell whether ``element`` is sure to fail at any place where ``run`` could go on."""
    if isinstance(element, Literal):
        return not run.test(element.text[0])
    if isinstance(element, Repeat):
        return not alphabet(run.test).compared(alphabet(element.test), buffer).any()
    if not isinstance(element, Anchor):
        return False
    if element.word:
        return run.least > 0 and is_in_words(run, element, buffer)
    return element.name == "Z" or (element.name == "$" and not run.test("\n"))


def is_in_words(run: Repeat, edge: Anchor, buffer: Buffer) -> bool:
    """Tell whether ``edge`` is that of a word, and so cannot lie inside ``run``."""
    return bool(edge.word and alphabet(run.test).compared(alphabet(edge.word), buffer).all())


def _places_before(elements: Elements, buffer: Buffer, limits: Array) -> Array:
    """Return at least the places where ``elements`` can match, in rows that end at ``limits``."""
    firsts, may_be_empty = openers(elements)
    inside = [one for one in firsts if one not in (Anchor("$"), Anchor("Z"))]
    if may_be_empty or any(isinstance(one, Anchor | Look) for one in inside):
        return np.flatnonzero(np.append(first_bytes(elements, buffer), True))
    mask = np.zeros(buffer.size + 1, bool)
    for first in inside:
        if isinstance(first, Literal):
            mask[buffer.places(first.text.encode())] = True
        elif isinstance(first, Repeat):
            mask[:-1] |= first_bytes((first._replace(least=1),), buffer)
    if len(inside) < len(firsts):
        mask[limits - (buffer.padded.take(limits - 1) == ord("\n"))] = mask[limits] = True
    return np.flatnonzero(mask)


def first_bytes(elements: Elements, buffer: Buffer) -> Array:
    """Return a mask that has at least the places of ``buffer`` where ``elements`` can match."""
    firsts, may_be_empty = openers(elements, Mark | Anchor | Look)
    if may_be_empty:
        mask = np.ones(buffer.size, bool)
    else:
        leads = {one.text.encode()[0] for one in firsts if isinstance(one, Literal)}
        tests = {one.test for one in firsts if isinstance(one, Repeat)}
        masks = (buffer.mask(alphabet(test)) for test in tests)
        mask = reduce(np.logical_or, chain(masks, (buffer.bytes == lead for lead in leads)))
    return mask if buffer.ascii else mask & (buffer.bytes & 0xC0 != 0x80)
