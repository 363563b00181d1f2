"""Cutting a file between mappers, without changing what they write.

Hadoop gives a mapper 128 MB at a time, so people write mappers that count on having all of a file:
they skip its header, take its names from there, or number its lines. daskmr cuts far smaller files.

So the mapper of a later piece first gets a *lead-in*: the file's first lines, and those just before
the cut. What it writes for the lead-in alone is then dropped from its output. That is right if what
a line gives depends on nothing else, which *trial* runs on a sample of the piece must show:

- the sample only adds to what the lead-in gave, so the mapper holds nothing back for its end;
- the sample adds the same a second time, so the lines in between make no difference.

A sample that adds nothing shows nothing. If the piece then proves to have output, further samples
are tried until one has some. Whenever a trial goes wrong, the job starts again with whole files.
"""

from __future__ import annotations

import math
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, NoReturn

from daskmr.core.context import NeedsWholeFiles
from daskmr.core.records import BATCH_BYTES
from daskmr.io.files.lines import LineReader, unix_lines
from daskmr.io.files.listing import Piece

#: The first sample is this share of its piece, within these sizes.
_SHARE, _LEAST_BYTES, _USUAL_BYTES = 1 / 256, 512, 8 * 1024
#: While samples or a file's first lines give nothing, they grow by this factor, up to this size.
_GROWTH, _MOST_BYTES = 16, 2**20


class Outcome(NamedTuple):
    """What a program has written and counted."""

    output: bytes
    counters: Counter[tuple[str, str]]

    def is_silent(self) -> bool:
        return not self.output and not any(self.counters.values())


class Stretch(NamedTuple):
    """The bytes from ``start`` to ``end`` of some input."""

    #: Gives the lines that begin between two places of the input.
    read: Callable[[int, int], bytes]
    start: int
    end: int

    @classmethod
    def of(cls, reader: LineReader, start: int, end: int | None) -> Stretch:
        """Return a stretch of the file that ``reader`` reads."""
        file, form = reader.piece.file, reader.form

        def read(start: int, end: int) -> bytes:
            chunks = LineReader(Piece(file, start, end), form, BATCH_BYTES)
            data = b"".join(chunk.data for chunk in chunks)
            data = data if start else data.removeprefix(BOM_UTF8)
            data = unix_lines(data) if form.encoding else data.replace(b"\r\n", b"\n")
            return data if data.endswith(b"\n") or not data else data + b"\n"

        return cls(read, start, end or file.size or 0)

    @classmethod
    def in_memory(cls, lines: bytes) -> Stretch:
        """Return the first lines of a partition. What came before them is out of reach."""

        def line_at(place: int) -> int:
            return place and lines.index(b"\n", place - 1) + 1

        return cls(lambda start, end: lines[line_at(start) : line_at(end)], 0, len(lines))


class Cut:
    """Where a piece starts. ``run`` gives the outcome of a trial, or None if the program fails."""

    def __init__(self, piece: Stretch, run: Callable[[bytes], Outcome | None], who: str) -> None:
        """Find the lead-in, and try the first sample."""
        self._piece, self._run, self._who = piece, run, who
        size = int(min(max(_SHARE * (piece.end - piece.start), _LEAST_BYTES), _USUAL_BYTES))
        self._samples = self._cut_into_samples(size)
        self.lead_in, self.expected = self._find_lead_in(size)
        if not piece.start and not self.expected.is_silent():
            self._refuse()  # Nothing tells whether these lines start a file, and so should keep it.
        self._is_proven = self._proves(next(self._samples, b""))

    def _outcome(self, lines: bytes) -> Outcome:
        # The fault may be the cut's or the program's own. The run on whole files will tell.
        if (outcome := self._run(lines)) is None:
            raise NeedsWholeFiles(f"{self._who} fails on a part of its input", is_news=False)
        return outcome

    def _find_lead_in(self, size: int) -> tuple[bytes, Outcome]:
        """Return the lead-in and its outcome. A silent mapper may be in a long preamble."""
        read, cut, _ = self._piece
        near, head = max(0, cut - size), min(size, cut)
        while True:
            lines = read(0, cut) if head >= near else read(0, head) + read(near, cut)
            outcome = self._outcome(lines)
            if not outcome.is_silent() or head >= min(near, _MOST_BYTES):
                return lines, outcome
            head = min(head * _GROWTH, _MOST_BYTES)

    def _cut_into_samples(self, size: int) -> Iterator[bytes]:
        read, start, end = self._piece
        while start < end:
            stop = min(start + size, end)
            lines = read(start, stop).split(b"\n")[:-1]
            # A mapper that takes every fourth line, say, must be out of step the second time.
            while lines:
                count = next(n for n in range(len(lines), 0, -1) if math.gcd(n, 210) == 1)
                yield b"\n".join([*lines[:count], b""])
                del lines[:count]
            start, size = stop, min(size * _GROWTH, _MOST_BYTES)

    def _proves(self, sample: bytes) -> bool:
        """Try ``sample``. Tell whether it had any output, from which something could be seen."""
        before, once = self.expected, self._outcome(self.lead_in + sample)
        if once == before:
            return False
        added = b"".join(self.own_part([once.output]))
        counters = once.counters.copy()
        counters.update(once.counters)
        counters.subtract(before.counters)
        if self._outcome(self.lead_in + 2 * sample) != (once.output + added, counters):
            self._refuse()
        return True

    def own_part(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Drop what the lead-in gave from the start of the program's output."""
        expected = memoryview(self.expected.output)
        for chunk in chunks:
            if (size := min(len(expected), len(chunk))) and chunk[:size] != expected[:size]:
                self._refuse()
            expected = expected[size:]
            if size < len(chunk):
                yield chunk[size:]
        if expected:
            self._refuse()

    def conclude(self, has_output: bool) -> None:
        """Once the piece has run, go on trying samples if it had output and none of them has."""
        if has_output and not (self._is_proven or any(map(self._proves, self._samples))):
            self._refuse()

    def _refuse(self) -> NoReturn:
        raise NeedsWholeFiles(f"what {self._who} writes for a line depends on more than that line")
