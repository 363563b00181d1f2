"""What the first lines of a CSV file say: its delimiter, its header and where its data begins."""

from __future__ import annotations

import csv
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Sequence
from dataclasses import field, replace
from functools import cached_property
from itertools import chain, count, islice, takewhile

from daskmr.core.classes import lazy_dataclass
from daskmr.core.context import current
from daskmr.core.metrics import HEADERS_KEPT, HEADERS_SKIPPED
from daskmr.errors import InputError, shorten
from daskmr.io.files.lines import LineFormat, undecodable
from daskmr.io.files.listing import suffix_of
from daskmr.io.formats.csv.dialect import Dialect, Row, bad_quotes, is_number, parse, rows_of

#: Gives the lines of the file that come after the chunk in hand.
Following = Callable[[], Iterable[bytes]]

MAYBE_TITLE = "; if those come from a title above the header, pass skip_lines="

_DELIMITERS = ",\t;|"
_EXCEL_HINT = re.compile(rb'"?sep=([,;|\t])"?[,;\t]*\s*')
_JSON_START = re.compile(rb'\s*(\[\s*)?\{\s*"|\s*\[\s*\{')
_SHORT_BYTES = 2**12
_NOT_LINE_END = re.compile(rb"[^\r\n]+")


@lazy_dataclass(frozen=True)
class Layout:
    """One file's shape. Its data begins after ``lines_before`` lines."""

    dialect: Dialect
    names: tuple[str, ...]
    lines_before: int
    #: Names for the empty cells at the end of the header, which the first rows leave empty too.
    spare_names: tuple[str, ...] = ()
    #: The header, if rows that repeat it are to be looked for.
    header: Header | None = field(default=None, compare=False)


@lazy_dataclass(frozen=True)
class LayoutOptions:
    """What the user has said about the files. ``None`` leaves it to each file."""

    names: tuple[str, ...] | None
    delimiter: str | None
    skip_lines: int | None
    quoting: bool
    joined: bool | None

    def layout(self, name: str, head: list[bytes], form: LineFormat) -> Layout | None:
        """Return the layout of a file with the first lines ``head``, unless they are blank."""
        skip, delimiter = self.skip_lines or 0, self.delimiter
        if head and not skip and (hint := _EXCEL_HINT.fullmatch(head[0])):
            skip, delimiter = 1, delimiter or hint[1].decode()
        sample = b"".join(head[skip:])
        if self.names is None and _JSON_START.match(sample):
            raise InputError("this is JSON, not CSV; try read_jsonl or read_json", place=name)
        dialect = Dialect(delimiter or self._find_delimiter(name, sample), quoting=self.quoting)
        first = next(rows_of(sample, dialect, skip), None)
        if first is None:
            return None
        if self.names is not None:
            replaced = _replaced_header(head[:skip], dialect, len(self.names))
            return Layout(dialect, self.names, skip, (), self._repeatable(replaced, dialect, head))
        if self.skip_lines is None and first.is_title:
            first = _below_title(name, list(rows_of(sample, dialect, skip)))
        if _is_spaced(first, dialect):
            dialect = replace(dialect, spaced=True)
        first = first._replace(
            cells=_header_cells(f"{name}:{first.first}", first.raw, dialect, form)
        )
        names, width = distinct_names(first.cells), len(first.cells)
        if "" in first.cells[1:] or names != tuple(first.cells):
            below = list(rows_of(b"".join(head[first.last :]), dialect, first.last))
            width = _used_width([first, *below])
            if self.skip_lines is None:
                _check_odd_header(name, first._replace(cells=first.cells[:width]), below)
        header = self._repeatable(first, dialect, head)
        return Layout(dialect, names[:width], first.last, names[width:], header)

    def _repeatable(self, row: Row | None, dialect: Dialect, head: list[bytes]) -> Header | None:
        """Return what finds the header ``row`` where it comes again, unless that is not wanted."""
        if row is None or self.joined is False:
            return None
        # In a file of one column, a title cannot be told from a row.
        top = b"".join(head[: row.first - 1]) if len(row.cells) > 1 else b""
        above = [title.raw for title in rows_of(top, dialect)] if top else []
        return Header(row, dialect, above, b"".join(head[row.last :]), bool(self.joined))

    def _find_delimiter(self, name: str, sample: bytes) -> str:
        """Return the delimiter that fits the first rows best."""
        usual = "\t" if ".tsv" in name.lower() and suffix_of(name) == ".tsv" else ","
        marks = [mark for mark in _DELIMITERS if mark.encode() in sample]
        if marks == [usual]:
            return usual
        scores = {mark: self._score(sample, mark) for mark in marks}
        if not (top := max(scores.values(), default=0)):
            return usual
        best = [mark for mark in marks if scores[mark] == top]
        if len(best) > 1 and "\t" not in best:  # Text is full of commas, but has few tabs.
            raise InputError(
                f"its cells could be separated by {' or by '.join(map(repr, best))};"
                f" say which, as in delimiter={best[0]!r}",
                place=name,
            )
        return "\t" if "\t" in best else best[0]

    def _score(self, sample: bytes, mark: str) -> int:
        """Rate a delimiter by how many rows it cuts into the same number of cells."""
        widths = [len(row.cells) for row in rows_of(sample, Dialect(mark, quoting=self.quoting))]
        if self.names is not None:
            return widths.count(len(self.names)) if len(self.names) > 1 else 0
        if not widths:
            return 0
        # The first row may be a title, but then the rows below it must agree among themselves.
        alike = len(list(takewhile(widths[-1].__eq__, reversed(widths)))) if widths[-1] > 1 else 0
        as_header = 2 * widths.count(widths[0]) + 1 if widths[0] > 1 else 0
        return max(as_header, 2 * alike if alike > 1 and 3 * alike >= len(widths) else 0)


