"""What the first lines of a CSV file say: its delimiter, its header and where its data begins."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

from daskmr.errors import InputError, shorten
from daskmr.files.lines import LineFormat, unix_lines
from daskmr.files.listing import suffix_of
from daskmr.files.quoting import Dialect
from daskmr.sources.text import undecodable

MAYBE_TITLE = "; if those come from a title above the header, pass skip_lines="

_NO_HEADER = (
    "; if this line is a title, pass skip_lines=; if the file has no header, or to rename its"
    " columns, pass names="
)
_DELIMITERS = ",\t;|"
_EXCEL_HINT = re.compile(rb'"?sep=([,;|\t])"?[,;\t]*\s*')
_JSON_START = re.compile(rb'\s*(\[\s*)?\{\s*"|\s*\[\s*\{')


class Layout(NamedTuple):
    """One file's shape. Its data begins after ``lines_before`` lines."""

    dialect: Dialect
    names: tuple[str, ...]
    lines_before: int
    #: Whether line breaks within cells are CRLF or CR only because all the file's lines are.
    foreign_ends: bool
    #: Whether the header ends in empty cells.
    padded: bool = False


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


def parse(lines: Iterable[str], dialect: Dialect, strict: bool = True) -> Iterator[list[str]]:
    """Return the rows of ``lines``."""
    return csv.reader(
        lines,
        delimiter=dialect.delimiter,
        skipinitialspace=dialect.spaced,
        quoting=csv.QUOTE_MINIMAL if dialect.quoting else csv.QUOTE_NONE,
        strict=strict,
    )


@dataclass(frozen=True)
class LayoutOptions:
    """What the user has said about the files. ``None`` leaves it to each file."""

    names: tuple[str, ...] | None
    delimiter: str | None
    skip_lines: int | None
    quoting: bool

    def layout(self, name: str, head: list[bytes], form: LineFormat) -> Layout | None:
        """Return the layout of a file with the first lines ``head``, unless they are blank."""
        skip, delimiter = self.skip_lines or 0, self.delimiter
        if head and not skip and (hint := _EXCEL_HINT.fullmatch(head[0])):
            skip, delimiter = 1, delimiter or hint[1].decode()
        sample = b"".join(head[skip:])
        if self.names is None and _JSON_START.match(sample):
            raise InputError("this is JSON, not CSV; try read_jsonl", place=name)
        dialect = Dialect(delimiter or self._find_delimiter(name, sample), quoting=self.quoting)
        first = next(_rows(sample, dialect, skip), None)
        if first is None:
            return None
        if self.names is None and self.skip_lines is None and first.is_title:
            first = _below_title(name, list(_rows(sample, dialect, skip)))
        foreign_ends = head[first.last - 1].endswith((b"\r", b"\r\n"))
        if self.names is not None:
            return Layout(dialect, self.names, skip, foreign_ends)
        if _is_spaced(first, dialect):
            dialect = replace(dialect, spaced=True)
        place = f"{name}:{first.first}"
        cells = _header(place, first.raw, dialect, form)
        names = tuple(cells[: max(i for i, cell in enumerate(cells) if cell or not i) + 1])
        if len(set(names)) < len(names):
            twice = Counter(names).most_common(1)[0][0]
            raise InputError(f"the header has two columns named {twice!r}{_NO_HEADER}", place=place)
        if self.skip_lines is None and "" in names[1:]:
            gap = names.index("")
            if any(
                "".join(row.cells[gap : gap + 1]).strip() for row in _rows(sample, dialect, skip)
            ):
                problem = f"the header has no name for column {gap + 1}{_NO_HEADER}"
                raise InputError(problem, place=place)
        return Layout(dialect, names, first.last, foreign_ends, len(names) < len(cells))

    def _find_delimiter(self, name: str, sample: bytes) -> str:
        """Return the delimiter under which the most rows have the same several cells."""
        usual = "\t" if suffix_of(name) == ".tsv" else ","
        marks = [mark for mark in _DELIMITERS if mark.encode() in sample]
        if marks == [usual]:
            return usual
        scores = {mark: self._score(sample, mark) for mark in marks}
        top = max(scores.values(), default=0)
        best = [mark for mark in marks if scores[mark] == top]
        if not top:
            return usual
        if len(best) > 1 and "\t" not in best:  # Text is full of commas, but has few tabs.
            raise InputError(
                f"its cells could be separated by {' or by '.join(map(repr, best))};"
                f" say which, as in delimiter={best[0]!r}",
                place=name,
            )
        return "\t" if "\t" in best else best[0]

    def _score(self, sample: bytes, mark: str) -> int:
        widths = [len(row.cells) for row in _rows(sample, Dialect(mark, quoting=self.quoting), 0)]
        if self.names is not None:
            return widths.count(len(self.names)) if len(self.names) > 1 else 0
        if not widths:
            return 0
        # The first row may be a title, but then the rows below it must agree among themselves.
        alike = len(list(takewhile(widths[-1].__eq__, reversed(widths)))) if widths[-1] > 1 else 0
        as_header = 2 * widths.count(widths[0]) + 1 if widths[0] > 1 else 0
        return max(as_header, 2 * alike if alike > 1 and 3 * alike >= len(widths) else 0)


def _rows(sample: bytes, dialect: Dialect, lines_before: int) -> Iterator[Row]:
    for offset, raw in dialect.records(sample):
        cells = next(parse([raw.decode(errors="replace")], dialect, strict=False), [])
        if any(map(str.strip, cells)):
            first = lines_before + offset + 1
            yield Row(cells, first, first + len(raw.splitlines()) - 1, raw)


def _below_title(name: str, rows: list[Row]) -> Row:
    """Return the header, given that the first of ``rows`` has only one cell filled.

    A title that a blank row sets off is passed over. Without one, the title could as well be the
    header of a single column, so the user is asked.
    """
    titles = list(takewhile(lambda row: row.is_title, rows))
    table = rows[len(titles) :]
    if len(table) < 2 or any(len(row.cells) != len(table[0].cells) for row in table[:-1]):
        return rows[0]
    if table[0].first > titles[-1].last + 1:
        return table[0]
    raise InputError(
        f"{shorten(rows[0].cells[0])} looks like a title above the header on line {table[0].first};"
        f" pass skip_lines={table[0].first - 1} (or, if it is the header of the only column,"
        " skip_lines=0 and a delimiter= that the file does not use)",
        place=f"{name}:{rows[0].first}",
    )


def _is_spaced(header: Row, dialect: Dialect) -> bool:
    """Tell whether the file is typed as ``a, b, c``, with a space after every delimiter."""
    mark = dialect.delimiter.encode()
    return mark != b" " and 0 < header.raw.count(mark) == header.raw.count(mark + b" ")


def _header(place: str, raw: bytes, dialect: Dialect, form: LineFormat) -> list[str]:
    try:
        text = unix_lines(raw).decode()
        if "\0" in text:
            raise InputError(undecodable(form), place=place)
        return [cell.strip() for cell in next(parse([text], dialect))]
    except UnicodeDecodeError:
        raise InputError(undecodable(form), place=place) from None
    except csv.Error as error:
        raise InputError(f"in the header, {bad_quotes(error)}", place=place) from None


def bad_quotes(error: csv.Error) -> str:
    """Say what is wrong with a row that ``csv`` refuses."""
    return (
        f"a quoted cell is malformed ({error}); if quote marks are plain text in this file,"
        " pass quoting=False"
    )
