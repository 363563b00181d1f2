"""How CSV text divides into records and cells.

A quoted cell can hold line breaks, so a task must know whether its first line starts inside quotes.
That depends on the runs of quote marks before it:

- A run of even length changes nothing.
- An odd run at the start of a cell opens quotes if they were closed, and closes them if not.
- An odd run anywhere else leaves them closed, whatever came before. Either it closes them, or it
  is plain text, as in ``5" disk``.

So the answer is found by looking back only as far as the last run of the third kind.
"""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING, NamedTuple

from daskmr.core.classes import lazy_dataclass

if TYPE_CHECKING:
    from _csv import Reader

_SPACE = ord(" ")
_LINE_END = re.compile(rb"\r\n?|\n|\Z")
_FIRST_LOOK_BYTES = 2**16
_LONGEST_LOOK_BYTES = 2**22
_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?\s*")


@lazy_dataclass(frozen=True)
class Dialect:
    """How cells are written. ``spaced`` means that spaces after a delimiter do not count."""

    delimiter: str = ","
    spaced: bool = False
    quoting: bool = True

    @property
    def filler(self) -> bytes:
        """The bytes that blank rows are made of."""
        return b"\r\n " + self.delimiter.encode()

    def marked(self, row: bytes) -> bytes:
        """Quote the first bare cell of a record that is blank or like the header, if it has one."""
        mark = re.escape(self.delimiter.encode())
        first_bare = b'^((?:(?:"[^"]*")+%b)*)([^"%b]*)(?![^%b])' % (mark, mark, mark)
        return re.sub(first_bare, rb'\1"\2"', row)

    def empty_record(self, width: int) -> bytes:
        """Return a record of empty cells, which differs from a spreadsheet's blank row."""
        return self.marked(self.delimiter.encode() * (width - 1))

    def inside_after(self, lines: bytes, inside: bool = False) -> bool:
        """Tell whether quotes are open after ``lines``, given whether they were before."""
        end = lines.rfind(b'"') + 1
        # The last line that has a quote usually settles it.
        for start in dict.fromkeys((lines.rfind(b"\n", 0, end) + 1, 0)):
            flipped, settled = self._look_back(self._odd_quotes(lines[start:end]))
            if settled:
                break
        return flipped if settled else flipped != inside

    def _odd_quotes(self, lines: bytes) -> bytes:
        """Leave one quote mark of each odd run in ``lines``, or return nothing if there is none."""
        if self.quoting and b'"' in lines and b'"' in (odd := lines.replace(b'""', b"")):
            return odd
        return b""

    def _look_back(self, odd: bytes) -> tuple[bool, bool]:
        """Count quote marks backwards, up to one that surely leaves quotes closed.

        Return whether the count is odd, and whether such a mark was found.
        """
        cell_starts = b"\r\n" + self.delimiter.encode()
        flipped, position = False, len(odd)
        while (position := odd.rfind(b'"', 0, position)) >= 0:
            while self.spaced and position and odd[position - 1] == _SPACE:
                position -= 1
            if position and odd[position - 1] not in cell_starts:
                return flipped, True
            flipped = not flipped
        return flipped, False

    def inside_at(self, stream: IO[bytes], first: int, position: int, max_record: int) -> bool:
        """Tell whether quotes are open at ``position``, where a line of ``stream`` starts.

        The first record starts at ``first``. Quotes that stay open for over ``max_record`` bytes
        fail the job in the task where they open, so there is no need to look back across more.
        """
        inside, quiet, step, partial = False, 0, _FIRST_LOOK_BYTES, b""
        while self.quoting and position > first and quiet <= max_record:
            start = stream.seek(max(first, position - step))
            lines = stream.read(position - start) + partial
            if start > first:  # The first line may have begun earlier: keep it for the next look.
                cut = lines.find(b"\n") + 1
                partial, lines = lines[:cut], lines[cut:]
            odd = self._odd_quotes(lines)
            flipped, settled = self._look_back(odd)
            inside ^= flipped
            if settled:
                break
            quiet = 0 if odd else quiet + len(lines)
            position, step = start, min(2 * step, _LONGEST_LOOK_BYTES)
        return inside

    def record_end(self, lines: bytes, position: int = 0) -> int | None:
        """Return where the record ends whose quotes are open at ``position``, a line's start."""
        while (quote := lines.find(b'"', position)) >= 0:
            ends = (lines.rfind(end, position, quote) + 1 for end in (b"\n", b"\r"))
            start, position = max(position, *ends), _line_end(lines, quote)
            if not self.inside_after(lines[start:position], inside=True):
                return position
        return None

    def records(self, lines: bytes) -> Iterator[tuple[int, bytes]]:
        """Yield, for each record, the number of lines before it and its bytes up to its end."""
        start = number = 0
        while start < len(lines):
            end = _line_end(lines, start)
            if self.inside_after(lines[start:end]):
                end = self.record_end(lines, end) or len(lines)
            yield number, lines[start:end].rstrip(b"\r\n")
            number += len(lines[start:end].splitlines())
            start = end


def _line_end(lines: bytes, position: int) -> int:
    match = _LINE_END.search(lines, position)
    assert match is not None
    return match.end()


class Row(NamedTuple):
    """A row that is not blank, with the numbers of its first line and its last."""

    cells: list[str]
    first: int
    last: int
    raw: bytes

    @property
    def is_title(self) -> bool:
        """Whether only the first cell has anything in it."""
        return not any(map(str.strip, self.cells[1:]))


def parse(lines: Iterable[str], dialect: Dialect, strict: bool = True) -> Reader:
    """Return the rows of ``lines``."""
    return csv.reader(
        lines,
        delimiter=dialect.delimiter,
        skipinitialspace=dialect.spaced,
        quoting=csv.QUOTE_MINIMAL if dialect.quoting else csv.QUOTE_NONE,
        strict=strict,
    )


def rows_of(sample: bytes, dialect: Dialect, lines_before: int = 0) -> Iterator[Row]:
    """Yield the rows of a few lines that are not blank, however malformed they are."""
    for offset, raw in dialect.records(sample):
        cells = next(parse([raw.decode(errors="replace")], dialect, strict=False), [])
        if any(map(str.strip, cells)):
            first = lines_before + offset + 1
            yield Row(cells, first, first + len(raw.splitlines()) - 1, raw)


def is_number(cell: str) -> bool:
    """Tell whether a cell looks like a number, with either decimal mark."""
    return _NUMBER.fullmatch(cell) is not None


def bad_quotes(error: csv.Error) -> str:
    """Say what is wrong with a row that ``csv`` refuses."""
    return (
        f"a quoted cell is malformed ({error}); if quote marks are plain text in this file,"
        " pass quoting=False"
    )
