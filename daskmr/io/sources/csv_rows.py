"""Cutting CSV text into cells."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from daskmr.io.files.quoting import Dialect

_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?\s*")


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