def _replaced_header(skipped: list[bytes], dialect: Dialect, width: int) -> Row | None:
    """Return the last of the ``skipped`` rows if it looks like a header of ``width`` names."""
    rows = list(rows_of(b"".join(skipped), dialect))
    is_header = rows and len(rows[-1].cells) == width and not any(map(is_number, rows[-1].cells))
    return rows[-1] if is_header else None


def _used_width(rows: list[Row]) -> int:
    """Count the columns of the first row, up to the last one that any row fills."""
    width = len(rows[0].cells)
    filled = (at for row in rows for at, cell in enumerate(row.cells[:width]) if cell.strip())
    return max(filled, default=0) + 1


def _check_odd_header(name: str, header: Row, below: list[Row]) -> None:
    """Refuse a first row with empty or repeated names if there are signs that it is no header."""
    cells, place = header.cells, f"{name}:{header.first}"
    if "" not in cells[1:] and len(set(cells)) == len(cells):
        return
    otherwise = f"or, if this line is the header, skip_lines={header.first - 1}"
    if all(map(is_number, filter(None, cells))):
        problem = f"this line holds numbers, not column names; pass names= ({otherwise})"
        raise InputError(problem, place=place)
    if len(below) < 2:
        return
    second, *data = below
    names = [cell.strip() for cell in second.cells[: len(cells)]]
    if not all(names) or any(map(is_number, names)):
        return
    is_mostly_empty = 2 * cells[1:].count("") > len(cells)
    is_set_off = second.first - header.last > data[0].first - second.last
    looks_like_title = (is_mostly_empty or is_set_off) and len(set(names)) == len(names)
    if looks_like_title or heads_numbers(names, data):
        raise InputError(
            f"{shorten(cells)} looks like a title above the header on line {second.first};"
            f" pass skip_lines={second.first - 1} ({otherwise})",
            place=place,
        )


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
        f" pass skip_lines={table[0].first - 1} (or, if it is the header, skip_lines=0, and for a"
        " single column a delimiter= that the file does not use)",
        place=f"{name}:{rows[0].first}",
    )


def _is_spaced(header: Row, dialect: Dialect) -> bool:
    """Tell whether the file is typed as ``a, b, c``, with a space after every delimiter."""
    mark = dialect.delimiter.encode()
    return mark != b" " and 0 < header.raw.count(mark) == header.raw.count(mark + b" ")


def _header_cells(place: str, raw: bytes, dialect: Dialect, form: LineFormat) -> list[str]:
    try:
        text = raw.decode()
        if "\0" in text:
            raise InputError(undecodable(form), place=place)
        return [cell.strip() for cell in next(parse([text], dialect))]
    except UnicodeDecodeError:
        raise InputError(undecodable(form), place=place) from None
    except csv.Error as error:
        raise InputError(f"in the header, {bad_quotes(error)}", place=place) from None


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


@lazy_dataclass
class Header:
    """Finds a file's header where it comes again, because files were joined end to end.

    Most chunks are ruled out by a search for one name. In the others a pattern finds the lines that
    could be a header, and those that are not inside a quoted cell are judged by ``_is_repeat``.
    """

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
        # Every repeated line contains one of these strings.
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
        # A search for one byte is quickest, so start with a byte that the first rows do not have.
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

    def blanked(self, data: bytes, following: Following, place: Callable[[int], str]) -> bytes:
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
                if line in self.above:
                    is_repeat = self._is_near(chain([data[match.end() - 1 :]], following()))
                else:
                    is_repeat = self._is_repeat(line, bool(byte_order_mark))
            except InputError as error:
                error.place = place(len(data[:start].splitlines()))
                raise
            if is_repeat:
                parts += data[copied:start], _NOT_LINE_END.sub(b"", line)
                copied = match.end() - 1
        return b"".join([*parts, data[copied:]])

    def _is_near(self, chunks: Iterable[bytes]) -> bool:
        """Tell whether the header is so near that the line before ``chunks`` is its title."""
        rows = (row for data in chunks for row in rows_of(data, self.dialect))
        names = sorted(self._names)
        return any(sorted(_stripped(row)) == names for row in islice(rows, len(self.above)))

    def _is_repeat(self, line: bytes, starts_a_file: bool) -> bool:
        """Tell whether a line with the header's names is a header again, and count it if so."""
        is_marked = line != self.row.raw and line == self.dialect.marked(self.row.raw)
        if is_marked and not (self.joined or starts_a_file):
            return False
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
