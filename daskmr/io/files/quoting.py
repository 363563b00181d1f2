"""Where CSV records end, so that a file is never cut inside a quoted cell.

Parsing is left to ``csv`` and Arrow. This only answers whether a line starts inside quotes, which
depends on the runs of quote marks before it. A run of even length changes nothing. An odd run at
the start of a cell opens quotes if they were closed, and closes them if they were open. An odd run
anywhere else leaves them closed whatever came before: it either closes them or is plain text, as
in ``5" disk``. So the answer is found by looking back only as far as the last run of that kind.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

_SPACE = ord(" ")
_LINE_END = re.compile(rb"\r\n?|\n|\Z")
_FIRST_LOOK_BYTES = 2**16
_LONGEST_LOOK_BYTES = 2**22


@dataclass(frozen=True)
class Dialect:
    """How cells are written. ``spaced`` means that spaces after a delimiter do not count."""

    delimiter: str = ","
    spaced: bool = False
    quoting: bool = True

    def inside_after(self, lines: bytes, inside: bool = False) -> bool:
        """Tell whether quotes are open after ``lines``, given whether they were before."""
        flipped, settled = self._look_back(self._odd_quotes(lines))
        return flipped if settled else flipped != inside

    def _odd_quotes(self, lines: bytes) -> bytes:
        """Leave one quote mark of each odd run in ``lines``, or return nothing if there is none."""
        if self.quoting and b'"' in lines and b'"' in (odd := lines.replace(b'""', b"")):
            return odd
        return b""

    def _look_back(self, odd: bytes) -> tuple[bool, bool]:
        """Return whether quotes flip in some lines, and whether that is since a sure closing."""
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
        fail the job in the task where they open, so such a stretch settles the matter too.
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
