"""The header of a CSV file: naming its columns, and recognising it when it comes again."""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, takewhile

from daskmr.core.context import current
from daskmr.core.metrics import HEADERS_KEPT, HEADERS_SKIPPED
from daskmr.errors import InputError, shorten
from daskmr.io.files.quoting import Dialect
from daskmr.io.sources.csv_rows import Row, is_number, rows_of

_SHORT_BYTES = 2**12
_NOT_LINE_END = re.compile(rb"[^\r\n]+")


def distinct_names(cells: Sequence[str]) -> tuple[str, ...]:
    """Return the names in a header, with a numeric suffix on each that came before.

    >>> distinct_names(["a", "", "a", "", "a.1"])
    ('a', '', 'a.2', '.1', 'a.1')
    """
    taken = set(cells)
    suffixes: dict[str, count[int]] = {}
    names = []
    for cell in cells:
        if cell in suffixes:
            names.append(next(name for n in suffixes[cell] if (name := f"{cell}.{n}") not in taken))
        else:
            names.append(cell)
            suffixes[cell] = count(1)
    return tuple(names)


def heads_numbers(cells: Sequence[str], rows: Iterable[Row]) -> bool:
    """Tell whether one of ``cells`` is text, and the same column of ``rows`` has only numbers."""
    table = [row.cells for row in rows if len(row.cells) >= len(cells)]
    for name, column in zip(cells, zip(*table)):
        filled = list(filter(str.strip, column))
        if name.strip() and not is_number(name) and filled and all(map(is_number, filled)):
            return True
    return False


@dataclass
class Header:
    """A header that comes again wherever files were joined end to end."""

    row: Row
    dialect: Dialect
    #: The lines above it, such as a title, which come again with it.
    above: list[bytes]
    #: The first lines of the file's data.
    sample: bytes
    #: Whether the user has said that the file is a joined one.
    joined: bool

    def __post_init__(self) -> None:
        self._names = _stripped(self.row)
        # Every repeated line has one of these, and they are far quicker to find than lines are.
        longest = max('"'.join(self._names).split('"'), key=len)
        self._clues = [longest.encode(), *self.above]

    @cached_property
    def _cannot_be_data(self) -> bool:
        """Whether a row with the header's names is sure to be a header."""
        rows = rows_of(self.sample, self.dialect)
        data = takewhile(lambda row: sorted(_stripped(row)) != sorted(self._names), rows)
        return self.joined or heads_numbers(self._names, data)

    def _has_clue(self, data: bytes) -> bool:
        if len(data) < _SHORT_BYTES:
            return any(map(data.__contains__, self._clues))
        # One byte is quicker still, so look first for one that the first rows do not have.
        return any(c.translate(None, self.sample)[:1] in data and c in data for c in self._clues)

    @cached_property
    def _candidates(self) -> re.Pattern[bytes]:
        """Match a line end, then a line from the top of the file or the names in any order."""
        names = [re.escape(name.encode()) for name in self._names if name]
        name = b"(?:%b)" % b"|".join(dict.fromkeys(names))
        gap = b'[ "%b]' % re.escape(self.dialect.delimiter.encode())
        any_order = b"%b*%b(?:%b+%b){%d}%b*" % (gap, name, gap, name, len(names) - 1, gap)
        lines = b"|".join([*map(re.escape, [self.row.raw, *self.above]), any_order])
        return re.compile(rb"[\r\n](%b)?(%b)(?![^\r\n])" % (BOM_UTF8, lines))

    def blanked(self, data: bytes, place: Callable[[int], str]) -> bytes:
        """Return the whole records ``data`` with a blank line in place of each repeated header.

        ``place`` names the line that is so many lines into ``data``.
        """
        if not self._has_clue(data):
            return data
        parts: list[bytes] = []
        copied, checked, in_quotes = 0, 0, False
        for match in self._candidates.finditer(b"\n" + data):
            start, (byte_order_mark, line) = match.start(), match.groups()
            in_quotes, checked = self.dialect.inside_after(data[checked:start], in_quotes), start
            if in_quotes or self.dialect.inside_after(line):
                continue
            try:
                is_repeat = line in self.above or self._is_repeat(line, bool(byte_order_mark))
            except InputError as error:
                error.place = place(len(data[:start].splitlines()))
                raise
            if is_repeat:
                parts += data[copied:start], _NOT_LINE_END.sub(b"", line)
                copied = match.end() - 1
        return b"".join([*parts, data[copied:]])

    def _is_repeat(self, line: bytes, starts_a_file: bool) -> bool:
        names = next(map(_stripped, rows_of(line, self.dialect)), [])
        tallies = current().metrics.tallies
        if starts_a_file or self._cannot_be_data:
            if names != self._names and sorted(names) == sorted(self._names):
                raise InputError(
                    f"this is the header of another file, with the columns {shorten(names)} in"
                    " another order; read the files by themselves, or pass joined=False"
                )
            is_repeat = names == self._names
        elif line != self.row.raw:
            return False
        else:
            # A word list can hold the word "word", and a table headed 0,1 the row 0,1.
            is_repeat = len(names) > 1 and not all(map(is_number, filter(None, names)))
            tallies[HEADERS_KEPT] += not is_repeat
        tallies[HEADERS_SKIPPED] += is_repeat
        return is_repeat


def _stripped(row: Row) -> list[str]:
    return [cell.strip() for cell in row.cells]
