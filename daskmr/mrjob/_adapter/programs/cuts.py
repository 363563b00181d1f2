"""Cutting a file between mappers, without changing what they write.

Hadoop gives a mapper 128 MB at a time, so people write mappers that count on having all of a file:
they skip its header, take its names from there, or number its lines. daskmr cuts far smaller files.

So the mapper of a later piece first gets a *lead-in*: the file's first lines, and those just before
the cut. What it writes for the lead-in alone is then dropped from its output. That is right if the
lines in between make no difference, which a sample of the lines after the cut must show:

- in a *trial* run after the lead-in, the sample only adds output, so nothing waits for the end;
- given twice, it adds the same again, so the mapper neither counts lines nor remembers them;
- the mapper of the piece before, which has seen the lines in between, gets it last, as a
  *lead-out*. It must write the same for it, and that is dropped too.

A sample that adds nothing shows nothing. If the piece then proves to have output, further samples
are tried until one has some. Whenever a check fails, the job starts again with whole files.
"""

from __future__ import annotations

import math
from codecs import BOM_UTF8
from collections import Counter, deque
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
    def of(cls, reader: LineReader, start: int, end: int) -> Stretch:
        """Return a stretch of the file that ``reader`` reads."""
        file, form = reader.piece.file, reader.form

        def read(start: int, end: int) -> bytes:
            chunks = LineReader(Piece(file, start, end), form, BATCH_BYTES)
            data = b"".join(chunk.data for chunk in chunks)
            data = data if start else data.removeprefix(BOM_UTF8)
            data = unix_lines(data) if form.encoding else data.replace(b"\r\n", b"\n")
            return data if data.endswith(b"\n") or not data else data + b"\n"

        return cls(read, start, min(end, file.size or 0))

    @classmethod
    def in_memory(cls, lines: bytes) -> Stretch:
        """Return the first lines of a partition. What came before them is out of reach."""

        def line_at(place: int) -> int:
            return place and lines.index(b"\n", place - 1) + 1

        return cls(lambda start, end: lines[line_at(start) : line_at(end)], 0, len(lines))


class Cut:
    """Where a piece starts. ``run`` gives the outcome of a trial, or None if the program fails."""

    def __init__(self, piece: Stretch, run: Callable[[bytes], Outcome | None], who: str) -> None:
        """Find the lead-in, and what the first sample adds to it."""
        self._piece, self._run, self._who = piece, run, who
        size = int(min(max(_SHARE * (piece.end - piece.start), _LEAST_BYTES), _USUAL_BYTES))
        self._samples = self._cut_into_samples(size)
        #: The lead-in has the lines that begin in the file's first ``head`` bytes.
        self.head, self.lead_in, self.of_lead_in = self._find_lead_in(size)
        if not piece.start and not self.of_lead_in.is_silent():
            self._refuse()  # Nothing tells whether these lines start a file, and so should keep it.
        self._sample = next(self._samples, b"")
        self.of_lead_out = self._added_by(self._sample)
        #: What the mapper of the piece before gets last. One that gives nothing could not be found.
        self.lead_out = b"" if self.of_lead_out.is_silent() else self._sample

    def _outcome(self, lines: bytes) -> Outcome:
        # The fault may be the cut's or the program's own. The run on whole files will tell.
        if (outcome := self._run(lines)) is None:
            raise NeedsWholeFiles(f"{self._who} fails on a part of its input", is_news=False)
        return outcome

    def _find_lead_in(self, size: int) -> tuple[int, bytes, Outcome]:
        """Take more of the file's start while the mapper is silent, as it is in a preamble."""
        read, cut, _ = self._piece
        near, head = max(0, cut - size), min(size, cut)
        while True:
            lines = read(0, cut) if head >= near else read(0, head) + read(near, cut)
            outcome = self._outcome(lines)
            if not outcome.is_silent() or head >= min(near, _MOST_BYTES):
                return head, lines, outcome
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

    def _added_by(self, lines: bytes) -> Outcome:
        output, counters = self._outcome(self.lead_in + lines)
        counters.subtract(self.of_lead_in.counters)
        return Outcome(b"".join(self.without_lead_in([output])), counters)

    def _try_twice(self, sample: bytes, once: Outcome) -> None:
        counters = Counter({name: 2 * amount for name, amount in once.counters.items()})
        if self._added_by(2 * sample) != (2 * once.output, counters):
            self._refuse()

    def check_before(self) -> None:
        """Before the piece runs, finish the trials of the first sample."""
        if self.lead_out:
            self._try_twice(self._sample, self.of_lead_out)

    def check_after(self) -> None:
        """If the piece has had output, and its first sample none, try one that has some."""
        if self.lead_out:
            return
        for sample in self._samples:
            if not (once := self._added_by(sample)).is_silent():
                self._try_twice(sample, once)
                return
        self._refuse()

    def without_lead_in(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Drop what the lead-in gave from the start of the program's output."""
        expected = memoryview(self.of_lead_in.output)
        for chunk in chunks:
            if (size := min(len(expected), len(chunk))) and chunk[:size] != expected[:size]:
                self._refuse()
            expected = expected[size:]
            if size < len(chunk):
                yield chunk[size:]
        if expected:
            self._refuse()

    def without_lead_out(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Drop what the lead-out gave from the end of the output of the piece before."""
        expected, held = self.of_lead_out.output, deque[bytes]()
        for chunk in chunks:
            held.append(chunk)
            while held and sum(map(len, held)) - len(held[0]) >= len(expected):
                yield held.popleft()
        last = b"".join(held)
        if not (b"\n" + last).endswith(b"\n" + expected):
            self._refuse()
        yield from filter(None, [last.removesuffix(expected)])

    def _refuse(self) -> NoReturn:
        raise NeedsWholeFiles(f"what {self._who} writes for a line depends on more than that line")
